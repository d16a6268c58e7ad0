"""Reading a record's columns as 2-D arrays of floats, with checks for damage."""

import re
from collections.abc import Collection, Iterable

import numpy as np

from replay.core.arrays import Floats
from replay.core.episode import Origin
from replay.core.errors import UnexpectedShape, Unreadable, choices_hint
from replay.core.limits import Limit
from replay.formats.base import Record

_LARGEST_VALUE = 1e9  # MuJoCo itself gives up on a state at 1e10
_SLICED = re.compile(r"(.*)\[\s*(\d+)\s*:\s*(\d+)\s*\]")


def split_slice(name: str) -> tuple[str, slice | None]:
    """Split a name such as `state[7:14]` into its column and its slice, if it has one."""
    match = _SLICED.fullmatch(name)
    return (match[1], slice(int(match[2]), int(match[3]))) if match else (name, None)


def required(record: Record, name: str) -> Floats:
    """Return a column as a table of finite numbers. Raise `Unreadable` if it is not one."""
    if name in record.image_loaders:
        raise Unreadable(f"{record.file}: '{name}' of {record.id} has more than a vector a row.")
    for link in record.links:
        if f"{name}/".startswith(f"{link}/"):
            raise Unreadable(
                f"{record.file}: '{link}' of {record.id} is a link, which is not followed."
            )
    if name not in record.columns:
        hint = choices_hint(name, record.columns) if record.columns else "It is empty."
        raise Unreadable(f"{record.file}: {record.id} has no column '{name}'. {hint}")
    return finite(record, name, as_table(record, name))


def is_numeric(record: Record, name: str) -> bool:
    return record.columns[name].dtype.kind in "fiub"


def as_table(record: Record, name: str) -> Floats:
    """Return a numeric column as floats of shape (rows, width)."""
    if not is_numeric(record, name):
        raise Unreadable(f"{record.file}: '{name}' of {record.id} does not hold numbers.")
    values = record.columns[name]
    width = int(np.prod(values.shape[1:]))
    return np.ascontiguousarray(values, dtype=np.float64).reshape(len(values), width)


def finite(record: Record, name: str, values: Floats) -> Floats:
    """Return the values unchanged. Raise `Unreadable` if any is NaN or implausibly large."""
    bad_rows = np.flatnonzero(~(np.abs(values) < _LARGEST_VALUE).all(axis=1))
    if len(bad_rows):
        raise Unreadable(
            f"{record.file}: '{name}' of {record.id} is NaN or huge at row {bad_rows[0]}."
        )
    return values


def common_rows(record: Record, lengths: dict[str, int], steps: int) -> int:
    """Return how many rows all columns have. Each must have `steps` rows, or one more."""
    Limit.STEPS.check(steps, f"{record.file}: {record.id}")
    if not lengths:
        raise UnexpectedShape(
            "The episode has neither states nor observations. If they are stored under other "
            "names, give those in a convention file."
        )
    for name, length in lengths.items():
        if length not in (steps, steps + 1):
            raise Unreadable(
                f"{record.file}: {record.id} has {steps} actions but {length} rows of '{name}'."
            )
    return min(lengths.values())


def left_over(record: Record, whole: Collection[str], parts: Iterable[Origin]) -> tuple[str, ...]:
    """Return the columns, or their slices, that lie in neither `whole` nor `parts`."""
    used: dict[str, set[int]] = {}
    for part in parts:
        used.setdefault(part.column, set()).update(range(part.start, part.stop))
    names = []
    for column in (name for name in record.columns if name not in whole):
        if column not in used:
            names.append(column)
            continue
        is_left = ~np.isin(np.arange(np.prod(record.columns[column].shape[1:])), [*used[column]])
        edges = np.flatnonzero(np.diff(np.r_[False, is_left, False])).reshape(-1, 2)
        names += [f"{column}[{start}:{stop}]" for start, stop in edges]
    return tuple(names)
