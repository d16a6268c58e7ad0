"""A camera that stood a little elsewhere, or a crop, can pass for a lag or a flip."""

import numpy as np

from replay.core.arrays import Floats

_FURTHEST_SHARE = 0.12  # of the frame's side


def misalignment_px(logged: Floats, drawn: Floats) -> float:
    """How far the shift and zoom that fit the drawings best would move their edges."""
    down, right = np.gradient(drawn, axis=(1, 2))
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in drawn.shape[1:]), indexing="ij")
    # To first order a moved picture is its own gradient times the move. The first is for contrast.
    effects = np.stack([drawn, right, right * x, down, down * y]).reshape(5, -1)
    weights = np.linalg.lstsq(effects @ effects.T, effects @ logged.ravel(), rcond=None)[0]
    edges = abs(weights[0]) * np.sqrt(np.sum(down**2 + right**2) / 2)
    return float(np.linalg.norm(weights[1:] @ effects[1:]) / max(edges, 1e-9))


def best_shifted_score(logged: Floats, drawn: Floats) -> float:
    """The highest correlation under any small shift."""
    size = drawn.shape[1:]
    spectrum = (np.fft.rfft2(logged) * np.fft.rfft2(drawn).conj()).sum(axis=0)
    by_shift = np.fft.irfft2(spectrum, size) / (np.linalg.norm(logged) * np.linalg.norm(drawn))
    is_small = (np.abs(np.fft.fftfreq(side)) <= _FURTHEST_SHARE for side in size)
    return float(by_shift[np.ix_(*is_small)].max())
