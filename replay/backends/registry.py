"""The list of backends, and the choice of one for a dataset or an episode."""

from typing import TYPE_CHECKING, Any

from replay.backends.base import Backend, Environment, VisualScene
from replay.backends.fitted.backend import FittedBackend
from replay.backends.robosuite.backend import RobosuiteBackend
from replay.backends.servo.backend import ServoBackend
from replay.conventions.presets import lineage
from replay.conventions.schema import Convention
from replay.core.episode import Episode, Setup
from replay.core.errors import naming

if TYPE_CHECKING:
    from replay.backends.log import Log
    from replay.backends.replayer import Replayer

BACKENDS: dict[str, Backend] = {
    backend.name: backend for backend in (RobosuiteBackend(), FittedBackend(), ServoBackend())
}


def backend_of(owner: Setup | Environment | None) -> Backend:
    """Return the backend of a setup or an environment. None means robosuite, which needs none."""
    return BACKENDS[owner.backend_name if owner else RobosuiteBackend.name]


def fitted_backend() -> Backend:
    """Return the backend that takes every dataset which no other can simulate."""
    return BACKENDS[FittedBackend.name]


def backend_for(convention: Convention, environment: Environment | None) -> Backend:
    """Return the environment's backend or, without one, that of the convention's preset."""
    if environment is None:
        presets = lineage(convention)
        for backend in BACKENDS.values():
            if backend.base_preset in presets:
                return backend
        return fitted_backend()
    return backend_of(environment)


def make_log(episode: Episode[Any]) -> "Log":
    with naming(episode.file):
        return backend_of(episode.setup).make_log(episode)


def make_replayer(episode: Episode[Any]) -> "Replayer":
    with naming(episode.file):
        return backend_of(episode.setup).make_replayer(episode)


def make_visual_scene(setup: Setup) -> VisualScene:
    return backend_of(setup).make_visual_scene(setup)
