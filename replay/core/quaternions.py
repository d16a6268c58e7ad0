"""Arithmetic on arrays of wxyz quaternions, with any leading dimensions.

SciPy's `Rotation` does the conversions from matrices and Euler angles, but not the arithmetic. It
normalises its input and refuses zeros and NaN, whereas a bad logged quaternion has to show as an
error. It is also slow to import, so it is imported only where it is used.
"""

import numpy as np

from replay.core.arrays import Floats


def from_xyzw(xyzw: Floats) -> Floats:
    return xyzw[..., [3, 0, 1, 2]]


def from_matrix(matrices: Floats) -> Floats:
    from scipy.spatial.transform import Rotation

    if not len(matrices):  # older releases of SciPy refuse an empty array
        return np.empty((0, 4))
    return from_xyzw(Rotation.from_matrix(matrices).as_quat())


def from_euler_xyz(angles_rad: Floats) -> Floats:
    """Convert rows of roll, pitch and yaw about fixed axes."""
    from scipy.spatial.transform import Rotation

    return from_xyzw(Rotation.from_euler("xyz", angles_rad).as_quat())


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
    """Return the angle of the rotation from the first quaternion to the second.

    The angle is computed from the chord between them. Unlike a dot product, that is precise near
    zero, and gives an error for a quaternion that is not of unit length.
    """
    chord = np.minimum(
        np.linalg.norm(first_wxyz - second_wxyz, axis=-1),
        np.linalg.norm(first_wxyz + second_wxyz, axis=-1),
    )
    return 4 * np.arcsin(np.minimum(chord, np.sqrt(2)) / 2)


def turn_between_rad(first_wxyz: Floats, second_wxyz: Floats) -> Floats:
    """Return the rotation vector from the first to the second, in their parent frame."""
    relative = multiply(second_wxyz, inverse(first_wxyz))
    sine = np.linalg.norm(relative[..., 1:], axis=-1, keepdims=True)
    angle_rad = 2 * np.arctan2(sine, np.abs(relative[..., :1]))
    return np.copysign(angle_rad, relative[..., :1]) * relative[..., 1:] / np.maximum(sine, 1e-300)


def from_rotation_vector(rotation_vector_rad: Floats) -> Floats:
    half_angle_rad = np.linalg.norm(rotation_vector_rad, axis=-1, keepdims=True) / 2
    vector = rotation_vector_rad / 2 * np.sinc(half_angle_rad / np.pi)
    return np.concatenate([np.cos(half_angle_rad), vector], axis=-1)


def to_rotation_vector(wxyz: Floats) -> Floats:
    """Return axis-angle vectors that keep the quaternions' sign, and so can pass half a turn."""
    sine = np.linalg.norm(wxyz[..., 1:], axis=-1, keepdims=True)
    return np.asarray(
        2 * np.arctan2(sine, wxyz[..., :1]) * wxyz[..., 1:] / np.maximum(sine, 1e-300)
    )
