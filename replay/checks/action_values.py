"""What physics is blind to in an episode's actions: it clips them, or reads only their sign."""

from collections.abc import Iterator, Sequence

import numpy as np

from replay.core.arrays import Floats
from replay.core.findings import Finding

GRIPPER_RANGE = "the gripper's range"
_NEAR = 0.02  # of the declared range
_FAR_OPENINGS = 0.7  # beyond closed or open. A teleoperator's hand gets to 0.3.
_FAR_SIGN = 8.0  # a policy's noise gets to 4


def beyond_range(
    actions: Floats, low: Floats, high: Floats, grippers: Sequence[int]
) -> Iterator[str]:
    ranges = np.where(np.isfinite(high - low) & (high > low), high - low, 1.0)
    beyond = np.maximum(low - actions, actions - high) / ranges
    beyond[:, grippers] = 0
    if count := int((beyond > _NEAR).any(axis=1).sum()):
        step, place = np.unravel_index(beyond.argmax(), beyond.shape)
        yield (
            f"clipped actions: {count} go beyond what the controller takes, as far as "
            f"{actions[step, place]:.3g} in place {place}, whose range is {low[place]:.3g} to "
            f"{high[place]:.3g}"
        )


def odd_signs(actions: Floats, grippers: Sequence[int]) -> Iterator[str]:
    """For a gripper that opens below 0 and closes above it."""
    for place in grippers:
        levels = np.unique(actions[:, place])
        is_switch = len(levels) <= 2 and np.abs(np.abs(levels) - 1).max() > _NEAR and levels.any()
        if is_switch or np.abs(levels).max() > _FAR_SIGN:
            yield (
                f"{GRIPPER_RANGE}: place {place} goes from {levels[0]:.3g} to {levels[-1]:.3g}, "
                "where -1 opens and 1 closes; only the sign acts"
            )


def openings_out_of_range(name: str, openings: Floats) -> Iterator[Finding]:
    """For a gripper from 0 to 1, which clips the rest away."""
    for step in np.flatnonzero(np.abs(openings - 0.5) > 0.5 + _FAR_OPENINGS)[:1]:
        yield Finding(
            int(step) + 1,
            f"The actions are not as declared: {name}'s gripper goes from {openings.min():.3g} to "
            f"{openings.max():.3g}, where 0 is closed and 1 open.",
        )
