"""The actions that would take each logged state to the next, found by simulation."""

from collections.abc import Callable

import numpy as np

from replay.core.arrays import Floats, Ints

NUDGE = 1e-3
_REFRESH_ITERATION = 3  # it recomputes the Jacobians
_FAR_FACTOR = 1e3
_DAMPING_SHARE = 1e-4  # a direction with less of the largest effect stays nearly unchanged

# From actions (arms, steps, dims) and their steps to residuals (arms, steps, numbers).
ResidualFunction = Callable[[Floats, Ints], Floats]


def differentiate(residuals: Callable[[Floats], Floats], at: Floats, now: Floats) -> Floats:
    """Return Jacobians by finite differences, as (arms, steps, numbers, dims).

    All steps and arms are perturbed at once, since none affects the residuals of another.
    """
    nudges = NUDGE * np.eye(at.shape[2])
    return np.stack([(residuals(at + nudge) - now) / NUDGE for nudge in nudges], axis=3)


def _broyden_update(jacobians: Floats, change: Floats, effect: Floats) -> Floats:
    """Update the Jacobians so that they predict the observed effect of a change."""
    mismatch = effect - (jacobians @ change[..., None])[..., 0]
    length = np.sum(change**2, axis=2)[..., None, None] + 1e-12
    return jacobians + mismatch[..., None] * change[..., None, :] / length


class StepSolver:
    """Solves for the action of each step that starts from a fully logged state.

    The actions are scaled so that 1 is a large one.
    """

    def __init__(self, residuals: ResidualFunction, actions: Floats, numbers: int) -> None:
        self._residuals = residuals
        self.actions = actions  # (arms, rows, dims)
        self._jacobians = np.zeros((*actions.shape[:2], numbers, actions.shape[2]))
        self.remaining = np.full((*actions.shape[:2], numbers), np.inf)

    def solve(self, steps: Ints, iterations: int, close_enough: float) -> None:
        """Run Levenberg-Marquardt iterations on the given steps."""
        self.remaining[:, steps] = self._residuals(self.actions[:, steps], steps)
        for iteration in range(iterations):
            steps = steps[np.abs(self.remaining[:, steps]).max(axis=(0, 2)) > close_enough]
            if not len(steps):
                return
            is_stale = ~self._jacobians[:, steps].any(axis=(0, 2, 3))
            if iteration == _REFRESH_ITERATION:
                # By now, a large action is far from where its Jacobian was computed.
                is_stale |= (
                    np.abs(self.remaining[:, steps]).max(axis=(0, 2)) > _FAR_FACTOR * close_enough
                )
            if len(new := steps[is_stale]):
                self.differentiate(new)
            before, jacobians = self.remaining[:, steps], self._jacobians[:, steps]
            size = np.linalg.norm(before, axis=2, keepdims=True)
            u, singular_values, vt = np.linalg.svd(jacobians, full_matrices=False)
            damping = size + _DAMPING_SHARE * singular_values[..., :1] + 1e-30
            along = (
                np.einsum("asnp,asn->asp", u, before)
                * singular_values
                / (singular_values**2 + damping**2)
            )
            change = -np.einsum("aspq,asp->asq", vt, along)
            after = self._residuals(self.actions[:, steps] + change, steps)
            is_step = (np.abs(change).max(axis=2) > NUDGE / 10)[..., None, None]
            self._jacobians[:, steps] = np.where(
                is_step, _broyden_update(jacobians, change, after - before), jacobians
            )
            is_better = np.linalg.norm(after, axis=2, keepdims=True) < size
            self.actions[:, steps] += np.where(is_better, change, 0)
            self.remaining[:, steps] = np.where(is_better, after, before)
            steps = steps[(np.abs(change).max(axis=2) > 1e-5).any(axis=0)]

    def forget(self, steps: Ints) -> None:
        """Reset the actions and the Jacobians of some steps."""
        self.actions[:, steps] = self._jacobians[:, steps] = 0

    def differentiate(self, steps: Ints) -> Floats:
        """Recompute and return the Jacobians of some steps."""
        at, now = self.actions[:, steps], self.remaining[:, steps]
        self._jacobians[:, steps] = differentiate(
            lambda actions: self._residuals(actions, steps), at, now
        )
        return self._jacobians[:, steps]
