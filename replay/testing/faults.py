"""Faults to plant in actions, so that you can see your test fail.

Each returns a function from actions, (steps, width), to a changed copy of them.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from replay.arrays import Floats

__all__ = ["clipped", "flipped_gripper", "negated", "normalized", "reordered", "scaled", "shifted"]

Fault = Callable[[Floats], Floats]
_ARM_WIDTH = 7  # with its gripper last, unless you say otherwise


def shifted(steps: int = 1) -> Fault:
    """Late by that many steps, or early if negative."""
    return lambda actions: actions[np.clip(np.arange(len(actions)) - steps, 0, len(actions) - 1)]


def scaled(factor: ArrayLike) -> Fault:
    """By one factor, or by one for each place."""
    return lambda actions: actions * np.asarray(factor, float)


def negated(*places: int) -> Fault:
    def change(actions: Floats) -> Floats:
        changed = actions.copy()
        changed[:, places] *= -1
        return changed

    return change


def reordered(order: Sequence[int]) -> Fault:
    return lambda actions: actions[:, list(order)]


def normalized() -> Fault:
    """To a mean of 0 and a deviation of 1, as by a normaliser whose inverse was forgotten."""
    return lambda actions: (actions - actions.mean(axis=0)) / np.maximum(actions.std(axis=0), 1e-8)


def clipped(low: ArrayLike = -1, high: ArrayLike = 1) -> Fault:
    return lambda actions: np.clip(actions, np.asarray(low), np.asarray(high))


def flipped_gripper(*, closed: float, open: float, places: Sequence[int] | None = None) -> Fault:
    """robosuite has `closed=1, open=-1`, and RoboTwin and ALOHA `closed=0, open=1`."""

    def change(actions: Floats) -> Floats:
        own = list(places or range(_ARM_WIDTH - 1, actions.shape[1], _ARM_WIDTH) or [-1])
        changed = actions.copy()
        changed[:, own] = closed + open - actions[:, own]
        return changed

    return change
