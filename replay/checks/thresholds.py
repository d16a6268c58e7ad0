"""How far one step may miss the log before it counts as evidence. See docs/method.md."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from replay.checks.allowances import Allowance, Threshold
from replay.core.channels import Channel
from replay.core.check_inputs import Noise


class StepLimits(NamedTuple):
    """The limits of one kind of channel, in its unit."""

    persistent: float  # for many steps without contact
    free: float  # for a single one
    # A single step in contact starts at the first value. That rises with the episode's other
    # contacts, but never past the second.
    contact: float
    rough_contact: float


STEP_LIMITS = {
    "eef_position_mm": StepLimits(0.01, 0.1, 1.5, 5.0),
    "eef_rotation_deg": StepLimits(0.002, 0.02, 0.3, 1.0),
    "joint_rad": StepLimits(np.inf, 1e-3, 0.005, 0.015),
    "gripper_mm": StepLimits(0.1, 0.5, 3.0, 10.0),
    "lift_mm": StepLimits(0.01, 0.1, 1.5, 5.0),
    "base_speed_mm_s": StepLimits(0.2, 2.0, 30.0, 100.0),
    "base_turn_deg_s": StepLimits(0.04, 0.4, 6.0, 20.0),
    # An object rests or tumbles on something even when no robot touches it.
    "object_position_mm": StepLimits(np.inf, 5.0, 15.0, 15.0),
    "object_rotation_deg": StepLimits(np.inf, 8.0, 20.0, 30.0),
    "object_joint_mm": StepLimits(np.inf, 1.0, 3.0, 10.0),
    "object_joint_deg": StepLimits(np.inf, 1.0, 3.0, 10.0),
}
_LINKAGE_LIMITS_MM = StepLimits(12.0, 30.0, 30.0, 30.0)
_INEXACT_FACTOR = 5.0
_ROUNDING_PER_PRECISION = {"mm": 4e3, "deg": 400.0, "rad": 8.0, "mm/s": 4e3, "deg/s": 400.0}


def has_step_limits(channel: Channel, noise: Noise) -> bool:
    """Return whether single steps of the channel are judged. Derived observations never are."""
    return channel.kind in STEP_LIMITS and (noise.has_same_dynamics or channel.is_of_object)


def step_limits(channel: Channel, noise: Noise) -> StepLimits:
    """Return the channel's limits after every allowance that holds for the whole episode."""
    *_, (_, limits) = _widened(channel, noise)
    return limits


def step_threshold(
    channel: Channel, noise: Noise, which: Literal["persistent", "free", "contact"]
) -> Threshold:
    """Return one of `step_limits`, with the allowances that led to it."""
    threshold = Threshold(getattr(STEP_LIMITS[channel.kind], which))
    for allowance, limits in _widened(channel, noise):
        threshold = threshold.set_to(allowance, getattr(limits, which))
    return threshold


def _inexact_because(has_linkage: bool, noise: Noise) -> Allowance | None:
    if has_linkage:
        return Allowance.GRIPPER_LINKAGE
    if noise.rest_pose_is_fitted:
        return Allowance.FITTED_REST_POSE
    return Allowance.TURNED_BASE if noise.base_has_turned else None


def _widened(channel: Channel, noise: Noise) -> Iterator[tuple[Allowance, StepLimits]]:
    limits, has_linkage = STEP_LIMITS[channel.kind], channel.part in noise.linkage_arms
    if channel.kind == "gripper_mm" and has_linkage:
        limits = _LINKAGE_LIMITS_MM
        yield Allowance.GRIPPER_LINKAGE, limits
    elif channel.kind.startswith("eef") and (allowance := _inexact_because(has_linkage, noise)):
        limits = limits._replace(
            persistent=_INEXACT_FACTOR * limits.persistent, free=_INEXACT_FACTOR * limits.free
        )
        yield allowance, limits
    rounding = noise.precision * _ROUNDING_PER_PRECISION[channel.unit]
    yield Allowance.ROUNDING, StepLimits(*(limit + rounding for limit in limits))
