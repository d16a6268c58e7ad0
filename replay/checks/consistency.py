"""Checking the log against itself."""

from dataclasses import dataclass, replace

import numpy as np

from replay.core.arrays import Floats
from replay.core.channels import distance
from replay.core.findings import Finding

# Far above rounding in a recorded XML (six digits), and far below any real fault.
_BARS_SI = {"position": 5e-5, "rotation": 1e-3, "joint_velocities": 1e-3}
_JOINT_BAR_SI = 1e-4
_LARGEST_VALUE_SI = 8.0  # of a joint angle or a scene's coordinate; it scales a relative precision
_INEXACT_FACTOR = 10
_LOOSE_SAMPLING_ROWS = 2.0
_DETOUR_FACTOR = 1.5  # between two readings an object need not go straight


@dataclass(frozen=True)
class RedundantColumn:
    """A logged column beside the value that the rest of the log implies for it."""

    name: str
    kind: str
    logged: Floats
    implied: Floats
    precision: float  # relative, of the coarser of the two
    # The share of a row's motion by which `implied` may be off, where it had to be extrapolated.
    slack_share: float = 0.0
    # If the column may have been sampled at any time up to another reading: that reading.
    latest: Floats | None = None

    def sampled_between_actions(self) -> "RedundantColumn":
        logged = self.logged.copy()
        logged[1, np.isnan(logged[0])] = np.nan  # row 1 can repeat a first sample that is junk
        logged[0] = np.nan  # in a trimmed episode, it was sampled in a motion that no row shows
        return replace(self, logged=logged, slack_share=_LOOSE_SAMPLING_ROWS)


def contradiction(duplicate: RedundantColumn, against: str) -> Finding | None:
    kind, implied = duplicate.kind, duplicate.implied
    errors = distance(kind, duplicate.logged, implied)
    bar = np.full(len(errors), _BARS_SI.get(kind, _JOINT_BAR_SI))
    if duplicate.slack_share or duplicate.latest is not None:
        motion = np.pad(distance(kind, implied[1:], implied[:-1]), 2)
        nearby = np.maximum.reduce([motion[:-3], motion[1:-2], motion[2:-1]])
        bar = _INEXACT_FACTOR * bar + duplicate.slack_share * nearby
    if duplicate.latest is not None:
        # An object that lands can swing out and back, at the speed of the row before.
        apart = np.pad(distance(kind, implied, duplicate.latest), (1, 0))
        bar += _DETOUR_FACTOR * np.maximum(apart[:-1], apart[1:])
    bar += _LARGEST_VALUE_SI * duplicate.precision
    rows = np.flatnonzero(errors > bar)
    if not len(rows):
        return None
    row = int(rows[0])
    scale, unit = {"position": (1000, " mm"), "rotation": (180 / np.pi, " deg")}.get(kind, (1, ""))
    return Finding(
        row,
        f"The log contradicts itself: at step {row}, '{duplicate.name}' is "
        f"{errors[row] * scale:.3g}{unit} from what {against} give, and it disagrees on "
        f"{len(rows)} of {len(errors)} rows.",
    )


def clock_gap(times_s: Floats, period_s: float, slack_s: float) -> Finding | None:
    gaps_s = np.diff(times_s)
    steps = np.flatnonzero(np.abs(gaps_s - period_s) > slack_s)
    if not len(steps) or not gaps_s.any():  # some converters store no clock
        return None
    row = int(steps[0]) + 1
    return Finding(
        row,
        f"The states' clock moves {gaps_s[row - 1]:.4g} s into step {row}, where one action takes "
        f"{period_s:.4g} s: rows are missing or repeated, or the rate is wrong.",
    )
