"""Loading the shipped facts about robosuite, and its shipped tasks."""

from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from replay.backends.environment_files import shipped_environment_files
from replay.backends.robosuite.environment import (
    UNNAMED,
    Release,
    RobosuiteEnvironment,
    RobosuiteFacts,
)
from replay.core.files import data_dir
from replay.core.toml_files import read_toml, validate


@cache
def robosuite_facts() -> RobosuiteFacts:
    path = data_dir("envs") / "robosuite.toml"
    return validate(RobosuiteFacts, read_toml(path), path)


def release_named(name: str) -> Release:
    return next(release for release in robosuite_facts().releases if release.name == name)


def parse_environment(data: dict[str, Any], file: Path) -> RobosuiteEnvironment | None:
    """Validate the table of an `env.toml`, or return None if it is not for robosuite."""
    return validate(RobosuiteEnvironment, data, file) if "robosuite_task" in data else None


@cache
def robosuite_environments() -> list[RobosuiteEnvironment]:
    parsed = (parse_environment(data, file) for file, data in shipped_environment_files().items())
    return [environment for environment in parsed if environment]


def unknown_environment() -> RobosuiteEnvironment:
    """Return the environment of a recording whose task is not known."""
    return RobosuiteEnvironment(
        version=1, name=UNNAMED, robosuite_task=UNNAMED, is_stock_task=False
    )


def environment_for_task(task: str) -> RobosuiteEnvironment:
    """Return the shipped environment of a task, or else one that has only the task's name."""
    for environment in robosuite_environments():
        if task == environment.robosuite_task:
            return environment
        if any(fnmatchcase(task, alias) for alias in environment.aliases):
            # A variant shares the rules and the layout, but may not share the scene.
            return environment.model_copy(update={"robosuite_task": task})
    return RobosuiteEnvironment(version=1, name=task, robosuite_task=task)
