"""Giving observation columns their meaning, and unpacking those that hold several."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from replay.backends.robosuite.setup import RobosuiteSetup
from replay.conventions import rotations
from replay.conventions.patterns import meaning_by_pattern
from replay.conventions.schema import Convention
from replay.core.arrays import Floats
from replay.core.episode import Origin, Signal
from replay.core.errors import Unreadable, WrongWidth
from replay.core.quantity import Quantity

_POSE_WIDTHS = {"position": 3, "rotation": 4}
_PROPRIO_STATE = re.compile(r"(robot\d+)_proprio-state")
_OLD_PROPRIO = "joint_pos_cos joint_pos_sin joint_vel eef_pos eef_quat gripper_qpos gripper_qvel"
_NEW_PROPRIO = (
    "joint_pos joint_pos_cos joint_pos_sin joint_vel joint_acc eef_pos eef_quat eef_quat_site "
    "gripper_qpos gripper_qvel"
)


class SignalDecoder:
    """Turns robosuite's observation columns into signals, by a convention and a task's layout."""

    def __init__(self, convention: Convention, setup: RobosuiteSetup) -> None:
        self._columns = convention.columns
        self._is_composite = setup.release.composite
        layout = setup.environment.layout(setup.release)
        self._object_state = layout.object_state
        self._exact = layout.observations | convention.observations
        self._patterns, self._rules = convention.observations, convention.poses

    def meaning(self, name: str) -> Quantity | None:
        return self._exact.get(name) or meaning_by_pattern(name, self._patterns)

    def decode(
        self, observations: Mapping[str, Floats], origins: Mapping[str, Origin]
    ) -> tuple[list[Signal], list[str]]:
        """Return the signals, and the names that are not understood.

        Signals that have a column to themselves come before the parts of packed columns.
        """
        signals, unknown = [], []
        parts = self._parts(observations, origins)
        for label, name, values, origin in sorted(parts, key=lambda part: part[0] != part[1]):
            quantity = self.meaning(name)
            if quantity is None or quantity.is_delta:
                unknown.append(label)
                continue
            stated = quantity.encoding or self._columns.quaternion_order
            encoding = rotations.full_name(stated, self._rules)
            widths = {"position": 3, "rotation": rotations.width_of(encoding)}
            width = widths.get(quantity.kind, values.shape[1])
            if width != values.shape[1]:
                cause = f"'{label}' is {values.shape[1]} wide; a {quantity.kind} is {width}."
                if quantity.kind == "position":
                    raise Unreadable(cause)
                raise WrongWidth(cause, origin.column, slice(origin.start, origin.stop), encoding)
            values, origin = quantity.scale * values, replace(origin, scale=quantity.scale)
            if quantity.kind == "rotation":
                values = rotations.decode(values, encoding)
                origin = replace(origin, encoding=encoding)
            if quantity.of_next_row:
                origin = replace(origin, lead_rows=origin.lead_rows + 1)
            decoded = quantity.decoded().model_copy(update={"of_next_row": False})
            signals.append(Signal(label, decoded, values, origin=origin))
        return signals, unknown

    def _parts(
        self, observations: Mapping[str, Floats], origins: Mapping[str, Origin]
    ) -> Iterator[tuple[str, str, Floats, Origin]]:
        """Yield the label, name, values and origin of each column or part of a packed column."""
        for column, values in observations.items():
            widths = self._packed_widths(column, observations)
            if sum(widths.values()) != values.shape[1]:
                yield column, column, values, origins[column]
                continue
            start = 0
            for name, width in widths.items():
                origin = origins[column].part(start, width)
                yield f"{column}[{name}]", name, values[:, start : start + width], origin
                start += width

    def _packed_widths(self, column: str, observations: Mapping[str, Floats]) -> dict[str, int]:
        """Return the width of each observation that a packed column holds, by name."""
        if column in self._columns.object_state:
            return {name: self._width(name, 1) for name in self._object_state}
        if not (match := _PROPRIO_STATE.fullmatch(column)):
            return {}
        arm = match[1]
        joints, fingers = (
            observations[name].shape[1] if name in observations else panda_width
            for name, panda_width in ((f"{arm}_joint_vel", 7), (f"{arm}_gripper_qpos", 2))
        )
        return {
            f"{arm}_{part}": self._width(f"{arm}_{part}", fingers if "gripper" in part else joints)
            for part in (_NEW_PROPRIO if self._is_composite else _OLD_PROPRIO).split()
        }

    def _width(self, name: str, default: int) -> int:
        quantity = self.meaning(name)
        return _POSE_WIDTHS.get(quantity.kind, default) if quantity else default
