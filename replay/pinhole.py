"""Where points of the world land in a camera's image."""

from typing import NamedTuple

import numpy as np

from replay import quaternions
from replay.arrays import Floats
from replay.poses import Poses

_NEAREST_M = 0.01


class Pinhole(NamedTuple):
    """A camera on each row."""

    intrinsics_px: Floats  # (rows, 3, 3), as OpenCV has them
    poses: Poses  # in the world, looking along -z with y up, as in OpenGL

    def project_px(self, points_m: Floats, row: int = 0) -> Floats:
        """(points, 2), rightwards and down from the top left corner. NaN behind the camera."""
        to_camera_wxyz = quaternions.inverse(self.poses.rotation_wxyz[row])
        seen_m = quaternions.rotate(to_camera_wxyz, points_m - self.poses.position_m[row])
        rays = (seen_m * (1, -1, -1)) @ self.intrinsics_px[row].T
        depth_m = np.where(-seen_m[:, 2:] > _NEAREST_M, -seen_m[:, 2:], np.nan)
        return rays[:, :2] / depth_m
