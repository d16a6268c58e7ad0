"""Sending an episode's stored actions through a user's function."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from replay.arrays import Floats
from replay.conventions.sheet import Sheet
from replay.diagnosis.matching.view import Cell
from replay.episode import Episode, RobosuiteSetup
from replay.errors import ReplayError
from replay.inputs import Reading
from replay.readers.base import Record
from replay.readers.dataset import Entry

_SAME = 1e-3  # of a place's range, or of 1. float16 is within that.


def _action_columns(
    reading: Reading, entry: Entry, record: Record, episode: Episode[Any]
) -> list[str]:
    if isinstance(episode.setup, RobosuiteSetup):
        return [reading.resolved(entry.source, record).convention.columns.actions]
    origins = [command.origin for command in episode.setup.commands.values() if command.origin]
    return list(dict.fromkeys(origin.column for origin in origins))


def _gripper_cells(episode: Episode[Any], column: str) -> list[Cell]:
    setup = episode.setup
    if isinstance(setup, RobosuiteSetup):
        each = episode.actions.shape[1] // len(setup.robots)
        return [(column, each * (index + 1) - 1) for index in range(len(setup.robots))]
    commands = [own for quantity, own in setup.commands.items() if quantity.kind == "gripper"]
    return [(own.origin.column, own.origin.start) for own in commands if own.origin]


def passed_through(
    reading: Reading, entry: Entry, function: Callable[[Floats], Any]
) -> tuple[Entry, list[str]]:
    """The corrected episode with the function's actions, and what is wrong with their values."""
    record = reading.sheet(entry, entry.source.read(entry.index)).record()
    episode = reading.decode(entry, record)
    columns = _action_columns(reading, entry, record, episode)
    if not columns:  # RoboTwin's own files: the next row's targets become a column
        columns = [reading.resolved(entry.source, record).convention.columns.actions]
        record = replace(record, columns={**record.columns, columns[0]: episode.actions})
        episode = reading.decode(entry, record)
    sheet = Sheet(record)
    before = sheet.read(columns)
    returned = function(before.copy())
    try:
        after = np.asarray(returned, dtype=float)
    except (TypeError, ValueError) as error:
        raise ReplayError(f"The function has to return an array of numbers: {error}") from error
    if after.shape != before.shape:
        return entry, [f"shape: {before.shape} went in, and {after.shape} came out"]
    if not np.isfinite(after).all():
        step, place = np.argwhere(~np.isfinite(after))[0]
        constant = " It is constant, so a normaliser may have divided by zero." * (
            not np.ptp(before[:, place])
        )
        return entry, [
            f"NaN: place {place} of action {step} came out as {after[step, place]}.{constant}"
        ]

    cells = [(name, place) for name in columns for place in range(sheet.read([name]).shape[1])]
    grippers = [cells.index(cell) for cell in _gripper_cells(episode, columns[0])]
    sheet.write(columns, after)
    return entry.holding(sheet.record()), list(_changes(before, after, grippers))


def _changes(before: Floats, after: Floats, grippers: list[int]) -> Iterator[str]:
    """Those that physics can be blind to: it clips, and may read only a gripper's sign."""
    for place, (old, new) in enumerate(zip(before.T, after.T, strict=True)):
        slack = _SAME * max(np.ptp(old), 1)
        differs = np.abs(new - old) > slack
        went, came = (f"from {own.min():.3g} to {own.max():.3g}" for own in (old, new))
        ranges = f"{went} went in, and {came} came out"
        is_cut = np.allclose(np.clip(old, new.min(), new.max()), new, 0, slack)
        is_narrower = max(new.min() - old.min(), old.max() - new.max()) > 50 * slack
        if (
            place in grippers
            and max(abs(new.min() - old.min()), abs(new.max() - old.max())) > 50 * slack
        ):
            yield f"the gripper's range: in place {place}, values {ranges}"
        elif differs.any() and is_cut and is_narrower and np.ptp(new):
            yield f"clipped actions: in place {place}, values {ranges}"
