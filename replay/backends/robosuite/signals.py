"""Giving observation columns their meaning, and unpacking those that hold several."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from replay.backends.robosuite.setup import RobosuiteSetup
from replay.conventions import rotations
from replay.conventions.patterns import meaning_by_pattern
from replay.conventions.schema import Columns, Convention
from replay.core.arrays import Floats
from replay.core.episode import Origin, Signal
from replay.core.errors import Unreadable, WrongWidth
from replay.core.quantity import Quantity
from replay.formats.base import Record

_POSE_WIDTHS = {"position": 3, "rotation": 4}
_PROPRIO_STATE = re.compile(r"(robot\d+)_proprio-state")
_OTHER_TIME = re.compile("next|prev|goal|target|init|final")
_UNIT_LENGTH_WITHIN = 0.01
_OLD_PROPRIO = "joint_pos_cos joint_pos_sin joint_vel eef_pos eef_quat gripper_qpos gripper_qvel"
_NEW_PROPRIO = (
    "joint_pos joint_pos_cos joint_pos_sin joint_vel joint_acc eef_pos eef_quat eef_quat_site "
    "gripper_qpos gripper_qvel"
)


def has_meaning(name: str, convention: Convention) -> bool:
    patterns = convention.observations
    return name in patterns or bool(meaning_by_pattern(name, patterns))


def with_observation_groups(record: Record, convention: Convention) -> Columns:
    """Return the convention's columns, with another group if only that holds a robot's names."""
    columns = convention.columns
    groups = Counter(
        group
        for group, _, name in (column.rpartition("/") for column in record.columns)
        if name.startswith("robot") and has_meaning(name, convention)
    )
    stated = columns.observations
    if not stated or any(column.startswith(f"{stated}/") for column in record.columns):
        return columns
    for group, _ in groups.most_common():
        if not _OTHER_TIME.search(group):
            following = next((g for g in groups if "next" in g), columns.next_observations)
            return columns.model_copy(
                update={"observations": group, "next_observations": following}
            )
    return columns


class SignalDecoder:
    """Turns robosuite's observation columns into signals, by a convention and a task's layout."""

    def __init__(self, convention: Convention, setup: RobosuiteSetup) -> None:
        self._columns = convention.columns
        self._is_composite = setup.release.composite
        layout = setup.environment.layout(setup.release)
        self._object_state = layout.object_state
        self._exact = layout.observations | convention.observations
        environment = setup.environment
        self._known_frames = {*environment.objects, *environment.frames}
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
            is_standard = quantity.of.startswith("robot") or quantity.of in self._known_frames
            is_guessed = not is_standard and name not in self._exact
            signals.append(Signal(label, decoded, values, origin=origin, is_guessed=is_guessed))
        return signals, unknown

    def _parts(
        self, observations: Mapping[str, Floats], origins: Mapping[str, Origin]
    ) -> Iterator[tuple[str, str, Floats, Origin]]:
        """Yield the label, name, values and origin of each column or part of a packed column."""
        for column, values in observations.items():
            widths = self._packed_widths(column, observations)
            rest = values.shape[1] - sum(widths.values())
            if rest > 0 and column in self._columns.object_state and self._fits(widths, values):
                widths[f"{values.shape[1] - rest}:{values.shape[1]}"] = rest
            elif rest:
                yield column, column, values, origins[column]
                continue
            start = 0
            for name, width in widths.items():
                origin = origins[column].part(start, width)
                yield f"{column}[{name}]", name, values[:, start : start + width], origin
                start += width

    def _fits(self, widths: Mapping[str, int], values: Floats) -> bool:
        """Return whether a longer column starts with these parts, judging by its quaternions."""
        starts = np.cumsum([0, *widths.values()])
        lengths = [
            np.median(np.linalg.norm(values[:, start : start + width], axis=1))
            for (name, width), start in zip(widths.items(), starts, strict=False)
            if (quantity := self.meaning(name)) and quantity.kind == "rotation"
        ]
        return bool(lengths) and np.allclose(lengths, 1, 0, _UNIT_LENGTH_WITHIN)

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
