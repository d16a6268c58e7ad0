"""The backend for a robot without a model, whose kinematics are fitted to the dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replay.backends.fitted.resolve import FittedResolved, fit_robot
from replay.backends.fitted.setup import FittedSetup
from replay.backends.servo.backend import ServoBackend
from replay.backends.servo.environment import ServoEnvironment
from replay.conventions.schema import Convention
from replay.core.episode import Episode
from replay.formats.base import Record

if TYPE_CHECKING:
    from replay.backends.replayer import Replayer


class FittedBackend(ServoBackend):
    """A fitted robot is a servo environment without dynamics, so most of this is inherited."""

    name = "fitted"

    def resolve(
        self, sample: Sequence[Record], convention: Convention, environment: ServoEnvironment | None
    ) -> FittedResolved:
        if environment is None:
            return fit_robot(sample, convention)
        return FittedResolved(**vars(super().resolve(sample, convention, environment)))

    def decode(
        self, record: Record, resolved: Any, changes: Convention, assets: Path | None
    ) -> Episode[Any]:
        episode = super().decode(record, resolved, changes, assets)
        fit = {"chains": resolved.chains, "why_no_model": resolved.why_no_model}
        return replace(episode, setup=FittedSetup(**vars(episode.setup), **fit))

    def describe(self, episode: Episode[FittedSetup]) -> dict[str, str]:
        why = episode.setup.why_no_model
        return super().describe(episode) | ({"environment": f"none. {why}"} if why else {})

    def make_replayer(self, episode: Episode[FittedSetup]) -> "Replayer":
        from replay.backends.fitted.replayer import KinematicReplayer

        return KinematicReplayer(episode)
