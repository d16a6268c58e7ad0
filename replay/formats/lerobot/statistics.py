"""Recomputing LeRobot's statistics of a column, with the keys and shapes that are stored."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from replay.core.arrays import Floats

_QUANTILE = re.compile(r"q(\d\d)")
_REDUCTIONS: dict[str, Callable[[Floats], Any]] = {
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "std": np.std,
}


def recompute_statistics(stored: Mapping[str, Any], values: Floats) -> dict[str, Any]:
    """Recompute each stored statistic from (rows, width) values. Unknown keys keep their values."""
    updated = dict(stored)
    for key, old in stored.items():
        if key == "count":
            updated[key] = _in_stored_form(old, [len(values)])
        elif key in _REDUCTIONS:
            updated[key] = _in_stored_form(old, [_REDUCTIONS[key](column) for column in values.T])
        elif match := _QUANTILE.fullmatch(key):
            updated[key] = _in_stored_form(
                old, [np.quantile(column, int(match[1]) / 100) for column in values.T]
            )
    return updated


def _in_stored_form(stored: Any, numbers: list[Any]) -> Any:
    """Return `numbers` in the shape and type of the stored statistic, as far as they fit."""
    old, new = np.asarray(stored), np.array(numbers, float)
    if old.dtype.kind in "bi" and np.array_equal(new.astype(old.dtype), new):
        new = new.astype(old.dtype)
    return (new.reshape(old.shape) if new.size == old.size else new).tolist()


class Spool:
    """All rows of a column, kept on disk, since quantiles cannot be accumulated by episode."""

    def __init__(self, file: Path) -> None:
        self._file, self._width = file, 0
        self._rows: dict[int, slice] = {}  # by episode
        self._count = 0

    def add(self, episode: int, values: Floats) -> None:
        """Append an episode's rows, unless they are damaged and would spoil the statistics."""
        if values.size and np.isfinite(values).all() and self._width in (0, values.shape[1]):
            self._rows[episode] = slice(self._count, self._count + len(values))
            self._count, self._width = self._count + len(values), values.shape[1]
            with self._file.open("ab") as file:
                file.write(np.ascontiguousarray(values, np.float64).tobytes())

    def statistics(self, stored: Mapping[str, Any], episode: int | None = None) -> dict[str, Any]:
        """Return the recomputed statistics of one episode, or of all if `episode` is None."""
        rows = slice(None) if episode is None else self._rows.get(episode)
        if rows is None or not self._count:
            return dict(stored)
        values = np.memmap(self._file, np.float64, "r", shape=(self._count, self._width))
        return recompute_statistics(stored, values[rows])
