"""Reading one episode's rows from a parquet file, one column at a time, in bounded memory."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from replay.core.arrays import Ints
from replay.core.errors import Unreadable
from replay.core.files import explain_unopened
from replay.core.limits import Limit

_BATCH_ROWS = 512
_INDEX_ROWS = 1 << 16
_BUFFER_BYTES = 1 << 18
_lock = Lock()  # threads share the cursors


@contextmanager
def errors_as_unreadable(file: Path) -> Iterator[None]:
    """Turn Arrow's and the system's errors about `file` into `Unreadable`."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = explain_unopened(file) or f"{file} cannot be read as parquet: {error}"
        raise Unreadable(cause) from error


def open_parquet(file: Path) -> pq.ParquetFile:
    if cause := explain_unopened(file):
        raise Unreadable(cause)
    # The path is passed as bytes, because Arrow rejects a string that is not valid UTF-8.
    parquet = pq.ParquetFile(
        pa.OSFile(os.fsencode(file)),
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    )
    Limit.NESTING.check(max(map(len, parquet.reader.column_paths), default=0), file)
    return parquet


class _OpenFile:
    """An open parquet file, with a cursor for each column that has been read."""

    def __init__(self, file: Path) -> None:
        self.parquet = open_parquet(file)
        metadata, self.schema = self.parquet.metadata, self.parquet.schema_arrow
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        if min(sizes, default=0) < 0 or sum(sizes) != metadata.num_rows:
            raise Unreadable(f"{file} cannot be read as parquet: its row counts disagree.")
        Limit.PARQUET_VALUES.check(metadata.num_rows, file)
        self.group_starts = np.cumsum([0, *sizes])
        self.cursors: dict[str, _Cursor] = {}


@lru_cache(maxsize=4)
def _open_cached(file: Path, version: tuple[int, ...]) -> _OpenFile:
    return _OpenFile(file)


def _opened(file: Path) -> _OpenFile:
    """Return the open file. It is cached, because the footer grows with the number of episodes."""
    status = file.stat()
    return _open_cached(file, (status.st_ino, status.st_size, status.st_mtime_ns))


def schema_and_rows(file: Path) -> tuple[pa.Schema, int]:
    with errors_as_unreadable(file):
        opened = _opened(file)
    return opened.schema, int(opened.group_starts[-1])


def _check_size(parquet: pq.ParquetFile, column: str, group: int, rows: int, origin: str) -> None:
    """Check the sizes that the footer declares, before `rows` rows of a group are decompressed."""
    declared = parquet.metadata.row_group(group)
    fraction = min(rows / max(declared.num_rows, 1), 1)
    paths = parquet.reader.column_paths
    for chunk in (declared.column(i) for i, path in enumerate(paths) if path[0] == column):
        Limit.PARQUET_VALUES.check(chunk.num_values, origin)
        Limit.NUMBERS.check(
            fraction * max(chunk.num_values, chunk.total_uncompressed_size / 8), origin
        )


def read_rows(file: Path, wanted: re.Pattern[str]) -> list[dict[str, Any]]:
    """Read the columns that match `wanted` from a table that has one row per episode."""
    with errors_as_unreadable(file):
        parquet = open_parquet(file)
        Limit.EPISODES.check(rows := parquet.metadata.num_rows, file)
        names = list(filter(wanted.fullmatch, parquet.schema_arrow.names))
        for name, group in product(names, range(parquet.num_row_groups)):
            _check_size(parquet, name, group, rows, f"{file}: '{name}'")
        return list(parquet.read(names).to_pylist())


def episode_row_ranges(file: Path) -> dict[int, list[tuple[int, int]]]:
    """Return, for each episode, the (start, end) of each range of consecutive rows that it has."""
    row_ranges: dict[int, list[tuple[int, int]]] = {}
    schema, rows = schema_and_rows(file)
    if "episode_index" not in schema.names:
        raise Unreadable(f"{file} has no column 'episode_index' to tell its episodes apart.")
    origin, range_count = f"{file}: 'episode_index'", 0
    for offset in range(0, rows, _INDEX_ROWS):
        cells = read_cells(file, "episode_index", [(offset, min(offset + _INDEX_ROWS, rows))])
        indices = numbers(cells, origin).ravel()
        is_numeric = indices.dtype.kind in "iuf" and len(indices) == len(cells)
        if not is_numeric or not np.isfinite(indices).all():
            raise Unreadable(f"{origin} is not a number on every row.")
        starts = np.flatnonzero(np.diff(indices, prepend=np.nan))
        Limit.EPISODES.check(range_count := range_count + len(starts), file)
        for start, end in zip(starts, [*starts[1:], len(indices)], strict=True):
            episode_ranges = row_ranges.setdefault(int(indices[start]), [])
            first = (
                episode_ranges.pop()[0]
                if episode_ranges and episode_ranges[-1][1] == offset + start
                else offset + start
            )
            episode_ranges.append((int(first), int(offset + end)))
    return row_ranges


class _Cursor:
    """A position in a column. Reads continue from it, as parquet cannot seek in a row group."""

    def __init__(self, opened: _OpenFile, column: str, origin: str) -> None:
        self._parquet, self._group_starts = opened.parquet, opened.group_starts
        self._column, self._origin = column, origin
        self._group, self._start, self._batch = -1, 0, pa.array([])

    def _seek(self, group: int) -> None:
        self._batches = self._parquet.iter_batches(
            _BATCH_ROWS, [group], [self._column], use_threads=False
        )
        self._group, self._start, self._batch = group, int(self._group_starts[group]), pa.array([])

    def read(self, start: int, end: int, total_rows: int) -> Iterator[pa.Array]:
        while start < end:
            group = int(np.searchsorted(self._group_starts, start, "right")) - 1
            rows = max(total_rows, _BATCH_ROWS)
            _check_size(self._parquet, self._column, group, rows, self._origin)
            if group != self._group or start < self._start:
                self._seek(group)
            while self._start + len(self._batch) <= start:
                if (batch := next(self._batches, None)) is None:
                    raise Unreadable(f"{self._origin} has fewer rows than the file declares.")
                self._start, self._batch = self._start + len(self._batch), batch[self._column]
            part = self._batch[start - self._start : end - self._start]
            start += len(part)
            yield part


def read_cells(file: Path, column: str, row_ranges: list[tuple[int, int]]) -> pa.Array:
    """Read the given (start, end) row ranges of one column."""
    origin, rows = f"{file}: '{column}'", sum(end - start for start, end in row_ranges)
    with _lock, errors_as_unreadable(file):
        opened = _opened(file)
        if opened.schema.names.count(column) > 1:
            raise Unreadable(f"{origin} is the name of several columns.")
        # The cursor is put back only after a successful read, so none is left in a damaged page.
        cursor = opened.cursors.pop(column, None) or _Cursor(opened, column, origin)
        parts = [part for row_range in row_ranges for part in cursor.read(*row_range, rows)]
        opened.cursors[column] = cursor
        return pa.concat_arrays(parts) if parts else pa.array([], pa.float64())


def leaf_type(data_type: pa.DataType) -> pa.DataType:
    data_type = getattr(data_type, "storage_type", data_type)
    return leaf_type(data_type.value_type) if hasattr(data_type, "value_field") else data_type


def holds_numbers(data_type: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    return any(test(leaf_type(data_type)) for test in tests)


def numbers(cells: pa.Array, origin: str) -> NDArray[Any]:
    """Return the cells as a (rows, width) array.

    A column that is not numeric gives an array of None. Bytes may be pickles, and are never
    decoded.
    """
    rows = len(cells)
    if not holds_numbers(cells.type):
        return np.empty(rows, object)
    while hasattr((cells := getattr(cells, "storage", cells)).type, "value_field"):
        lengths = cells.value_lengths().to_numpy(zero_copy_only=False)
        if cells.null_count or len(set(lengths)) > 1:
            raise Unreadable(f"{origin} has empty rows, or rows of unequal width.")
        cells = cells.flatten()
    values = cells.to_numpy(zero_copy_only=False)
    return np.array(values).reshape(rows, len(values) // max(rows, 1))


class ParquetColumns(Mapping[str, NDArray[Any]]):
    """An episode's columns, each of which is read on first access."""

    def __init__(
        self,
        file: Path,
        names: list[str],
        row_ranges: list[tuple[int, int]],
        order: Ints | None = None,
    ) -> None:
        self._file, self._names, self._row_ranges, self._order = file, names, row_ranges, order
        self._cache: dict[str, NDArray[Any]] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._cache:
            values = numbers(
                read_cells(self._file, name, self._row_ranges), f"{self._file}: '{name}'"
            )
            self._cache[name] = values if self._order is None else values[self._order]
        return self._cache[name]
