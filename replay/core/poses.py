"""Rows of poses."""

from typing import Any, NamedTuple

import numpy as np

from replay.core import quaternions
from replay.core.arrays import Floats


class Poses(NamedTuple):
    position_m: Floats  # (rows, 3)
    rotation_wxyz: Floats  # (rows, 4)

    @classmethod
    def planar(cls, x_y_yaw: Floats) -> "Poses":
        return cls(x_y_yaw * (1, 1, 0), quaternions.from_rotation_vector(x_y_yaw * (0, 0, 1)))

    def first(self) -> "Poses":
        return Poses(self.position_m[:1], self.rotation_wxyz[:1])

    def then(self, local: "Poses") -> "Poses":
        """`local`, which is given in these frames, in their parent's."""
        return Poses(
            self.position_m + quaternions.rotate(self.rotation_wxyz, local.position_m),
            quaternions.multiply(self.rotation_wxyz, local.rotation_wxyz),
        )

    def inverse(self) -> "Poses":
        back_wxyz = quaternions.inverse(self.rotation_wxyz)
        return Poses(-quaternions.rotate(back_wxyz, self.position_m), back_wxyz)


def odometry(twists: Floats, period_s: float, start: Floats | None = None) -> Floats:
    """Rows of x, y and yaw, from a base's speeds in its own frame on each row."""
    x_m, y_m, yaw_rad = np.zeros(3) if start is None else start

    def summed(speeds: Any) -> Any:
        return np.r_[0, np.cumsum(speeds[1:] + speeds[:-1])] * period_s / 2

    yaws_rad = yaw_rad + summed(twists[:, 2])
    path_m = x_m + 1j * y_m + summed((twists[:, 0] + 1j * twists[:, 1]) * np.exp(1j * yaws_rad))
    return np.column_stack([path_m.real, path_m.imag, yaws_rad])
