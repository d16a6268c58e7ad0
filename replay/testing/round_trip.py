"""Sending an episode's stored actions through a user's function, and comparing the values."""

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

# Of a place's size, or of 1. Below this only physics judges, so that 256 bins can pass.
_CHANGED = 0.02


@dataclass(frozen=True)
class Trip:
    entry: Entry  # corrected, and with the function's actions if they can be played
    named: list[str] = field(default_factory=list)  # faults of the values that have a name
    changed: list[str] = field(default_factory=list)  # which only matter if physics sees nothing


def round_trip(loader: Loader, entry: Entry, function: Callable[[Floats], Any]) -> Trip:
    try:
        record = loader.correct(entry, entry.source.read(entry.index)).record()
        episode = loader.decode(entry, record)
        declared = loader.resolve(entry, record).convention.columns.actions
        if not (parts := _parts(episode, declared)):
            # RoboTwin's own files: the next row's targets become a column.
            record = replace(record, columns={**record.columns, declared: episode.actions})
            parts = _parts(loader.decode(entry, record), declared)
        sheet, columns = (
            CorrectedRecord(record),
            list(dict.fromkeys(own.column for _, own in parts)),
        )
        stored = sheet.read(columns)
    except (Unreadable, Unverifiable) as error:
        return Trip(entry, [f"it could not be sent through the function. {error}"])

    before = stored[: len(episode.actions)]  # without a row of padding
    after = _called(function, before)
    if unplayable := _unplayable(before, after):
        return Trip(entry.holding(record), [unplayable])
    sheet.write(columns, np.vstack([after, stored[len(after) :]]))

    widths = [sheet.read([name]).shape[1] for name in columns]
    starts = dict(zip(columns, np.cumsum([0, *widths]), strict=False))
    grippers = []
    for kind, own in parts:
        places = slice(starts[own.column] + own.start, starts[own.column] + own.stop)
        if kind == "gripper":
            grippers.append(places.start)
        elif own.encoding:
            after[:, places] = _same_rotations(before[:, places], after[:, places], own.encoding)
    trip = Trip(entry.holding(sheet.record()))
    _compare(before, after, grippers, trip)
    return trip


def _parts(episode: Episode[Any], column: str) -> list[tuple[str, Origin]]:
    return backend_of(episode.setup).action_origins(episode, column)


def _called(function: Callable[[Floats], Any], actions: Floats) -> Floats:
    returned = function(actions.copy())
    try:
        return np.array(returned, dtype=float)
    except (TypeError, ValueError) as error:
        raise ReplayError(f"The function has to return an array of numbers: {error}") from error


def _unplayable(before: Floats, after: Floats) -> str | None:
    if after.shape != before.shape:
        return f"shape: {before.shape} went in, and {after.shape} came out"
    for step, place in np.argwhere(~np.isfinite(after))[:1]:
        said = f"NaN: place {place} of action {step} came out as {after[step, place]}."
        is_constant = not np.ptp(before[:, place])
        return said + " It is constant, so a normaliser may have divided by zero." * is_constant
    return None


def _same_rotations(before: Floats, after: Floats, encoding: str) -> Floats:
    """`after`, but as before in the rows that only write the same rotation another way."""
    old, new = (rotations.decode(own, encoding) for own in (before, after))
    is_same = quaternions.angle_between_rad(old, new) < _CHANGED
    return np.where(is_same[:, None], before, after)


def _compare(before: Floats, after: Floats, grippers: list[int], trip: Trip) -> None:
    """Physics clips, may read only a gripper's sign, and never sees the last action's effect."""
    for place, (old, new) in enumerate(zip(before.T, after.T, strict=True)):
        slack = _CHANGED * max(np.ptp(old), np.abs(old).max(), 1)
        step = int(np.abs(new - old).argmax())
        if abs(new[step] - old[step]) <= slack:
            continue
        went, came = (f"from {own.min():.3g} to {own.max():.3g}" for own in (old, new))
        ranges = f"in place {place}, values {went} went in, and {came} came out"
        ends_moved = max(abs(new.min() - old.min()), abs(new.max() - old.max()))
        if place in grippers and ends_moved > slack:
            trip.named.append(str(ValueWarning(WarningKind.GRIPPER_RANGE, ranges)))
        elif np.ptp(new) and np.allclose(np.clip(old, new.min(), new.max()), new, 0, slack / 10):
            trip.named.append(str(ValueWarning(WarningKind.CLIPPED_ACTIONS, ranges)))
        else:
            trip.changed.append(
                f"changed values: place {place} of action {step} went in as {old[step]:.3g} and "
                f"came out as {new[step]:.3g}, which this recording's physics does not show"
            )
