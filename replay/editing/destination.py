"""Where a copy of a dataset may go, and the convention file that goes beside it."""

import os
from pathlib import Path
from typing import Any

from replay.conventions.schema import Convention
from replay.core.errors import ReplayError
from replay.core.files import check_writable
from replay.formats.dataset import Dataset
from replay.formats.writers import check_rewritable


def stated_settings(convention: Convention) -> dict[str, Any]:
    """Return the settings that a convention states, by table.

    A stated value counts even if it equals the schema's default, since it may override a preset.
    """
    stated = convention.model_dump(
        exclude_unset=True, exclude_none=True, exclude={"version", "corrections"}
    )
    return {name: table for name, table in stated.items() if table}


def convention_path(target: Path) -> Path:
    return target.parent / f"{target.name}.convention.toml"


def check_paths(source: Path, target: Path, dataset: Dataset) -> None:
    """Raise unless the dataset can be rewritten and `target` is a new path outside it."""
    for part in dataset.sources:
        check_rewritable(part)
    if not dataset.entries:
        raise ReplayError(f"{source} holds no episodes.")
    for output in (target, convention_path(target)):
        if output.exists() or output.is_symlink():
            raise ReplayError(f"{output} exists, and nothing is replaced. Name a new path.")
    # Check the path as written too, since a folder in the dataset may be a link that leads out.
    ancestors = (
        *target.resolve().parents,
        *(parent.resolve() for parent in _unresolved_parents(target)),
    )
    dataset_paths = {source.resolve(), *(part.path.resolve() for part in dataset.sources)}
    if any(ancestor in dataset_paths for ancestor in ancestors):
        raise ReplayError(
            f"{target} is inside the dataset, which is never changed. Name a path beside it."
        )
    check_writable(target.parent)


def _unresolved_parents(path: Path) -> list[Path]:
    """Return the parents of a path as it is written, without resolving links."""
    return list(Path(os.path.normpath(path.absolute())).parents)
