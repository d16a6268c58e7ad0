"""The estimator of lag and gain that every check of timing or scale uses."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from replay.core.arrays import Flags, Floats


class LagAndGain(NamedTuple):
    """The model `measured[t] = gain * expected[t - lag_rows]`, and how far it misses."""

    lag_rows: float
    gain: float
    misfit: float


@dataclass(frozen=True)
class LagFit:
    """The residuals of each candidate pair of a lag and a gain."""

    lags_rows: Floats  # (candidates,)
    gains: Floats  # (candidates,)
    residuals: Floats  # (candidates, rows)

    def best(
        self,
        average: Callable[..., Any] = np.median,
        rows: slice = slice(None),
        among: Flags | bool = True,
    ) -> LagAndGain:
        """Return the candidate, of those in `among`, with the least average residual on `rows`."""
        misfits = np.where(among, average(self.residuals[:, rows], axis=1), np.inf)
        index = misfits.argmin()
        return LagAndGain(
            float(self.lags_rows[index]), float(self.gains[index]), float(misfits[index])
        )


def fit_lag_and_gain(
    expected_at: Callable[[Any], Floats],
    measured: Floats,
    residual: Callable[[Floats, Floats], Floats],
    lags_rows: Iterable[float] = (0,),
    gains: Sequence[float] | None = (1.0,),
) -> LagFit:
    """Compare `measured` with `expected_at(lag)` for each lag and each gain.

    `residual(expected, measured)` gives an error for each row that counts. With `gains=None`,
    each lag gets its least-squares gain, or 0 where that would be negative.
    """
    candidates, residuals = [], []
    for lag_rows in lags_rows:
        expected = expected_at(lag_rows)
        for gain in [_least_squares_gain(expected, measured)] if gains is None else gains:
            candidates.append((lag_rows, gain))
            residuals.append(residual(gain * expected, measured))
    lags, fitted_gains = np.array(candidates, dtype=float).T
    return LagFit(lags, fitted_gains, np.array(residuals))


def delayed(values: Floats, lag_rows: float) -> Floats:
    """Return `values[t - lag_rows]`, interpolated between rows and held at either end."""
    rows = np.arange(len(values))
    return np.column_stack([np.interp(rows - lag_rows, rows, column) for column in values.T])


def _least_squares_gain(expected: Floats, measured: Floats) -> float:
    power = np.sum(expected**2)
    return max(float(np.sum(expected * measured) / power), 0.0) if power else 0.0
