"""Reading `env.toml` files as plain tables, before a backend validates them."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from replay.core.files import ENVIRONMENT_FILE, data_dir, package_dir
from replay.core.toml_files import read_toml

_IN_PACKAGE = re.compile(r"package://(\w+)/(.*)")


def read_environment_file(file: Path) -> dict[str, Any]:
    """Return the file's table, with its default name and the full path of each model."""
    data = {"name": file.parent.resolve().name, **read_toml(file)}
    tasks = data.get("tasks")
    for table in (data, *(tasks.values() if isinstance(tasks, dict) else ())):
        _locate_model(table, file.parent)
    return data


@cache
def shipped_environment_files() -> dict[Path, dict[str, Any]]:
    """Return the table of each shipped environment, by its file."""
    files = sorted(data_dir("envs").glob(f"*/{ENVIRONMENT_FILE}"))
    return {file: read_environment_file(file) for file in files}


def _locate_model(table: Any, folder: Path) -> None:
    """Replace the table's `model`, a relative path or a `package://` URL, with a full path."""
    if not isinstance(table, dict) or not isinstance(model := table.get("model"), str):
        return
    match = _IN_PACKAGE.fullmatch(model)
    if match is None:
        table["model"] = str(folder / model)
    elif package := package_dir(match[1]):  # a missing package is reported when the model is needed
        table["model"] = str(package / match[2])
