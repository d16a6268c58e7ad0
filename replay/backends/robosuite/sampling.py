"""When, relative to its row, each observation was sampled."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.core.arrays import Floats
from replay.core.channels import distance
from replay.core.episode import Signal
from replay.core.quantity import Quantity

_FIT_ROWS = 5
_TELLING_DIFFERENCE = 2e-5  # metres or radians

Option = TypeVar("Option")


class SamplingLag(NamedTuple):
    """In physics steps before the row's state."""

    joints: int
    poses: int

    def of(self, quantity: Quantity) -> int:
        return self.poses if quantity.is_pose else self.joints


# Extracted from the states; sampled by `env.step`, which computes poses before it integrates;
# and the same after one or two forced updates, each of which advances the sampling clock.
LAGS = (SamplingLag(0, 0), SamplingLag(0, 1), SamplingLag(1, 2), SamplingLag(2, 3))


def _best_on_first_rows(options: Sequence[Option], errors: Callable[[Option], Floats]) -> Option:
    """Judged on the first rows that tell the options apart: at rest they all agree."""
    table = np.array([errors(option) for option in options])[:, 1:]
    telling = np.flatnonzero(np.ptp(table, axis=0) > _TELLING_DIFFERENCE)[:_FIT_ROWS]
    return (
        options[int(np.median(table[:, telling], axis=1).argmin())] if len(telling) else options[0]
    )


def fit_lag(
    states: Kinematics, signals: Sequence[Signal], options: Sequence[SamplingLag]
) -> SamplingLag:
    direct = {s.quantity: s.values for s in reversed(signals) if s.quantity.reference is None}
    direct = {q: values for q, values in direct.items() if q.kind != "joint_velocities"}

    def errors(lag: SamplingLag) -> Floats:
        total = np.zeros(len(states.qpos))
        for quantity, values in direct.items():
            total += distance(
                quantity.kind, values, states.earlier(lag.of(quantity)).value(quantity)
            )
        return total

    return _best_on_first_rows(options, errors)


def fit_staleness(sampled: Kinematics, signal: Signal) -> bool:
    """robosuite 1.5 computes an object's relative pose from its previous sample."""
    kind = signal.quantity.kind
    return _best_on_first_rows(
        (True, False),
        lambda is_stale: distance(kind, signal.values, sampled.value(signal.quantity, is_stale)),
    )
