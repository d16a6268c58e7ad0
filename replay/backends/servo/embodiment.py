"""Reading a RoboTwin embodiment folder as an environment."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, Field
from scipy.spatial.transform import Rotation

from replay.backends.servo.environment import ServoEnvironment
from replay.core.errors import ReplayError
from replay.core.placement import Vector
from replay.core.toml_files import read_text, validate

_GRASP_AHEAD_M = 0.12  # RoboTwin's `endpose` lies this far behind the grasp centre, on any robot
Pose = tuple[float, float, float, float, float, float, float]


class _GripperConfig(BaseModel):
    base: str
    mimic: list[tuple[str, float, float]] = []  # joint, factor, offset


class _Config(BaseModel):
    """The keys that decide how the robot moves, with RoboTwin's defaults."""

    model_config = ConfigDict(allow_inf_nan=False)

    urdf_path: str
    joint_stiffness: float = 1000
    joint_damping: float = 200
    gripper_stiffness: float = 1000
    gripper_damping: float = 200
    move_group: tuple[str, str]
    arm_joints_name: tuple[list[str], list[str]]
    gripper_name: tuple[_GripperConfig, _GripperConfig]
    gripper_bias: float
    gripper_scale: tuple[float, float]
    homestate: tuple[list[float], list[float]] | None = None
    delta_matrix: tuple[Vector, Vector, Vector] = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
    robot_pose: list[Pose] = Field(default=[(0, -0.65, 0, 1, 0, 0, 1)], min_length=1)
    dual_arm: bool


def load_embodiment(file: Path, shipped: ServoEnvironment) -> ServoEnvironment:
    """Load an embodiment. What all RoboTwin robots share, like the rate, comes from `shipped`."""
    try:
        config = validate(_Config, yaml.safe_load(read_text(file)), file)
    except yaml.YAMLError as error:
        raise ReplayError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
    tool_rotation = np.array(config.delta_matrix)
    if (
        not np.allclose(tool_rotation @ tool_rotation.T, np.eye(3), atol=1e-2)
        or np.linalg.det(tool_rotation) < 0
    ):
        raise ReplayError(f"{file}: delta_matrix is not a rotation.")
    gains = {
        "kp": config.joint_stiffness,
        "kv": config.joint_damping,
        "gripper_kp": config.gripper_stiffness,
        "gripper_kv": config.gripper_damping,
    }
    data = shipped.model_dump(exclude_unset=True) | {
        "name": file.resolve().parent.name,
        "model": str(file.parent / config.urdf_path),
        "base": _placement(config.robot_pose[0]) if config.dual_arm else None,
        "servo": shipped.servo.model_dump() | gains,
        "arms": {name: _arm(config, index, name) for index, name in enumerate(shipped.arms)},
        # The distance between two copies of one arm is a setting of the task, and is not stored.
        "fit_arm_distance": not config.dual_arm,
        "table_height_m": 0.74,
    }
    return validate(ServoEnvironment, data, file)


def _placement(pose: Pose) -> dict[str, Any]:
    wxyz = np.array(pose[3:]) / (np.linalg.norm(pose[3:]) or 1)
    return {"position_m": pose[:3], "rotation_wxyz": wxyz.tolist()}


def _arm(config: _Config, index: int, name: str) -> dict[str, Any]:
    # `global_trans_matrix` only undoes SAPIEN's rotation of a joint's frame against its link's.
    tool_rotation = Rotation.from_matrix(config.delta_matrix)
    gripper = config.gripper_name[index]
    return {
        "joints": config.arm_joints_name[index],
        "tool": {
            "body": config.move_group[index],
            "position_m": tool_rotation.apply(
                [config.gripper_bias - _GRASP_AHEAD_M, 0, 0]
            ).tolist(),
            "rotation_wxyz": np.roll(tool_rotation.as_quat(), 1).tolist(),
        },
        "grasp_m": (_GRASP_AHEAD_M, 0, 0),
        "fingers": {
            joint: [factor * target + offset for target in config.gripper_scale]
            for joint, factor, offset in [(gripper.base, 1.0, 0.0), *gripper.mimic]
        },
        "camera": f"{name}_camera" if config.dual_arm else "camera",
        "base": None if config.dual_arm else _placement(config.robot_pose[: index + 1][-1]),
        "home_rad": config.homestate[index] if config.homestate else None,
    }
