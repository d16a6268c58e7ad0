"""A rough model of robosuite's fingers, which is enough to tell what a gripper's action means."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from replay.core.arrays import Flags, Floats
from replay.diagnosis.matching.problem import EXACT_ROWS, MOST_SHIFT

_CATCH_UP_SHARE = 0.6  # the share of the way to its command that a finger covers in an action
_FLOOR = 0.15  # the model's noise, where the fingers' whole travel is 2
_RESTING_CHANGE, _FULLY_OPEN = 0.02, -0.9


class FingerModel:
    """Scores gripper actions. Their sign moves a command, and the fingers trail that command."""

    def __init__(
        self, closures: Sequence[Floats], searched_rows: Sequence[Flags], change: float
    ) -> None:
        self._closures, self._searched_rows, self._change = closures, searched_rows, change
        self._misfits: dict[bytes, float] = {}

    def __call__(self, joined_actions: Floats) -> float:
        """Return the misfit between the logged fingers and those that the actions would give."""
        signs = np.sign(np.nan_to_num(joined_actions))
        if (key := signs.tobytes()) not in self._misfits:
            total, first = 0.0, MOST_SHIFT
            for closure, is_searched in zip(self._closures, self._searched_rows, strict=True):
                episode_signs = signs[first : first + len(closure) - 1].tolist()
                total += min(
                    self._misfit(episode_signs, start, closure, is_searched)
                    for start in (-1, -0.5, 0, 1)
                )
                first += len(closure) + 2 * MOST_SHIFT
            self._misfits[key] = total
        return self._misfits[key]

    def _misfit(
        self, signs: list[float], start: float, closure: Floats, is_searched: Flags
    ) -> float:
        def moved(command: float, sign: float) -> float:
            return min(max(command + self._change * sign, -1), 1)

        commands = np.array(list(accumulate(signs, moved, initial=start)))
        wanted = (commands[1:] + commands[:-1]) / 2 - closure[:-1]
        actual = np.diff(closure)
        is_blocked = (
            (wanted > 0)
            & (actual < _RESTING_CHANGE)
            & (actual > -_RESTING_CHANGE)
            & (closure[1:] > _FULLY_OPEN)
        )
        residuals = np.where(is_blocked, _FLOOR / 3, wanted - actual / _CATCH_UP_SHARE)[
            is_searched[:-1]
        ]
        return float(np.nansum(np.log1p((residuals / _FLOOR) ** 2)) / 2 / EXACT_ROWS)
