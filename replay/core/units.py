"""The units in which real robots log their joints, and how an amount is written in one."""

import math
from typing import NamedTuple

import numpy as np

RAD_PER_DEGREE = math.pi / 180
RAD_PER_TICK = 2 * math.pi / 4096  # of a Dynamixel or a Feetech servo
# LeRobot can map each joint's travel to -100..100. That travel is about half a turn.
RAD_PER_PERCENT = math.pi / 200
_ANGLE_NAMES = {1.0: "rad", RAD_PER_DEGREE: "deg", RAD_PER_TICK: "ticks"}


class Unit(NamedTuple):
    """The unit of a stored column."""

    name: str  # empty if it is not known
    scale: float  # from a stored number to the decoded one

    @classmethod
    def of_angle(cls, scale: float) -> "Unit":
        names = (
            name for rad, name in _ANGLE_NAMES.items() if math.isclose(rad, scale, rel_tol=1e-3)
        )
        return cls(next(names, ""), scale)

    def number(self, decoded: float) -> str:
        """Write a decoded value as the column stores it, to three significant digits."""
        stored = decoded / self.scale + 0.0
        digits = 4 if abs(stored) >= 1000 else 3
        return np.format_float_positional(stored, digits, fractional=False, trim="-")

    def amount(self, decoded: float) -> str:
        return f"{self.number(decoded)} {self.name}".strip()
