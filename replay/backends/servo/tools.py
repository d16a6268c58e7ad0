"""Reading the tools' poses from a log and from its actions."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo.setup import ServoSetup
from replay.core import quaternions
from replay.core.arrays import Flags
from replay.core.channels import pose_channels
from replay.core.check_inputs import CommandedPose
from replay.core.episode import Signal
from replay.core.poses import Poses
from replay.core.quantity import Quantity

POSE_KINDS: tuple[Literal["position", "rotation"], ...] = ("position", "rotation")
_SAME_MOUNT_M, _SAME_MOUNT_RAD = 5e-5, 1e-3
_MAX_CAMERA_DISTANCE_M = 0.3  # from the tool that it is mounted on


class Tool(NamedTuple):
    """The frame whose pose is logged, and the frame that it is given in (None for the world)."""

    frame: str
    in_frame: str | None = None

    @classmethod
    def of(cls, arm: str, frame: str, setup: ServoSetup) -> "Tool":
        return cls(frame, {"base": f"{arm}_base", "lift": "lift"}.get(setup.pose_frame))

    def quantities(self) -> list[Quantity]:
        return [Quantity(kind=kind, of=self.frame, in_frame=self.in_frame) for kind in POSE_KINDS]

    def read(self, states: Kinematics) -> Poses:
        return Poses(*map(states.value, self.quantities()))

    def in_world(self, poses: Poses, states: Kinematics) -> Poses:
        return poses if self.in_frame is None else states.poses(self.in_frame).then(poses)


def poses_in(signals: Mapping[Quantity, Signal], frame: str) -> Poses | None:
    """Return a frame's poses if the signals hold both its position and its rotation."""
    parts = [signals.get(quantity) for quantity in Tool(frame).quantities()]
    return Poses(parts[0].values, parts[1].values) if parts[0] and parts[1] else None


def camera_mount(
    name: str, camera: Poses, tool: Poses, modelled: Poses | None, assumed: list[str]
) -> Poses | None:
    """Return the tool's pose in the camera's frame, from the model or else from the first row.

    A camera that is too far from the tool gets the model's mount, which may be None.
    """
    mount = camera.first().inverse().then(tool.first())
    if np.linalg.norm(mount.position_m) > _MAX_CAMERA_DISTANCE_M:
        return modelled
    how = "since the model has none"
    if modelled is not None:
        apart_m = np.linalg.norm(mount.position_m - modelled.position_m)
        (apart_rad,) = quaternions.angle_between_rad(mount.rotation_wxyz, modelled.rotation_wxyz)
        if apart_m < _SAME_MOUNT_M and apart_rad < _SAME_MOUNT_RAD:
            return modelled
        how = f"{1000 * apart_m:.0f} mm and {np.degrees(apart_rad):.0f} degrees from the model's"
    assumed.append(f"the mount of {name} is taken from the first row, {how}")
    return mount


def commanded_poses(
    setup: ServoSetup, arm: str, commanded: list[Kinematics], is_judged: Flags | bool = True
) -> Iterator[CommandedPose]:
    """Yield the arm's commanded position and rotation, where the actions hold its joints too.

    `commanded` has those joints, on the base as it stood before each action and after it.
    """
    if setup.is_driven_by_poses or Quantity(kind="joints", of=arm) not in setup.commands:
        return
    tool = Tool.of(arm, f"{arm}_eef", setup)
    for channel, quantity in zip(pose_channels("eef", arm), tool.quantities(), strict=True):
        stored = quantity.model_copy(update={"in_frame": None})
        if stored in setup.commands and stored not in setup.copies:
            command, by_joints = setup.commands[stored], [c.value(quantity) for c in commanded]
            values = command.values[: len(by_joints[0])]
            yield CommandedPose(command.name, channel, values, by_joints, is_judged)
