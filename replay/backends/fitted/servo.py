"""The model of one real servo, and the compiled loop that replays targets through it."""

from typing import NamedTuple

import numpy as np
from numba import njit

from replay.core.arrays import Floats, Ints


class Dynamics(NamedTuple):
    """A servo's parameters, in the form that compiled code takes. Times are in rows."""

    delay: float  # 1 acts on a command at once, and 0 is a state that is logged after its command
    lag: float  # the mean time by which the second-order response trails the delayed target
    momentum: float  # the share of its speed that the joint keeps from one row to the next
    deadband: float
    top_speed: float
    low: float  # the stops
    high: float


@njit(cache=True, nogil=True)
def follow(
    servo: Dynamics, targets: Floats, logged: Floats, starts: Ints, is_one_step: bool
) -> Floats:
    """Return the position on each row, from each episode's start or from the row before.

    The arrays hold episodes one after another, and `starts` ends with their total length.
    """
    stiffness = (1 - servo.momentum) / (1 + servo.lag)
    whole, part = int(servo.delay), servo.delay % 1
    out = logged.copy()
    for episode in range(len(starts) - 1):
        # What was commanded before the episode is not known, so the log stands in for that time.
        first = starts[episode] + max(whole + (part > 0), 1)
        source = logged if is_one_step else out
        for row in range(first, starts[episode + 1]):
            earlier = max(row - whole - 1, starts[episode])
            target = (1 - part) * targets[row - whole] + part * targets[earlier]
            position = source[row - 1]
            speed = position - source[max(row - 2, starts[episode])]
            error = target - position
            error -= min(max(error, -servo.deadband), servo.deadband)
            speed = servo.momentum * speed + stiffness * error
            position += min(max(speed, -servo.top_speed), servo.top_speed)
            out[row] = min(max(position, servo.low), servo.high)
    return out


def replay_one(servo: Dynamics, targets: Floats, logged: Floats, is_one_step: bool) -> Floats:
    """Replay a single episode."""
    arrays = np.ascontiguousarray(targets), np.ascontiguousarray(logged)
    replayed: Floats = follow(servo, *arrays, np.array([0, len(logged)]), is_one_step)
    return replayed
