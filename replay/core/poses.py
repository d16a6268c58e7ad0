"""Sequences of rigid poses, and the odometry of a planar base."""

from typing import Any, NamedTuple

import numpy as np

from replay.core import quaternions
from replay.core.arrays import Floats


class Poses(NamedTuple):
    """One pose for each row."""

    position_m: Floats  # (rows, 3)
    rotation_wxyz: Floats  # (rows, 4)

    @classmethod
    def planar(cls, x_y_yaw: Floats) -> "Poses":
        """Return the poses of a planar base from rows of x and y in metres and yaw in radians."""
        return cls(x_y_yaw * (1, 1, 0), quaternions.from_rotation_vector(x_y_yaw * (0, 0, 1)))

    def first(self) -> "Poses":
        return Poses(self.position_m[:1], self.rotation_wxyz[:1])

    def then(self, local: "Poses") -> "Poses":
        """Compose: convert `local`, given in these frames, to the parent frame of these poses."""
        return Poses(
            self.position_m + quaternions.rotate(self.rotation_wxyz, local.position_m),
            quaternions.multiply(self.rotation_wxyz, local.rotation_wxyz),
        )

    def inverse(self) -> "Poses":
        inverse_wxyz = quaternions.inverse(self.rotation_wxyz)
        return Poses(-quaternions.rotate(inverse_wxyz, self.position_m), inverse_wxyz)


def odometry(twists: Floats, period_s: float, start: Floats | None = None) -> Floats:
    """Integrate a base's twists, given in its own frame, into rows of x, y and yaw."""
    x_m, y_m, yaw_rad = np.zeros(3) if start is None else start

    def integral(speeds: Any) -> Any:
        return np.r_[0, np.cumsum(speeds[1:] + speeds[:-1])] * period_s / 2

    yaws_rad = yaw_rad + integral(twists[:, 2])
    path_m = x_m + 1j * y_m + integral((twists[:, 0] + 1j * twists[:, 1]) * np.exp(1j * yaws_rad))
    return np.column_stack([path_m.real, path_m.imag, yaws_rad])
