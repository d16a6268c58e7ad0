"""The candidate viewpoints of a logged camera: its logged calibration, or the model's cameras."""

import re
from dataclasses import dataclass, replace
from typing import Any

import mujoco
import numpy as np

from replay.core.arrays import Floats
from replay.core.episode import Episode
from replay.core.poses import Poses

_AFFIXES = re.compile(r"^(images?|rgb)[_./]|[_./](images?|rgb)$")


@dataclass(frozen=True, eq=False)
class Viewpoint:
    name: str  # for messages
    model_camera: int | None = None
    poses: Poses | None = None  # on each row, with OpenGL's camera axes
    intrinsics: Floats | None = None  # in fractions of the frame's width and height
    is_guess: bool = False  # true if nothing in the dataset ties the frames to this viewpoint


def viewpoints(
    episode: Episode[Any], model: mujoco.MjModel, camera: str, size: tuple[int, int]
) -> list[Viewpoint]:
    """Return the camera's viewpoint if it is known, and otherwise all of the model's cameras.

    `size` is the width and height of the stored frames.
    """
    names = [model.camera(index).name for index in range(model.ncam)]
    in_model = [
        Viewpoint(f"the model's camera '{name}'", index) for index, name in enumerate(names)
    ]
    named = [in_model[names.index(n)] for n in (camera, _AFFIXES.sub("", camera)) if n in names][:1]
    poses, intrinsics = _logged_poses(episode, camera), _logged_intrinsics(episode, camera, size)
    if poses is not None and intrinsics is not None:
        return [Viewpoint("its logged calibration", None, poses, intrinsics)]
    if poses is not None and named:
        return [Viewpoint("its logged pose", named[0].model_camera, poses)]
    return named or [replace(viewpoint, is_guess=True) for viewpoint in in_model]


def _names_camera(column: str, camera: str) -> bool:
    return camera in re.split(r"[/.]", column)


def _logged_poses(episode: Episode[Any], camera: str) -> Poses | None:
    logged = {
        signal.quantity.kind: signal.values
        for signal in reversed(episode.signals)
        if signal.quantity.of == camera or _names_camera(signal.name, camera)
    }
    if "position" in logged and "rotation" in logged:
        return Poses(logged["position"], logged["rotation"])
    return None


def _logged_intrinsics(episode: Episode[Any], camera: str, size: tuple[int, int]) -> Floats | None:
    """Return the logged camera matrix in fractions of the frame's size, if it is plausible."""
    if camera not in episode.calibrations:
        return None
    matrix = episode.calibrations[camera].intrinsics_px[0] / np.array([*size, 1.0])[:, None]
    # A centre far from the middle means that the frames were resized and the matrix was not.
    is_centred = (np.abs(matrix[:2, 2] - 0.5) < 0.1).all()
    return matrix if (matrix.diagonal() > 0).all() and is_centred else None
