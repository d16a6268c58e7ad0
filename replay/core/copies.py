"""Recognising commands that were made from the logged states, and so prove nothing."""

import numpy as np

from replay.core.arrays import Floats
from replay.core.response import LONGEST_LAG_S

_FEWEST_STEPS = 3
_EXACT_SHARE = 0.8  # of the steps on which the state moves
_EXACT_WITHIN = 2e-3  # of the typical step


def copied_row(
    targets: Floats, states: Floats, rate_hz: float, keeps_sign: bool = False
) -> float | None:
    """Return `k` if `targets[t]` is a copy of `states[t + k]`, and otherwise None.

    Their steps are compared, so a copy in another unit counts too, and so do summed differences of
    the states. A central difference or the mean of two rows gives half a row. No servo follows to
    the last digit. `keeps_sign` rules out a script that steers to a waypoint, whose deltas fall as
    the state rises.
    """
    asked, made = np.nan_to_num(np.diff(targets)), np.nan_to_num(np.diff(states))
    rows = np.flatnonzero(np.abs(asked) > 1e-9 * np.abs(asked).max(initial=0))
    if len(rows) < _FEWEST_STEPS or not made.any():
        return None
    reach = round(LONGEST_LAG_S * rate_hz) + 1
    padded = np.pad(made, reach + 1)
    rows = rows[:: max(len(rows) // 200, 1)]
    whole = np.arange(-reach, reach + 1)
    later = padded[rows + reach + 1 + whole[:, None]]
    options = np.vstack([later, (later[:-1] + later[1:]) / 2])
    gains = np.median(options / asked[rows], axis=1, keepdims=True)
    limits = _EXACT_WITHIN * np.abs(gains) * np.abs(asked[rows]).mean()
    shares = np.mean(np.abs(options - gains * asked[rows]) < limits, axis=1)
    shares[(gains[:, 0] < 0) & keeps_sign] = 0
    best = int(shares.argmax())
    return float(np.r_[whole, whole[:-1] + 0.5][best]) if shares[best] > _EXACT_SHARE else None
