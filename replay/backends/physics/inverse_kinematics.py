"""Inverse kinematics near a known solution, for many rows at once."""

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.layout import Layout
from replay.core import quaternions
from replay.core.arrays import Floats, Ints
from replay.core.poses import Poses

_METRES_PER_RAD = 0.2  # how a rotation weighs against a position
_DAMPING_M = 0.003
_LARGEST_STEP_RAD = 0.3
_CLOSE_ENOUGH_RAD = 1e-6


def reach(
    layout: Layout,
    qpos: Floats,
    joints: Ints,
    frame: str,
    pose: Poses,
    iterations: int = 8,
) -> Floats:
    """`qpos`, with `joints` moved to bring `frame` to each row's pose, or near it."""
    qpos, (position_m, wxyz) = qpos.copy(), pose
    for _ in range(iterations):
        now = Kinematics(layout, qpos, np.zeros((len(qpos), layout.model.nv)))
        turn_rad = quaternions.turn_between_rad(now.rotation_wxyz(frame), wxyz)
        error = np.hstack([position_m - now.position_m(frame), _METRES_PER_RAD * turn_rad])
        moves, turns = now.jacobian(frame, joints)
        transposed = np.concatenate([moves, _METRES_PER_RAD * turns], axis=2)
        normal = transposed @ transposed.transpose(0, 2, 1) + _DAMPING_M**2 * np.eye(len(joints))
        step = np.linalg.solve(normal, transposed @ error[..., None])[..., 0]
        size = np.abs(step).max(axis=1, keepdims=True)
        qpos[:, layout.qpos_of(joints)] += step / np.maximum(size / _LARGEST_STEP_RAD, 1)
        if size.max() < _CLOSE_ENOUGH_RAD:
            break
    return qpos
