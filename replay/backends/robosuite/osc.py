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

from typing import Any

import numpy as np
from numba import njit

from replay.backends.physics.libmujoco import Physics, mj_fullM, mj_jacSite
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
        ("action_count", np.int64),  # 6, or 3 for position only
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
    ],
    align=True,
)

# Division by zero gives NaN, which MuJoCo reports as unstable physics.
compiled = njit(error_model="numpy", forceinline=True)


@compiled
def _matmul(left: Floats, right: Floats) -> Floats:
    """Return `left @ right`. BLAS is slower at this size, and would import SciPy."""
    result = np.zeros((left.shape[0], right.shape[1]))
    for row in range(left.shape[0]):
        for inner in range(left.shape[1]):
            for column in range(right.shape[1]):
                result[row, column] += left[row, inner] * right[inner, column]
    return result


@compiled
def _matvec(matrix: Floats, vector: Floats) -> Floats:
    """Return `matrix @ vector`."""
    result = np.zeros(matrix.shape[0])
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            result[row] += matrix[row, column] * vector[column]
    return result


@compiled
def _cholesky(matrix: Floats) -> Floats:
    """Return the lower Cholesky factor of a symmetric matrix."""
    lower = np.zeros(matrix.shape)
    for row in range(len(matrix)):
        for column in range(row + 1):
            remainder = matrix[row, column]
            for inner in range(column):
                remainder -= lower[row, inner] * lower[column, inner]
            if column < row:
                lower[row, column] = remainder / lower[column, column]
            else:  # in a singular direction, an infinite pivot gives no force
                lower[row, row] = (
                    np.sqrt(remainder) if remainder > 1e-15 * matrix[row, row] else np.inf
                )
    return lower


@compiled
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


@compiled
def _assign(target: Floats, source: Floats) -> None:
    """Do `target[:] = source` without the shape checks, which take numba seconds to compile."""
    for index in np.ndindex(source.shape):
        target[index] = source[index]


@compiled
def _rotation_matrix(axis_angle: Floats, dtype: Any) -> Floats:
    """Convert an axis-angle to a matrix through its quaternion: R = I + 2 w [v] + 2 [v] [v].

    The quaternion is held in `dtype`. robosuite holds it in float32, and the same rounding keeps a
    replay close for far longer.
    """
    angle = np.sqrt(axis_angle[0] ** 2 + axis_angle[1] ** 2 + axis_angle[2] ** 2)
    wxyz = np.empty(4, dtype)
    wxyz[0] = np.cos(angle / 2)
    for axis in range(3):
        wxyz[1 + axis] = axis_angle[axis] / angle * np.sin(angle / 2) if angle else 0.0
    squared_norm = 0.0
    for part in wxyz:
        squared_norm += part * part
    factor = np.sqrt(2.0 / dtype(squared_norm))
    for index in range(4):
        wxyz[index] *= factor
    w, v = wxyz[0], wxyz[1:]
    rotation = np.empty((3, 3))
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        rotation[i, i] = 1.0 - v[j] * v[j] - v[k] * v[k]
        rotation[i, j] = v[i] * v[j] - v[k] * w
        rotation[j, i] = v[i] * v[j] + v[k] * w
    return rotation


@compiled
def _site_jacobian(physics: Physics, site: int) -> Floats:
    """Return a site's (6, nv) Jacobian, in a buffer that the next call overwrites."""
    linear, angular = physics.jacobian[:3].ctypes.data, physics.jacobian[3:].ctypes.data
    mj_jacSite(physics.model, physics.data, linear, angular, site)
    return physics.jacobian


@compiled
def read_state(arm: Any, physics: Physics) -> None:
    """Copy the tool's pose and q, v, J and M from the simulation into the arm's record."""
    base = arm.moving_base_site
    if base >= 0:
        _assign(arm.base_velocity, _matvec(_site_jacobian(physics, base), physics.qvel))
        if arm.is_in_base_frame:
            _assign(arm.frame_position_m, physics.site_position_m[base])
            _assign(arm.frame_to_world, physics.site_rotation[base])
    if arm.skips_next_read:
        arm.skips_next_read = False
        return
    jacobian, inertia = _site_jacobian(physics, arm.site), physics.inertia
    mj_fullM(physics.model, inertia.ctypes.data, physics.sparse_inertia.ctypes.data)
    _assign(arm.position_m, physics.site_position_m[arm.site])
    _assign(arm.rotation, physics.site_rotation[arm.site])
    for joint in range(arm.joint_count):
        dof = arm.dofs[joint]
        arm.q[joint] = physics.qpos[arm.qpos[joint]]
        arm.v[joint] = physics.qvel[dof]
        for axis in range(6):
            arm.J[axis, joint] = jacobian[axis, dof]
        for other in range(arm.joint_count):
            arm.M[joint, other] = inertia[dof, arm.dofs[other]]


@compiled
def set_goal(arm: Any, action: Floats) -> None:
    """Scale the action to metres and radians, and set the goal pose from it."""
    command = np.zeros(6)
    for axis in range(arm.action_count):
        command[axis] = action[arm.first_action + axis]
        if arm.is_delta:
            in_low, in_high = arm.input_range[axis, 0], arm.input_range[axis, 1]
            out_low, out_high = arm.output_range[axis, 0], arm.output_range[axis, 1]
            from_middle = min(max(command[axis], in_low), in_high) - (in_high + in_low) / 2
            command[axis] = (
                from_middle * abs((out_high - out_low) / (in_high - in_low))
                + (out_high + out_low) / 2
            )

    to_frame = arm.frame_to_world.T
    position_m, frame_m = _matvec(to_frame, arm.position_m), _matvec(to_frame, arm.frame_position_m)
    for axis in range(3):
        start_m = position_m[axis] - frame_m[axis] if arm.is_delta else 0.0
        arm.goal_position_m[axis] = start_m + command[axis]

    rotation = _matmul(to_frame, arm.rotation)
    if arm.action_count == 3 and arm.keeps_rotation_goal:
        _assign(arm.goal_rotation, arm.position_only_rotation)
    elif arm.action_count == 3:
        _assign(arm.goal_rotation, rotation)
    elif not arm.is_delta:
        _assign(arm.goal_rotation, _rotation_matrix(command[3:], np.float64))
    elif command[3] or command[4] or command[5] or not arm.keeps_rotation_goal:
        _assign(arm.goal_rotation, _matmul(_rotation_matrix(command[3:], np.float32), rotation))


@compiled
def _pose_error(arm: Any) -> Floats:
    """Return `goal - pose` as three position errors and three rotation errors.

    The rotation error is half the sum of the cross products of the tool's axes with the goal's.
    """
    goal_m = _matvec(arm.frame_to_world, arm.goal_position_m)
    goal = _matmul(arm.frame_to_world, arm.goal_rotation)
    error = np.zeros(6)
    for axis in range(3):
        error[axis] = arm.frame_position_m[axis] + goal_m[axis] - arm.position_m[axis]
        second, third = (axis + 1) % 3, (axis + 2) % 3
        for column in range(3):
            error[3 + axis] += 0.5 * (
                arm.rotation[second, column] * goal[third, column]
                - arm.rotation[third, column] * goal[second, column]
            )
    return error


@compiled
def drive_arm(arm: Any, physics: Physics) -> None:
    """Set the arm's motor torques by the equations at the top of this module."""
    count = arm.joint_count
    J, M, q, v = arm.J[:, :count], arm.M[:count, :count], arm.q, arm.v

    # L^-1 = J M^-1 J^T
    J_M_inverse = J.copy()
    M_factor = _cholesky(M)
    for axis in range(6):
        _solve_in_place(M_factor, J_M_inverse[axis])
    L_inverse = _matmul(J_M_inverse, J.T)
    L_factor = _cholesky(L_inverse)

    # a = kp (goal - pose) - kd J v
    a, J_v = _pose_error(arm), _matvec(J, v)
    for axis in range(6):
        velocity = J_v[axis] - arm.base_velocity[axis]
        a[axis] = arm.kp[axis] * a[axis] - arm.kd[axis] * velocity

    # wrench = L a, solved in place
    wrench = a
    if arm.is_uncoupled:
        _solve_in_place(L_factor[:3, :3], wrench[:3])
        _solve_in_place(_cholesky(L_inverse[3:, 3:]), wrench[3:])
    else:
        _solve_in_place(L_factor, wrench)

    # b = Kp (rest - q) - 2 sqrt(Kp) v
    b = np.empty(count)
    for joint in range(count):
        b[joint] = NULL_SPACE_KP * (arm.rest_rad[joint] - q[joint])
        b[joint] -= 2 * np.sqrt(NULL_SPACE_KP) * v[joint]

    # wrench = L a - L J b
    L_J_b = _matvec(J, b)
    _solve_in_place(L_factor, L_J_b)
    for axis in range(6):
        wrench[axis] -= L_J_b[axis]

    # torque = J^T wrench + M b + bias forces, within the motors' range
    J_T_wrench, M_b = _matvec(J.T, wrench), _matvec(M, b)
    for joint in range(count):
        torque = J_T_wrench[joint] + M_b[joint] + physics.bias_forces[arm.dofs[joint]]
        low, high = arm.torque_range[joint, 0], arm.torque_range[joint, 1]
        physics.ctrl[arm.actuators[joint]] = min(max(torque, low), high)


@compiled
def drive_gripper(arm: Any, physics: Physics, action: Floats, change: float) -> None:
    """Move the gripper's command by `change`, in the direction of the action's sign."""
    if arm.finger_count == 0:
        return
    direction = np.sign(action[arm.first_action + arm.action_count])
    arm.gripper_command = min(max(arm.gripper_command + change * direction, -1.0), 1.0)
    for finger in range(arm.finger_count):
        travel = arm.finger_closing_travel[finger] * arm.gripper_command
        physics.ctrl[arm.finger_actuators[finger]] = arm.finger_middle[finger] + travel
