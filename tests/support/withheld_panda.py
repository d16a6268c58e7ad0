"""Stock robosuite's recordings as LeRobot datasets that name no robot."""

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from tests.support import joint_faults as faults
from tests.support import lerobot_files as files
from tests.support import recorder
from tests.support.lerobot_files import STATE, slices

PARTS = slices(arm_joints=7, eef_position=3, eef_rotation=(6, "rotation_6d"))
MODALITY = {"state": PARTS, "action": PARTS}


def rows_of(joints_rad, position_m, turns):
    return np.hstack([joints_rad, position_m, turns.inv().as_matrix()[:, :2].reshape(-1, 6)])


def live(recording):
    """As robosuite returned them, with the poses a physics step behind the joints."""
    with h5py.File(recording) as file:
        return [
            rows_of(
                log["robot0_joint_pos"],
                log["robot0_eef_pos"],
                Rotation.from_quat(log["robot0_eef_quat"][()]),
            )
            for log in (demo["obs"] for demo in file["data"].values())
        ]


def extracted(recording):
    """Observed from the stored states, as robomimic extracts them."""
    env, episodes = recorder.make("Lift"), []
    with h5py.File(recording) as file:
        for demo in file["data"].values():
            rows = []
            for state in demo["states"][()]:
                env.sim.set_state_from_flattened(state)
                env.sim.forward()
                seen = env._get_observations(force_update=True)
                rows.append(
                    [*seen["robot0_joint_pos"], *seen["robot0_eef_pos"], *seen["robot0_eef_quat"]]
                )
            joints_rad, position_m, xyzw = np.split(np.array(rows), [7, 10], axis=1)
            episodes.append(rows_of(joints_rad, position_m, Rotation.from_quat(xyzw)))
    return episodes


def dataset(states, change=None, folder="dataset"):
    """Each action asks for the state that the arm has three steps on."""
    episodes = [
        {STATE: s.copy(), "action": faults.early(faults.early(faults.early(s)))} for s in states
    ]
    if change:
        change(episodes)
    return files.write(folder, episodes, modality=MODALITY, robot_type="secret")
