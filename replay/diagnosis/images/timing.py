"""Whether frames are in step with the states."""

import math
from typing import NamedTuple

from replay.core.arrays import Floats
from replay.diagnosis.images import lag_curves
from replay.diagnosis.images.frame_windows import FrameWindow
from replay.diagnosis.images.lag_curves import Curve
from replay.diagnosis.images.matching import CameraMatch
from replay.diagnosis.images.outcomes import ImageFault, Outcome, Sound, Unchecked

_LEAST_MENDED_SHARE = 0.4
_FAR_ROWS = 3  # from a peak: such lags are its rivals, and nearer ones its slopes
_FEWEST_RHYTHM_ROWS = 40  # in a stretch: fewer are fitted well by chance
_RHYTHM_BLUR_S = 0.05


class _Method(NamedTuple):
    measure: str  # for messages
    least_score: float
    least_lead: float  # of a peak over its rivals, and over no lag
    finest_rows: int  # the least lag that it can blame


def judge_timing(match: CameraMatch, speeds: Floats, rate_hz: float) -> Outcome:
    """Drawings that are only roughly right would be taken for a lag."""
    if match.is_exact:
        return _judge_by_drawing(match, rate_hz)
    if match.is_fixed:
        return judge_by_rhythm([take.stretch for take in match.takes], speeds, rate_hz)
    return Unchecked("the camera moves, and what it sees is not quite where the log puts it")


def _judge_by_drawing(match: CameraMatch, rate_hz: float) -> Outcome:
    method = _Method("agreement of their motion with a re-render's", 0.4, 0.08, 1)
    curves = [lag_curves.by_drawing(take, match.flip) for take in match.takes]
    return _judge(curves, [take.stretch for take in match.takes], method, rate_hz)


def judge_by_rhythm(stretches: list[FrameWindow], speeds: Floats, rate_hz: float) -> Outcome:
    if len(stretches[0].rows) < _FEWEST_RHYTHM_ROWS:
        return Unchecked(f"by motion alone it takes {2 * _FEWEST_RHYTHM_ROWS} rows")
    finest_rows = max(2, math.ceil(_RHYTHM_BLUR_S * rate_hz))
    method = _Method(
        "agreement of their starts and stops with the robot's", 0.65, 0.15, finest_rows
    )
    curves = [lag_curves.by_rhythm(stretch, speeds) for stretch in stretches]
    return _judge(curves, stretches, method, rate_hz)


def _peak(curve: Curve, method: _Method) -> int | None:
    """The lag that stands out, if one does. At the curve's end, the true one may lie beyond."""
    best = max(curve, key=curve.__getitem__)
    rival = max((score for lag, score in curve.items() if abs(lag - best) >= _FAR_ROWS), default=1)
    is_clear = curve[best] >= max(method.least_score, rival + method.least_lead)
    return best if is_clear and min(curve) < best < max(curve) else None


def _judge(
    curves: list[Curve], stretches: list[FrameWindow], method: _Method, hz: float
) -> Outcome:
    peaks = [_peak(curve, method) for curve in curves]
    lag, other = peaks
    if lag is None or other is None or abs(lag - other) > 1:
        return Unchecked(_doubt(peaks, stretches))
    slack = "" if lag == other and method.finest_rows == 1 else ", give or take a row"
    lag = max((lag, other), key=lambda own: sum(curve[own] for curve in curves))
    if lag == 0:
        where = " and ".join(map(str, stretches))
        return Sound(f"in step{slack}; on {where} the {method.measure} is highest unshifted")
    if abs(lag) < method.finest_rows or not all(_beats_none(c, lag, method) for c in curves):
        return Unchecked(f"the frames seem {_in_words(lag)}, but not clearly enough to say so")
    rises = [f"the {method.measure} rises from {c[0]:.2f} to {c[lag]:.2f}" for c in curves]
    back, on, end = ("-", "+", "end") if lag > 0 else ("+", "-", "start")
    return ImageFault(
        f"{_in_words(lag)} ({1000 * abs(lag) / hz:.0f} ms){slack}: frame t shows the state of "
        f"row t {back} {abs(lag)}",
        figures=f"When they are shifted, {rises[0]}",
        proof=f"on {stretches[1]}, which the search did not use, {rises[1]}",
        remedy=f"Pair row t with frame t {on} {abs(lag)}, and drop the rows at each episode's "
        f"{end} that are left without a frame.",
    )


def _beats_none(curve: Curve, lag: int, method: _Method) -> bool:
    """In slow motion every near lag scores high, so there a share of the misfit is enough."""
    return curve[lag] - curve[0] >= min(method.least_lead, _LEAST_MENDED_SHARE * (1 - curve[0]))


def _doubt(peaks: list[int | None], stretches: list[FrameWindow]) -> str:
    if all(peak is None for peak in peaks):
        return "no lag fits clearly, and neither does the lack of one"
    seen = [
        "no lag fits clearly" if p is None else f"the frames seem {_in_words(p)}" for p in peaks
    ]
    return f"on {stretches[0]} {seen[0]}, but on {stretches[1]} {seen[1]}"


def _in_words(lag: int) -> str:
    rows = f"{abs(lag)} row{'s' * (abs(lag) > 1)}"
    return f"{rows} {'late' if lag > 0 else 'early'}" if lag else "in step"
