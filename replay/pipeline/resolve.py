"""The step that chooses a dataset's convention, environment and backend."""

from dataclasses import replace

from replay.backends.base import Environment, Resolved
from replay.backends.environments import shipped_environments
from replay.backends.registry import backend_for, backend_of
from replay.conventions.lerobot import lerobot_convention, of_usual_layout
from replay.conventions.presets import convention_for
from replay.conventions.schema import Convention
from replay.formats.base import Record


def resolve_episode(record: Record, changes: Convention, chosen: Environment | None) -> Resolved:
    """Decide how to read a single episode. `chosen` is the environment that the user gave."""

    def suits_chosen(preset: Convention) -> bool:
        backend = backend_for(preset, _named_environment(preset))
        return chosen is None or backend.recordings == backend_of(chosen).recordings

    convention = convention_for(record, changes, suits_chosen)
    environment = chosen or _named_environment(convention)
    return backend_of(environment).resolve((), convention, environment)


def resolve_dataset(
    sample: list[Record], fallback: Record, changes: Convention, chosen: Environment | None
) -> Resolved:
    """Decide how to read a whole dataset. `fallback` is used if the sample has no usable record."""
    sample = of_usual_layout(sample) or [fallback]
    hints = {name: environment.lerobot_hint for name, environment in shipped_environments().items()}
    hint = chosen.lerobot_hint if chosen else None
    convention = lerobot_convention(sample, changes, hint, hints)
    environment = chosen or _named_environment(convention)
    resolved = backend_for(convention, environment).resolve(sample, convention, environment)
    if (order := convention.poses.rotation_6d) and not changes.poses.rotation_6d:
        note = f"rotation_6d holds a matrix's first two {order}, as in {convention.preset}"
        return replace(resolved, assumed=(note, *resolved.assumed))
    return resolved


def _named_environment(convention: Convention) -> Environment | None:
    return shipped_environments().get(str(convention.recorder.env))
