"""A pinhole camera, which projects world points into its image."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.poses import Poses

_NEAR_PLANE_M = 0.01


@dataclass(frozen=True, eq=False)
class Pinhole:
    """A camera's intrinsics and pose on each row."""

    intrinsics_px: Floats  # (rows, 3, 3), in OpenCV's convention
    poses: Poses  # in the world, looking along -z with y up, as in OpenGL

    @cached_property
    def _opencv_axes(self) -> Floats:
        """Return the camera's right, down and forward axes in the world, as (rows, 3, 3)."""
        return quaternions.rotate(self.poses.rotation_wxyz[:, None], np.diag([1.0, -1, -1]))

    def project_px(self, points_m: Floats, row: int = 0) -> Floats:
        """Return each point's pixel, right and down from the top left, or NaN behind the camera."""
        in_camera_m = (points_m - self.poses.position_m[row]) @ self._opencv_axes[row].T
        depth_m = np.where(in_camera_m[:, 2:] > _NEAR_PLANE_M, in_camera_m[:, 2:], np.nan)
        return (in_camera_m / depth_m) @ self.intrinsics_px[row, :2].T
