"""Finding a converted episode's original, and its rows in that, by the numbers that they share.

A converter may rename, reorder, trim and spoil columns, but it copies most numbers as they are.
Measured numbers hardly ever recur, so a few of them identify an episode and a row.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from replay.conventions.columns import as_table
from replay.conventions.modality import ACTION_COLUMNS
from replay.core.arrays import Floats, Ints
from replay.core.errors import Unreadable
from replay.formats.base import Record
from replay.formats.dataset import Entry

_KEPT_SHARE = 1 / 8  # of the numbers, which bounds the index's size
_MIXER = np.uint32(2654435761)  # Knuth's multiplicative hash
_FEWEST_SHARED, _LEAST_SHARED_SHARE = 3, 0.05
_NEAR_SHARE = 0.02  # of the actions' spread: rounding stays below it, and another episode does not

Keys = NDArray[np.uint32]


def float_tables(record: Record) -> Iterator[tuple[str, Floats]]:
    """Yield the name and the table of each column of floating-point numbers."""
    for name in record.columns:
        with suppress(Unreadable):
            if record.columns[name].dtype.kind == "f" and len(record.columns[name]) > 1:
                yield name, as_table(record, name)


def _keys(values: Floats) -> Keys:
    """Return the bits of each number as float32, which is what most converters store."""
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, np.float32).view(np.uint32)


def _kept_keys(record: Record) -> Keys:
    """Return a share of a record's numbers. The same number is kept in every record."""
    keys = np.unique(
        np.concatenate(
            [np.empty(0, np.uint32), *(_keys(t).ravel() for _, t in float_tables(record))]
        )
    )
    return keys[keys * _MIXER < _KEPT_SHARE * 2**32]


def stored_actions(record: Record) -> Floats | None:
    return next((table for name, table in float_tables(record) if name in ACTION_COLUMNS), None)


class OriginalIndex:
    """The numbers of all the original episodes, by which a converted one is looked up."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        keys = [np.empty(0, np.uint32)] * len(entries)
        self._actions: dict[int, Floats] = {}
        for position, entry in enumerate(entries):
            with suppress(Unreadable):  # it is then listed as lost
                record = entry.source.read(entry.index)
                keys[position] = _kept_keys(record)
                if (actions := stored_actions(record)) is not None:
                    self._actions[position] = actions.astype(np.float32)
        joined = np.concatenate([np.empty(0, np.uint32), *keys])
        order = np.argsort(joined, kind="stable")
        self._keys = joined[order]
        self._positions = np.repeat(np.arange(len(keys), dtype=np.int32), list(map(len, keys)))[
            order
        ]

    def position_of(self, converted: Record) -> int | None:
        """Return the position of the original that shares most numbers with a record, if any."""
        keys = _kept_keys(converted)
        starts, stops = (np.searchsorted(self._keys, keys, side) for side in ("left", "right"))
        holders = [self._positions[start:stop] for start, stop in zip(starts, stops, strict=True)]
        counts = np.bincount(np.concatenate([np.empty(0, np.int32), *holders]), minlength=1)
        if counts.max() >= max(_FEWEST_SHARED, _LEAST_SHARED_SHARE * len(keys)):
            return int(counts.argmax())
        # Rounded numbers are all new, and a keyboard's actions have only a few values.
        if (actions := stored_actions(converted)) is None:
            return None
        distances = {p: nearest_offset(actions, own)[1] for p, own in self._actions.items()}
        position = min(distances, key=distances.__getitem__, default=None)
        return position if position is not None and distances[position] < _NEAR_SHARE else None


def nearest_offset(part: Floats, whole: Floats) -> tuple[int, float]:
    """Return the row of `whole` at which `part` fits best, and the relative misfit there.

    The column that fits worst is left out, since a gripper often gets another convention.
    """
    if part.shape[1] != whole.shape[1] or len(part) > len(whole):
        return 0, np.inf
    offsets = range(len(whole) - len(part) + 1)
    misfits = np.array([np.abs(whole[o : o + len(part)] - part).mean(axis=0) for o in offsets])
    sums = misfits.sum(axis=1) - misfits.max(axis=1)
    offset = int(sums.argmin())
    spreads = np.abs(part - np.median(part, axis=0)).mean(axis=0)
    spread = np.delete(spreads, misfits[offset].argmax()).sum()
    return offset, float(sums[offset] / spread) if spread > 0 else np.inf


def anchors(converted: Iterable[Floats], original: Iterable[Floats], rows: int) -> Ints:
    """Return the original row that each converted row shares its numbers with, or else -1."""
    original_rows = _row_by_key(original)
    votes: list[list[int]] = [[] for _ in range(rows)]
    for key, row in _row_by_key(table[:rows] for table in converted).items():
        if key in original_rows:
            votes[row].append(original_rows[key])
    anchored = np.array([max(each, key=each.count, default=-1) for each in votes], dtype=np.int64)
    # Round numbers can be equal by chance, so an anchor has to agree with a neighbour.
    if len(known := np.flatnonzero(anchored >= 0)):
        agrees = np.diff(anchored[known] - known) == 0
        anchored[known[~(np.r_[agrees, False] | np.r_[False, agrees])]] = -1
    return anchored


def _row_by_key(tables: Iterable[Floats]) -> dict[int, int]:
    """Return the row of each number that only one row holds."""
    pairs = np.concatenate([np.empty((0, 2), np.int64), *map(_keys_and_rows, tables)])
    pairs = np.unique(pairs, axis=0)
    _, first, counts = np.unique(pairs[:, 0], return_index=True, return_counts=True)
    return dict(pairs[first[counts == 1]].tolist())


def _keys_and_rows(table: Floats) -> Ints:
    rows = np.repeat(np.arange(len(table)), table.shape[1])
    return np.column_stack([_keys(table).ravel().astype(np.int64), rows])


def filled(anchored: Ints) -> Ints:
    """Give each row without an anchor the one that follows on from its nearest earlier anchor."""
    rows, known = np.arange(len(anchored)), np.flatnonzero(anchored >= 0)
    nearest = known[np.maximum(np.searchsorted(known, rows, "right") - 1, 0)]
    return anchored[nearest] + rows - nearest
