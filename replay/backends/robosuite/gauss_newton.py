"""A least-squares fit for residuals that each cost a simulation."""

from collections.abc import Callable

import numpy as np

from replay.core.arrays import Floats

_MOST_ITERATIONS = 10


def solve_within_bounds(
    residual: Callable[[Floats], Floats],
    bounds: Floats,
    tolerance: float,
    nudge: float = 1e-4,
    promised_share: float = 0.5,
) -> Floats:
    """Run Gauss-Newton from zero, until the residuals are within tolerance.

    It stops when a step does not promise to bring them down to `promised_share`. So it gives up on
    faulty actions after one Jacobian, which SciPy's `least_squares` cannot be told to do.
    """
    x = np.zeros(len(bounds))
    for _ in range(_MOST_ITERATIONS):
        errors = residual(x)
        if np.abs(errors).max() <= tolerance:
            break
        jacobian = (
            np.array([residual(x + step) - errors for step in nudge * np.eye(len(x))]).T / nudge
        )
        damping = tolerance * np.diag(1 / bounds)  # keeps unobservable offsets at zero
        system, right_side = np.vstack([jacobian, damping]), np.concatenate([-errors, -damping @ x])
        target = np.clip(x + np.linalg.lstsq(system, right_side, rcond=None)[0], -bounds, bounds)
        if np.linalg.norm(errors + jacobian @ (target - x)) > promised_share * np.linalg.norm(
            errors
        ):
            break
        x = target
    return x
