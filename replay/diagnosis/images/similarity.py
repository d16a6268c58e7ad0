"""Image features, and correlations between them.

A stack of grey images has the shape (count, height, width). A colour stack adds an axis of 3.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

from replay.core.arrays import Floats

_NOISE_LEVELS = 2.0  # out of 255: the compression noise that is left after downscaling


def blur(greys: Floats, radius_px: float) -> Floats:
    return gaussian_filter(greys, (0, radius_px, radius_px), truncate=2.5)


def grey(images: Floats) -> Floats:
    """Average the channels with equal weights, so that their order does not matter."""
    return images @ np.full(3, 1 / 3)


def edges(greys: Floats) -> Floats:
    """Band-pass filter the images, to remove fine grain and lighting, which varies by renderer."""
    return blur(greys, 1) - blur(greys, 4)


def motion_maps(before: Floats, after: Floats) -> Floats:
    """Return zero-mean maps of where something moved, whatever its colour."""
    maps = blur(np.sqrt(np.maximum(np.abs(after - before) - _NOISE_LEVELS, 0)), 3)
    return maps - maps.mean(axis=(1, 2), keepdims=True)


def correlation(one: Floats, other: Floats) -> float:
    """Return the correlation of two zero-mean arrays, or 0 if either is blank."""
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float(np.vdot(one, other) / lengths) if lengths > 1e-6 else 0.0


def correlations(ones: Floats, others: Floats) -> Floats:
    """Return the matrix of correlations between the images of two stacks."""
    flat = [stack.reshape(len(stack), -1) for stack in (ones, others)]
    left, right = (f / np.maximum(np.linalg.norm(f, axis=1, keepdims=True), 1e-6) for f in flat)
    return left @ right.T
