"""Short names for the types of NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Image = NDArray[np.uint8]

_MIN_DISTINCT_VALUES = 100  # a few round commands do not show rounding


def rounding_step(values: Floats) -> float:
    """Return the step that the values were rounded to, as in a CSV or by float16, or else 0."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) <= _MIN_DISTINCT_VALUES:
        return 0.0
    for decimals in range(3, 6):
        if np.abs(distinct - distinct.round(decimals)).max() < 3e-7:
            return 10.0**-decimals
    with np.errstate(over="ignore"):
        is_half = np.array_equal(distinct, distinct.astype(np.float16))
    return float(np.finfo(np.float16).eps) if is_half else 0.0
