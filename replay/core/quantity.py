"""What a logged column measures."""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np
from pydantic import NonNegativeInt, model_validator

from replay.core.toml_files import Table

# A twist is a planar base's velocity in its own frame: forward, left, and yaw rate.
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
# These kinds are commands, so they are no evidence of what the robot did.
TargetKind = Literal["joint_targets", "gripper_target"]
# Stored forms of the kinds above, which a convention unpacks. Each belongs to one arm or frame.
EncodedKind = Literal[
    "gripper",
    "gripper_velocity",
    "other_joints",  # of no arm: a hand's, a head's or a waist's
    "pose",
    "camera_to_world_gl",
    "world_to_camera_cv",
    "camera_matrix",
    "intrinsics",
    "values",  # of unknown meaning
]
# Stored forms that cover all arms, in the layout of an action, or all objects.
WholeKind = Literal["arms", "arm_velocities", "arm_targets", "object_poses"]

MOST_RADIANS = 4 * np.pi  # a joint value beyond this is taken to be in degrees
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
    # These say how the value is stored.
    encoding: Encoding | None = None
    scale: float = 1.0  # to metres or radians
    is_delta: bool = False
    is_velocity: bool = False
    # For a quantity that is stored in pieces, the index within it at which this piece starts.
    start_index: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _check_of(self) -> "Quantity":
        if bool(self.of) == (self.kind in get_args(WholeKind)):
            raise ValueError(f"the kind '{self.kind}' {'takes no' if self.of else 'needs'} 'of'")
        if self.is_delta and self.is_velocity:
            raise ValueError("state is_delta or is_velocity, not both")
        return self

    def decoded(self) -> "Quantity":
        """Return the quantity without the encoding and the scale that it is stored in."""
        return self.model_copy(update={"encoding": None, "scale": 1.0, "start_index": None})

    def absolute(self) -> "Quantity":
        """Return the quantity that a delta or a velocity changes."""
        return self.model_copy(update={"is_delta": False, "is_velocity": False})

    def as_target(self) -> "Quantity":
        """Return the drive target of joints or a gripper. Any other quantity stays as it is."""
        return self.model_copy(update={"kind": _TARGET_KINDS.get(self.kind, self.kind)})

    def filled(self, placeholders: Mapping[str, str]) -> "Quantity":
        """Return a copy in which each `{name}` in the names of frames and joints is filled in."""
        if not placeholders:
            return self
        fields = self.model_dump(include={"of", "minus", "in_frame"}, exclude_none=True)
        for key, text in placeholders.items():
            fields = {field: value.replace(f"{{{key}}}", text) for field, value in fields.items()}
        return self.model_copy(update=fields)

    @property
    def is_pose(self) -> bool:
        return self.kind in ("position", "rotation")

    @property
    def is_joint_value(self) -> bool:
        return self.kind in get_args(JointKind)

    @property
    def reference(self) -> str | None:
        """Return the frame that a relative pose is measured from, or None for a world pose."""
        return self.minus or self.in_frame
