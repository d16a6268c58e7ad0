"""Measures of how well rendered frames line up with logged ones.

A slightly displaced camera, or a crop, could otherwise be mistaken for a lag or a flip.
"""

import numpy as np

from replay.core.arrays import Floats

_MAX_SHIFT_FRACTION = 0.12  # of the frame's side


def misalignment_px(logged: Floats, rendered: Floats) -> float:
    """Fit a shift and a zoom from `rendered` to `logged`, and return how far they move edges."""
    down, right = np.gradient(rendered, axis=(1, 2))
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in rendered.shape[1:]), indexing="ij")
    # To first order, a displacement changes an image by its gradient times the displacement.
    # The first regressor absorbs a difference in contrast.
    regressors = np.stack([rendered, right, right * x, down, down * y]).reshape(5, -1)
    weights = np.linalg.lstsq(regressors @ regressors.T, regressors @ logged.ravel(), rcond=None)[0]
    edge_strength = abs(weights[0]) * np.sqrt(np.sum(down**2 + right**2) / 2)
    return float(np.linalg.norm(weights[1:] @ regressors[1:]) / max(edge_strength, 1e-9))


def best_shifted_score(logged: Floats, rendered: Floats) -> float:
    """Return the highest correlation of the two stacks under any small shift."""
    size = rendered.shape[1:]
    spectrum = (np.fft.rfft2(logged) * np.fft.rfft2(rendered).conj()).sum(axis=0)
    by_shift = np.fft.irfft2(spectrum, size) / (np.linalg.norm(logged) * np.linalg.norm(rendered))
    is_small = (np.abs(np.fft.fftfreq(side)) <= _MAX_SHIFT_FRACTION for side in size)
    return float(by_shift[np.ix_(*is_small)].max())
