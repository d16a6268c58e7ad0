"""Checks that need no model, and so hold whether or not the episode can be replayed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from replay.checks.consistency import compare_column
from replay.checks.following import JOINT, LIFT, TOOL, TWIST, ServoScale, check_following
from replay.core.arrays import Floats
from replay.core.check_inputs import RedundantColumn
from replay.core.episode import ModelFreeInputs, Signal
from replay.core.findings import Finding, FindingKind
from replay.core.quantity import MOST_RADIANS, Quantity
from replay.core.quaternions import rotate

_SCALES = {"joints": JOINT, "rotation": JOINT, "position": TOOL, "lift": LIFT, "twist": TWIST}
_JOINT_DEG = ServoScale(np.degrees(JOINT.motion), np.degrees(JOINT.sag), "degrees")
_WRAP_RAD = 6.0  # a joint that moves this far in a row has wrapped
_UNIT_LENGTH_WITHIN = 1e-3
# A policy's action is only near the next row's target: a planner stands between the two.
_NEAR_TARGET = {"joint_targets": 0.02, "gripper_target": 0.05}


def check_without_model(
    inputs: ModelFreeInputs, rate_hz: float
) -> tuple[list[Finding], dict[str, int]]:
    """Return the findings, and the lag in steps of each part that follows its commands."""
    findings, lags_steps = list(_contradictions(inputs)), {}
    for signal in inputs.unsimulated:
        result = _following(signal, inputs.commands.get(signal.quantity), rate_hz)
        if isinstance(result, Finding):
            findings.append(result)
        elif result and signal.quantity.kind != "rotation":
            lags_steps[signal.quantity.of] = result
    return findings, lags_steps


def _contradictions(inputs: ModelFreeInputs) -> Iterator[Finding]:
    for name, expected, row in inputs.invalid_rotations:
        reason = f"The log contradicts itself: '{name}' is no {expected} at step {row}."
        yield Finding(FindingKind.INVALID_ROTATION, row, reason)
    firsts: dict[Quantity, Signal] = {}
    for signal in inputs.signals:
        if signal.quantity.kind == "rotation":
            yield from _not_of_unit_length(signal)
        first = firsts.setdefault(signal.quantity, signal)
        on_this_row = signal.quantity.model_copy(update={"of_next_row": False})
        if signal.quantity.of_next_row and on_this_row in firsts:
            first = firsts[on_this_row]
            signal = replace(signal, values=np.vstack([first.values[:1], signal.values[:-1]]))
        if first is not signal and first.values.shape == signal.values.shape:
            yield from _disagreement(signal, first)
    for quantity, command in inputs.commands.items():
        target = quantity.as_target()
        if target != quantity and target in firsts:
            yield from _not_commanded(firsts[target], command.values)


def _disagreement(signal: Signal, first: Signal) -> Iterator[Finding]:
    column = RedundantColumn(
        signal.name,
        signal.quantity.kind,
        signal.values,
        first.values,
        max(first.precision, signal.precision),
        implied_by=f"the values of '{first.name}'",
    )
    return (result for result in compare_column(column) if isinstance(result, Finding))


def _following(signal: Signal, command: Signal | None, rate_hz: float) -> Finding | int | None:
    quantity = signal.quantity
    scale = _SCALES.get("lift" if quantity.of == "lift" else quantity.kind)
    if scale is None or command is None:
        return None
    asked, made = command.values[: len(signal.values)], signal.values[: len(command.values)]
    if asked.shape != made.shape:
        return None
    if quantity.kind == "rotation":  # its axes change about as angles do, and never jump
        asked, made = (np.hstack([rotate(q, axis) for axis in np.eye(3)]) for q in (asked, made))
    elif scale is JOINT and np.abs(made).max() > MOST_RADIANS:
        scale = _JOINT_DEG
    elif scale is JOINT and np.abs(np.diff(made, axis=0)).max(initial=0) > _WRAP_RAD:
        made = np.unwrap(made, axis=0)
        asked = made + (asked - made + np.pi) % (2 * np.pi) - np.pi
    name = f"'{signal.name}' ({quantity.of})"
    return check_following(name, asked, made, scale, rate_hz, command.was_delta)


def _not_of_unit_length(signal: Signal) -> Iterator[Finding]:
    lengths = np.linalg.norm(signal.values, axis=1)
    for row in np.flatnonzero(np.abs(lengths - 1) > _UNIT_LENGTH_WITHIN + signal.precision)[:1]:
        yield Finding(
            FindingKind.INVALID_ROTATION,
            int(row),
            f"The log contradicts itself: at step {row}, the quaternion in '{signal.name}' has "
            f"length {lengths[row]:.4g}.",
        )


def _not_commanded(targets: Signal, command: Floats) -> Iterator[Finding]:
    kind, next_targets = targets.quantity.kind, targets.values[1:]
    command, is_gripper = command[: len(next_targets)], kind == "gripper_target"
    errors = np.abs(command - next_targets)
    if is_gripper:  # the recorder clips it
        errors = np.minimum(errors, np.abs(np.clip(command, 0, 1) - next_targets))
    errors = errors.max(axis=1)
    steps = np.flatnonzero(errors > _NEAR_TARGET[kind] + 8 * targets.precision)
    for step in steps[:1]:
        part = f"{targets.quantity.of}'s {'gripper' if is_gripper else 'joints'}"
        yield Finding(
            FindingKind.CONTRADICTION,
            int(step) + 1,
            f"The log contradicts itself: action {step} is {errors[step]:.3g}"
            f"{'' if is_gripper else ' rad'} from the next row of '{targets.name}' for {part}, "
            f"and {len(steps)} of {len(errors)} actions disagree with it.",
        )
