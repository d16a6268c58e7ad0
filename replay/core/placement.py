"""Positions and poses as users type them in TOML files."""

import numpy as np
from pydantic import field_validator

from replay.core.toml_files import Table

Vector = tuple[float, float, float]
_UNIT_LENGTH_TOLERANCE = 0.01  # for a quaternion typed with a few digits


class Placement(Table):
    """A position and a rotation, by default the identity."""

    position_m: Vector = (0, 0, 0)
    rotation_wxyz: tuple[float, float, float, float] = (1, 0, 0, 0)

    @field_validator("rotation_wxyz")
    @classmethod
    def _normalise(cls, wxyz: tuple[float, ...]) -> tuple[float, ...]:
        length = float(np.linalg.norm(wxyz))
        if abs(length - 1) > _UNIT_LENGTH_TOLERANCE:
            raise ValueError(f"a quaternion has length 1, and this one {length:.3g}")
        return tuple(part / length for part in wxyz)
