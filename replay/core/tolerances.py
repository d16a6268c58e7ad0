"""Tolerances, which an environment and a convention can each state."""

from pydantic import PositiveFloat

from replay.core.toml_files import Table


class Tolerances(Table):
    """How far the open-loop replay may leave the log and still count as reproduced."""

    eef_position_mm: PositiveFloat = 5.0
    eef_rotation_deg: PositiveFloat = 2.0
    joint_rad: PositiveFloat = 0.05
    gripper_mm: PositiveFloat = 5.0
    object_position_mm: PositiveFloat = 5.0
    object_rotation_deg: PositiveFloat = 5.0
    object_joint_mm: PositiveFloat = 5.0
    object_joint_deg: PositiveFloat = 5.0
    lift_mm: PositiveFloat = 5.0
    base_speed_mm_s: PositiveFloat = 50.0
    base_turn_deg_s: PositiveFloat = 5.0

    def changed_by(self, other: "Tolerances") -> "Tolerances":
        """Return a copy with the values that `other` sets explicitly."""
        return self.model_copy(update=other.model_dump(exclude_unset=True))

    def by_channel_kind(self) -> dict[str, float]:
        """Return the tolerance of each kind of channel.

        A wrist camera measures the tool's pose a second time, so it gets the tool's tolerances.
        """
        cameras = {
            "camera_position_mm": self.eef_position_mm,
            "camera_rotation_deg": self.eef_rotation_deg,
        }
        return self.model_dump() | cameras
