"""Cuts recordings of one Panda down to LIBERO's eight numbers, and plants faults in those.

The tool's pose comes from the stored observations, or from MuJoCo's kinematics of the stored XML.
"""

import xml.etree.ElementTree as ElementTree

import h5py
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

import replay
from tests.support import lerobot_files
from tests.support.lerobot_files import STATE


def kinematic_model(xml):
    root = ElementTree.fromstring(xml)
    for section in list(root):
        if section.tag not in ("compiler", "worldbody"):
            root.remove(section)
    root.find("compiler").attrib |= {"boundmass": "1", "boundinertia": "1"}
    for parent in list(root.iter()):
        for geom in parent.findall("geom"):
            parent.remove(geom)
    for site in root.iter("site"):
        site.attrib.pop("material", None)
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(root))


def from_states(xml, states, lag_s=0.0):
    model = kinematic_model(xml)
    data, rows = mujoco.MjData(model), []
    site = next(i for i in range(model.nsite) if model.site(i).name.endswith("grip_site"))
    for state in states:
        data.qpos[:] = state[1 : 1 + model.nq]
        data.qpos[:7] -= lag_s * state[1 + model.nq :][:7]
        mujoco.mj_kinematics(model, data)
        turn = Rotation.from_matrix(data.body("robot0_right_hand").xmat.reshape(3, 3))
        rows.append([*data.site_xpos[site], *turn.as_rotvec(), *data.qpos[7:9]])
    return np.array(rows)


def cut_down(path, lag_s=0.0):
    """Return each episode of an HDF5 file or an RLDS folder as its `state` and `action`."""
    if path.is_dir():
        return [_from_signals(episode) for episode in replay.read_episodes(path)]
    with h5py.File(path) as file:
        return [
            {
                STATE: from_states(demo.attrs["model_file"], demo["states"][()], lag_s),
                "action": demo["actions"][()],
            }
            for demo in file["data"].values()
        ]


def observed(path):
    """Return each episode of an HDF5 file with its observations, as `env.step` gave them."""
    episodes = []
    with h5py.File(path) as file:
        for demo in file["data"].values():
            turns = Rotation.from_quat(demo["obs/robot0_eef_quat"]).as_rotvec()
            state = np.hstack([demo["obs/robot0_eef_pos"], turns, demo["obs/robot0_gripper_qpos"]])
            episodes.append({STATE: state, "action": demo["actions"][()]})
    return episodes


def _from_signals(episode):
    logged = {signal.name: signal.values for signal in episode.signals}
    turns = Rotation.from_quat(logged["robot0_eef_quat"][:, [1, 2, 3, 0]]).as_rotvec()
    state = np.hstack([logged["robot0_eef_pos"], turns, logged["robot0_gripper_qpos"]])
    return {STATE: state[: len(episode.actions)], "action": episode.actions}


def write(folder, episodes, **options):
    return lerobot_files.write(folder, episodes, version="v2.1", **options)


def with_actions(change):
    return lambda episode: episode | {"action": change(episode["action"].copy())}


def scaled(factor):
    return with_actions(lambda actions: actions * [*[factor] * 6, 1])


def negated(axis):
    return with_actions(lambda actions: actions * np.where(np.arange(7) == axis, -1, 1))


def shifted(rows):
    """Make the actions late by some rows, or early if that is negative."""
    return with_actions(lambda a: a[np.clip(np.arange(len(a)) - rows, 0, len(a) - 1)])


def row_removed(row):
    return lambda episode: {name: np.delete(values, row, 0) for name, values in episode.items()}


def first_fast_row(episode):
    """Return a row of the first approach, on which the tool moves well."""
    steps_m = np.linalg.norm(np.diff(episode[STATE][:, :3], axis=0), axis=1)
    return 5 + int(np.argmax(steps_m[5:] > np.quantile(steps_m, 0.75) / 2))
