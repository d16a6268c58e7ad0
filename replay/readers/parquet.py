"""One episode's rows of a parquet file, a column at a time, in memory that the file cannot grow."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from replay.arrays import Ints
from replay.errors import Unreadable
from replay.files import explain_unopened

_BATCH_ROWS = 512
_BUFFER_BYTES = 1 << 18


@contextmanager
def damage_of(file: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = explain_unopened(file) or f"{file} cannot be read as parquet: {error}"
        raise Unreadable(cause) from error


def open_parquet(file: Path) -> pq.ParquetFile:
    return pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def episode_runs(file: Path) -> dict[int, list[tuple[int, int]]]:
    """By episode, the first row and the end of each run of its rows."""
    runs: dict[int, list[tuple[int, int]]] = {}
    with damage_of(file):
        parquet, offset = open_parquet(file), 0
        if "episode_index" not in parquet.schema_arrow.names:
            raise Unreadable(f"{file} has no column 'episode_index' to tell its episodes apart.")
        for batch in parquet.iter_batches(16 * _BATCH_ROWS, columns=["episode_index"]):
            indices = numbers(batch.column(0), f"{file}: 'episode_index'").ravel()
            if indices.dtype.kind not in "iuf" or not np.isfinite(indices).all():
                raise Unreadable(f"{file}: 'episode_index' is not a number on every row.")
            starts = np.flatnonzero(np.diff(indices, prepend=np.nan))
            for start, end in zip(starts, [*starts[1:], len(indices)], strict=True):
                own = runs.setdefault(int(indices[start]), [])
                first = own.pop()[0] if own and own[-1][1] == offset + start else offset + start
                own.append((int(first), int(offset + end)))
            offset += len(indices)
    return runs


class _Cursor:
    """Goes on from the last read, since parquet cannot seek within a row group."""

    def __init__(self, file: Path, column: str) -> None:
        self._parquet, self._column = open_parquet(file), column
        metadata = self._parquet.metadata
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        self._group_starts = np.cumsum([0, *sizes])
        self._seek(0)

    def _seek(self, group: int) -> None:
        groups = range(group, len(self._group_starts) - 1)
        self._batches = self._parquet.iter_batches(
            _BATCH_ROWS, groups, [self._column], use_threads=False
        )
        self._start, self._batch = int(self._group_starts[group]), pa.array([])

    def read(self, start: int, end: int) -> list[pa.Array]:
        group = int(np.searchsorted(self._group_starts, start, "right")) - 1
        if not self._group_starts[group] <= self._start + len(self._batch) or start < self._start:
            self._seek(group)
        parts = []
        while True:
            first, last = max(start - self._start, 0), min(end - self._start, len(self._batch))
            if first < last:
                parts.append(self._batch[first:last])
            if self._start + len(self._batch) >= end:
                return parts
            self._start += len(self._batch)
            self._batch = next(self._batches).column(self._column)


@lru_cache(maxsize=16)
def _cursor(file: Path, modified_ns: int, column: str) -> _Cursor:
    return _Cursor(file, column)


def read_cells(file: Path, column: str, runs: list[tuple[int, int]]) -> pa.Array:
    with damage_of(file):
        try:
            cursor = _cursor(file, file.stat().st_mtime_ns, column)
            parts = [part for run in runs for part in cursor.read(*run)]
        except BaseException:
            _cursor.cache_clear()  # it stands in the middle of a damaged page
            raise
        return pa.concat_arrays(parts) if parts else pa.array([], pa.float64())


def leaf_type(kind: pa.DataType) -> pa.DataType:
    kind = getattr(kind, "storage_type", kind)
    return leaf_type(kind.value_type) if hasattr(kind, "value_field") else kind


def holds_numbers(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    return any(test(leaf_type(kind)) for test in tests)


def numbers(cells: pa.Array, origin: str) -> NDArray[Any]:
    """(rows, width). Bytes, which may be pickles, are never looked into."""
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


class Columns(Mapping[str, NDArray[Any]]):
    """Each is read when it is first asked for."""

    def __init__(
        self, file: Path, names: list[str], runs: list[tuple[int, int]], order: Ints | None = None
    ) -> None:
        self._file, self._names, self._runs, self._order = file, names, runs, order
        self._read: dict[str, NDArray[Any]] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._read:
            values = numbers(read_cells(self._file, name, self._runs), f"{self._file}: '{name}'")
            self._read[name] = values if self._order is None else values[self._order]
        return self._read[name]
