"""Operational-space control (Khatib 1987), compiled with numba.

With q and v the joints' positions and velocities, J the tool's Jacobian, M the arm's inertia, and
L = (J M^-1 J^T)^-1 the inertia at the tool:

    a = kp (goal - pose) - kd J v           the desired acceleration of the tool
    b = Kp (rest - q) - 2 sqrt(Kp) v        the desired acceleration of the joints

    torque = J^T L a  +  (M - J^T L J) b  +  bias forces
           = J^T (L a - L J b)  +  M b  +  bias forces

The factor before b keeps it in the null space, where it does not accelerate the tool. Uncoupled
control splits the L of `L a` into one matrix for position and one for rotation.
"""

import math
from typing import Any

import numpy as np

from replay.backends.physics.libmujoco import Physics, mj_fullM, mj_jacSite
from replay.backends.physics.stepping import compiled
from replay.core.arrays import Floats

MAX_JOINTS = 8
MAX_FINGER_ACTUATORS = 4
NULL_SPACE_KP = 10.0  # Kp above, for the pull towards the rest pose

# One arm's settings and state.
ARM = np.dtype(
    [
        ("joint_count", np.int64),
        ("qpos", np.int64, MAX_JOINTS),
        ("dofs", np.int64, MAX_JOINTS),
        ("actuators", np.int64, MAX_JOINTS),
        ("torque_range", np.float64, (MAX_JOINTS, 2)),
        ("site", np.int64),
        ("first_action", np.int64),
        ("action_count", np.int64),  # 6, or 3 for position only, or the number of joints
        ("takes_joints", np.bool_),  # absolute joint targets, with the first kp and kd
        ("is_delta", np.bool_),
        ("is_uncoupled", np.bool_),
        ("input_range", np.float64, (6, 2)),
        ("output_range", np.float64, (6, 2)),
        ("kp", np.float64, 6),
        ("kd", np.float64, 6),
        # robosuite 1.5 measures velocities, and optionally goals, relative to a site at the arm's
        # base. On some robots that site rotates with the first joint. On the others this is -1.
        ("moving_base_site", np.int64),
        ("is_in_base_frame", np.bool_),
        ("frame_position_m", np.float64, 3),
        ("frame_to_world", np.float64, (3, 3)),
        # Up to robosuite 1.4, a rotation action of zero keeps the last goal, and a position-only
        # controller has a fixed goal.
        ("keeps_rotation_goal", np.bool_),
        ("position_only_rotation", np.float64, (3, 3)),
        ("finger_count", np.int64),
        ("finger_actuators", np.int64, MAX_FINGER_ACTUATORS),
        ("finger_middle", np.float64, MAX_FINGER_ACTUATORS),
        ("finger_closing_travel", np.float64, MAX_FINGER_ACTUATORS),
        ("gripper_change_per_action", np.float64),
        ("gripper_change_per_physics_step", np.float64),
        # The controller's state.
        ("gripper_command", np.float64),
        ("rest_rad", np.float64, MAX_JOINTS),
        ("goal_position_m", np.float64, 3),  # this and the rotation are in the frame above
        ("goal_rotation", np.float64, (3, 3)),
        # What `read_state` last read from the simulation.
        ("skips_next_read", np.bool_),  # robosuite's first action can use the state it was built in
        ("base_velocity", np.float64, 6),
        ("position_m", np.float64, 3),
        ("rotation", np.float64, (3, 3)),
        ("q", np.float64, MAX_JOINTS),
        ("v", np.float64, MAX_JOINTS),
        ("J", np.float64, (6, MAX_JOINTS)),
        ("M", np.float64, (MAX_JOINTS, MAX_JOINTS)),
        # Room for intermediate results.
        ("vectors", np.float64, (4, MAX_JOINTS)),
        ("matrices", np.float64, (4, MAX_JOINTS, MAX_JOINTS)),
    ],
    align=True,
)

# numba compiles a function again for each type of array. So the helpers write into `out`, and get
# every array as a slice, such as `rotation[:, :]`, which is of one type whatever its size.
helper = compiled(no_cpython_wrapper=True)


@helper
def _matmul(out: Floats, left: Floats, right: Floats) -> None:
    """Set `out` to `left @ right`. BLAS is slower at this size, and would import SciPy."""
    for row in range(left.shape[0]):
        for column in range(right.shape[1]):
            total = 0.0
            for inner in range(left.shape[1]):
                total += left[row, inner] * right[inner, column]
            out[row, column] = total


@helper
def _matvec(out: Floats, matrix: Floats, vector: Floats) -> None:
    """Set `out` to `matrix @ vector`."""
    for row in range(matrix.shape[0]):
        total = 0.0
        for column in range(matrix.shape[1]):
            total += matrix[row, column] * vector[column]
        out[row] = total


@helper
def _cholesky(out: Floats, matrix: Floats) -> None:
    """Set the lower triangle of `out` to the Cholesky factor of a symmetric matrix."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            remainder = matrix[row, column]
            for inner in range(column):
                remainder -= out[row, inner] * out[column, inner]
            if column < row:
                out[row, column] = remainder / out[column, column]
            else:  # in a singular direction, an infinite pivot gives no force
                is_regular = remainder > 1e-15 * matrix[row, row]
                out[row, row] = math.sqrt(remainder) if is_regular else math.inf


@helper
def _solve_in_place(cholesky: Floats, vector: Floats) -> None:
    """Overwrite `vector` with `A^-1 vector`, given the Cholesky factor of A."""
    size = len(vector)
    for row in range(size):
        for column in range(row):
            vector[row] -= cholesky[row, column] * vector[column]
        vector[row] /= cholesky[row, row]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            vector[row] -= cholesky[column, row] * vector[column]
        vector[row] /= cholesky[row, row]


@helper
def _copy(out: Floats, matrix: Floats) -> None:
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            out[row, column] = matrix[row, column]


@helper
def _clipped(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@helper
def _rounded(value: float, is_float32: bool) -> float:
    return float(np.float32(value)) if is_float32 else value


@helper
def _rotation_matrix(out: Floats, axis_angle: Floats, in_float32: bool) -> None:
    """Convert an axis-angle to a matrix through its quaternion: R = I + 2 w [v] + 2 [v] [v].

    robosuite holds a delta's quaternion in float32, and the same rounding keeps a replay close for
    far longer. `axis_angle` is overwritten.
    """
    v = axis_angle
    angle = math.sqrt(v[0] * v[0] + v[1] * v[1] + v[2] * v[2])
    w = _rounded(math.cos(angle / 2), in_float32)
    squared_norm = _rounded(w * w, in_float32)
    for i in range(3):
        v[i] = _rounded(v[i] / angle * math.sin(angle / 2), in_float32) if angle else 0.0
        squared_norm += _rounded(v[i] * v[i], in_float32)
    factor = math.sqrt(2.0 / _rounded(squared_norm, in_float32))
    w = _rounded(w * factor, in_float32)
    for i in range(3):
        v[i] = _rounded(v[i] * factor, in_float32)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        out[i, i] = 1.0 - _rounded(v[j] * v[j], in_float32) - _rounded(v[k] * v[k], in_float32)
        along, across = _rounded(v[i] * v[j], in_float32), _rounded(v[k] * w, in_float32)
        out[i, j] = _rounded(along - across, in_float32)
        out[j, i] = _rounded(along + across, in_float32)


@helper
def _read_site(physics: Physics, site: int, position_m: Floats, rotation: Floats) -> None:
    """Copy a site's pose, and leave its (6, nv) Jacobian in `physics.jacobian`."""
    linear, angular = physics.jacobian[0].ctypes.data, physics.jacobian[3].ctypes.data
    mj_jacSite(physics.model, physics.data, linear, angular, site)
    for axis in range(len(position_m)):
        position_m[axis] = physics.site_position_m[site, axis]
        for column in range(3):
            rotation[axis, column] = physics.site_rotation[site, axis, column]


@helper
def read_state(arm: Any, physics: Physics) -> None:
    """Copy the tool's pose and q, v, J and M from the simulation into the arm's record."""
    if arm.moving_base_site >= 0:
        followed = arm.frame_position_m[: 3 if arm.is_in_base_frame else 0]
        _read_site(physics, arm.moving_base_site, followed, arm.frame_to_world[:, :])
        _matvec(arm.base_velocity[:], physics.jacobian[:, :], physics.qvel)
    if arm.skips_next_read:
        arm.skips_next_read = False
        return
    _read_site(physics, arm.site, arm.position_m[:], arm.rotation[:, :])
    jacobian, inertia = physics.jacobian, physics.inertia
    mj_fullM(physics.model, inertia.ctypes.data, physics.sparse_inertia.ctypes.data)
    for joint in range(arm.joint_count):
        dof = arm.dofs[joint]
        arm.q[joint] = physics.qpos[arm.qpos[joint]]
        arm.v[joint] = physics.qvel[dof]
        for axis in range(6):
            arm.J[axis, joint] = jacobian[axis, dof]
        for other in range(arm.joint_count):
            arm.M[joint, other] = inertia[dof, arm.dofs[other]]


@helper
def set_goal(arm: Any, action: Floats) -> None:
    """Scale the action to metres and radians, and set the goal pose from it."""
    command, position_m, frame_m = arm.vectors[0], arm.vectors[1], arm.vectors[2]
    for axis in range(arm.action_count):
        command[axis] = action[arm.first_action + axis]
        if arm.is_delta:
            in_low, in_high = arm.input_range[axis, 0], arm.input_range[axis, 1]
            out_low, out_high = arm.output_range[axis, 0], arm.output_range[axis, 1]
            from_middle = _clipped(command[axis], in_low, in_high) - (in_high + in_low) / 2
            command[axis] = (
                from_middle * abs((out_high - out_low) / (in_high - in_low))
                + (out_high + out_low) / 2
            )

    to_frame = arm.frame_to_world[:, :].T
    _matvec(position_m, to_frame, arm.position_m[:])
    _matvec(frame_m, to_frame, arm.frame_position_m[:])
    for axis in range(3):
        start_m = position_m[axis] - frame_m[axis] if arm.is_delta else 0.0
        arm.goal_position_m[axis] = start_m + command[axis]

    goal, rotation, turn = arm.goal_rotation[:, :], arm.matrices[0, :3, :3], arm.matrices[1, :3, :3]
    _matmul(rotation, to_frame, arm.rotation[:, :])
    if arm.action_count == 3:
        _copy(goal, arm.position_only_rotation[:, :] if arm.keeps_rotation_goal else rotation)
    elif not arm.is_delta:
        _rotation_matrix(goal, command[3:], arm.is_delta)
    elif command[3] or command[4] or command[5] or not arm.keeps_rotation_goal:
        _rotation_matrix(turn, command[3:], arm.is_delta)
        _matmul(goal, turn, rotation)


@helper
def _pose_error(out: Floats, arm: Any) -> None:
    """Set `out` to `goal - pose`, as three position errors and three rotation errors.

    The rotation error is half the sum of the cross products of the tool's axes with the goal's.
    """
    to_world, goal = arm.frame_to_world[:, :], arm.matrices[0, :3, :3]
    _matvec(out, to_world, arm.goal_position_m[:])
    _matmul(goal, to_world, arm.goal_rotation[:, :])
    for axis in range(3):
        out[axis] = arm.frame_position_m[axis] + out[axis] - arm.position_m[axis]
        second, third = (axis + 1) % 3, (axis + 2) % 3
        out[3 + axis] = 0.0
        for column in range(3):
            out[3 + axis] += 0.5 * (
                arm.rotation[second, column] * goal[third, column]
                - arm.rotation[third, column] * goal[second, column]
            )


@helper
def drive_arm(arm: Any, physics: Physics) -> None:
    """Set the arm's motor torques by the equations at the top of this module."""
    count, vectors, matrices = arm.joint_count, arm.vectors, arm.matrices
    J, M, q, v = arm.J[:, :count], arm.M[:count, :count], arm.q, arm.v[:]

    # a = kp (goal - pose) - kd J v
    a, J_v = vectors[0, :6], vectors[1]
    _pose_error(a, arm)
    _matvec(J_v, J, v)
    for axis in range(6):
        velocity = J_v[axis] - arm.base_velocity[axis]
        a[axis] = arm.kp[axis] * a[axis] - arm.kd[axis] * velocity

    # L^-1 = J M^-1 J^T
    J_M_inverse, factor = matrices[0, :6, :count], matrices[1, :, :]
    L_inverse, L_factor = matrices[2, :6, :6], matrices[3, :, :]
    _copy(J_M_inverse, J)
    _cholesky(factor, M)
    for axis in range(6):
        _solve_in_place(factor, matrices[0, axis, :count])
    _matmul(L_inverse, J_M_inverse, J.T)
    _cholesky(L_factor, L_inverse)

    # wrench = L a, solved in place
    wrench = a
    _solve_in_place(L_factor, wrench[: 3 if arm.is_uncoupled else 6])
    if arm.is_uncoupled:
        _cholesky(factor, L_inverse[3:, 3:])
        _solve_in_place(factor, wrench[3:])

    # b = Kp (rest - q) - 2 sqrt(Kp) v
    b = vectors[1]
    for joint in range(count):
        b[joint] = NULL_SPACE_KP * (arm.rest_rad[joint] - q[joint])
        b[joint] -= 2 * math.sqrt(NULL_SPACE_KP) * v[joint]

    # wrench = L a - L J b
    L_J_b = vectors[2, :6]
    _matvec(L_J_b, J, b)
    _solve_in_place(L_factor, L_J_b)
    for axis in range(6):
        wrench[axis] -= L_J_b[axis]

    # torque = J^T wrench + M b + bias forces, within the motors' range
    J_T_wrench, M_b = vectors[2], vectors[3]
    _matvec(J_T_wrench, J.T, wrench)
    _matvec(M_b, M, b)
    for joint in range(count):
        torque = J_T_wrench[joint] + M_b[joint] + physics.bias_forces[arm.dofs[joint]]
        low, high = arm.torque_range[joint, 0], arm.torque_range[joint, 1]
        physics.ctrl[arm.actuators[joint]] = _clipped(torque, low, high)


@helper
def drive_joints(arm: Any, physics: Physics, action: Floats) -> None:
    """Set the torques of robosuite's JOINT_POSITION: M (kp (goal - q) - kd v) + bias forces."""
    for joint in range(arm.joint_count):
        torque = physics.bias_forces[arm.dofs[joint]]
        for other in range(arm.joint_count):
            error = action[arm.first_action + other] - arm.q[other]
            torque += arm.M[joint, other] * (arm.kp[0] * error - arm.kd[0] * arm.v[other])
        low, high = arm.torque_range[joint, 0], arm.torque_range[joint, 1]
        physics.ctrl[arm.actuators[joint]] = _clipped(torque, low, high)


@helper
def drive_gripper(arm: Any, physics: Physics, action: Floats, change: float) -> None:
    """Move the gripper's command by `change`, in the direction of the action's sign."""
    if arm.finger_count == 0:
        return
    direction = np.sign(action[arm.first_action + arm.action_count])
    arm.gripper_command = _clipped(arm.gripper_command + change * direction, -1.0, 1.0)
    for finger in range(arm.finger_count):
        travel = arm.finger_closing_travel[finger] * arm.gripper_command
        physics.ctrl[arm.finger_actuators[finger]] = arm.finger_middle[finger] + travel
