"""Faults to plant in actions, so that you can see your test fail.

Each returns a function from actions, (steps, width), to a changed copy of them. A place is an
index along the width.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from replay.core.arrays import Floats
from replay.core.errors import ReplayError

__all__ = ["clipped", "flipped_gripper", "negated", "normalized", "reordered", "scaled", "shifted"]

_Fault = Callable[[ArrayLike], Floats]
_GRIPPERS = {7: [6], 14: [6, 13]}  # by the width


def _on_copy(change: Callable[[Floats], Floats]) -> _Fault:
    return lambda actions: change(np.array(actions, dtype=float))


def shifted(steps: int = 1) -> _Fault:
    """Late by that many steps, or early if negative. The first or last action is repeated."""
    return _on_copy(lambda own: own[np.clip(np.arange(len(own)) - steps, 0, len(own) - 1)])


def scaled(factor: ArrayLike) -> _Fault:
    """By one factor, or by one for each place."""
    return _on_copy(lambda actions: actions * np.asarray(factor, float))


def negated(place: int, *more: int) -> _Fault:
    """With the sign of those places changed."""

    def change(actions: Floats) -> Floats:
        actions[:, [place, *more]] *= -1
        return actions

    return _on_copy(change)


def reordered(order: Sequence[int]) -> _Fault:
    """Place `i` takes what place `order[i]` holds."""

    def change(actions: Floats) -> Floats:
        if sorted(order) != list(range(actions.shape[1])):
            raise ReplayError(f"order has to hold each of 0 to {actions.shape[1] - 1} once.")
        return actions[:, list(order)]

    return _on_copy(change)


def normalized() -> _Fault:
    """To a mean of 0 and a deviation of 1, as by a normaliser whose inverse was forgotten."""
    return _on_copy(lambda own: (own - own.mean(axis=0)) / np.maximum(own.std(axis=0), 1e-8))


def clipped(low: ArrayLike, high: ArrayLike) -> _Fault:
    """To one range, or to one for each place."""
    return _on_copy(lambda actions: np.clip(actions, np.asarray(low), np.asarray(high)))


def flipped_gripper(*, closed: float, open: float, places: Sequence[int] | None = None) -> _Fault:
    """robosuite has `closed=1, open=-1`, and RoboTwin and ALOHA `closed=0, open=1`.

    `places` are needed unless the actions are 7 or 14 wide.
    """

    def change(actions: Floats) -> Floats:
        own = list(_GRIPPERS.get(actions.shape[1], ()) if places is None else places)
        if not own:
            raise ReplayError(f"Give the grippers' places in actions {actions.shape[1]} wide.")
        actions[:, own] = closed + open - actions[:, own]
        return actions

    return _on_copy(change)
