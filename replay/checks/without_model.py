"""Where a recording of joint targets contradicts itself, whatever the robot."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from replay.backends.servo.commands import AS_TARGET, as_target
from replay.checks.consistency import RedundantColumn, contradiction
from replay.checks.following import JOINT, LIFT, TOOL, TWIST, Scale, following
from replay.core.arrays import Floats
from replay.core.episode import Signal
from replay.core.findings import Finding
from replay.core.quantity import Quantity
from replay.core.quaternions import rotate

MOST_RADIANS = 4 * np.pi  # a joint that goes further is logged in degrees
_SCALES = {"joints": JOINT, "rotation": JOINT, "position": TOOL, "lift": LIFT, "twist": TWIST}
_UNIT_LENGTH_WITHIN = 1e-3
# A policy's action is only near the next row's target: a planner stands between the two.
_NEAR_TARGET = {"joint_targets": 0.02, "gripper_target": 0.05}


def find_flaws(signals: Sequence[Signal], commands: Mapping[Quantity, Signal]) -> Iterator[Finding]:
    """`commands` holds the parts of the actions, where they have a column of their own."""
    firsts: dict[Quantity, Signal] = {}
    for signal in signals:
        if signal.quantity.kind == "rotation":
            yield from _not_unit(signal)
        first = firsts.setdefault(signal.quantity, signal)
        present = signal.quantity.model_copy(update={"of_next_row": False})
        if signal.quantity.of_next_row and present in firsts:
            first = firsts[present]
            signal = replace(signal, values=np.vstack([first.values[:1], signal.values[:-1]]))
        if first is not signal and first.values.shape == signal.values.shape:
            precision = max(first.precision, signal.precision)
            copy = RedundantColumn(
                signal.name, signal.quantity.kind, signal.values, first.values, precision
            )
            if finding := contradiction(copy, f"the values of '{first.name}'"):
                yield finding
    for quantity, command in commands.items():
        if quantity.kind in AS_TARGET and as_target(quantity) in firsts:
            yield from _not_commanded(firsts[as_target(quantity)], command.values)


def follow_flaws(
    signals: Sequence[Signal], commands: Mapping[Quantity, Signal], rate_hz: float, of_arms: bool
) -> tuple[list[Finding], dict[str, int]]:
    """And the lag of each part that does follow. Arms with dynamics are replayed instead."""
    findings: list[Finding] = []
    lags_steps: dict[str, int] = {}
    for signal in signals:
        quantity, command = signal.quantity, commands.get(signal.quantity)
        scale = _SCALES.get("lift" if quantity.of == "lift" else quantity.kind)
        if scale is None or command is None or not (of_arms or quantity.of in ("lift", "base")):
            continue
        asked, made = command.values[: len(signal.values)], signal.values[: len(command.values)]
        if asked.shape != made.shape:
            continue
        if quantity.kind == "rotation":  # its axes, which change about as angles do, and never jump
            asked, made = (np.hstack([rotate(q, x) for x in np.eye(3)]) for q in (asked, made))
        elif scale is JOINT and np.abs(made).max() > MOST_RADIANS:
            scale = Scale(np.degrees(JOINT.motion), np.degrees(JOINT.sag), "degrees")
        elif scale is JOINT and np.abs(np.diff(made, axis=0)).max(initial=0) > 6:  # it wraps
            made = np.unwrap(made, axis=0)
            asked = made + (asked - made + np.pi) % (2 * np.pi) - np.pi
        name = f"'{signal.name}' ({quantity.of})"
        lag, finding = following(name, asked, made, scale, rate_hz, command.was_delta)
        findings += [finding] if finding else []
        if lag and quantity.kind != "rotation":
            lags_steps[quantity.of] = lag
    return findings, lags_steps


def _not_unit(signal: Signal) -> Iterator[Finding]:
    lengths = np.linalg.norm(signal.values, axis=1)
    for row in np.flatnonzero(np.abs(lengths - 1) > _UNIT_LENGTH_WITHIN + signal.precision)[:1]:
        yield Finding(
            int(row),
            f"The log contradicts itself: at step {row}, the quaternion in '{signal.name}' has "
            f"length {lengths[row]:.4g}.",
        )


def _not_commanded(targets: Signal, command: Floats) -> Iterator[Finding]:
    kind, following = targets.quantity.kind, targets.values[1:]
    command, is_gripper = command[: len(following)], kind == "gripper_target"
    errors = np.abs(command - following)
    if is_gripper:  # the recorder clips it
        errors = np.minimum(errors, np.abs(np.clip(command, 0, 1) - following))
    errors = errors.max(axis=1)
    steps = np.flatnonzero(errors > _NEAR_TARGET[kind] + 8 * targets.precision)
    for step in steps[:1]:
        part = f"{targets.quantity.of}'s {'gripper' if is_gripper else 'joints'}"
        yield Finding(
            int(step) + 1,
            f"The log contradicts itself: action {step} is {errors[step]:.3g}"
            f"{'' if is_gripper else ' rad'} from the next row of '{targets.name}' for {part}, "
            f"and {len(steps)} of {len(errors)} actions disagree with it.",
        )
