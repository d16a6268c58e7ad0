"""Loading environments, shipped or a user's own."""

import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from replay.backends.robosuite.environment import Release, RobosuiteEnvironment, Stock
from replay.backends.servo.environment import ServoEnvironment
from replay.core.errors import ReplayError, choices_hint
from replay.core.files import data_dir, package_dir
from replay.core.toml_files import read_toml, validate

_FILE = "env.toml"
_EMBODIMENT_FILE = "config.yml"
_SHIPPED_EMBODIMENT = "aloha-agilex"
_IN_PACKAGE = re.compile(r"package://(\w+)/(.*)")

Environment = RobosuiteEnvironment | ServoEnvironment


@cache
def stock() -> Stock:
    path = data_dir("envs") / "robosuite.toml"
    return validate(Stock, read_toml(path), path)


def release_named(name: str) -> Release:
    return next(release for release in stock().releases if release.name == name)


@cache
def _builtin() -> dict[str, Environment]:
    files = sorted(data_dir("envs").glob(f"*/{_FILE}"))
    return {file.parent.name: _load(file.parent) for file in files}


def robosuite_environments() -> list[RobosuiteEnvironment]:
    return [env for env in _builtin().values() if isinstance(env, RobosuiteEnvironment)]


def shipped_robots() -> dict[str, ServoEnvironment]:
    return {name: env for name, env in _builtin().items() if isinstance(env, ServoEnvironment)}


def gymnasium_ids() -> dict[str, tuple[str, str | None]]:
    """The environment and the task behind each id."""
    ids: dict[str, tuple[str, str | None]] = {}
    for name, environment in _builtin().items():
        if isinstance(environment, RobosuiteEnvironment):
            ids[environment.robosuite_task] = name, None
            continue
        for task in (None, *environment.tasks):
            ids[f"{name}-{task or ''}".title().replace("-", "")] = name, task
    return {f"replay/{title}-v0": entry for title, entry in ids.items()}


def _load(folder: Path) -> Environment:
    data = {"name": folder.resolve().name, **read_toml(folder / _FILE)}
    tasks = data.get("tasks")
    for table in (data, *(tasks.values() if isinstance(tasks, dict) else ())):
        _locate_model(table, folder)
    if "robosuite_task" in data:
        return validate(RobosuiteEnvironment, data, folder / _FILE)
    if not isinstance(data.get("arms"), dict):
        raise ReplayError(f"{folder / _FILE} needs a robosuite_task, or [arms.<name>] tables.")
    return validate(ServoEnvironment, data, folder / _FILE)


def _locate_model(table: Any, folder: Path) -> None:
    if not isinstance(table, dict) or not isinstance(model := table.get("model"), str):
        return
    match = _IN_PACKAGE.fullmatch(model)
    if match is None:
        table["model"] = str(folder / model)
    elif package := package_dir(match[1]):  # else it is reported when the model is needed
        table["model"] = str(package / match[2])


def holds_environment(path: Path) -> bool:
    """A dataset's folder is often named after its robot, and is no environment for that."""
    folder = path.parent if path.name in (_FILE, _EMBODIMENT_FILE) else path
    return any((folder / name).is_file() for name in (_FILE, _EMBODIMENT_FILE))


def find_environment(name_or_folder: str | Path) -> Environment:
    """What `--env` names: a folder, a shipped environment, or its robosuite task."""
    folder, name = Path(name_or_folder), str(name_or_folder)
    if folder.name in (_FILE, _EMBODIMENT_FILE) and folder.is_file():
        folder = folder.parent
    if (folder / _FILE).is_file():
        return _load(folder)
    if (folder / _EMBODIMENT_FILE).is_file():
        from replay.backends.servo.embodiment import load_embodiment

        shipped = shipped_robots()[_SHIPPED_EMBODIMENT]
        return load_embodiment(folder / _EMBODIMENT_FILE, shipped)
    by_task = {environment.robosuite_task: environment for environment in robosuite_environments()}
    if environment := _builtin().get(name) or by_task.get(name):
        return environment
    if folder.is_dir():
        raise ReplayError(
            f"{folder} is not an environment: it has no {_FILE}, and no {_EMBODIMENT_FILE} as a "
            "RoboTwin embodiment has."
        )
    raise ReplayError(f"There is no environment '{name}'. {choices_hint(name, _builtin())}")


def environment_for_task(task: str) -> RobosuiteEnvironment:
    """The shipped environment for a task that a recording names, or else a bare one."""
    for environment in robosuite_environments():
        if task == environment.robosuite_task:
            return environment
        if any(fnmatchcase(task, alias) for alias in environment.aliases):
            # A variant shares the rules and the layout, but may not share the scene.
            return environment.model_copy(update={"robosuite_task": task})
    return RobosuiteEnvironment(version=1, name=task, robosuite_task=task)
