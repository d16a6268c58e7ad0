"""LeRobot's statistics of a column, with the keys that its files already have."""

import re
from collections.abc import Callable, Iterable
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from replay.arrays import Floats

_QUANTILE = re.compile(r"q(\d\d)")
_PLAIN: dict[str, Callable[[Floats], Any]] = {
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "std": np.std,
}


def statistics(values: Floats, keys: Iterable[str]) -> dict[str, list[Any]]:
    """Of (rows, width). A key that is not known is left out."""
    own: dict[str, list[Any]] = {}
    for key in keys:
        if key == "count":
            own[key] = [len(values)]
        elif key in _PLAIN:
            own[key] = [float(_PLAIN[key](column)) for column in values.T]
        elif match := _QUANTILE.fullmatch(key):
            own[key] = [float(np.quantile(column, int(match[1]) / 100)) for column in values.T]
    return own


class Spool:
    """Every row of a column, on disk, since quantiles cannot be summed up an episode at a time."""

    def __init__(self) -> None:
        self._file, self._width = TemporaryFile(), 0  # noqa: SIM115

    def add(self, values: Floats) -> None:
        self._width = values.shape[1]
        self._file.write(np.ascontiguousarray(values, np.float64).tobytes())

    def statistics(self, keys: Iterable[str]) -> dict[str, list[Any]]:
        self._file.flush()
        values = np.memmap(self._file, np.float64, "r").reshape(-1, self._width)
        return statistics(values, keys)

    def close(self) -> None:
        self._file.close()
