"""Records the arm of `envs/arm` with plain MuJoCo. It shares no code with the product."""

import json
from pathlib import Path

import mujoco
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial.transform import Rotation

from tests.integration.release.support import ENVS, write_hdf5

HOME = np.array([0, -0.5, 0.8, 0, 0.6, 0, 1])
JAW_OPEN_M = 0.04


def targets(steps=40, pace=1.0):
    """Return six joint angles and a gripper's opening, which start at rest at home."""
    phases = pace * np.outer(np.arange(1, steps + 1), (0.11, 0.17, 0.13, 0.19, 0.23, 0.15, 0.2))
    return HOME + (1 - np.cos(phases)) * (0.3, -0.2, 0.2, 0.4, -0.2, 0.4, -0.5)


def _pose(position_m, axes):
    return np.r_[position_m, np.roll(Rotation.from_matrix(axes.reshape(3, 3)).as_quat(), 1)]


def rotation_of(poses):
    return Rotation.from_quat(np.roll(poses[:, 3:], -1, axis=1))


def record(actions, physics_steps=10, stiffness=1.0, jaw_closed_m=0.01):
    """Return the state before each action, by column. Poses are xyz in metres, then wxyz."""
    model = mujoco.MjModel.from_xml_path(str(ENVS / "arm/scene.xml"))
    model.opt.timestep = 0.004
    model.actuator_gainprm[:6, 0] *= stiffness
    model.actuator_biasprm[:6, 1] *= stiffness
    data, at_target = mujoco.MjData(model), mujoco.MjData(model)
    data.qpos[:7] = *HOME[:6], JAW_OPEN_M
    offset, scale = np.r_[np.zeros(6), jaw_closed_m], np.r_[np.ones(6), JAW_OPEN_M - jaw_closed_m]
    rows = []
    for action in actions:
        data.ctrl = offset + scale * action
        at_target.qpos[:7] = data.ctrl
        mujoco.mj_kinematics(model, at_target)
        mujoco.mj_forward(model, data)
        rows.append(
            {
                "action": action,
                "state": (data.qpos[:7] - offset) / scale,
                "speed": data.qvel[:7] / scale,
                "objects": data.qpos[7:].copy(),
                "tool": _pose(data.site("tool").xpos, data.site("tool").xmat),
                "grasp": _pose(data.site("grasp").xpos, data.site("grasp").xmat),
                "camera": _pose(data.cam("wrist").xpos, data.cam("wrist").xmat),
                "target_tool": _pose(at_target.site("tool").xpos, at_target.site("tool").xmat),
            }
        )
        mujoco.mj_step(model, data, physics_steps)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def write(path, log, **changes):
    """Write a log in ACT's layout, which needs no convention file."""
    log = log | changes
    observations = {"qpos": log["state"], "qvel": log["speed"], "env_state": log["objects"]}
    columns = {f"observations/{name}": values for name, values in observations.items()}
    return write_hdf5(path, {"action": log["action"], **columns}, sim=True)


def write_each_verdict(folder):
    """Write an episode named after each verdict, and a second sound one. Return their folder."""
    log = record(targets())
    beyond_limit = log["action"].copy()
    beyond_limit[-1, 0] = 3  # no row follows it, so it causes only a warning
    write(f"{folder}/reproduced.hdf5", log, action=beyond_limit)
    write(f"{folder}/second.hdf5", record(targets(pace=0.8)))
    write(f"{folder}/mismatched.hdf5", log, action=np.vstack([HOME, log["action"][:-1]]))
    write(f"{folder}/unreadable.hdf5", log, action=log["action"] * np.nan)
    write_hdf5(f"{folder}/unverifiable.hdf5", {"joint_action/vector": log["action"]})

    # The arm comes down to the table, where something that is not logged holds it back.
    lowered = targets()
    lowered[:, 1] = np.interp(np.arange(40), (0, 25), (-0.5, 0.42))
    held_back = lowered.copy()
    held_back[30:, 0] += 0.01
    columns = {"action": lowered, "observations/qpos": record(held_back)["state"]}
    write_hdf5(f"{folder}/drifted.hdf5", columns, sim=True, task="Reach for the table.")
    return folder


def write_faulty(path, log):
    """Write the log with actions that are in degrees and a step late."""
    late = np.vstack([HOME, log["action"][:-1]])
    return write(path, log, action=np.hstack([np.degrees(late[:, :6]), late[:, 6:]]))


def write_lerobot(folder, logs):
    """Write joints and poses as a LeRobot 2.1 dataset that names no robot."""
    folder = Path(folder)
    (folder / "meta").mkdir(parents=True)
    (folder / "data").mkdir()
    for index, log in enumerate(logs):
        rows = np.arange(len(log["action"]))
        columns = {
            "observation.state": np.hstack([log["state"][:, :6], log["tool"]]).tolist(),
            "action": log["action"][:, :6].tolist(),
            "timestamp": rows / 25,
            "episode_index": np.full(len(rows), index),
        }
        pq.write_table(pa.table(columns), folder / f"data/episode_{index:06d}.parquet")
    joints = {"arm_joints": {"start": 0, "end": 6}}
    tool = {
        "eef_position": {"start": 6, "end": 9},
        "eef_rotation": {"start": 9, "end": 13, "rotation_type": "quaternion"},
    }
    info = {
        "codebase_version": "v2.1",
        "fps": 25,
        "data_path": "data/episode_{episode_index:06d}.parquet",
        "features": {name: {"dtype": "float64"} for name in ("observation.state", "action")},
    }
    (folder / "meta/info.json").write_text(json.dumps(info))
    (folder / "meta/modality.json").write_text(
        json.dumps({"state": joints | tool, "action": joints})
    )
    return folder
