"""The real precision of stored numbers, which may be less than their type's."""

from collections.abc import Container, Mapping

import numpy as np

from replay.core.arrays import COARSE_STEPS, Floats, is_rounded_to, rounding_step
from replay.core.episode import FLOAT32_PRECISION

_FEWEST_MEASUREMENTS = 20  # distinct ones. Unlike a command, a measurement is not round by chance.


def precisions_of(tables: Mapping[str, Floats], measured: Container[str]) -> dict[str, float]:
    """Return the precision of each table.

    One with too few values to tell, such as a resting object's, has the others' if it fits that.
    """
    own = {
        name: rounding_step(table, _FEWEST_MEASUREMENTS, COARSE_STEPS)
        if name in measured and table.shape[1] > 2
        else rounding_step(table)
        for name, table in tables.items()
    }
    found = sorted(set(own.values()) - {0.0}, reverse=True)
    return {
        name: step or next((s for s in found if is_rounded_to(tables[name], s)), FLOAT32_PRECISION)
        for name, step in own.items()
    }


def type_precision(stored: np.ndarray) -> float:
    """Return the precision that a column's type allows."""
    return float(np.finfo(np.float16).eps) if stored.dtype == np.float16 else FLOAT32_PRECISION
