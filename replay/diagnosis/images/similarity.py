"""What is compared of two pictures. Stacks are (count, height, width), and in colour (..., 3)."""

import numpy as np
from scipy.ndimage import gaussian_filter

from replay.core.arrays import Floats

_NOISE_LEVELS = 2.0  # of 255: what compression leaves after shrinking


def blurred(greys: Floats, radius_px: float) -> Floats:
    return gaussian_filter(greys, (0, radius_px, radius_px), truncate=2.5)


def grey(pictures: Floats) -> Floats:
    """With equal weights, so that the order of the channels does not matter."""
    return pictures @ np.full(3, 1 / 3)


def shapes(greys: Floats) -> Floats:
    """Without the lighting, which differs between renderers, and without the finest grain."""
    return blurred(greys, 1) - blurred(greys, 4)


def motion_marks(before: Floats, after: Floats) -> Floats:
    """Where something moved, whatever its colour."""
    marks = blurred(np.sqrt(np.maximum(np.abs(after - before) - _NOISE_LEVELS, 0)), 3)
    return marks - marks.mean(axis=(1, 2), keepdims=True)


def correlation(one: Floats, other: Floats) -> float:
    """Of arrays that have no offset. 0 if either is blank."""
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float(np.vdot(one, other) / lengths) if lengths > 1e-6 else 0.0


def correlations(ones: Floats, others: Floats) -> Floats:
    """Of each of one stack with each of the other."""
    flat = [stack.reshape(len(stack), -1) for stack in (ones, others)]
    left, right = (f / np.maximum(np.linalg.norm(f, axis=1, keepdims=True), 1e-6) for f in flat)
    return left @ right.T
