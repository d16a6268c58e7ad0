"""Replaying an episode's commands through fitted servos that have not seen it."""

from collections.abc import Mapping

import numpy as np

from replay.backends.fitted.axes import CommandedAxis
from replay.backends.fitted.response_fit import AxisFit, ResponseFit, ServoFit
from replay.backends.fitted.servo import Dynamics, replay_one
from replay.core.arrays import Floats
from replay.core.response import Axis, Response, window_rows
from replay.core.tolerances import Tolerances

_TIMES_USUAL_ERROR = 2.0
_WIDEST_TOLERANCE = 3.0  # in multiples of the least motion. A worse fit is no excuse.
_MOST_CATCHING_UP_ROWS = 30
_DEFAULTS = Tolerances()


def replay_axes(
    fit: ResponseFit,
    axes: Mapping[str, CommandedAxis],
    episode: str,
    rate_hz: float,
    tolerances: Tolerances = _DEFAULTS,
) -> Response | None:
    """Replay each axis that has a servo. `episode` is its name among those of the fit."""
    pairs = [(axis, fit.axes[key]) for key, axis in axes.items() if key in fit.axes]
    if not pairs:
        return None
    is_seen = episode in fit.first_half
    arrays = np.empty((4, len(pairs), len(pairs[0][0].logged)))
    described = []
    for index, (axis, fitted) in enumerate(pairs):
        servo = fitted.servos[-1 if is_seen else 0]
        described.append(_described(axis, fitted, servo, tolerances))
        arrays[:, index] = _replayed(axis, servo, described[-1])
        if is_seen and fit.is_of_one_episode:
            _replay_second_half(arrays[:, index], axis, fitted.servos[0], described[-1])
    targets, logged, open_loop, one_step = (np.ascontiguousarray(table.T) for table in arrays)
    noise = window_rows(rate_hz), fit.lag_spread_rows, fit.usual_skip
    commands = np.column_stack([axis.commands for axis, _ in pairs])
    return Response(tuple(described), commands, targets, logged, open_loop, one_step, *noise)


def dynamics_of(servo: ServoFit, stops: tuple[float, float]) -> Dynamics:
    times = float(servo.delay_rows), float(servo.lag_rows), float(servo.momentum)
    return Dynamics(*times, float(servo.deadband), servo.top_speed or np.inf, *stops)


def _replayed(axis: CommandedAxis, servo: ServoFit, described: Axis) -> list[Floats]:
    targets, dynamics = axis.targets(servo.gain, servo.offset), dynamics_of(servo, described.stops)
    start = 0 if axis.is_summed else _catching_up_rows(axis.logged - targets, described)
    open_loop = axis.logged.copy()
    open_loop[start:] = replay_one(dynamics, targets[start:], axis.logged[start:], False)
    if axis.is_summed:  # its targets count from the start, so only their steps hold for the log
        one_step = np.r_[axis.logged[0], axis.logged[:-1] + np.diff(open_loop)]
    else:
        one_step = replay_one(dynamics, targets, axis.logged, True)
    return [targets, axis.logged, open_loop, one_step]


def _catching_up_rows(gaps: Floats, axis: Axis) -> int:
    """Return how long a follower takes to reach a leader that starts elsewhere.

    It does that at its top speed, which the rest of a dataset seldom shows.
    """
    if abs(gaps[0]) < axis.least_motion:
        return 0
    has_arrived = np.sign(gaps[0]) * gaps[:_MOST_CATCHING_UP_ROWS] < axis.least_motion
    rows = int(has_arrived.argmax())
    return rows if rows > 1 else 0  # in a single row it is a jump


def _replay_second_half(
    arrays: Floats, axis: CommandedAxis, servo: ServoFit, described: Axis
) -> None:
    """Replace the later rows of the replays, without a jump where the two servos meet."""
    middle = len(axis.logged) // 2
    _, _, open_loop, one_step = _replayed(axis, servo, described)
    gap = arrays[2, middle] - open_loop[middle]
    fading = 1 if axis.is_summed else 0.9 ** np.arange(len(open_loop) - middle)
    arrays[2, middle:], arrays[3, middle:] = open_loop[middle:] + gap * fading, one_step[middle:]


def _described(axis: CommandedAxis, fit: AxisFit, servo: ServoFit, tolerances: Tolerances) -> Axis:
    stated = axis.least_motion(fit.span, tolerances)
    # A tighter tolerance makes an episode drift sooner, and convicts none.
    least = max(stated, axis.least_motion(fit.span, _DEFAULTS))
    low, high = -np.inf, np.inf
    # A joint that goes past a stop had only met an obstacle in the sample.
    if fit.low_stop is not None and axis.logged.min() > fit.low_stop - least:
        low = fit.low_stop
    if fit.high_stop is not None and axis.logged.max() < fit.high_stop + least:
        high = fit.high_stop
    return Axis(
        name=axis.name,
        channel=axis.channel,
        unit=axis.unit,
        least_motion=least,
        tolerance=min(
            max(_TIMES_USUAL_ERROR * fit.usual_error, stated), _WIDEST_TOLERANCE * stated
        ),
        is_gripper=axis.is_gripper,
        has_own_unit=fit.has_own_unit,
        is_summed=axis.is_summed,
        copied_row=fit.copied_row,
        lag_rows=servo.delay_rows + servo.lag_rows,
        stops=(low, high),
        roughness=fit.roughness,
    )
