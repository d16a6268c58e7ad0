"""An episode's errors over time, small enough to keep for every episode of a dataset."""

from dataclasses import dataclass, field
from math import ceil

import numpy as np
from numpy.typing import NDArray

from replay.core.channels import KINDS, Errors

MOST_POINTS = 200
_HALF = np.dtype("<f2")  # three digits, which is all that a plot shows


@dataclass(frozen=True, slots=True, eq=False)
class Curves:
    """A curve for each kind of channel and measure, over its worst arm or object.

    A point is the largest error of `stride_rows` rows, so that no peak is lost, or NaN if none of
    them was compared.
    """

    open_loop: tuple[str, ...] = ()  # kinds of channel
    one_step: tuple[str, ...] = ()
    rows: int = 0
    stride_rows: int = 1
    # (curves, points), those of open loop first
    values: NDArray[np.float16] = field(default_factory=lambda: np.empty((0, 0), _HALF))

    def __eq__(self, other: object) -> bool:
        """`report.json` leaves curves out, and a stored report must equal the one written."""
        return isinstance(other, Curves)

    @classmethod
    def of(cls, open_loop: Errors, one_step: Errors) -> "Curves":
        measures = [(errors, _kinds(errors)) for errors in (open_loop, one_step)]
        rows = max((len(own) for errors, _ in measures for own in errors.values()), default=0)
        lines = [(errors, kind) for errors, kinds in measures for kind in kinds]
        worst = np.full((len(lines), rows), np.nan)
        for line, (errors, kind) in zip(worst, lines, strict=True):
            for channel, own in errors.items():
                if channel.kind == kind:
                    line[: len(own)] = np.fmax(line[: len(own)], own)
        values = np.minimum(worst, float(np.finfo(_HALF).max)).astype(_HALF)
        return cls(measures[0][1], measures[1][1], rows, 1, values).thinned(MOST_POINTS)

    def thinned(self, most_points: int) -> "Curves":
        points = self.values.shape[1]
        if points <= most_points:
            return self
        factor = ceil(points / most_points)
        values = np.fmax.reduceat(self.values, np.arange(0, points, factor), axis=1)
        return Curves(self.open_loop, self.one_step, self.rows, self.stride_rows * factor, values)


def _kinds(errors: Errors) -> tuple[str, ...]:
    compared = {channel.kind for channel, own in errors.items() if not np.isnan(own[1:]).all()}
    return tuple(kind for kind in KINDS if kind in compared)
