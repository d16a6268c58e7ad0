"""The meaning of the parts that RoboCasa's modality.json names."""

from replay.conventions.modality import ColumnDescription
from replay.core.quantity import Quantity

PRESET = "lerobot-robocasa"
# In the controller's order. They are normalised deltas, although the file calls them absolute.
_ACTIONS = (
    "end_effector_position",
    "end_effector_rotation",
    "gripper_close",
    "base_motion",
    "control_mode",
)
_STATES = {
    "base_position": Quantity(kind="position", of="robot0_base"),
    "base_rotation": Quantity(kind="rotation", of="robot0_base"),
    "end_effector_position_relative": Quantity(
        kind="position", of="robot0_eef", in_frame="robot0_base"
    ),
    "end_effector_rotation_relative": Quantity(
        kind="rotation", of="robot0_eef", in_frame="robot0_base"
    ),
    "gripper_qpos": Quantity(kind="joints", of="robot0_gripper"),
}


def is_robocasa(described: ColumnDescription) -> bool:
    return sorted(part.name for part in described.actions) == sorted(_ACTIONS)


def action_parts(described: ColumnDescription) -> tuple[str, ...]:
    keys = {part.name: part.key for part in described.actions}
    return tuple(keys[name] for name in _ACTIONS if name in keys)


def state_meanings(described: ColumnDescription) -> dict[str, Quantity]:
    return {part.key: _STATES[part.name] for part in described.states if part.name in _STATES}
