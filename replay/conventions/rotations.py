"""Convert between the encodings in which datasets store rotations and wxyz quaternions."""

import warnings
from typing import Literal, get_args

import numpy as np

from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.quantity import EulerEncoding
from replay.core.toml_files import Table

_EULER_AXES = str.maketrans("rpy", "xyz")
# Each of these names is unambiguous without `PoseRules`.
ENCODINGS = (
    *("wxyz", "xyzw", "axis_angle", "matrix", "rotation_6d_rows", "rotation_6d_columns"),
    *(order + axes for axes in ("", "_moving") for order in get_args(EulerEncoding)),
)


class PoseRules(Table):
    """How to read a dataset's tool poses. An unset rule is inferred from the logged joints."""

    frame: Literal["world", "base", "lift"] | None = None
    rotation_6d: Literal["rows", "columns"] | None = None
    euler_axes: Literal["fixed", "moving"] | None = None
    drive_arms: bool = False  # command the arms by pose, even if the actions hold joints too


def width_of(encoding: str) -> int:
    """Return how many numbers one rotation takes."""
    return 6 if "6d" in encoding else {"wxyz": 4, "xyzw": 4, "matrix": 9}.get(encoding, 3)


def full_name(encoding: str, rules: PoseRules) -> str:
    """Return the name in `ENCODINGS` that `encoding` has under `rules`."""
    if encoding == "rotation_6d":
        return f"{encoding}_{rules.rotation_6d or 'rows'}"
    if encoding.startswith("euler") and rules.euler_axes == "moving":
        return f"{encoding}_moving"
    return encoding


def _euler_axes(encoding: str) -> str:
    """Return SciPy's name for the axes: lower case if fixed, upper case if moving."""
    axes = encoding.split("_")[2].translate(_EULER_AXES)
    return axes.upper() if encoding.endswith("_moving") else axes


def decode(values: Floats, encoding: str) -> Floats:
    """Convert rows of stored values to wxyz quaternions."""
    return to_wxyz(values, encoding)[0]


def encode(wxyz: Floats, encoding: str) -> Floats:
    """Convert rows of wxyz quaternions to `encoding`."""
    if encoding in ("wxyz", "xyzw"):
        return wxyz if encoding == "wxyz" else wxyz[:, [1, 2, 3, 0]]
    if encoding == "axis_angle":
        return quaternions.turn_between_rad(np.array([1.0, 0, 0, 0]), wxyz)
    if encoding.startswith("euler_angles_"):
        from scipy.spatial.transform import Rotation

        with warnings.catch_warnings():  # SciPy warns of gimbal lock, but its angles are valid
            warnings.simplefilter("ignore", UserWarning)
            return np.array(
                Rotation.from_quat(encode(wxyz, "xyzw")).as_euler(_euler_axes(encoding))
            )
    columns = np.stack([quaternions.rotate(wxyz, axis) for axis in np.eye(3)], axis=1)
    vectors = columns if encoding.endswith("columns") else columns.transpose(0, 2, 1)
    return vectors.reshape(-1, 9)[:, : width_of(encoding)]


def to_wxyz(values: Floats, encoding: str) -> tuple[Floats, Floats]:
    """Return the quaternions, and how far each row's numbers are from being a valid rotation."""
    no_errors = np.zeros(len(values))
    # Quaternions are not normalised, so that a wrong length shows in the comparison.
    if encoding == "wxyz":
        return values, no_errors
    if encoding == "xyzw":
        return quaternions.from_xyzw(values), no_errors
    if not len(values):
        return np.empty((0, 4)), no_errors
    from scipy.spatial.transform import Rotation

    if encoding == "axis_angle":
        return quaternions.from_xyzw(Rotation.from_rotvec(values).as_quat()), no_errors
    if encoding.startswith("euler_angles_"):
        rotations = Rotation.from_euler(_euler_axes(encoding), values)
        return quaternions.from_xyzw(rotations.as_quat()), no_errors

    matrices, errors = _orthonormalise(values.reshape(len(values), -1, 3))
    if encoding.endswith("columns"):
        matrices = matrices.transpose(0, 2, 1)
    return quaternions.from_matrix(matrices), errors


def _orthonormalise(vectors: Floats) -> tuple[Floats, Floats]:
    """Return rotation matrices from their first two rows, and the largest change to each one."""
    first = vectors[:, 0] / np.maximum(np.linalg.norm(vectors[:, 0], axis=1, keepdims=True), 1e-9)
    third = np.cross(first, vectors[:, 1])
    third /= np.maximum(np.linalg.norm(third, axis=1, keepdims=True), 1e-9)
    matrices = np.stack([first, np.cross(third, first), third], axis=1)
    is_degenerate = np.linalg.det(matrices) < 0.5
    matrices[is_degenerate] = np.eye(3)
    errors = np.abs(vectors - matrices[:, : vectors.shape[1]]).max(axis=(1, 2))
    errors[is_degenerate] += 1
    return matrices, errors
