"""The check for frames that lag behind or run ahead of the logged states."""

import math
from typing import NamedTuple

from replay.core.arrays import Floats
from replay.core.text import plural
from replay.diagnosis.images import lag_curves
from replay.diagnosis.images.frame_windows import FrameWindow
from replay.diagnosis.images.lag_curves import Curve
from replay.diagnosis.images.matching import CameraMatch
from replay.diagnosis.images.outcomes import ImageFault, NoFault, Outcome, Unchecked

_MIN_IMPROVEMENT = 0.4  # the fraction of the residual at zero lag that a lag must remove
_PEAK_WIDTH_ROWS = 3  # lags this far from a peak compete with it; nearer ones are its slopes
_MIN_ROWS_FOR_SPEEDS = 40  # in a window; fewer can fit well by chance
_SPEEDS_RESOLUTION_S = 0.05  # the shortest lag that speeds alone can show


class _Method(NamedTuple):
    """The thresholds for one way of scoring lags."""

    description: str  # for messages
    min_score: float
    min_margin: float  # of a peak over competing lags, and over zero lag
    min_lag_rows: int  # the smallest lag that is reported as a fault


def judge_timing(match: CameraMatch, speeds: Floats, rate_hz: float) -> Outcome:
    """Decide whether the frames are in sync.

    Renders are used only if they line up exactly, because an offset would be mistaken for a lag.
    """
    if match.is_exact:
        return _judge_by_renders(match, rate_hz)
    if match.is_fixed:
        return judge_by_speeds([view.window for view in match.views], speeds, rate_hz)
    return Unchecked("the camera moves, and what it sees is not quite where the log puts it")


def _judge_by_renders(match: CameraMatch, rate_hz: float) -> Outcome:
    method = _Method("agreement of their motion with a re-render's", 0.4, 0.08, 1)
    curves = [lag_curves.from_renders(view, match.flip) for view in match.views]
    return _judge(curves, [view.window for view in match.views], method, rate_hz)


def judge_by_speeds(windows: list[FrameWindow], speeds: Floats, rate_hz: float) -> Outcome:
    """Decide whether the frames are in sync from when motion starts and stops, without renders."""
    if len(windows[0].rows) < _MIN_ROWS_FOR_SPEEDS:
        return Unchecked(f"a check by motion alone needs at least {2 * _MIN_ROWS_FOR_SPEEDS} rows")
    min_lag_rows = max(2, math.ceil(_SPEEDS_RESOLUTION_S * rate_hz))
    method = _Method(
        "agreement of their starts and stops with the robot's", 0.65, 0.15, min_lag_rows
    )
    curves = [lag_curves.from_speeds(window, speeds) for window in windows]
    return _judge(curves, windows, method, rate_hz)


def _clear_peak(curve: Curve, method: _Method) -> int | None:
    """Return the lag that clearly scores best, if there is one.

    A peak at either end of the curve does not count, because the true lag may lie beyond it.
    """
    best = max(curve, key=curve.__getitem__)
    runner_up = max(
        (score for lag, score in curve.items() if abs(lag - best) >= _PEAK_WIDTH_ROWS), default=1
    )
    is_clear = curve[best] >= max(method.min_score, runner_up + method.min_margin)
    return best if is_clear and min(curve) < best < max(curve) else None


def _judge(
    curves: list[Curve], windows: list[FrameWindow], method: _Method, rate_hz: float
) -> Outcome:
    """Turn the curves of the search window and the confirmation window into an outcome."""
    peaks = [_clear_peak(curve, method) for curve in curves]
    lag, other = peaks
    if lag is None or other is None or abs(lag - other) > 1:
        return Unchecked(_inconclusive_reason(peaks, windows))
    uncertainty = "" if lag == other and method.min_lag_rows == 1 else ", give or take a row"
    lag = max((lag, other), key=lambda peak: sum(curve[peak] for curve in curves))
    if lag == 0:
        where = " and ".join(map(str, windows))
        return NoFault(
            f"in sync{uncertainty}; on {where} the {method.description} is highest at zero lag"
        )
    if abs(lag) < method.min_lag_rows or not all(_beats_zero_lag(c, lag, method) for c in curves):
        return Unchecked(f"the frames seem {_describe_lag(lag)}, but not clearly enough to say so")
    improvements = [
        f"the {method.description} rises from {c[0]:.2f} to {c[lag]:.2f}" for c in curves
    ]
    state_sign, frame_sign, end = ("-", "+", "end") if lag > 0 else ("+", "-", "start")
    return ImageFault(
        f"{_describe_lag(lag)} ({1000 * abs(lag) / rate_hz:.0f} ms){uncertainty}: "
        f"frame t shows the state of row t {state_sign} {abs(lag)}",
        figures=f"When they are shifted, {improvements[0]}",
        proof=f"on {windows[1]}, which the search did not use, {improvements[1]}",
        remedy=f"Pair row t with frame t {frame_sign} {abs(lag)}, and drop the rows at each "
        f"episode's {end} that are left without a frame.",
    )


def _beats_zero_lag(curve: Curve, lag: int, method: _Method) -> bool:
    """Return whether the lag scores clearly better than zero lag.

    In slow motion all small lags score high, so it is enough to remove a part of the residual.
    """
    return curve[lag] - curve[0] >= min(method.min_margin, _MIN_IMPROVEMENT * (1 - curve[0]))


def _inconclusive_reason(peaks: list[int | None], windows: list[FrameWindow]) -> str:
    if all(peak is None for peak in peaks):
        return "no lag fits clearly, not even zero"
    findings = [
        "no lag fits clearly" if p is None else f"the frames seem {_describe_lag(p)}" for p in peaks
    ]
    return f"on {windows[0]} {findings[0]}, but on {windows[1]} {findings[1]}"


def _describe_lag(lag: int) -> str:
    if lag == 0:
        return "in sync"
    return f"{plural(abs(lag), 'row')} {'late' if lag > 0 else 'early'}"
