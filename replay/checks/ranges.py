"""Checks of values against their ranges, which a replay cannot show because it clips them."""

from collections.abc import Iterator

import numpy as np

from replay.checks.allowances import CheckResult
from replay.checks.replays import ReplayedEpisode
from replay.core.arrays import Floats
from replay.core.check_inputs import ActionLimits
from replay.core.findings import Finding, FindingKind, ValueWarning, WarningKind

_NEAR = 0.02  # of the declared range
_FAR_OPENINGS = 0.7  # beyond closed or open. A teleoperator's hand gets to 0.3.
_FAR_SIGN = 8.0  # a policy's noise gets to 4
_FAR_BEYOND_RAD = 1.0


def check_joint_limits(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Find joints far outside their range. No step can be taken from such a state."""
    for names, logged_rad, low_rad, high_rad in episode.inputs.joint_limits:
        beyond_rad = np.maximum(low_rad - logged_rad, logged_rad - high_rad)
        for row, joint in np.argwhere(beyond_rad > _FAR_BEYOND_RAD)[:1]:
            yield Finding(
                FindingKind.OUT_OF_RANGE,
                int(row),
                f"The log cannot be this robot's: at step {row}, {names[joint]} is at "
                f"{logged_rad[row, joint]:.3g}, and its range is {low_rad[joint]:.3g} to "
                f"{high_rad[joint]:.3g}.",
            )


def check_action_limits(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Warn of actions that the controller clips, and find grippers in another unit."""
    if (limits := episode.inputs.action_limits) is None:
        return
    yield from _odd_gripper_signs(limits)
    yield from clipped_actions(limits)
    for arm, index in limits.opening_grippers.items():
        yield from openings_out_of_range(arm, limits.actions[:, index])


def check_start_openings(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Find grippers that are flipped in every copy. Only the way that they start can show it."""
    openings = episode.inputs.openings_at_home
    if closed := [arm for arm, opening in openings.items() if opening < _NEAR]:
        yield Finding(
            FindingKind.OUT_OF_RANGE,
            0,
            f"The actions are not as declared: the gripper of {' and '.join(closed)} starts closed "
            "at the home pose, where this recorder opens it. It may be flipped: 1 is open.",
        )


def clipped_actions(limits: ActionLimits) -> Iterator[ValueWarning]:
    actions, low, high = limits.actions, limits.low, limits.high
    ranges = np.where(np.isfinite(high - low) & (high > low), high - low, 1.0)
    beyond = np.maximum(low - actions, actions - high) / ranges
    beyond[:, [*limits.sign_grippers, *limits.opening_grippers.values()]] = 0
    if count := int((beyond > _NEAR).any(axis=1).sum()):
        step, index = np.unravel_index(beyond.argmax(), beyond.shape)
        yield ValueWarning(
            WarningKind.CLIPPED_ACTIONS,
            f"{count} go beyond what the controller takes, as far as {actions[step, index]:.3g} "
            f"in actions[{index}], whose range is {low[index]:.3g} to {high[index]:.3g}",
        )


def _odd_gripper_signs(limits: ActionLimits) -> Iterator[ValueWarning]:
    for index in limits.sign_grippers:
        levels = np.unique(limits.actions[:, index])
        is_switch = len(levels) <= 2 and np.abs(np.abs(levels) - 1).max() > _NEAR and levels.any()
        if is_switch or np.abs(levels).max() > _FAR_SIGN:
            yield ValueWarning(
                WarningKind.GRIPPER_RANGE,
                f"actions[{index}] ranges from {levels[0]:.3g} to {levels[-1]:.3g}, where -1 "
                "opens and 1 closes; only the sign acts",
            )


def openings_out_of_range(arm: str, openings: Floats) -> Iterator[Finding]:
    """Find commands far outside 0 to 1, for a gripper that clips them to that range."""
    for step in np.flatnonzero(np.abs(openings - 0.5) > 0.5 + _FAR_OPENINGS)[:1]:
        yield Finding(
            FindingKind.OUT_OF_RANGE,
            int(step) + 1,
            f"The actions are not as declared: {arm}'s gripper goes from {openings.min():.3g} to "
            f"{openings.max():.3g}, where 0 is closed and 1 open.",
        )
