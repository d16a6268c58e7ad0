"""Taking an episode apart into axes: single numbers of the state, each with its command."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from replay.backends.servo.setup import ServoSetup
from replay.core import quaternions
from replay.core.arrays import Flags, Floats, Ints
from replay.core.channels import Channel
from replay.core.episode import Episode, Origin, Signal
from replay.core.quantity import Quantity
from replay.core.response import WRAP_RAD
from replay.core.tolerances import Tolerances
from replay.core.units import RAD_PER_DEGREE, Unit

EntryNames = Mapping[str, list[str]]  # by column, the name of each index
_CHANNELS = {
    "gripper": "gripper_units",
    "other_joints": "other_joint_units",
    "twist": "base_units",
    "position": "tool_axis_units",
    "rotation": "tool_turn_deg",
}
_JOINT_CHANNELS = {"rad": "joint_rad", "deg": "joint_deg"}
_OF_SPAN = {"gripper_units": 0.1, "other_joint_units": 0.1, "lift_units": 0.025, "base_units": 0.05}
_NEAR_RAD = 0.5
_AROUND_ROWS, _STILL_SHARE = (-1, 4), 0.15
_TOOL_FACTOR = 3  # a tool under impedance control trails its target by centimetres


@dataclass(frozen=True)
class CommandedAxis:
    """One number of an episode's state, with its command on each row."""

    key: str  # the same in every episode
    name: str
    quantity: Quantity
    index: int  # within the quantity
    channel: Channel
    unit: Unit
    logged: Floats
    commands: Floats  # for deltas and velocities, their sum from row 0 on
    command: Signal
    wrapped_rows: tuple[int, ...] = ()  # whose command was replaced by its neighbours' mean

    @property
    def is_gripper(self) -> bool:
        return self.quantity.kind in ("gripper", "other_joints")

    @property
    def is_summed(self) -> bool:
        return self.command.was_delta

    def targets(self, gain: float, offset: float) -> Floats:
        return gain * self.commands + (self.logged[0] if self.is_summed else offset)

    def least_motion(self, span: float, tolerances: Tolerances) -> float:
        """Return a servo's ordinary error. Where no unit is known, it is a share of the span."""
        kind = self.channel.kind
        if kind == "lift_units":
            return max(_OF_SPAN[kind] * span, tolerances.lift_mm / 1000)
        if kind == "base_units":
            speed_m_s = tolerances.base_speed_mm_s / 1000
            least = speed_m_s if self.index < 2 else float(np.radians(tolerances.base_turn_deg_s))
            return max(least, _OF_SPAN["base_units"] * span)  # it may be in degrees or millimetres
        if kind == "tool_axis_units":
            return _TOOL_FACTOR * tolerances.eef_position_mm / 1000
        return max(_OF_SPAN[kind] * span, 1e-9) if kind in _OF_SPAN else tolerances.joint_rad


def axes_of(episode: Episode[ServoSetup], names: EntryNames) -> dict[str, CommandedAxis]:
    """Return every axis that has both a state and a command, by its key."""
    states = {signal.quantity: signal for signal in reversed(episode.signals)}
    return {
        axis.key: axis
        for quantity, command in episode.setup.commands.items()
        if quantity in states and quantity.kind in ("joints", *_CHANNELS)
        for axis in _axes_of_part(states[quantity], command, names)
    }


def _axes_of_part(state: Signal, command: Signal, names: EntryNames) -> Iterator[CommandedAxis]:
    quantity, logged = state.quantity, state.values
    if logged.shape[1] != command.values.shape[1]:
        return
    # A last row without an action keeps the action before it.
    asked = command.values[np.minimum(np.arange(len(logged)), len(command.values) - 1)]
    if quantity.kind == "rotation":  # its axes are those of the frame that the pose is given in
        ahead = quaternions.turn_between_rad(logged, asked)
        wrapped = _lone_half_turns(ahead)
        ahead[wrapped] = (ahead[wrapped - 1] + ahead[wrapped + 1]) / 2
        logged = np.cumsum(quaternions.turn_between_rad(np.r_[logged[:1], logged[:-1]], logged), 0)
    else:
        ahead, wrapped = asked - logged, np.zeros(0, np.int64)
    if quantity.kind == "joints" and quantity.of != "lift":
        logged, ahead = _without_wraps(logged, ahead)
    if command.was_delta and not command.was_velocity:
        ahead = np.where(_is_blocked(logged, ahead), 0, ahead)
    commands = np.cumsum(ahead, axis=0) if command.was_delta else (logged + ahead).round(12)
    for index in range(logged.shape[1]):
        if command.origins and command.origin_of(index) is None:
            continue
        channel, unit, name = _described(state, index, names)
        key = f"{quantity.kind}.{quantity.of}.{index}"
        values = logged[:, index], commands[:, index]
        yield CommandedAxis(
            key, name, quantity, index, channel, unit, *values, command, (*wrapped.tolist(),)
        )


def _is_blocked(logged: Floats, deltas: Floats) -> Flags:
    """Return where a joint stands still under a delta, as at a stop or under a load.

    A delta that counts from the state is then asked for again and again, and must not add up.
    """
    rows = np.arange(len(logged))
    before, after = (np.clip(rows + ahead, 0, len(rows) - 1) for ahead in _AROUND_ROWS)
    is_still = np.abs(logged[after] - logged[before]) < _STILL_SHARE * np.abs(deltas)
    return is_still & (np.abs(deltas) < np.ptp(logged, axis=0))  # it does move at other times


def _lone_half_turns(ahead_rad: Floats) -> Ints:
    """Return the rows that ask for about half a turn, between two that ask for little."""
    angles_rad = np.linalg.norm(ahead_rad, axis=1)
    is_far, is_near = angles_rad > np.pi - _NEAR_RAD, angles_rad < _NEAR_RAD
    return np.flatnonzero(is_near[:-2] & is_far[1:-1] & is_near[2:]) + 1


def _without_wraps(logged_rad: Floats, ahead_rad: Floats) -> tuple[Floats, Floats]:
    """Undo the jumps of joints that turn on past half a turn or a whole one."""
    asked_rad = logged_rad + ahead_rad
    wraps = np.abs(np.diff(np.hstack([logged_rad, asked_rad]), axis=0)) > WRAP_RAD
    if not wraps.any():
        return logged_rad, ahead_rad
    wraps = wraps.any(axis=0).reshape(2, -1).any(axis=0)
    wraps &= np.abs(np.vstack([logged_rad, asked_rad])).max(axis=0) < 2 * np.pi + 0.1
    nearest_rad = (ahead_rad + np.pi) % (2 * np.pi) - np.pi
    unwrapped_rad = np.unwrap(logged_rad, axis=0)
    return np.where(wraps, unwrapped_rad, logged_rad), np.where(wraps, nearest_rad, ahead_rad)


def _described(state: Signal, index: int, names: EntryNames) -> tuple[Channel, Unit, str]:
    quantity, origin = state.quantity, state.origin_of(index)
    if quantity.kind == "rotation":
        name = f"the turn of {quantity.of} about {'xyz'[index]}"
        return Channel(_CHANNELS["rotation"], quantity.of), Unit("deg", RAD_PER_DEGREE), name
    unit = Unit("", origin.scale if origin and origin.scale else 1.0)
    kind = _CHANNELS.get(quantity.kind, "lift_units")
    if quantity.kind == "joints" and quantity.of != "lift":
        unit = Unit.of_angle(unit.scale)
        kind = _JOINT_CHANNELS.get(unit.name, "joint_units")
    return Channel(kind, quantity.of), unit, label_of(origin, names, quantity)


def label_of(origin: Origin | None, names: EntryNames, quantity: Quantity) -> str:
    """Return what a message calls one stored number: its name, or else its place."""
    if origin is None:
        return quantity.of
    known = names.get(origin.column, [])
    if origin.start < len(known) and known[origin.start]:
        return f"'{known[origin.start]}'"
    part = f"{quantity.of}'s gripper" if quantity.kind == "gripper" else quantity.of
    return f"{origin.column}[{origin.start}] ({part})"
