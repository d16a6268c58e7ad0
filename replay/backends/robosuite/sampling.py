"""Fitting how long before its row each observation was sampled."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.core.arrays import Floats
from replay.core.channels import distance
from replay.core.episode import Signal
from replay.core.quantity import Quantity

_FIT_ROWS = 5
_DECISIVE_DIFFERENCE = 2e-5  # metres or radians

Option = TypeVar("Option")


class SamplingLag(NamedTuple):
    """How many physics steps before the row's state the joints and the poses were sampled."""

    joints: int
    poses: int

    def of(self, quantity: Quantity) -> int:
        return self.poses if quantity.is_pose else self.joints


# In order: observations extracted from the states; sampled by `env.step`, which computes poses
# before it integrates; and the same after one or two forced updates, each of which advances the
# sampling clock.
LAGS = (SamplingLag(0, 0), SamplingLag(0, 1), SamplingLag(1, 2), SamplingLag(2, 3))


def _best_on_first_rows(options: Sequence[Option], errors: Callable[[Option], Floats]) -> Option:
    """Return the best option on the first rows where the options differ. At rest all agree."""
    table = np.array([np.nan_to_num(errors(option)) for option in options])[:, 1:]
    decisive = np.flatnonzero(np.ptp(table, axis=0) > _DECISIVE_DIFFERENCE)[:_FIT_ROWS]
    return (
        options[int(np.median(table[:, decisive], axis=1).argmin())]
        if len(decisive)
        else options[0]
    )


def fit_lag(
    states: Kinematics, signals: Sequence[Signal], options: Sequence[SamplingLag]
) -> SamplingLag:
    """Return the sampling lag under which the states best match the observations."""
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
    """Return whether a relative pose uses the object's previous sample, as in robosuite 1.5."""
    kind = signal.quantity.kind
    return _best_on_first_rows(
        (True, False),
        lambda is_stale: distance(kind, signal.values, sampled.value(signal.quantity, is_stale)),
    )
