"""An episode's errors over time, downsampled so that they can be kept for every episode."""

from dataclasses import dataclass, field
from math import ceil

import numpy as np
from numpy.typing import NDArray

from replay.core.channels import KINDS, Errors

MAX_POINTS = 200
_FLOAT16 = np.dtype("<f2")  # three digits, which is all that a plot shows


@dataclass(frozen=True, slots=True, eq=False)
class Curves:
    """An error curve for each kind of channel and each measure, over the worst arm or object.

    A point is the largest error in `stride_rows` rows, so that no peak is lost. It is NaN if none
    of those rows was compared.
    """

    open_loop: tuple[str, ...] = ()  # kinds of channel
    one_step: tuple[str, ...] = ()
    rows: int = 0
    stride_rows: int = 1
    # The shape is (curves, points), with the open-loop curves first.
    values: NDArray[np.float16] = field(default_factory=lambda: np.empty((0, 0), _FLOAT16))

    def __eq__(self, other: object) -> bool:
        """Treat all curves as equal, so that a report equals itself read back without them."""
        return isinstance(other, Curves)

    @classmethod
    def of(cls, open_loop: Errors, one_step: Errors) -> "Curves":
        measures = [(errors, _compared_kinds(errors)) for errors in (open_loop, one_step)]
        rows = max(
            (len(row_errors) for errors, _ in measures for row_errors in errors.values()), default=0
        )
        curves = [(errors, kind) for errors, kinds in measures for kind in kinds]
        worst = np.full((len(curves), rows), np.nan)
        for curve, (errors, kind) in zip(worst, curves, strict=True):
            for channel, row_errors in errors.items():
                if channel.kind == kind:
                    curve[: len(row_errors)] = np.fmax(curve[: len(row_errors)], row_errors)
        values = np.minimum(worst, float(np.finfo(_FLOAT16).max)).astype(_FLOAT16)
        return cls(measures[0][1], measures[1][1], rows, 1, values).thinned(MAX_POINTS)

    def thinned(self, max_points: int) -> "Curves":
        points = self.values.shape[1]
        if points <= max_points:
            return self
        factor = ceil(points / max_points)
        values = np.fmax.reduceat(self.values, np.arange(0, points, factor), axis=1)
        return Curves(self.open_loop, self.one_step, self.rows, self.stride_rows * factor, values)


def _compared_kinds(errors: Errors) -> tuple[str, ...]:
    compared = {
        channel.kind for channel, row_errors in errors.items() if not np.isnan(row_errors[1:]).all()
    }
    return tuple(kind for kind in KINDS if kind in compared)
