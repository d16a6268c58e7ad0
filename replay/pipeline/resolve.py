"""The step that chooses a dataset's convention, environment and backend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from replay.backends.base import Environment, Resolved
from replay.backends.environments import shipped_environments
from replay.backends.registry import backend_for, backend_of, fitted_backend
from replay.conventions.lerobot import lerobot_convention, of_usual_layout
from replay.conventions.presets import (
    UNKNOWN_ROBOT,
    convention_for,
    needs_model,
    without_known_robot,
)
from replay.conventions.schema import Convention
from replay.formats.base import Record


@dataclass(frozen=True)
class Declared:
    """How a dataset's format and its user say that it is read, before its numbers are seen."""

    convention: Convention
    changes: Convention  # the user's part of it
    chosen: Environment | None  # the environment that the user gave

    @property
    def environment(self) -> Environment | None:
        return self.chosen or _named_environment(self.convention)

    def can_be_simulated(self, sample: Sequence[Record]) -> bool:
        """Return whether a simulator can stand for the recorder, as it cannot for a real robot."""
        backend = backend_for(self.convention, self.environment)
        if backend is not fitted_backend() and needs_model(self.changes, self.convention):
            return True
        return self.convention.preset != UNKNOWN_ROBOT and backend.can_simulate(
            sample, self.convention, self.environment, self.chosen is not None
        )

    def simulated(self, sample: Sequence[Record] = ()) -> Resolved:
        backend = backend_for(self.convention, self.environment)
        return backend.resolve(sample, self.convention, self.environment)

    def fitted(self, sample: Sequence[Record]) -> Resolved | None:
        """Fit the robot to a sample. Return None if that shows nothing and a simulator may."""
        backend = backend_for(self.convention, self.environment)
        has_simulator = backend is not fitted_backend() and self.convention.preset != UNKNOWN_ROBOT
        convention = without_known_robot(self.convention, self.changes, sample[0], has_simulator)
        if self.environment and has_simulator and not sample[0].rate_hz:
            rate_hz = convention.recorder.rate_hz or getattr(self.environment, "rate_hz", None)
            convention = convention.with_recorder(rate_hz=rate_hz)
        resolved = fitted_backend().resolve(sample, convention, self.chosen)
        return None if resolved.is_empty and has_simulator else resolved


def declared_for_episode(
    record: Record, changes: Convention, chosen: Environment | None
) -> Declared:
    """Choose the preset of an HDF5 or RLDS episode."""

    def suits_chosen(preset: Convention) -> bool:
        backend = backend_for(preset, _named_environment(preset))
        return chosen is None or backend.recordings == backend_of(chosen).recordings

    return Declared(convention_for(record, changes, suits_chosen), changes, chosen)


def resolve_dataset(
    sample: list[Record], fallback: Record, changes: Convention, chosen: Environment | None
) -> Resolved:
    """Decide how to read a whole dataset. `fallback` is used if the sample has no usable record."""
    sample = of_usual_layout(sample) or [fallback]
    hints = {name: environment.lerobot_hint for name, environment in shipped_environments().items()}
    hint = chosen.lerobot_hint if chosen else None
    convention = lerobot_convention(sample, changes, hint, hints)
    declared = Declared(convention, changes, chosen)
    fitted = None if declared.can_be_simulated(sample) else declared.fitted(sample)
    resolved = fitted or declared.simulated(sample)
    if (order := convention.poses.rotation_6d) and not changes.poses.rotation_6d:
        note = f"rotation_6d holds a matrix's first two {order}, as in {convention.preset}"
        return replace(resolved, assumed=(note, *resolved.assumed))
    return resolved


def _named_environment(convention: Convention) -> Environment | None:
    return shipped_environments().get(str(convention.recorder.env))
