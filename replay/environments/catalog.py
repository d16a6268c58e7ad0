"""Loading environments, shipped or a user's own."""

from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from replay.environments.schema import Environment, Era, Stock
from replay.errors import ReplayError, choices_hint
from replay.files import data_dir
from replay.toml_files import read_toml, validate

_FILE = "env.toml"


@cache
def stock() -> Stock:
    path = data_dir("envs") / "robosuite.toml"
    return validate(Stock, read_toml(path), path)


def era_named(name: str) -> Era:
    return next(era for era in stock().eras if era.name == name)


@cache
def builtin_environments() -> tuple[Environment, ...]:
    return tuple(_load(file.parent) for file in sorted(data_dir("envs").glob(f"*/{_FILE}")))


def _load(folder: Path) -> Environment:
    data = {"name": folder.resolve().name, **read_toml(folder / _FILE)}
    if isinstance(data.get("model"), str):
        data["model"] = str(folder / data["model"])
    return validate(Environment, data, folder / _FILE)


def find_environment(name_or_folder: str | Path) -> Environment:
    """What `--env` names: a folder, a shipped environment, or its robosuite task."""
    folder, name = Path(name_or_folder), str(name_or_folder)
    if (folder / _FILE).is_file():
        return _load(folder)
    for environment in builtin_environments():
        if name in (environment.name, environment.robosuite_task):
            return environment
    if folder.is_dir():
        raise ReplayError(f"{folder} is not an environment: it has no {_FILE}.")
    names = [environment.name for environment in builtin_environments()]
    raise ReplayError(f"There is no environment '{name}'. {choices_hint(name, names)}")


def environment_for_task(task: str) -> Environment:
    """The shipped environment for a task that a recording names, or else a bare one."""
    for environment in builtin_environments():
        if task == environment.robosuite_task:
            return environment
        if any(fnmatchcase(task, alias) for alias in environment.aliases):
            # A variant shares the rules and the layout, but may not share the scene.
            return environment.model_copy(update={"robosuite_task": task})
    return Environment(version=1, name=task, robosuite_task=task)
