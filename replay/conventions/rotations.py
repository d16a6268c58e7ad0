"""Stored rotations as wxyz quaternions."""

import numpy as np

from replay import quaternions
from replay.arrays import Floats
from replay.conventions.schema import PoseRules

_EULER_AXES = str.maketrans("rpy", "xyz")


def width_of(encoding: str) -> int:
    return {"wxyz": 4, "xyzw": 4, "rotation_6d": 6, "matrix": 9}.get(encoding, 3)


def to_wxyz(values: Floats, encoding: str, rules: PoseRules) -> tuple[Floats, Floats]:
    """And by row, how far the numbers are from being a rotation at all."""
    if encoding in ("wxyz", "xyzw"):  # their length is kept, and checked as it is
        return values if encoding == "wxyz" else quaternions.from_xyzw(values), np.zeros(
            len(values)
        )
    if not len(values):
        return np.empty((0, 4)), np.empty(0)
    from scipy.spatial.transform import Rotation

    if encoding == "axis_angle":
        return quaternions.from_xyzw(Rotation.from_rotvec(values).as_quat()), np.zeros(len(values))
    if encoding.startswith("euler_angles_"):
        axes = encoding[-3:].translate(_EULER_AXES)
        turns = Rotation.from_euler(axes.upper() if rules.euler_axes == "moving" else axes, values)
        return quaternions.from_xyzw(turns.as_quat()), np.zeros(len(values))

    stored = values.reshape(len(values), -1, 3)
    first = stored[:, 0] / np.maximum(np.linalg.norm(stored[:, 0], axis=1, keepdims=True), 1e-9)
    third = np.cross(first, stored[:, 1])
    third /= np.maximum(np.linalg.norm(third, axis=1, keepdims=True), 1e-9)
    rows = np.stack([first, np.cross(third, first), third], axis=1)
    is_flat = np.linalg.det(rows) < 0.5
    rows[is_flat] = np.eye(3)
    misfit = np.abs(stored - rows[:, : stored.shape[1]]).max(axis=(1, 2)) + is_flat
    is_columns = encoding == "rotation_6d" and rules.rotation_6d == "columns"
    return quaternions.from_matrix(rows.transpose(0, 2, 1) if is_columns else rows), misfit
