"""Passing an episode's stored actions through a user's function, and comparing the values."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from replay.backends.registry import backend_of
from replay.conventions import rotations
from replay.conventions.corrected_record import CorrectedRecord
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.episode import Episode, Origin
from replay.core.errors import ReplayError, Unreadable, Unverifiable
from replay.core.findings import ValueWarning, WarningKind
from replay.formats.dataset import Entry
from replay.pipeline.load import Loader

# A value counts as changed beyond this fraction of its dimension's magnitude, or of 1 if that is
# larger. Smaller changes are left to the replay, so that quantising to 256 bins can pass.
_CHANGE_THRESHOLD = 0.02


@dataclass(frozen=True)
class RoundTrip:
    """An episode after the round trip, and what happened to the values of its actions."""

    entry: Entry  # corrected, and with the function's actions if they can be played
    faults: list[str] = field(default_factory=list)  # recognised ones, such as clipping
    other_changes: list[str] = field(default_factory=list)  # reported only if the replay passes


def round_trip(loader: Loader, entry: Entry, function: Callable[[Floats], Any]) -> RoundTrip:
    """Apply the loader's corrections to the episode, and then `function` to its actions."""
    try:
        record = loader.correct(entry, entry.source.read(entry.index)).record()
        episode = loader.decode(entry, record)
        declared = loader.resolve(entry, record).convention.columns.actions
        if not (origins := _action_origins(episode, declared)):
            # RoboTwin's original files have no action column, so add one: the next row's targets.
            record = replace(record, columns={**record.columns, declared: episode.actions})
            origins = _action_origins(loader.decode(entry, record), declared)
        corrected = CorrectedRecord(record)
        columns = list(dict.fromkeys(origin.column for _, origin in origins))
        stored = corrected.read(columns)
    except (Unreadable, Unverifiable) as error:
        return RoundTrip(entry, [f"it could not be sent through the function. {error}"])

    before = stored[: len(episode.actions)]  # without a row of padding
    after = _call(function, before)
    if unplayable := _unplayable_reason(before, after):
        return RoundTrip(entry.with_record(record), [unplayable])
    corrected.write(columns, np.vstack([after, stored[len(after) :]]))

    widths = [corrected.read([name]).shape[1] for name in columns]
    starts = dict(zip(columns, np.cumsum([0, *widths]), strict=False))
    grippers = []
    for kind, origin in origins:
        span = slice(starts[origin.column] + origin.start, starts[origin.column] + origin.stop)
        if kind == "gripper":
            grippers.append(span.start)
        elif origin.encoding:
            after[:, span] = _restore_equivalent_rotations(
                before[:, span], after[:, span], origin.encoding
            )
    trip = RoundTrip(entry.with_record(corrected.record()))
    _compare(before, after, grippers, trip)
    return trip


def _action_origins(episode: Episode[Any], column: str) -> list[tuple[str, Origin]]:
    return backend_of(episode.setup).action_origins(episode, column)


def _call(function: Callable[[Floats], Any], actions: Floats) -> Floats:
    returned = function(actions.copy())
    try:
        return np.array(returned, dtype=float)
    except (TypeError, ValueError) as error:
        raise ReplayError(f"The function has to return an array of numbers: {error}") from error


def _unplayable_reason(before: Floats, after: Floats) -> str | None:
    """Return why the function's result cannot be replayed, or None if it can."""
    if after.shape != before.shape:
        return f"shape: {before.shape} went in, and {after.shape} came out"
    if np.isfinite(after).all():
        return None
    step, index = np.argwhere(~np.isfinite(after))[0]
    message = f"NaN: actions[{index}] at step {step} came out as {after[step, index]}."
    if np.ptp(before[:, index]) == 0:
        message += " It is constant, so a normaliser may have divided by zero."
    return message


def _restore_equivalent_rotations(before: Floats, after: Floats, encoding: str) -> Floats:
    """Return `after`, with `before` in the rows that encode the same rotation differently."""
    old, new = (rotations.decode(values, encoding) for values in (before, after))
    is_same = quaternions.angle_between_rad(old, new) < _CHANGE_THRESHOLD
    return np.where(is_same[:, None], before, after)


def _compare(before: Floats, after: Floats, grippers: list[int], trip: RoundTrip) -> None:
    """Add a message to `trip` for each dimension of the actions whose values changed.

    A replay can miss such changes: controllers clip, some use only a gripper action's sign, and the
    last action's effect may not be logged.
    """
    for index, (old, new) in enumerate(zip(before.T, after.T, strict=True)):
        tolerance = _CHANGE_THRESHOLD * max(np.ptp(old), np.abs(old).max(), 1)
        step = int(np.abs(new - old).argmax())
        if abs(new[step] - old[step]) <= tolerance:
            continue
        old_range, new_range = (f"from {v.min():.3g} to {v.max():.3g}" for v in (old, new))
        ranges = f"actions[{index}] ranges {old_range} before the function, and {new_range} after"
        ends_moved = max(abs(new.min() - old.min()), abs(new.max() - old.max()))
        if index in grippers and ends_moved > tolerance:
            trip.faults.append(str(ValueWarning(WarningKind.GRIPPER_RANGE, ranges)))
        elif np.ptp(new) and np.allclose(
            np.clip(old, new.min(), new.max()), new, 0, tolerance / 10
        ):
            trip.faults.append(str(ValueWarning(WarningKind.CLIPPED_ACTIONS, ranges)))
        else:
            trip.other_changes.append(
                f"changed values: actions[{index}] at step {step} went in as {old[step]:.3g} and "
                f"came out as {new[step]:.3g}, which this episode's replay does not reveal"
            )
