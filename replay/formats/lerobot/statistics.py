"""LeRobot's statistics of a column, with the keys and shapes that its files already have."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from replay.core.arrays import Floats

_QUANTILE = re.compile(r"q(\d\d)")
_PLAIN: dict[str, Callable[[Floats], Any]] = {
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "std": np.std,
}


def measured_anew(stated: Mapping[str, Any], values: Floats) -> dict[str, Any]:
    """Of (rows, width). A key that is not known keeps its value."""
    own = dict(stated)
    for key, old in stated.items():
        if key == "count":
            own[key] = _like(old, [len(values)])
        elif key in _PLAIN:
            own[key] = _like(old, [_PLAIN[key](column) for column in values.T])
        elif match := _QUANTILE.fullmatch(key):
            own[key] = _like(old, [np.quantile(column, int(match[1]) / 100) for column in values.T])
    return own


def _like(stated: Any, numbers: list[Any]) -> Any:
    old, new = np.asarray(stated), np.array(numbers, float)
    if old.dtype.kind in "bi" and np.array_equal(new.astype(old.dtype), new):
        new = new.astype(old.dtype)
    return (new.reshape(old.shape) if new.size == old.size else new).tolist()


class Spool:
    """Every row of a column, on disk, since quantiles cannot be summed up an episode at a time."""

    def __init__(self, file: Path) -> None:
        self._file, self._width = file, 0
        self._rows: dict[int, slice] = {}  # by episode
        self._count = 0

    def add(self, episode: int, values: Floats) -> None:
        """A damaged episode must not make the whole dataset's statistics NaN."""
        if values.size and np.isfinite(values).all() and self._width in (0, values.shape[1]):
            self._rows[episode] = slice(self._count, self._count + len(values))
            self._count, self._width = self._count + len(values), values.shape[1]
            with self._file.open("ab") as file:
                file.write(np.ascontiguousarray(values, np.float64).tobytes())

    def measure(self, stated: Mapping[str, Any], episode: int | None = None) -> dict[str, Any]:
        """Of one episode, or of all."""
        rows = slice(None) if episode is None else self._rows.get(episode)
        if rows is None or not self._count:
            return dict(stated)
        values = np.memmap(self._file, np.float64, "r", shape=(self._count, self._width))
        return measured_anew(stated, values[rows])
