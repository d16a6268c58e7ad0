"""Batched wxyz quaternions. Importing SciPy's rotations would take a fifth of a short run."""

import numpy as np

from replay.core.arrays import Floats


def from_xyzw(xyzw: Floats) -> Floats:
    return xyzw[..., [3, 0, 1, 2]]


def from_matrix(matrices: Floats) -> Floats:
    from scipy.spatial.transform import Rotation

    return (
        from_xyzw(Rotation.from_matrix(matrices).as_quat()) if len(matrices) else np.empty((0, 4))
    )


def from_euler_xyz(angles_rad: Floats) -> Floats:
    """Roll, pitch and yaw about fixed axes."""
    halves = angles_rad[..., None] / 2
    x, y, z = np.moveaxis(np.concatenate([np.cos(halves), np.sin(halves) * np.eye(3)], -1), -2, 0)
    return multiply(z, multiply(y, x))


def inverse(wxyz: Floats) -> Floats:
    return wxyz * np.array([1.0, -1.0, -1.0, -1.0])


def multiply(left_wxyz: Floats, right_wxyz: Floats) -> Floats:
    left_w, left_v = left_wxyz[..., :1], left_wxyz[..., 1:]
    right_w, right_v = right_wxyz[..., :1], right_wxyz[..., 1:]
    w = left_w * right_w - np.sum(left_v * right_v, axis=-1, keepdims=True)
    v = left_w * right_v + right_w * left_v + np.cross(left_v, right_v)
    return np.concatenate([w, v], axis=-1)


def rotate(wxyz: Floats, vector: Floats) -> Floats:
    twice_cross = 2 * np.cross(wxyz[..., 1:], vector)
    return vector + wxyz[..., :1] * twice_cross + np.cross(wxyz[..., 1:], twice_cross)


def angle_between_rad(first_wxyz: Floats, second_wxyz: Floats) -> Floats:
    """The angle of the rotation from one to the other.

    Taken from the chord, which keeps its precision near zero and, unlike a dot product, shows a
    quaternion that is not of unit length as an error.
    """
    chord = np.minimum(
        np.linalg.norm(first_wxyz - second_wxyz, axis=-1),
        np.linalg.norm(first_wxyz + second_wxyz, axis=-1),
    )
    return 4 * np.arcsin(np.minimum(chord, np.sqrt(2)) / 2)


def turn_between_rad(first_wxyz: Floats, second_wxyz: Floats) -> Floats:
    """The rotation vector from the first to the second, in the axes that both are given in."""
    turn = multiply(second_wxyz, inverse(first_wxyz))
    sine = np.linalg.norm(turn[..., 1:], axis=-1, keepdims=True)
    angle_rad = 2 * np.arctan2(sine, np.abs(turn[..., :1]))
    return np.copysign(angle_rad, turn[..., :1]) * turn[..., 1:] / np.maximum(sine, 1e-300)


def from_rotation_vector(turn_rad: Floats) -> Floats:
    half_rad = np.linalg.norm(turn_rad, axis=-1, keepdims=True) / 2
    return np.concatenate([np.cos(half_rad), turn_rad / 2 * np.sinc(half_rad / np.pi)], axis=-1)
