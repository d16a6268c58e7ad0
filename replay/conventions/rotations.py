"""Stored rotations as wxyz quaternions, and back."""

import warnings
from typing import Literal, get_args

import numpy as np

from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.quantity import EulerEncoding
from replay.core.toml_files import Table

_EULER_AXES = str.maketrans("rpy", "xyz")
# By names that need no `PoseRules` beside them.
ENCODINGS = (
    *("wxyz", "xyzw", "axis_angle", "matrix", "rotation_6d_rows", "rotation_6d_columns"),
    *(order + axes for axes in ("", "_moving") for order in get_args(EulerEncoding)),
)


class PoseRules(Table):
    """What no file says of its tools' poses. The logged joints decide what is left out."""

    frame: Literal["world", "base", "lift"] | None = None
    rotation_6d: Literal["rows", "columns"] | None = None
    euler_axes: Literal["fixed", "moving"] | None = None
    drive_arms: bool = False  # even where the actions hold joints too


def width_of(encoding: str) -> int:
    return 6 if "6d" in encoding else {"wxyz": 4, "xyzw": 4, "matrix": 9}.get(encoding, 3)


def full_name(encoding: str, rules: PoseRules) -> str:
    if encoding == "rotation_6d":
        return f"{encoding}_{rules.rotation_6d or 'rows'}"
    return encoding + "_moving" * (encoding.startswith("euler") and rules.euler_axes == "moving")


def _euler_axes(encoding: str) -> str:
    """As SciPy names them."""
    axes = encoding.split("_")[2].translate(_EULER_AXES)
    return axes.upper() if encoding.endswith("_moving") else axes


def decode(values: Floats, encoding: str) -> Floats:
    return to_wxyz(values, encoding)[0]


def encode(wxyz: Floats, encoding: str) -> Floats:
    if encoding in ("wxyz", "xyzw"):
        return wxyz if encoding == "wxyz" else wxyz[:, [1, 2, 3, 0]]
    if encoding == "axis_angle":
        return quaternions.turn_between_rad(np.array([1.0, 0, 0, 0]), wxyz)
    if encoding.startswith("euler_angles_"):
        from scipy.spatial.transform import Rotation

        with warnings.catch_warnings():  # in gimbal lock the angles are still one right answer
            warnings.simplefilter("ignore", UserWarning)
            return np.array(
                Rotation.from_quat(encode(wxyz, "xyzw")).as_euler(_euler_axes(encoding))
            )
    columns = np.stack([quaternions.rotate(wxyz, axis) for axis in np.eye(3)], axis=1)
    vectors = columns if encoding.endswith("columns") else columns.transpose(0, 2, 1)
    return vectors.reshape(-1, 9)[:, : width_of(encoding)]


def to_wxyz(values: Floats, encoding: str) -> tuple[Floats, Floats]:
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
        turns = Rotation.from_euler(_euler_axes(encoding), values)
        return quaternions.from_xyzw(turns.as_quat()), np.zeros(len(values))

    stored = values.reshape(len(values), -1, 3)
    first = stored[:, 0] / np.maximum(np.linalg.norm(stored[:, 0], axis=1, keepdims=True), 1e-9)
    third = np.cross(first, stored[:, 1])
    third /= np.maximum(np.linalg.norm(third, axis=1, keepdims=True), 1e-9)
    rows = np.stack([first, np.cross(third, first), third], axis=1)
    is_flat = np.linalg.det(rows) < 0.5
    rows[is_flat] = np.eye(3)
    misfit = np.abs(stored - rows[:, : stored.shape[1]]).max(axis=(1, 2)) + is_flat
    is_columns = encoding.endswith("columns")
    return quaternions.from_matrix(rows.transpose(0, 2, 1) if is_columns else rows), misfit
