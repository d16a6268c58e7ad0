"""The actions that would take each logged state to the next, found by simulation."""

from collections.abc import Callable, Sequence

import numpy as np

from replay.arrays import Floats, Ints

_NUDGE = 1e-4
_MEMORY_STEPS = 4  # for which an action shows, where the speeds are carried along
_REGULARISATION = 1e-10

Misses = Callable[[Floats, Ints], list[Floats]]  # of those steps' actions: by arm, (steps, numbers)


class StepSolver:
    """For steps that each start from a whole logged state. Broyden's method, a step at a time."""

    def __init__(self, misses: Misses, places: Sequence[list[int]], actions: Floats) -> None:
        """`places` are each arm's in an action."""
        self._misses, self._places, self.actions = misses, places, actions.copy()
        self._jacobians: list[Floats] = []
        self.left = np.full((len(places), len(actions)), np.inf)  # by arm and step

    def _derive(self, steps: Ints, now: list[Floats]) -> None:
        if not self._jacobians:
            self._jacobians = [
                np.zeros((len(self.actions), own.shape[1], len(places)))
                for own, places in zip(now, self._places, strict=True)
            ]
        for index in range(len(self._places[0])):
            nudged = self.actions[steps]
            nudged[:, [places[index] for places in self._places]] += _NUDGE
            for jacobian, new, old in zip(
                self._jacobians, self._misses(nudged, steps), now, strict=True
            ):
                jacobian[steps, :, index] = (new - old) / _NUDGE

    def solve(self, steps: Ints, iterations: int, close_enough: float, largest: Floats) -> None:
        """`largest` bounds one change of an arm's action."""
        now = self._misses(self.actions[steps], steps)
        for _ in range(iterations):
            self.left[:, steps] = [np.abs(own).max(axis=1) for own in now]
            is_open = self.left[:, steps].max(axis=0) > close_enough
            steps, now = steps[is_open], [own[is_open] for own in now]
            if not len(steps):
                return
            is_new = ~self._jacobians[0][steps].any(axis=(1, 2)) if self._jacobians else steps >= 0
            if is_new.any():
                self._derive(steps[is_new], [own[is_new] for own in now])
            changes = []
            for places, jacobian, own in zip(self._places, self._jacobians, now, strict=True):
                change = -(np.linalg.pinv(jacobian[steps], 1e-4) @ own[..., None])[..., 0]
                changes.append(
                    change / np.maximum(np.abs(change / largest).max(1, keepdims=True), 1)
                )
                self.actions[np.ix_(steps, places)] += changes[-1]
            before, now = now, self._misses(self.actions[steps], steps)
            for jacobian, change, new, old in zip(
                self._jacobians, changes, now, before, strict=True
            ):
                surprise = new - old - (jacobian[steps] @ change[..., None])[..., 0]
                length = np.sum(change**2, axis=1)[:, None, None] + 1e-16
                jacobian[steps] += surprise[:, :, None] * change[:, None] / length
        self.left[:, steps] = [np.abs(own).max(axis=1) for own in now]


def solve_run(
    misses: Callable[[Floats], list[Floats]],
    places: Sequence[list[int]],
    actions: Floats,
    iterations: int,
) -> Floats:
    """For a run whose speeds are not logged, so that an action shows in the next steps too."""
    actions, count, now = actions.copy(), len(actions), misses(actions)
    width = max(map(len, places))
    jacobians = [
        np.zeros((count, own.shape[1], count, len(p))) for own, p in zip(now, places, strict=True)
    ]
    every = np.arange(count)
    for index, phase in np.ndindex(width, _MEMORY_STEPS):
        nudged = actions.copy()
        nudged[phase::_MEMORY_STEPS, [own[index] for own in places if index < len(own)]] += _NUDGE
        later = every[phase:]
        cause = later - (later - phase) % _MEMORY_STEPS
        for jacobian, new, old in zip(jacobians, misses(nudged), now, strict=True):
            if index < jacobian.shape[3]:
                jacobian[later, :, cause, index] = (new - old)[later] / _NUDGE

    from scipy.sparse import csc_array, eye_array
    from scipy.sparse.linalg import splu

    matrices = [csc_array(own.reshape(count * own.shape[1], -1)) for own in jacobians]
    solvers = [
        splu(csc_array(m.T @ m + 1e4 * _REGULARISATION * eye_array(m.shape[1]))) for m in matrices
    ]
    for _ in range(iterations):
        for own, matrix, solver, miss in zip(places, matrices, solvers, now, strict=True):
            change = solver.solve(matrix.T @ np.nan_to_num(miss).ravel()).reshape(count, -1)
            actions[:, own] -= np.clip(change, -0.2, 0.2)
        now = misses(actions)
    return actions
