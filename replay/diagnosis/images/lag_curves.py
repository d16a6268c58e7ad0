"""Scores of how well each candidate lag explains a window of frames.

At a lag of `n`, row `t + n` holds the frame that belongs to row `t`.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from replay.core.arrays import Floats
from replay.diagnosis.images.flips import Flip
from replay.diagnosis.images.frame_windows import FrameWindow, RenderedWindow
from replay.diagnosis.images.similarity import blur, correlation

MAX_LAG_ROWS = 16
_LAGS = range(-MAX_LAG_ROWS, MAX_LAG_ROWS + 1)
_MIN_PROBES = 2
_JITTER_ROWS, _TREND_ROWS = 0.7, 3.0
_BLUR_PX = 0.7

Curve = dict[int, float]  # the score of each lag


def from_renders(view: RenderedWindow, flip: Flip) -> Curve:
    """Score each lag by how the changes between frames correlate with those between renders."""
    window, gap = view.window, view.window.gap_rows
    before, after = view.before_and_after(window.probes)
    rendered = blur(flip.apply(after - before), _BLUR_PX)
    logged = blur(window.greys[gap:] - window.greys[:-gap], _BLUR_PX)
    curve = {}
    for lag in _LAGS:
        offsets = window.probes + lag
        inside = (offsets >= 0) & (offsets < len(logged))
        if inside.sum() >= _MIN_PROBES:
            curve[lag] = correlation(logged[offsets[inside]], rendered[inside])
    return curve


def from_speeds(window: FrameWindow, speeds: Floats) -> Curve:
    """Score each lag by how well the robot's starts and stops explain those in the frames.

    This needs no render. The score is the explained fraction of the variance.
    """
    from scipy.optimize import nnls  # slow to import

    greys = blur(window.greys, 1)
    # The difference spans two rows, like the speeds. That also evens out alternating key frames.
    changes = _starts_and_stops(np.abs(greys[2:] - greys[:-2]).mean(axis=(1, 2)))
    if (length := np.linalg.norm(changes)) < 1e-6:
        return dict.fromkeys(_LAGS, 0.0)
    curve = {}
    for lag in _LAGS:
        rows = np.clip(np.array(window.rows[1:-1]) - lag, 0, len(speeds) - 1)
        # How much of each part the camera sees is unknown, so each part's weight is fitted.
        _, residual = nnls(_starts_and_stops(speeds[rows]), changes / length, maxiter=1000)
        curve[lag] = 1 - residual**2
    return curve


def _starts_and_stops(speeds: Floats) -> Floats:
    """Band-pass filter the speeds over time.

    Their slow trend tells how near to the camera something moves, and nothing about timing.
    """
    smoothed, trend = (
        gaussian_filter1d(np.sqrt(speeds), rows, axis=0, mode="nearest")
        for rows in (_JITTER_ROWS, _TREND_ROWS)
    )
    return smoothed - trend
