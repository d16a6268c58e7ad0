"""Rows of poses."""

from typing import NamedTuple

from replay import quaternions
from replay.arrays import Floats


class Poses(NamedTuple):
    position_m: Floats  # (rows, 3)
    rotation_wxyz: Floats  # (rows, 4)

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
