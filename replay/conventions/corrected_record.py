"""A record's columns while corrections change them. The record itself stays as it is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replay.conventions.columns import required, split_slice
from replay.core.arrays import Floats, Image
from replay.core.errors import Unreadable, Unverifiable
from replay.formats.base import Record

StoredColumns = Mapping[str, NDArray[Any]]
_ACTIONS = ("action", "actions")


class CorrectedRecord:
    def __init__(self, record: Record) -> None:
        self._record = record
        self.changed: dict[str, Floats] = {}
        self.lost_first = self.lost_last = 0  # rows that some column has no value for
        self._shifts: dict[str, Floats] = {}  # by column, of each place so far
        self._computed: set[str] = set()  # the other changed columns were only shifted

    @cached_property
    def rows(self) -> int:
        """Of the actions, give or take one. They come first, since another column may be large."""
        columns = self._record.columns
        names = sorted(columns, key=lambda name: (name not in _ACTIONS, "action" not in name))
        return next((rows for name in names if (rows := len(columns[name])) > 1), 1)

    def _column(self, column: str) -> Floats:
        return self.changed[column] if column in self.changed else required(self._record, column)

    def start_of(self, name: str) -> int:
        own = split_slice(name)[1]
        return own.start if own else 0

    def _place(self, name: str) -> tuple[str, slice]:
        column, own = split_slice(name)
        width = self._column(column).shape[1]
        if own is not None and not own.start < own.stop <= width:
            raise Unverifiable(f"A correction names '{name}', and '{column}' is {width} wide.")
        return column, own or slice(0, width)

    def read(self, names: Sequence[str], width: int | None = None) -> Floats:
        """Side by side."""
        parts = [self._column(column)[:, own] for column, own in map(self._place, names)]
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
        for name in names:
            own = self._place(name)[1]
            part, values = np.split(values, [own.stop - own.start], axis=1)
            self.replace(name, part)

    def replace(self, name: str, values: Floats) -> None:
        """They may be of another width."""
        column, own = self._place(name)
        whole = self._column(column)
        self.changed[column] = np.hstack([whole[:, : own.start], values, whole[:, own.stop :]])
        self._computed.add(column)

    def shift(self, name: str, steps: int) -> None:
        """Row `t` takes what row `t + steps` holds, and the rows that get nothing are lost."""
        (column, own), values = self._place(name), self.read([name])
        whole = self.changed[column] = self._column(column).copy()
        whole[:, own] = values[np.clip(np.arange(len(values)) + steps, 0, len(values) - 1)]
        shifts = self._shifts[column] = np.resize(self._shifts.get(column, 0.0), whole.shape[1])
        shifts[own] += steps
        self.lose(max(-steps, -int(shifts.min())), max(steps, int(shifts.max())))

    def kept(self, count: int) -> slice:
        """Of a column with that many rows. One that is not by step, a matrix say, stays whole."""
        is_by_step = (self.lost_first or self.lost_last) and count > 1 >= abs(count - self.rows)
        return slice(self.lost_first, max(count - self.lost_last, 0)) if is_by_step else slice(None)

    def as_stored(self, column: str) -> NDArray[Any]:
        """In the shape and precision that it had. Integers that were computed on become float32."""
        values, old = self.changed[column], self._record.columns[column]
        keeps_type = old.dtype.kind == "f" or column not in self._computed
        values = values.reshape(old.shape) if values.size == old.size else values
        return values.astype(old.dtype if keeps_type else np.float32)

    def lose(self, first: int, last: int) -> None:
        self.lost_first, self.lost_last = max(self.lost_first, first), max(self.lost_last, last)

    def summary(self) -> list[str]:
        said = [f"the convention corrects {', '.join(self.changed)}"] * bool(self.changed)
        if self.lost_first or self.lost_last:
            said.append(
                f"the convention leaves out {self.lost_first} rows at the start and "
                f"{self.lost_last} at the end"
            )
        return said

    def record(self, is_cut: bool = True) -> Record:
        record = self._record
        first, last = (self.lost_first, self.lost_last) if is_cut else (0, 0)
        loaders = {
            name: partial(_later_frame, loader, first, last) if first or last else loader
            for name, loader in record.image_loaders.items()
        }
        attributes = dict(record.attributes)
        if attributes.get("listed_length"):
            attributes["listed_length"] -= first + last
        changed = {name: self.as_stored(name) for name in self.changed}
        columns = _CorrectedColumns(record.columns, changed, self.kept if first or last else None)
        return replace(record, columns=columns, image_loaders=loaders, attributes=attributes)


def _later_frame(loader: Callable[[int], Image], first: int, last: int, row: int) -> Image:
    return loader(row + first if row >= 0 else row - last)


class _CorrectedColumns(StoredColumns):
    """As lazy as those that it stands for, and rounded as a corrected file would be."""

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
