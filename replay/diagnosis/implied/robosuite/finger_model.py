"""A rough model of robosuite's fingers, which is enough to tell what a gripper's action means."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from replay.core.arrays import Flags, Floats
from replay.diagnosis.matching.problem import EXACT_ROWS, MOST_SHIFT

_CATCHING_UP = 0.6  # the share of the way to its command that a finger covers in an action
_FLOOR = 0.15  # the model's noise, where the fingers' whole travel is 2
_RESTING, _FULLY_OPEN = 0.02, -0.9


class FingerModel:
    """A command that moves by the action's sign, and fingers that trail it."""

    def __init__(
        self, closures: Sequence[Floats], open_rows: Sequence[Flags], change: float
    ) -> None:
        self._closures, self._open_rows, self._change = closures, open_rows, change
        self._misfits: dict[bytes, float] = {}

    def __call__(self, joined_actions: Floats) -> float:
        signs = np.sign(np.nan_to_num(joined_actions))
        if (key := signs.tobytes()) not in self._misfits:
            total, first = 0.0, MOST_SHIFT
            for closure, is_open in zip(self._closures, self._open_rows, strict=True):
                own = signs[first : first + len(closure) - 1].tolist()
                total += min(
                    self._misfit(own, start, closure, is_open) for start in (-1, -0.5, 0, 1)
                )
                first += len(closure) + 2 * MOST_SHIFT
            self._misfits[key] = total
        return self._misfits[key]

    def _misfit(self, signs: list[float], start: float, closure: Floats, is_open: Flags) -> float:
        def moved(command: float, sign: float) -> float:
            return min(max(command + self._change * sign, -1), 1)

        commands = np.array(list(accumulate(signs, moved, initial=start)))
        wanted = (commands[1:] + commands[:-1]) / 2 - closure[:-1]
        made = np.diff(closure)
        is_blocked = (
            (wanted > 0) & (made < _RESTING) & (made > -_RESTING) & (closure[1:] > _FULLY_OPEN)
        )
        misses = np.where(is_blocked, _FLOOR / 3, wanted - made / _CATCHING_UP)[is_open[:-1]]
        return float(np.nansum(np.log1p((misses / _FLOOR) ** 2)) / 2 / EXACT_ROWS)
