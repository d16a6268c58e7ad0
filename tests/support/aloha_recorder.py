"""ACT files recorded by gym-aloha's own environment. Nothing of the product is used."""

import os
from unittest.mock import patch

import h5py
import numpy as np

CUBE, INSERTION = "aloha/sim_transfer_cube_scripted", "aloha/sim_insertion_human"
# Estimated from the episodes' videos.
STARTS = {
    CUBE: {"cube": [0.0211, 0.4145, 0.05]},
    INSERTION: {"peg": [0.1559, 0.5427, 0.05], "socket": [-0.1483, 0.4832, 0.05]},
}


def make(task):
    """dm_control's environment inside gym-aloha's, with its cameras off."""
    with patch.dict(os.environ, MUJOCO_GL="off"):
        import dm_control._render  # noqa: F401
    from gym_aloha.env import AlohaEnv

    env = AlohaEnv(task)._env
    env.physics.render = lambda *args, **kwargs: None
    return env


def start(env, positions):
    from gym_aloha.tasks.sim import BOX_POSE

    BOX_POSE[0] = np.concatenate([[*position, 1, 0, 0, 0] for position in positions])
    return env.reset()


def record(actions, positions):
    """The columns, and gym-aloha's best reward: 4 is success."""
    env = make("transfer_cube" if len(positions) == 1 else "insertion")
    steps = [start(env, positions), *(env.step(action) for action in actions)]
    columns = {
        f"observations/{key}": np.array([step.observation[key] for step in steps[:-1]])
        for key in ("qpos", "qvel", "env_state")
    }
    return columns | {"action": np.array(actions)}, max(step.reward for step in steps[1:-1])


def real_actions(data, source):
    with h5py.File(data / source / "episode_0.hdf5") as file:
        return file["action"][()].astype(float)


def write(path, columns, **attributes):
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for name, values in columns.items():
            is_float = np.asarray(values).dtype.kind == "f"
            file.create_dataset(name, data=values, dtype="f4" if is_float else None)
    return path


QPOS, OBJECTS = "observations/qpos", "observations/env_state"
