"""Giving observation columns their meaning, and unpacking those that hold several."""

import re
from collections.abc import Iterator, Mapping

from replay import quaternions
from replay.arrays import Floats
from replay.conventions.schema import Convention
from replay.episode import RobosuiteSetup, Signal
from replay.errors import Unreadable
from replay.quantity import Quantity

_PLACEHOLDERS = {"arm": r"robot\d+(?:_right|_left)?", "object": r".+?"}
_POSE_WIDTHS = {"position": 3, "rotation": 4}
_PROPRIO_STATE = re.compile(r"(robot\d+)_proprio-state")
_OLD_PROPRIO = "joint_pos_cos joint_pos_sin joint_vel eef_pos eef_quat gripper_qpos gripper_qvel"
_NEW_PROPRIO = (
    "joint_pos joint_pos_cos joint_pos_sin joint_vel joint_acc eef_pos eef_quat eef_quat_site "
    "gripper_qpos gripper_qvel"
)


class SignalDecoder:
    def __init__(self, convention: Convention, setup: RobosuiteSetup) -> None:
        self._columns = convention.columns
        self._is_composite = setup.era.composite
        layout = setup.environment.layout(setup.era)
        self._object_state = layout.object_state
        self._exact = layout.observations | convention.observations
        self._patterns = [
            (re.compile(_pattern_regex(pattern)), quantity)
            for pattern, quantity in convention.observations.items()
            if "{" in pattern
        ]

    def meaning(self, name: str) -> Quantity | None:
        if name in self._exact:
            return self._exact[name]
        for regex, template in self._patterns:
            if match := regex.fullmatch(name):
                return template.filled(match.groupdict())
        return None

    def decode(self, observations: Mapping[str, Floats]) -> tuple[list[Signal], list[str]]:
        """The signals, those with a column of their own first, and the names not understood."""
        signals, unknown = [], []
        for label, name, values in sorted(self._parts(observations), key=lambda p: p[0] != p[1]):
            quantity = self.meaning(name)
            if quantity is None or quantity.of_next_row:
                unknown.append(label)
                continue
            width = _POSE_WIDTHS.get(quantity.kind, values.shape[1])
            if width != values.shape[1]:
                raise Unreadable(
                    f"'{label}' is {values.shape[1]} wide; a {quantity.kind} is {width}."
                )
            if quantity.kind == "rotation" and self._columns.quaternion_order == "xyzw":
                values = quaternions.from_xyzw(values)
            signals.append(Signal(label, quantity, values))
        return signals, unknown

    def _parts(self, observations: Mapping[str, Floats]) -> Iterator[tuple[str, str, Floats]]:
        for column, values in observations.items():
            widths = self._packed_widths(column, observations)
            if sum(widths.values()) != values.shape[1]:
                yield column, column, values
                continue
            start = 0
            for name, width in widths.items():
                yield f"{column}[{name}]", name, values[:, start : start + width]
                start += width

    def _packed_widths(self, column: str, observations: Mapping[str, Floats]) -> dict[str, int]:
        if column in self._columns.object_state:
            return {name: self._width(name, 1) for name in self._object_state}
        if not (match := _PROPRIO_STATE.fullmatch(column)):
            return {}
        arm = match[1]
        joints, fingers = (
            observations[name].shape[1] if name in observations else panda
            for name, panda in ((f"{arm}_joint_vel", 7), (f"{arm}_gripper_qpos", 2))
        )
        return {
            f"{arm}_{part}": self._width(f"{arm}_{part}", fingers if "gripper" in part else joints)
            for part in (_NEW_PROPRIO if self._is_composite else _OLD_PROPRIO).split()
        }

    def _width(self, name: str, unless_pose: int) -> int:
        quantity = self.meaning(name)
        return _POSE_WIDTHS.get(quantity.kind, unless_pose) if quantity else unless_pose


def _pattern_regex(pattern: str) -> str:
    regex = re.escape(pattern)
    for name, stands_for in _PLACEHOLDERS.items():
        regex = regex.replace(re.escape(f"{{{name}}}"), f"(?P<{name}>{stands_for})", 1)
    return regex
