"""A record's columns while corrections change them. The record itself stays as it is."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replay.arrays import Floats, Image
from replay.conventions.columns import required, split_slice
from replay.errors import Unreadable, Unverifiable
from replay.poses import Poses
from replay.readers.base import Record

ToolPoses = Callable[[Record, str], Poses]


class Sheet:
    def __init__(self, record: Record, tool_poses: ToolPoses | None = None) -> None:
        self._record, self._tool_poses = record, tool_poses
        self.changed: dict[str, Floats] = {}
        self.lost_first = self.lost_last = 0  # rows that some column has no value for
        self.shifts: Counter[str] = Counter()

    @property
    def rows(self) -> int:
        """Of the actions, give or take one. They come first, since another column may be large."""
        columns = self._record.columns
        names = sorted(columns, key=lambda name: "action" not in name)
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

    def tool_poses(self, frame: str) -> Poses:
        assert self._tool_poses is not None
        return self._tool_poses(self.record(is_cut=False), frame)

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
        columns = _Columns(record.columns, dict(self.changed), first, last)
        return replace(record, columns=columns, image_loaders=loaders, attributes=attributes)


def _later_frame(loader: Callable[[int], Image], first: int, last: int, row: int) -> Image:
    return loader(row + first if row >= 0 else row - last)


def as_stored(values: Floats, like: NDArray[Any]) -> NDArray[Any]:
    """In the shape and precision of the column that they replace. Integers become float32."""
    is_alike = values.size == like.size
    kind = like.dtype if like.dtype.kind == "f" else np.dtype(np.float32)
    return (values.reshape(like.shape) if is_alike else values).astype(kind)


class _Columns(Mapping[str, NDArray[Any]]):
    """As lazy as those that it stands for, and rounded as a corrected file would be."""

    def __init__(
        self, stored: Mapping[str, NDArray[Any]], changed: dict[str, Floats], first: int, last: int
    ) -> None:
        self._stored, self._changed, self._first, self._last = stored, changed, first, last

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, name: str) -> NDArray[Any]:
        values = self._stored[name]
        if name in self._changed:
            values = as_stored(self._changed[name], values)
        is_constant = len(values) == 1
        return values if is_constant else values[self._first : max(len(values) - self._last, 0)]
