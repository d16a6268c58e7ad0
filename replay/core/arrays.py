"""Short names for the types of NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Image = NDArray[np.uint8]

_FEWEST_COMMANDS = 100  # distinct ones. A few round commands do not show rounding.
BINARY_STEPS = _FLOAT16_STEP, _BFLOAT16_STEP = 2.0**-10, 2.0**-7  # these are relative
FINE_STEPS = (1e-3, 1e-4, 1e-5, _FLOAT16_STEP)
COARSE_STEPS = (1e-2, *FINE_STEPS, _BFLOAT16_STEP)


def is_rounded_to(values: Floats, step: float) -> bool:
    """Return whether all finite values have no more decimals, or bits, than `step` stands for."""
    values = values[np.abs(values) < 1e30]
    if step == _FLOAT16_STEP:
        with np.errstate(over="ignore"):
            return np.array_equal(values, values.astype(np.float16))
    if step == _BFLOAT16_STEP:
        return not (np.frexp(values)[0] * 2**8 % 1).any()
    errors = np.abs(values - step * np.round(values / step))
    return bool((errors < np.minimum(3e-7 * np.maximum(np.abs(values), 1), step / 20)).all())


def rounding_step(
    values: Floats, fewest: int = _FEWEST_COMMANDS, steps: tuple[float, ...] = FINE_STEPS
) -> float:
    """Return the step that the values were rounded to, as in a CSV or by float16, or else 0."""
    some = values.ravel()[:: max(values.size // 32, 1)]  # these rule out most steps quickly
    fitting = [s for s in steps if is_rounded_to(some, s) and is_rounded_to(values, s)]
    if not fitting or len(np.unique(values[np.isfinite(values)])) <= fewest:
        return 0.0
    return max(fitting)
