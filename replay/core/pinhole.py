"""Where points of the world land in a camera's image."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.poses import Poses

_NEAREST_M = 0.01


@dataclass(frozen=True, eq=False)
class Pinhole:
    """A camera on each row."""

    intrinsics_px: Floats  # (rows, 3, 3), as OpenCV has them
    poses: Poses  # in the world, looking along -z with y up, as in OpenGL

    @cached_property
    def _opencv_axes(self) -> Floats:
        """(rows, 3, 3): right, down and ahead, in the world."""
        return quaternions.rotate(self.poses.rotation_wxyz[:, None], np.diag([1.0, -1, -1]))

    def project_px(self, points_m: Floats, row: int = 0) -> Floats:
        """(points, 2), rightwards and down from the top left corner. NaN behind the camera."""
        seen_m = (points_m - self.poses.position_m[row]) @ self._opencv_axes[row].T
        depth_m = np.where(seen_m[:, 2:] > _NEAREST_M, seen_m[:, 2:], np.nan)
        return (seen_m / depth_m) @ self.intrinsics_px[row, :2].T
