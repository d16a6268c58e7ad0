"""A rough model of robosuite's fingers, which is enough to tell what a gripper's action means."""

from itertools import accumulate

import numpy as np

from replay.core.arrays import Floats

_CATCH_UP_SHARE = 0.6  # the share of the way to its command that a finger covers in an action
_FLOOR = 0.15  # the model's noise, where the fingers' whole travel is 2
_RESTING_CHANGE, _FULLY_OPEN = 0.02, -0.9
_WEIGHT = 3.0
_MOST_ROWS = 400  # of an episode


class FingerModel:
    """Scores gripper actions. Their sign moves a command, and the fingers trail that command."""

    def __init__(self, joined_closures: Floats, change: float) -> None:
        edges = np.flatnonzero(np.diff(np.r_[False, ~np.isnan(joined_closures), False]))
        self._episodes = [slice(a, min(b, a + _MOST_ROWS)) for a, b in edges.reshape(-1, 2)]
        self._closures, self._change = joined_closures, change
        self._misfits: dict[bytes, float] = {}

    def __call__(self, joined_actions: Floats) -> float:
        """Return the misfit between the logged fingers and those that the actions would give."""
        signs = np.sign(np.nan_to_num(joined_actions))
        if (key := signs.tobytes()) not in self._misfits:
            self._misfits[key] = (
                sum(
                    min(
                        self._misfit(signs[rows], start, self._closures[rows])
                        for start in (-1, 0, 1)
                    )
                    for rows in self._episodes
                )
                * _WEIGHT
                / max(len(self._episodes), 1)
            )
        return self._misfits[key]

    def _misfit(self, signs: Floats, start: float, closure: Floats) -> float:
        def moved(command: float, sign: float) -> float:
            return min(max(command + self._change * sign, -1), 1)

        commands = np.array(list(accumulate(signs[:-1].tolist(), moved, initial=start)))
        wanted, actual = (commands[1:] + commands[:-1]) / 2 - closure[:-1], np.diff(closure)
        is_blocked = (wanted > 0) & (np.abs(actual) < _RESTING_CHANGE) & (closure[1:] > _FULLY_OPEN)
        residuals = np.where(is_blocked, _FLOOR / 3, wanted - actual / _CATCH_UP_SHARE)
        return float(np.log1p((residuals / _FLOOR) ** 2).mean() / 2)
