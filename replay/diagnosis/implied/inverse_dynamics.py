"""The actions that would take each logged state to the next, found by simulation."""

from collections.abc import Callable

import numpy as np

from replay.core.arrays import Floats, Ints

NUDGE = 1e-3
_REFRESHES = (0, 1, 3)  # the iterations that recompute the Jacobians
_FAR = 1e3
_RIDGE = 1e-7

# From actions (arms, steps, dims) and their steps to residuals (arms, steps, numbers).
Misses = Callable[[Floats, Ints], Floats]


def derive(misses: Callable[[Floats], Floats], at: Floats, now: Floats) -> Floats:
    """(arms, steps, numbers, places). No step's misses depend on another step or arm."""
    nudges = NUDGE * np.eye(at.shape[2])
    return np.stack([(misses(at + nudge) - now) / NUDGE for nudge in nudges], axis=3)


def _learned(jacobians: Floats, change: Floats, effect: Floats) -> Floats:
    """Broyden's update."""
    surprise = effect - (jacobians @ change[..., None])[..., 0]
    length = np.sum(change**2, axis=2)[..., None, None] + 1e-12
    return jacobians + surprise[..., None] * change[..., None, :] / length


class StepSolver:
    """For steps that each start from a whole logged state. An action of 1 is a large one."""

    def __init__(self, misses: Misses, actions: Floats, numbers: int) -> None:
        self._misses = misses
        self.actions = actions  # (arms, rows, dims)
        self._jacobians = np.zeros((*actions.shape[:2], numbers, actions.shape[2]))
        self.left = np.full((*actions.shape[:2], numbers), np.inf)

    def solve(
        self, steps: Ints, iterations: int, close_enough: float, blind_share: float = 1e-4
    ) -> None:
        """Levenberg-Marquardt. What shows less than `blind_share` of the rest stays as it was."""
        self.left[:, steps] = self._misses(self.actions[:, steps], steps)
        for iteration in range(iterations):
            steps = steps[np.abs(self.left[:, steps]).max(axis=(0, 2)) > close_enough]
            if not len(steps):
                return
            is_stale = ~self._jacobians[:, steps].any(axis=(0, 2, 3))
            if iteration == _REFRESHES[-1]:  # a large action has left its first Jacobian behind
                is_stale |= np.abs(self.left[:, steps]).max(axis=(0, 2)) > _FAR * close_enough
            if len(new := steps[is_stale]):
                self.derive(new)
            before, jacobians = self.left[:, steps], self._jacobians[:, steps]
            size = np.linalg.norm(before, axis=2, keepdims=True)
            left, gains, right = np.linalg.svd(jacobians, full_matrices=False)
            damping = size + blind_share * gains[..., :1] + 1e-30
            along = np.einsum("asnp,asn->asp", left, before) * gains / (gains**2 + damping**2)
            change = -np.einsum("aspq,asp->asq", right, along)
            after = self._misses(self.actions[:, steps] + change, steps)
            is_step = (np.abs(change).max(axis=2) > NUDGE / 10)[..., None, None]
            self._jacobians[:, steps] = np.where(
                is_step, _learned(jacobians, change, after - before), jacobians
            )
            is_better = np.linalg.norm(after, axis=2, keepdims=True) < size
            self.actions[:, steps] += np.where(is_better, change, 0)
            self.left[:, steps] = np.where(is_better, after, before)
            steps = steps[(np.abs(change).max(axis=2) > 1e-5).any(axis=0)]

    def forget(self, steps: Ints) -> None:
        self.actions[:, steps] = self._jacobians[:, steps] = 0

    def derive(self, steps: Ints) -> Floats:
        at, now = self.actions[:, steps], self.left[:, steps]
        self._jacobians[:, steps] = derive(lambda own: self._misses(own, steps), at, now)
        return self._jacobians[:, steps]

    def move(self, steps: Ints, actions: Floats) -> Floats:
        """Returns what they miss by."""
        self.actions[:, steps], self.left[:, steps] = actions, self._misses(actions, steps)
        return self.left[:, steps]


def solve_run(ends: Callable[[Floats], Floats], start: Floats, iterations: int) -> Floats:
    """For a run whose speeds are not logged, so that they are unknowns too (multiple shooting).

    The unknowns are (arms, steps, a step's action and then its first speeds). `ends` gives in the
    same shape by how much each step misses its row, and then its last speeds.
    """
    from scipy.sparse import block_diag, eye, kron
    from scipy.sparse.linalg import spsolve

    unknowns, (_, count, width) = start.copy(), start.shape
    is_speed = np.arange(width) >= width // 2
    next_speeds = kron(eye(count, k=1), np.diag(is_speed.astype(float)))
    is_asked = np.ones((count, width))
    is_asked[-1, is_speed] = 0
    now = ends(unknowns)
    for iteration in range(iterations):
        if iteration in _REFRESHES:
            jacobians = derive(ends, unknowns, now)
        change = np.zeros_like(unknowns)
        for arm, blocks in enumerate(jacobians):
            matrix = (block_diag(blocks) - next_speeds).multiply(is_asked.reshape(-1, 1)).tocsc()
            misses = now[arm] - np.where(is_speed, np.roll(unknowns[arm], -1, axis=0), 0)
            normal = matrix.T @ matrix + _RIDGE * eye(count * width)
            change[arm] = -spsolve(normal.tocsc(), matrix.T @ misses.ravel()).reshape(count, width)
        change = np.clip(np.nan_to_num(change), -1, 1)
        unknowns += change
        before, now = now, ends(unknowns)
        jacobians = _learned(jacobians, change, now - before)
    return unknowns[:, :, ~is_speed]
