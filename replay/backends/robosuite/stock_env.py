"""Building stock robosuite environments. The only place that imports robosuite."""

import copy
import inspect
import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from importlib.metadata import version
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np

from replay.backends.robosuite.setup import RobosuiteSetup
from replay.core.errors import MissingScene, ReplayError, Unverifiable

_RENAMED_CONFIGURATIONS = {
    "single-arm-opposed": "opposed",
    "single-arm-parallel": "parallel",
    "bimanual": "single-robot",
}
_NON_PHYSICAL_PREFIXES = (
    "camera_",
    "has_",
    "hard_reset",
    "horizon",
    "ignore_done",
    "render",
    "reward_",
    "seed",
    "use_camera_obs",
    "use_object_obs",
)


@cache
def is_installed_before(*release: int) -> bool:
    return tuple(map(int, re.findall(r"\d+", version("robosuite")))) < release


def require_release(what: str, *release: int) -> None:
    """Raise `Unverifiable` if the installed robosuite is older than `release`."""
    if is_installed_before(*release):
        raise Unverifiable(
            f"{what} needs robosuite {'.'.join(map(str, release))} or later, and "
            f"{version('robosuite')} is installed."
        )


@contextmanager
def seeded(seed: int) -> Iterator[dict[str, int]]:
    """Yield the arguments that seed a task. Before 1.5.2 it draws from NumPy's global generator."""
    before = np.random.get_state()
    np.random.seed(seed)
    try:
        yield {} if is_installed_before(1, 5, 2) else {"seed": seed}
    finally:
        np.random.set_state(before)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the advice that robosuite logs and prints on import and for each controller."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore", SyntaxWarning)
            yield
    finally:
        logging.disable(before)


@contextmanager
def robosuite_errors(task_description: str) -> Iterator[None]:
    """Turn robosuite's exceptions, which are of every type, into `Unverifiable`."""
    try:
        with quietly():
            yield
    except ReplayError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise Unverifiable(
            f"Stock robosuite {version('robosuite')} cannot {task_description} "
            f"({type(error).__name__}: {cause})."
        ) from error


@cache
def import_robosuite() -> ModuleType:
    # robosuite imports OpenCV for a viewer that we never open, and OpenCV needs libGL.
    try:
        import cv2  # noqa: F401
    except ImportError:
        sys.modules["cv2"] = ModuleType("cv2")
    # It also overwrites MUJOCO_GL.
    with patch.dict(os.environ), quietly():
        import robosuite
    return robosuite


def physical_kwargs(setup: RobosuiteSetup) -> dict[str, Any]:
    """Return those of the task's recorded arguments that can affect the physics."""
    kwargs = {
        k: v for k, v in setup.task_kwargs.items() if not k.startswith(_NON_PHYSICAL_PREFIXES)
    }
    kwargs.pop("type", None)  # robomimic's code for the simulator
    names = _RENAMED_CONFIGURATIONS
    if is_installed_before(1, 5):
        names = {new: old for old, new in names.items()}
    if isinstance(configuration := kwargs.get("env_configuration"), str):
        kwargs["env_configuration"] = names.get(configuration, configuration)
    return kwargs


@cache
def _task_without_objects() -> Any:
    """Return a task class that looks up nothing but its robots, and so can load any XML."""
    from robosuite.environments.manipulation.manipulation_env import ManipulationEnv
    from robosuite.models.arenas import EmptyArena
    from robosuite.models.tasks import ManipulationTask

    class RecordedScene(ManipulationEnv):
        def _load_model(self) -> None:
            super()._load_model()
            self.model = ManipulationTask(EmptyArena(), [each.robot_model for each in self.robots])

        def reward(self, action: Any = None) -> float:
            return 0.0

    return RecordedScene


def make_stock_env(setup: RobosuiteSetup, with_controllers: bool) -> Any:
    robosuite = import_robosuite()
    task = setup.environment.robosuite_task
    task_class = robosuite.environments.base.REGISTERED_ENVS.get(task)
    if setup.model_xml is not None and (task_class is None or not setup.has_objects):
        task_class = _task_without_objects()
    if task_class is None:
        raise MissingScene(
            f"The recording holds no model, and robosuite has no task '{task}'. Supply the "
            "episode's XML. Or name a stock task with --env."
        )
    accepted = {
        name
        for base in task_class.__mro__
        for name in inspect.signature(base.__init__).parameters
        if base is not object
    }
    kwargs = {k: v for k, v in physical_kwargs(setup).items() if k in accepted}
    if with_controllers and setup.controller_is_stated:
        kwargs["controller_configs"] = copy.deepcopy(list(setup.controllers))
    with robosuite_errors(f"build {task} with {' and '.join(setup.robots)}"), seeded(0) as seed:
        return task_class(
            robots=list(setup.robots),
            control_freq=setup.rate_hz,
            has_offscreen_renderer=False,
            use_camera_obs=False,
            ignore_done=True,
            hard_reset=False,
            **seed,
            **kwargs,
        )
