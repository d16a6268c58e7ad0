"""What a logged column measures."""

from typing import Literal

from replay.toml_files import Table

JOINT_KINDS = ("joints", "joints_sin", "joints_cos", "joint_velocities")


class Quantity(Table):
    """A value that follows from the simulator's state, in metres, radians and wxyz.

    `of` names a frame for a position or a rotation, and a group of joints otherwise. Poses are
    in the world, unless `minus` (world axes, another origin) or `in_frame` says otherwise.
    """

    kind: Literal["position", "rotation", "joints", "joints_sin", "joints_cos", "joint_velocities"]
    of: str
    minus: str | None = None
    in_frame: str | None = None

    @property
    def is_pose(self) -> bool:
        return self.kind not in JOINT_KINDS

    @property
    def reference(self) -> str | None:
        """The second frame of a derived pose."""
        return self.minus or self.in_frame
