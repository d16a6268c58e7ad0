"""Replay a robot dataset's actions in MuJoCo and check that they produce its observations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import wrapt

from replay.core.errors import ReplayError

if TYPE_CHECKING:
    from replay.api import read_episodes, verify
    from replay.core.episode import Episode
    from replay.diagnosis.api import diagnose
    from replay.editing.convert import convert
    from replay.editing.fix import fix
    from replay.evaluation.api import evaluate
    from replay.gym.env import make_env
    from replay.gym.wrapper import ReplayWrapper
    from replay.pipeline.render import render
    from replay.report.model import Report

__version__ = "0.1.0"
__all__ = [
    "Episode",
    "ReplayError",
    "ReplayWrapper",
    "Report",
    "convert",
    "diagnose",
    "evaluate",
    "fix",
    "make_env",
    "read_episodes",
    "render",
    "verify",
]

# These are imported on first use, so that `replay --help` waits for neither MuJoCo nor numba.
_MODULE_BY_NAME = {
    "Episode": "replay.core.episode",
    "ReplayWrapper": "replay.gym.wrapper",
    "Report": "replay.report.model",
    "convert": "replay.editing.convert",
    "evaluate": "replay.evaluation.api",
    "diagnose": "replay.diagnosis.api",
    "fix": "replay.editing.fix",
    "make_env": "replay.gym.env",
    "read_episodes": "replay.api",
    "render": "replay.pipeline.render",
    "verify": "replay.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'replay' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def _register_environments(gymnasium: Any) -> None:
    from replay.backends.environments import gymnasium_ids

    for name, (env, task) in gymnasium_ids().items():
        gymnasium.register(name, "replay.gym.env:TaskEnv", kwargs={"env": env, "task": task})


def _prepare_compile_cache(numba: Any) -> None:
    from replay.backends.physics.compile_cache import prepare_compile_cache

    prepare_compile_cache(numba)


# Each hook runs when its package is imported, or at once if it already is. Importing the
# packages here would slow down every command.
wrapt.register_post_import_hook(_prepare_compile_cache, "numba")
wrapt.register_post_import_hook(_register_environments, "gymnasium")
