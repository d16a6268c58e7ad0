"""Single steps that miss the log, and the allowances that each step gets."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from replay.checks.allowances import Allowance, CheckResult, Threshold
from replay.checks.contacts import ContactLevel
from replay.checks.replays import OneStep
from replay.checks.thresholds import StepLimits, step_limits, step_threshold
from replay.core.arrays import Floats
from replay.core.channels import Channel, Errors, channel_error, motion
from replay.core.check_inputs import Noise
from replay.core.findings import Finding, FindingKind

# For a step on which an arm may hold, or press on, an object that the replay lacks.
_UNLOGGED_OBJECT_LIMITS = {
    "eef_position_mm": 10.0,
    "eef_rotation_deg": 6.0,
    "joint_rad": 0.1,
    "gripper_mm": 10.0,
}
_SCATTER_FACTOR = 2.0
_SLIP_FACTOR = 4.0  # millimetres or degrees of an object for each millimetre of a finger
# Rough contact shows in many steps, or at least in several; a local fault in one or two.
_TIMES_UPPER_QUARTILE = 30.0
_TIMES_THIRD_WORST = 10.0
_FEWEST_EXACT_CONTACTS = 10
_EXACT_SHARE = 1e-3  # of the limit without contact


def jumps(steps: OneStep, scatter: Errors) -> Iterator[CheckResult]:
    """Find the first step of each channel that is over its threshold.

    `scatter` is how far each step moves under changes too small to be a fault, if that is known.
    """
    for channel in steps.contact_levels:
        # Rounding is added to every limit, but is credited only where no other allowance suffices.
        unrounded = _threshold(steps, channel, replace(steps.noise, precision=0.0), scatter)
        rounded = _threshold(steps, channel, steps.noise, scatter)
        threshold = unrounded.set_to(Allowance.ROUNDING, rounded.limit)
        errors = np.r_[0, steps.errors[channel][1:]]  # row 0 is no prediction
        yield from threshold.allowance_uses(errors)
        if len(rows := threshold.rows_over(errors)):
            row = int(rows[0])
            more = f", and {len(rows) - 1} later steps miss too" if len(rows) > 1 else ""
            yield jump_finding(channel, row, errors[row], threshold, more)


def jump_finding(
    channel: Channel, row: int, error: float, threshold: Threshold, more: str = ""
) -> Finding:
    return Finding(
        FindingKind.JUMP,
        row,
        f"No action explains step {row}: {channel} is {channel.amount(error)} from where one "
        f"step leads (the threshold is {channel.amount(threshold.limit_at(row))}){more}.",
    )


def _threshold(steps: OneStep, channel: Channel, noise: Noise, scatter: Errors) -> Threshold:
    threshold = _contact_threshold(steps, channel, noise)
    threshold = threshold.at_least(Allowance.UNLOGGED_OBJECT, _deflection(steps, channel))
    if channel.is_of_object:
        threshold = threshold.at_least(Allowance.FINGER_SLIP, _slip(steps, channel))
    if channel in scatter:
        threshold = threshold.at_least(Allowance.SOLVER_SCATTER, _SCATTER_FACTOR * scatter[channel])
    return threshold


def _contact_threshold(steps: OneStep, channel: Channel, noise: Noise) -> Threshold:
    limits = step_limits(channel, noise)
    in_contact = steps.contact_levels[channel] != ContactLevel.FREE
    rough = _contact_limit(limits, steps.errors[channel][in_contact])
    usual = min(limits.contact, rough)
    reasons = {Allowance.CONTACT: steps.contacts.levels(channel) != ContactLevel.FREE}
    threshold = step_threshold(channel, noise, "free")
    for allowance, rows in (reasons | steps.possible_contacts(channel)).items():
        threshold = threshold.set_to(allowance, np.where(rows, usual, threshold.limit))
    return threshold.set_to(Allowance.ROUGH_CONTACT, np.where(in_contact, rough, threshold.limit))


def _contact_limit(limits: StepLimits, contact_errors: Floats) -> float:
    """Return the limit for a step in contact, given the errors of all such steps."""
    worst = np.sort(contact_errors)[::-1]
    if len(worst) >= _FEWEST_EXACT_CONTACTS and worst[2] < limits.free * _EXACT_SHARE:
        return limits.contact / 3  # the recorder evidently solved contacts as we do
    if len(worst) < 3:
        return limits.contact
    roughness = max(_TIMES_UPPER_QUARTILE * worst[len(worst) // 4], _TIMES_THIRD_WORST * worst[2])
    return float(min(max(roughness, limits.contact), limits.rough_contact))


def _deflection(steps: OneStep, channel: Channel) -> Floats:
    """Return how far an object that the replay lacks can deflect an arm, or hold it back."""
    logged, limit = steps.logged[channel], _UNLOGGED_OBJECT_LIMITS.get(channel.kind, 0.0)
    intended = channel_error(channel, logged[:-1], steps.predicted[channel][1:])
    held_back = np.clip(np.pad(intended, (1, 0)) - motion(channel, logged), 0, 2 * limit)
    return np.where(steps.contacts.may_be_unlogged(channel), limit + held_back, 0)


def _slip(steps: OneStep, channel: Channel) -> Floats:
    """Return how far an object can slip in a grasp, which moves the fingers that hold it too."""
    may_touch = np.any(list(steps.possible_contacts(channel).values()), axis=0)
    slip = np.zeros(len(may_touch))
    for fingers, errors_mm in steps.errors.items():
        if fingers.kind == "gripper_mm":
            holds = may_touch | steps.contacts.is_touched_by(channel.part, [fingers.part])
            slip = np.maximum(slip, np.where(holds, _SLIP_FACTOR * errors_mm, 0))
    return slip
