"""The channels on which a replay is compared with its log, and their errors."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from replay.core import quaternions
from replay.core.arrays import Floats


class Channel(NamedTuple):
    """One quantity that is compared between the log and the replay, such as a tool's position."""

    kind: str  # a key of KINDS, which the report uses too
    part: str  # the name of an arm, an object, a joint or a column

    @property
    def unit(self) -> str:
        return re.split("_(?=mm|deg|rad|units)", self.kind)[-1].replace("_", "/")

    @property
    def is_of_object(self) -> bool:
        return self.kind.startswith("object")

    def __str__(self) -> str:
        return KINDS[self.kind].phrase.format(self.part)

    @property
    def value_name(self) -> str:
        return KINDS[self.kind].value_name.format(self.part)

    def amount(self, error: float) -> str:
        """Format an error to three significant digits, with the channel's unit."""
        return f"{np.format_float_positional(error, 3, fractional=False, trim='-')} {self.unit}"


class _ChannelNames(NamedTuple):
    """Templates for the names of one kind of channel. `{}` stands for the part."""

    phrase: str  # as it is called in a sentence
    value_name: str  # its key in the gymnasium wrapper's `info`


KINDS = {
    "eef_position_mm": _ChannelNames("{}'s end effector", "{}_eef_position_m"),
    "eef_rotation_deg": _ChannelNames("{}'s end-effector rotation", "{}_eef_rotation_wxyz"),
    "camera_position_mm": _ChannelNames(
        "{}'s wrist, by its camera,", "{}_eef_by_camera_position_m"
    ),
    "camera_rotation_deg": _ChannelNames(
        "{}'s wrist rotation, by its camera,", "{}_eef_by_camera_wxyz"
    ),
    "joint_rad": _ChannelNames("a joint of {}", "{}_joints_rad"),
    "gripper_mm": _ChannelNames("{}'s gripper", "{}_fingers_m"),
    "lift_mm": _ChannelNames("the {}", "{}_m"),
    "base_speed_mm_s": _ChannelNames("the {}'s speed", "{}_speed_m_s"),
    "base_turn_deg_s": _ChannelNames("the {}'s turning", "{}_turn_rad_s"),
    "object_position_mm": _ChannelNames("{}'s position", "{}_position_m"),
    "object_rotation_deg": _ChannelNames("{}'s rotation", "{}_rotation_wxyz"),
    "object_joint_mm": _ChannelNames("the joint {}", "{}_m"),
    "object_joint_deg": _ChannelNames("the joint {}", "{}_rad"),
    "derived_position_mm": _ChannelNames("the observation {}", "{}_m"),
    "derived_rotation_deg": _ChannelNames("the observation {}", "{}_wxyz"),
    # The rest are of a fitted response. "units" are those of the dataset's own column.
    "joint_deg": _ChannelNames("a joint of {}", "{}_joints_rad"),
    "joint_units": _ChannelNames("a joint of {}", "{}_joints"),
    "tool_axis_units": _ChannelNames("an axis of {}", "{}_position"),
    "tool_turn_deg": _ChannelNames("the turning of {}", "{}_turn_rad"),
    "gripper_units": _ChannelNames("{}'s gripper", "{}_gripper"),
    "lift_units": _ChannelNames("the {}", "{}"),
    "base_units": _ChannelNames("the {}'s twist", "{}_twist"),
    "other_joint_units": _ChannelNames("a joint of {}", "{}_joints"),
}
ARM_KINDS = ("eef_position_mm", "eef_rotation_deg", "joint_rad")
CARRIER_KINDS = ("lift_mm", "base_speed_mm_s", "base_turn_deg_s")
_PER_SI_UNIT = {
    "mm": 1000.0,
    "deg": 180 / np.pi,
    "rad": 1.0,
    "mm/s": 1000.0,
    "deg/s": 180 / np.pi,
    "units": 1.0,
}

Measurements = Mapping[Channel, Floats]  # (rows, width) in metres, radians and wxyz
Errors = Mapping[Channel, Floats]  # (rows,) in the channel's unit; NaN where not compared


def pose_channels(what: str, part: str) -> list[Channel]:
    """Return the position and rotation channels of an `eef`, a `camera` or an `object`."""
    return [Channel(f"{what}_position_mm", part), Channel(f"{what}_rotation_deg", part)]


def distance(kind: str, first: Floats, second: Floats) -> Floats:
    """Return the distance on each row in SI units, for a kind of channel or of quantity."""
    if "position" in kind:
        return np.linalg.norm(first - second, axis=1)
    if "rotation" in kind:
        return quaternions.angle_between_rad(first, second)
    return np.abs(first - second).max(axis=1)


def motion(channel: Channel, values: Floats) -> Floats:
    """Return how far each row is from the row before, in the channel's unit."""
    return np.concatenate([[0.0], channel_error(channel, values[1:], values[:-1])])


def largest_nearby(values: Floats) -> Floats:
    """Return, for each row, the largest value of that row and its two neighbours."""
    padded = np.pad(values, 1)
    return np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]])


def channel_error(channel: Channel, first: Floats, second: Floats) -> Floats:
    """Return the distance on each row, in the channel's unit."""
    return _PER_SI_UNIT[channel.unit] * distance(channel.kind, first, second)


def errors_between(logged: Measurements, replayed: Measurements) -> Errors:
    """Return the error on each row of every logged channel."""
    return {
        channel: channel_error(channel, values, replayed[channel][: len(values)])
        for channel, values in logged.items()
    }
