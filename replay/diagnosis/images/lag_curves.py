"""How well each lag explains a stretch. At a lag of `n`, row `t + n` has the frame of row `t`."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from replay.core.arrays import Floats
from replay.diagnosis.images.flips import Flip
from replay.diagnosis.images.frame_windows import FrameWindow, RenderedWindow
from replay.diagnosis.images.similarity import blurred, correlation

FURTHEST_ROWS = 16
_LAGS = range(-FURTHEST_ROWS, FURTHEST_ROWS + 1)
_FEWEST_PROBES = 2
_JITTER_ROWS, _TREND_ROWS = 0.7, 3.0
_BLUR_PX = 0.7

Curve = dict[int, float]


def by_drawing(take: RenderedWindow, flip: Flip) -> Curve:
    """The correlation of what changes from frame to frame with what changes between drawings."""
    stretch, gap = take.stretch, take.stretch.gap_rows
    before, after = take.before_and_after(stretch.probes)
    drawn = blurred(flip.of(after - before), _BLUR_PX)
    logged = blurred(stretch.greys[gap:] - stretch.greys[:-gap], _BLUR_PX)
    curve = {}
    for lag in _LAGS:
        offsets = stretch.probes + lag
        inside = (offsets >= 0) & (offsets < len(logged))
        if inside.sum() >= _FEWEST_PROBES:
            curve[lag] = correlation(logged[offsets[inside]], drawn[inside])
    return curve


def by_rhythm(stretch: FrameWindow, speeds: Floats) -> Curve:
    """The share of the picture's starts and stops that the robot's own explain."""
    from scipy.optimize import nnls  # slow to import

    greys = blurred(stretch.greys, 1)
    # Over two rows, as the speeds are. That also evens out a video's alternating key frames.
    changes = _starts_and_stops(np.abs(greys[2:] - greys[:-2]).mean(axis=(1, 2)))
    if (length := np.linalg.norm(changes)) < 1e-6:
        return dict.fromkeys(_LAGS, 0.0)
    curve = {}
    for lag in _LAGS:
        rows = np.clip(np.array(stretch.rows[1:-1]) - lag, 0, len(speeds) - 1)
        # How much of each part the camera sees is not known, so that is fitted.
        _, residual = nnls(_starts_and_stops(speeds[rows]), changes / length, maxiter=1000)
        curve[lag] = 1 - residual**2
    return curve


def _starts_and_stops(speeds: Floats) -> Floats:
    """Without the slow trend, which says how near the camera something is, and not when."""
    quick, slow = (
        gaussian_filter1d(np.sqrt(speeds), rows, axis=0, mode="nearest")
        for rows in (_JITTER_ROWS, _TREND_ROWS)
    )
    return quick - slow
