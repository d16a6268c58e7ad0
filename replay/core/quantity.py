"""What a logged column measures."""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np
from pydantic import model_validator

from replay.core.toml_files import Table

# A twist is a planar base's speed in its own frame: forward, left, and turning.
JointKind = Literal["joints", "joints_sin", "joints_cos", "joint_velocities", "twist"]
EulerEncoding = Literal[
    "euler_angles_rpy",
    "euler_angles_ryp",
    "euler_angles_pry",
    "euler_angles_pyr",
    "euler_angles_yrp",
    "euler_angles_ypr",
]
Encoding = Literal["wxyz", "xyzw", "axis_angle", "rotation_6d", "matrix", EulerEncoding]
# What was commanded, which is no evidence of what happened.
TargetKind = Literal["joint_targets", "gripper_target"]
# Ways to store the kinds above, which a convention unpacks. These are of one arm or frame,
EncodedKind = Literal[
    "gripper",
    "gripper_velocity",
    "pose",
    "camera_to_world_gl",
    "world_to_camera_cv",
    "camera_matrix",
    "intrinsics",
    "values",  # of unknown meaning
]
# and these of all arms, laid out as an action is, or of all objects.
WholeKind = Literal["arms", "arm_velocities", "arm_targets", "object_poses"]

MOST_RADIANS = 4 * np.pi  # a joint that goes further is logged in degrees
_TARGET_KINDS = {"joints": "joint_targets", "gripper": "gripper_target"}


class Quantity(Table):
    """A value that follows from the simulator's state, in metres, radians and wxyz.

    `of` names a frame for a position or a rotation, and a group of joints otherwise. Poses are
    in the world, unless `minus` (world axes, another origin) or `in_frame` says otherwise.
    """

    kind: Literal["position", "rotation", JointKind, TargetKind, EncodedKind, WholeKind]
    of: str = ""
    minus: str | None = None
    in_frame: str | None = None
    of_next_row: bool = False
    # How it is stored.
    encoding: Encoding | None = None
    scale: float = 1.0  # to metres or radians
    is_delta: bool = False

    @model_validator(mode="after")
    def _names_its_subject(self) -> "Quantity":
        if bool(self.of) == (self.kind in get_args(WholeKind)):
            raise ValueError(f"the kind '{self.kind}' {'takes no' if self.of else 'needs'} 'of'")
        return self

    def decoded(self) -> "Quantity":
        return self.model_copy(update={"encoding": None, "scale": 1.0})

    def as_target(self) -> "Quantity":
        """Return the drive target of joints or a gripper. Any other quantity stays as it is."""
        return self.model_copy(update={"kind": _TARGET_KINDS.get(self.kind, self.kind)})

    def filled(self, placeholders: Mapping[str, str]) -> "Quantity":
        """With each `{name}` replaced."""
        fields = self.model_dump(include={"of", "minus", "in_frame"}, exclude_none=True)
        for key, text in placeholders.items():
            fields = {field: value.replace(f"{{{key}}}", text) for field, value in fields.items()}
        return self.model_copy(update=fields)

    @property
    def is_pose(self) -> bool:
        return self.kind in ("position", "rotation")

    @property
    def is_of_joints(self) -> bool:
        return self.kind in get_args(JointKind)

    @property
    def reference(self) -> str | None:
        """The second frame of a derived pose."""
        return self.minus or self.in_frame
