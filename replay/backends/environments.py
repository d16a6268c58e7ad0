"""Finding an environment, either a shipped one or a user's own."""

from functools import cache
from pathlib import Path
from typing import Any

from replay.backends.base import Environment
from replay.backends.environment_files import read_environment_file, shipped_environment_files
from replay.backends.fitted.environment import ModelFile
from replay.backends.fitted.model import check_unused
from replay.backends.registry import BACKENDS
from replay.backends.robosuite.catalog import robosuite_environments
from replay.backends.servo.environment import ROBOTWIN_ROBOT, ServoEnvironment
from replay.core.errors import ReplayError, choices_hint
from replay.core.files import EMBODIMENT_FILE, ENVIRONMENT_FILE, environment_file


@cache
def shipped_environments() -> dict[str, Environment]:
    files = shipped_environment_files()
    return {file.parent.name: _parse(data, file) for file, data in files.items()}


def shipped_robot(name: str) -> ServoEnvironment:
    """Return a shipped environment that is driven by joint targets."""
    environment = shipped_environments()[name]
    assert isinstance(environment, ServoEnvironment)
    return environment


def gymnasium_ids() -> dict[str, tuple[str, str | None]]:
    """Return the environment and the task behind each id."""
    return {
        f"replay/{title}-v0": (name, task)
        for name, environment in shipped_environments().items()
        for title, task in environment.gymnasium_tasks.items()
    }


def find_environment(name_or_folder: str | Path) -> Environment:
    """Return what `--env` names: a folder, a shipped environment, a robosuite task or a model."""
    path, name = Path(name_or_folder), str(name_or_folder)
    if file := environment_file(path):
        is_embodiment = file.name == EMBODIMENT_FILE
        return (
            _load_embodiment(file) if is_embodiment else _parse(read_environment_file(file), file)
        )
    shipped = shipped_environments()
    by_task = {environment.robosuite_task: environment for environment in robosuite_environments()}
    if environment := shipped.get(name) or by_task.get(name):
        return environment
    if model := ModelFile.at(path):
        return model
    if path.exists():
        raise ReplayError(
            f"{path} is not an environment: it has no {ENVIRONMENT_FILE}, no {EMBODIMENT_FILE} as "
            "a RoboTwin embodiment has, and no .urdf or .xml model."
        )
    raise ReplayError(f"There is no environment '{name}'. {choices_hint(name, shipped)}")


def check_can_save_environment(folder: Path) -> None:
    """Raise before a long run if `Resolved.save_environment` would replace a file."""
    check_unused(folder)


def _parse(data: dict[str, Any], file: Path) -> Environment:
    for backend in BACKENDS.values():
        if environment := backend.parse_environment(data, file):
            return environment
    raise ReplayError(f"{file} needs a robosuite_task, or [arms.<name>] tables.")


def _load_embodiment(file: Path) -> Environment:
    from replay.backends.servo.embodiment import load_embodiment  # SciPy is slow to import

    return load_embodiment(file, shipped_robot(ROBOTWIN_ROBOT))
