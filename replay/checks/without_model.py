"""Checks that need no model, and so hold whether or not the episode can be replayed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from replay.checks.chunks import check_chunks
from replay.checks.consistency import compare_column
from replay.checks.following import LIFT, TWIST, check_following
from replay.core.arrays import Floats
from replay.core.check_inputs import RedundantColumn
from replay.core.episode import ModelFreeInputs, Signal
from replay.core.findings import Finding, FindingKind
from replay.core.quantity import Quantity

_UNIT_LENGTH_WITHIN = 1e-3
# A policy's action is only near the next row's target: a planner stands between the two.
_NEAR_TARGET = {"joint_targets": 0.02, "gripper_target": 0.05}


def check_without_model(inputs: ModelFreeInputs, rate_hz: float) -> Iterator[Finding]:
    """Hold the log's parts against each other, and a lift or a base against its commands."""
    yield from _contradictions(inputs)
    if inputs.chunks is not None:
        yield from check_chunks(inputs.chunks)
    for signal in inputs.unsimulated:
        command = inputs.commands.get(signal.quantity)
        if command is not None and command.values.shape[1] == signal.values.shape[1]:
            scale = LIFT if signal.quantity.of == "lift" else TWIST
            name = f"'{signal.name}' ({signal.quantity.of})"
            values = command.values, signal.values
            yield from filter(
                None, [check_following(name, *values, scale, rate_hz, command.was_delta)]
            )


def _contradictions(inputs: ModelFreeInputs) -> Iterator[Finding]:
    for name, expected, row in inputs.invalid_columns:
        reason = f"The log contradicts itself: '{name}' is no {expected} at step {row}."
        yield Finding(FindingKind.INVALID_ROTATION, row, reason)
    for column in inputs.action_copies:
        yield from (result for result in compare_column(column) if isinstance(result, Finding))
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
