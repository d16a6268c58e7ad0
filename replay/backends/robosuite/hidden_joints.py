"""Solving for an arm's joints where only its tool's pose is logged.

A pose fixes six joints. A seventh moves in the null space, so the simulation carries that: after
each action, the joints take the smallest move that brings the tool to its logged pose. "Smallest"
is measured with the inertia M, which is how a force on the tool would move them. Neither such a
force nor the controller's command disturbs the null space, so contacts and wrong actions spoil the
solution only where a motor saturates.
"""

from collections.abc import Mapping

import mujoco
import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.layout import Layout
from replay.backends.robosuite.layout import RobosuiteArm
from replay.backends.robosuite.simulator import HiddenState, RobosuiteSimulator
from replay.core.arrays import Floats
from replay.core.poses import Poses

_ITERATIONS = 20
_FAR_ERROR = 0.02  # metres or radians, beyond which the null space is computed anew
_CONVERGED_RAD = 1e-3  # a Newton step this small leaves an error of about its square
_MAX_STEP_RAD = 0.3
_DAMPING = 1e-8  # keeps a step finite at a singularity


class ArmJacobian:
    """Evaluates one arm's tool pose, Jacobian and null space, one set of joint angles at a time."""

    def __init__(self, layout: Layout, arm: RobosuiteArm) -> None:
        self._model, self._data, self._arm = layout.model, layout.scratch, arm
        self._qpos, self._dofs = layout.qpos_of(arm.joints), layout.dofs_of(arm.joints)
        self._full = np.zeros((6, layout.model.nv))
        self._ridge = _DAMPING * np.eye(len(arm.joints))
        self._data.qpos[:] = layout.model.qpos0

    def at(self, joints_rad: Floats) -> Floats:
        """Move the arm, and return its Jacobian as (6, joints)."""
        model, data = self._model, self._data
        data.qpos[self._qpos] = joints_rad
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_jacSite(model, data, self._full[:3], self._full[3:], self._arm.site)
        return self._full[:, self._dofs]

    def _pose_error(self, position_m: Floats, wxyz: Floats) -> Floats:
        """Return the move from the tool's present pose to the given one, in the world's axes."""
        hand, turn_rad = self._arm.hand_body, np.empty(3)
        mujoco.mju_subQuat(turn_rad, wxyz / max(np.sqrt(wxyz @ wxyz), 1e-9), self._data.xquat[hand])
        offset_m = position_m - self._data.site_xpos[self._arm.site]
        return np.concatenate([offset_m, self._data.xmat[hand].reshape(3, 3) @ turn_rad])

    def null_space_weights(self, jacobian: Floats) -> Floats:
        """Return n^T M as (joints - 6, joints), scaled to measure radians along each n."""
        null_vectors = np.linalg.svd(jacobian)[2][6:]
        mujoco.mj_makeM(self._model, self._data)
        weights = np.empty_like(null_vectors)
        vector, product = np.zeros((2, self._model.nv))
        for row, null_vector in zip(weights, null_vectors, strict=True):
            vector[self._dofs] = null_vector
            mujoco.mj_mulM(self._model, self._data, product, vector)
            row[:] = product[self._dofs] / (product @ vector)
        return weights

    def tool_inertia(self, joints_rad: Floats, row: int) -> Floats:
        """Return the (6, 6) inertia that a force on the tool meets, on one row of joints."""
        jacobian = self.at(joints_rad[row])
        mujoco.mj_makeM(self._model, self._data)
        inertia = np.empty((self._model.nv, self._model.nv))
        mujoco.mj_fullM(self._model, inertia, self._data.qM)
        mobility = jacobian @ np.linalg.solve(inertia[np.ix_(self._dofs, self._dofs)], jacobian.T)
        return np.linalg.pinv(mobility, hermitian=True)

    def project(self, joints_rad: Floats, position_m: Floats, wxyz: Floats) -> Floats:
        """Return the joints that reach a pose, with no motion in the null space."""
        weights = None
        for _ in range(_ITERATIONS):
            jacobian, error = self.at(joints_rad), self._pose_error(position_m, wxyz)
            if weights is None or np.abs(error).max() > _FAR_ERROR:
                weights = self.null_space_weights(jacobian)
            matrix = np.concatenate([jacobian, weights])
            step_rad = np.linalg.solve(matrix.T @ matrix + self._ridge, error @ jacobian)
            size_rad = np.abs(step_rad).max()
            joints_rad = joints_rad + step_rad / max(size_rad / _MAX_STEP_RAD, 1)
            if size_rad < _CONVERGED_RAD:
                break
        return joints_rad


def follow_poses(
    simulator: RobosuiteSimulator,
    poses: Mapping[str, Poses],
    actions: Floats,
    hidden: HiddenState,
    lag_s: float,
) -> tuple[Floats, Kinematics]:
    """Return the solved `qpos` of each row, and the state that the action before it led to.

    `poses` has those of each arm to solve for, sampled `lag_s` before their rows. The arms start
    from the rest pose.
    """
    layout, data = simulator.layout, simulator.data
    arms = [
        (
            ArmJacobian(layout, arm),
            layout.qpos_of(arm.joints),
            layout.dofs_of(arm.joints),
            poses[arm.name],
        )
        for arm in layout.arms
        if arm.name in poses
    ]
    rows = len(arms[0][-1].position_m)
    solved, predicted = np.empty((2, rows, layout.model.nq))
    speeds = np.empty((rows, layout.model.nv))
    for row in range(rows):
        if row == 0:
            data.qpos[:], data.qvel[:] = hidden.rest_qpos, 0
        else:
            simulator.play(actions[row - 1 : row])
        solved[row], predicted[row], speeds[row] = data.qpos, data.qpos, data.qvel
        for kinematics, qpos, dofs, (positions_m, wxyz) in arms:
            lag_rad = lag_s * data.qvel[dofs]
            solved[row, qpos] = kinematics.project(
                data.qpos[qpos] - lag_rad, positions_m[row], wxyz[row]
            )
            data.qpos[qpos] = solved[row, qpos] + lag_rad
        if row == 0:
            simulator.reset(data.qpos.copy(), speeds[0], hidden)
    return solved, Kinematics(layout, predicted, speeds)
