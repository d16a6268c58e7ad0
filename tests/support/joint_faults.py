"""Faults planted in RoboTwin and ACT files. Nothing of the product is used."""

import h5py
import numpy as np

from tests.support.aloha_recorder import write

ROBOTWIN = "robotwin/adjust_bottle/demo_clean/data"
JOINTS = [*range(6), *range(7, 13)]


def read(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {n: file[n][()] for n in names if isinstance(file[n], h5py.Dataset)}


def edited(path, change, name="episode0.hdf5"):
    """A copy in the working folder, after `change(columns)`."""
    columns = read(path)
    with h5py.File(path) as file:
        attributes = dict(file.attrs)
    change(columns)
    return write(name, columns, **attributes)


def without(columns, *words):
    for name in [name for name in columns if any(word in name for word in words)]:
        del columns[name]


def swapped(actions):
    return np.roll(actions, actions.shape[1] // 2, axis=1)


def flipped(joint):
    def change(actions):
        signs = np.ones(actions.shape[1])
        signs[[joint, joint + len(signs) // 2]] = -1
        return actions * signs

    return change


def of_joints(change):
    def apply(actions):
        width = actions.shape[1]
        is_joint = np.arange(width) % (width // 2) != width // 2 - 1
        return np.where(is_joint, change(actions), actions)

    return apply


def late(actions):
    return np.vstack([actions[:1], actions[:-1]])


def early(actions):
    return np.vstack([actions[1:], actions[-1:]])


ACTION_FAULTS = {
    "arms swapped": swapped,
    **{f"joint {joint + 1} flipped": flipped(joint) for joint in range(6)},
    "degrees": of_joints(np.degrees),
    "late": late,
    "early": early,
    "deltas": of_joints(lambda actions: actions - late(actions)),
    "times 0.97": of_joints(lambda actions: 0.97 * actions),
}


def in_actions(fault):
    return lambda columns: columns.update(action=fault(columns["action"]))


def in_all_targets(fault):
    """In every copy of the commands, so that only the measured poses can tell."""

    def change(columns):
        vector = columns["joint_action/vector"] = fault(columns["joint_action/vector"])
        if "action" in columns:
            columns["action"] = early(vector)
        for side, own in zip(("left", "right"), np.split(vector, 2, axis=1), strict=True):
            columns[f"joint_action/{side}_arm"] = own[:, :-1]
            for group in ("joint_action", "endpose"):
                columns[f"{group}/{side}_gripper"] = own[:, -1]

    return change


def nudged(column, rows, index, by):
    def change(columns):
        columns[column][rows, index] += by

    return change
