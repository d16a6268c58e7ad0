"""A working copy of a record's columns, which corrections edit."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replay.conventions.columns import as_table, is_numeric, required, split_slice
from replay.core.arrays import Floats, Image, Ints
from replay.core.errors import Unreadable, Unverifiable
from replay.formats.base import Record

StoredColumns = Mapping[str, NDArray[Any]]
_ACTIONS = ("action", "actions")


class CorrectedRecord:
    """A record with the corrections made so far. The original record is never changed.

    Its methods take names of columns, or of slices such as `state[7:14]`.
    """

    removed: Collection[str] = ()  # a correction removes no column, and resamples no rows
    source_rows: Ints | None = None

    def __init__(self, record: Record) -> None:
        self._record = record
        self._tables: dict[str, Floats] = {}  # as stored
        self.changed: dict[str, Floats] = {}
        # rows dropped at each end, because some column has no value there
        self.dropped_first = self.dropped_last = 0
        self._shifts: dict[str, Floats] = {}  # by column, the total shift of each index so far
        self._computed: set[str] = set()  # the other changed columns were only shifted

    @cached_property
    def rows(self) -> int:
        """Return the number of rows, give or take one.

        The action columns are tried first, because another column may be slow to load.
        """
        columns = self._record.columns
        names = sorted(columns, key=lambda name: (name not in _ACTIONS, "action" not in name))
        return next((rows for name in names if (rows := len(columns[name])) > 1), 1)

    def copy(self) -> "CorrectedRecord":
        """Return a record that can be corrected further by itself. Arrays are never changed."""
        new = copy.copy(self)
        new.changed, new._shifts, new._computed = (
            {**self.changed},
            {**self._shifts},
            {*self._computed},
        )
        return new

    def _column(self, column: str) -> Floats:
        if column not in self.changed and column not in self._tables:
            self._tables[column] = required(self._record, column)
        return self.changed[column] if column in self.changed else self._tables[column]

    def start_of(self, name: str) -> int:
        """Return the index within its column at which a named slice starts."""
        span = split_slice(name)[1]
        return span.start if span else 0

    def _locate(self, name: str) -> tuple[str, slice]:
        """Return the column and the slice that a name refers to."""
        column, span = split_slice(name)
        width = self._column(column).shape[1]
        if span is not None and not span.start < span.stop <= width:
            raise Unverifiable(f"A correction names '{name}', and '{column}' is {width} wide.")
        return column, span or slice(0, width)

    def read(self, names: Sequence[str], width: int | None = None) -> Floats:
        """Return the named values side by side, and check their total `width` if one is given."""
        parts = [self._column(column)[:, span] for column, span in map(self._locate, names)]
        listed = ", ".join(names)
        if len({len(part) for part in parts}) > 1 or not len(parts[0]):
            raise Unreadable(f"{self._record.file}: {listed} are empty, or have unequal rows.")
        values = np.hstack(parts)
        if width not in (None, values.shape[1]):
            raise Unverifiable(
                f"A correction needs {width} numbers a row, and {listed} has {values.shape[1]}."
            )
        return values

    def write(self, names: Sequence[str], values: Floats) -> None:
        """Overwrite the named columns from one array, laid out as `read` returns it."""
        for name in names:
            span = self._locate(name)[1]
            part, values = np.split(values, [span.stop - span.start], axis=1)
            self.replace(name, part)

    def replace(self, name: str, values: Floats) -> None:
        """Replace one column or slice. The new values may have another width."""
        column, span = self._locate(name)
        whole = self._column(column)
        self.changed[column] = np.hstack([whole[:, : span.start], values, whole[:, span.stop :]])
        self._computed.add(column)

    def refresh(self, column: str, values: Floats) -> None:
        """Give a column that is made from others its new values, if it is stored in that shape."""
        stored = self._record.columns.get(column)
        if stored is not None and stored.size == values.size and len(stored) == len(values):
            self.changed[column] = values
            self._computed.add(column)

    def follow_original(self, column: str) -> bool:
        """Correct a column that copies part of a corrected one. Return whether it is in order."""
        if column in self.changed or not is_numeric(self._record, column):
            return True
        own = as_table(self._record, column)
        for name, new in list(self.changed.items()):
            old = as_table(self._record, name)
            if _start_within(own, new) is not None:
                return True
            if (start := _start_within(own, old)) is not None and old.shape == new.shape:
                self.refresh(column, new[:, start : start + own.shape[1]])
                return True
        return False

    def shift(self, name: str, steps: int) -> None:
        """Give row `t` the values of row `t + steps`, and drop the rows that get none."""
        (column, span), values = self._locate(name), self.read([name])
        whole = self.changed[column] = self._column(column).copy()
        whole[:, span] = values[np.clip(np.arange(len(values)) + steps, 0, len(values) - 1)]
        shifts = self._shifts[column] = np.resize(self._shifts.get(column, 0.0), whole.shape[1])
        shifts[span] += steps
        self.lose(max(-steps, -int(shifts.min())), max(steps, int(shifts.max())))

    def take_rows(self, name: str, rows: Ints) -> None:
        """Give row `t` the values of row `rows[t]`."""
        column, span = self._locate(name)
        whole = self.changed[column] = self._column(column).copy()
        whole[:, span] = whole[rows, span]

    def kept(self, count: int) -> slice:
        """Return the rows to keep of a column that has `count` rows.

        A column that does not have a row for each step, such as a matrix, is kept whole.
        """
        is_by_step = (self.dropped_first or self.dropped_last) and count > 1 >= abs(
            count - self.rows
        )
        return (
            slice(self.dropped_first, max(count - self.dropped_last, 0))
            if is_by_step
            else slice(None)
        )

    def as_stored(self, column: str) -> NDArray[Any]:
        """Return a changed column in its stored shape and type.

        An integer column becomes float32, unless it was only shifted.
        """
        values, old = self.changed[column], self._record.columns[column]
        keeps_type = old.dtype.kind == "f" or column not in self._computed
        values = values.reshape(old.shape) if values.size == old.size else values
        return values.astype(old.dtype if keeps_type else np.float32)

    def lose(self, first: int, last: int) -> None:
        """Drop at least this many rows at the start and at the end."""
        self.dropped_first, self.dropped_last = (
            max(self.dropped_first, first),
            max(self.dropped_last, last),
        )

    def summary(self) -> list[str]:
        """Return the report's notes on what the corrections changed."""
        notes = [f"the convention corrects {', '.join(self.changed)}"] if self.changed else []
        if self.dropped_first or self.dropped_last:
            notes.append(
                f"the convention leaves out {self.dropped_first} rows at the start and "
                f"{self.dropped_last} at the end"
            )
        return notes

    def record(self, is_cut: bool = True) -> Record:
        """Return the corrected record. The dropped rows stay in it unless `is_cut` is set."""
        record = self._record
        first, last = (self.dropped_first, self.dropped_last) if is_cut else (0, 0)
        loaders = {
            name: partial(_load_kept_frame, loader, first, last) if first or last else loader
            for name, loader in record.image_loaders.items()
        }
        changed = {name: self.as_stored(name) for name in self.changed}
        columns = _CorrectedColumns(record.columns, changed, self.kept if first or last else None)
        return replace(record, columns=columns, image_loaders=loaders)


def _start_within(part: Floats, whole: Floats) -> int | None:
    """Return the index at which a table holds another, if it does."""
    width = part.shape[1]
    starts = range(whole.shape[1] - width + 1) if len(part) == len(whole) else ()
    return next((at for at in starts if np.allclose(part, whole[:, at : at + width], 1e-6)), None)


def _load_kept_frame(loader: Callable[[int], Image], first: int, last: int, row: int) -> Image:
    """Load a frame by its row in the episode after the dropped rows are removed."""
    return loader(row + first if row >= 0 else row - last)


class _CorrectedColumns(StoredColumns):
    """The corrected columns, loaded lazily, and rounded as they would be in a corrected file."""

    def __init__(
        self, stored: StoredColumns, changed: StoredColumns, kept: Callable[[int], slice] | None
    ) -> None:
        self._stored, self._changed, self._kept = stored, changed, kept

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, name: str) -> NDArray[Any]:
        values = self._changed[name] if name in self._changed else self._stored[name]
        return values[self._kept(len(values))] if self._kept else values
