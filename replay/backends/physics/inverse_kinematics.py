"""Inverse kinematics near a known solution, for many rows at once."""

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.layout import Layout
from replay.core import quaternions
from replay.core.arrays import Floats, Ints
from replay.core.poses import Poses

_METRES_PER_RAD = 0.2  # the weight of a rotation error against a position error
_DAMPING_M = 0.003
_MAX_STEP_RAD = 0.3
_CONVERGED_STEP_RAD = 1e-6


def reach(
    layout: Layout,
    qpos: Floats,
    joints: Ints,
    frame: str,
    pose: Poses,
    iterations: int = 8,
) -> Floats:
    """Return `qpos` with `joints` moved to bring `frame` as near as possible to each row's pose.

    The method is damped least squares, starting from `qpos`.
    """
    qpos, (position_m, wxyz) = qpos.copy(), pose
    for _ in range(iterations):
        kinematics = Kinematics(layout, qpos, np.zeros((len(qpos), layout.model.nv)))
        rotation_error_rad = quaternions.turn_between_rad(kinematics.rotation_wxyz(frame), wxyz)
        error = np.hstack(
            [position_m - kinematics.position_m(frame), _METRES_PER_RAD * rotation_error_rad]
        )
        linear, angular = kinematics.jacobian(frame, joints)
        jacobian_t = np.concatenate([linear, _METRES_PER_RAD * angular], axis=2)
        normal = jacobian_t @ jacobian_t.transpose(0, 2, 1) + _DAMPING_M**2 * np.eye(len(joints))
        step = np.linalg.solve(normal, jacobian_t @ error[..., None])[..., 0]
        size = np.abs(step).max(axis=1, keepdims=True)
        qpos[:, layout.qpos_of(joints)] += step / np.maximum(size / _MAX_STEP_RAD, 1)
        if size.max() < _CONVERGED_STEP_RAD:
            break
    return qpos
