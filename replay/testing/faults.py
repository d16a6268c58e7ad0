"""Faults to plant in actions, so that you can see your test fail.

Each returns a function that takes actions as (steps, width) and returns a changed copy. The
parameters `place` and `places` are indices into one action: 6 means `actions[:, 6]`.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from replay.core.arrays import Floats
from replay.core.errors import ReplayError

__all__ = ["clipped", "flipped_gripper", "negated", "normalized", "reordered", "scaled", "shifted"]

_Fault = Callable[[ArrayLike], Floats]
_GRIPPER_INDICES = {7: [6], 14: [6, 13]}  # by the number of values in an action


def _on_copy(change: Callable[[Floats], Floats]) -> _Fault:
    return lambda actions: change(np.array(actions, dtype=float))


def shifted(steps: int = 1) -> _Fault:
    """Delay the actions by `steps`, or advance them if negative. The first or last is repeated."""
    return _on_copy(lambda rows: rows[np.clip(np.arange(len(rows)) - steps, 0, len(rows) - 1)])


def scaled(factor: ArrayLike) -> _Fault:
    """Multiply the actions by one factor, or by one factor for each dimension."""
    return _on_copy(lambda actions: actions * np.asarray(factor, float))


def negated(place: int, *more: int) -> _Fault:
    """Change the sign of the dimensions with these indices."""

    def change(actions: Floats) -> Floats:
        actions[:, [place, *more]] *= -1
        return actions

    return _on_copy(change)


def reordered(order: Sequence[int]) -> _Fault:
    """Permute the dimensions, so that dimension `i` gets the values of dimension `order[i]`."""

    def change(actions: Floats) -> Floats:
        if sorted(order) != list(range(actions.shape[1])):
            raise ReplayError(f"order has to hold each of 0 to {actions.shape[1] - 1} once.")
        return actions[:, list(order)]

    return _on_copy(change)


def normalized() -> _Fault:
    """Standardise each dimension, as a normaliser does if its inverse is forgotten."""
    return _on_copy(lambda rows: (rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), 1e-8))


def clipped(low: ArrayLike, high: ArrayLike) -> _Fault:
    """Clip the actions to one range, or to one range for each dimension."""
    return _on_copy(lambda actions: np.clip(actions, np.asarray(low), np.asarray(high)))


def flipped_gripper(*, closed: float, open: float, places: Sequence[int] | None = None) -> _Fault:
    """Swap the grippers' open and closed values.

    robosuite has `closed=1, open=-1`. RoboTwin and ALOHA have `closed=0, open=1`. `places` holds
    the grippers' indices, and is needed unless an action has 7 or 14 values.
    """

    def change(actions: Floats) -> Floats:
        indices = list(_GRIPPER_INDICES.get(actions.shape[1], ()) if places is None else places)
        if not indices:
            raise ReplayError(
                "Pass the grippers' indices as `places`: they are not known for actions of "
                f"{actions.shape[1]} values."
            )
        actions[:, indices] = closed + open - actions[:, indices]
        return actions

    return _on_copy(change)
