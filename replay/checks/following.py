"""Checks of whether a lift or a base follows its commands, which a replay does not show."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from replay.checks.lag import delayed, fit_lag_and_gain
from replay.core.arrays import Floats
from replay.core.findings import Finding, FindingKind

_LONGEST_LAG_S = 0.6
_FEWEST_ROWS = 8
_CLEARLY_BETTER = 0.7
_OPPOSED, _UNRELATED = -0.5, 0.3  # correlations
_FAR_SAGS = 3.0
_DELTA_GAINS = (0.1, 1.3)  # the share of a delta that a servo covers in its step
_SMOOTHING_ROWS = 4
_UNRELATED_MOTION = "does not move the way that they ask"


class ServoScale(NamedTuple):
    """The typical sizes of a quantity, in its own unit."""

    motion: float  # less than this is standing still
    sag: float  # a sound servo can stay this far from its target, under load
    unit: str
    is_velocity: bool = False


LIFT, TWIST = ServoScale(0.005, 0.01, "m"), ServoScale(0.02, 0.05, "m/s or rad/s", True)


def check_following(
    name: str, commands: Floats, states: Floats, scale: ServoScale, rate_hz: float, is_delta: bool
) -> Finding | None:
    """Return a fault, or None if none shows.

    `commands[t]` is taken at `states[t]`, so the least lag of a sound log is one step.
    """
    rows = min(len(commands), len(states))
    check = _check_deltas if is_delta else _check_targets
    result = check(commands[:rows], states[:rows], scale, _lags(rows, rate_hz))
    claim = f"The log does not follow the actions: {name}"
    return result and result._replace(reason=f"{claim} {result.reason}.")


def _correlation(first: Floats, second: Floats) -> float:
    """Return the correlation about zero, over all columns. A constant zero is unrelated to all."""
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.sum(first * second) / lengths) if lengths else 0.0


def _lags(rows: int, rate_hz: float) -> range:
    return range(-2, max(min(round(_LONGEST_LAG_S * rate_hz), rows // 3), 3) + 1)


def _check_deltas(
    commands: Floats, states: Floats, scale: ServoScale, lags: range
) -> Finding | None:
    if np.ptp(states, axis=0).max() < 3 * scale.motion:
        return None
    asked, made = commands - states, np.diff(states, axis=0, prepend=states[:1])
    lag_rows, gain, _ = fit_lag_and_gain(
        partial(delayed, asked),
        made,
        lambda expected, measured: np.sum((expected - measured) ** 2, axis=1),
        lags_rows=range(1, lags.stop),
        gains=None,
    ).best(np.mean)
    if _correlation(delayed(asked, lag_rows), made) < _UNRELATED:
        return Finding(FindingKind.NOT_FOLLOWING, 1, _UNRELATED_MOTION)
    if not _DELTA_GAINS[0] < gain < _DELTA_GAINS[1]:
        return Finding(FindingKind.WRONG_GAIN, 1, f"moves {gain:.2g} times as far as they ask")
    return None


def _check_targets(
    commands: Floats, states: Floats, scale: ServoScale, lags: range
) -> Finding | None:
    moves = np.maximum(commands.std(axis=0), states.std(axis=0)) > scale.motion
    speeds = np.abs(np.diff(states, axis=0)).max(axis=1, initial=0)
    active = np.flatnonzero(speeds > max(scale.motion / 30, np.median(speeds)) / 2)
    if not moves.any() or len(active) < _FEWEST_ROWS:
        return _check_columns(delayed(commands, 1), states, scale)

    def residual(expected: Floats, measured: Floats) -> Floats:
        misses = measured - expected
        misses -= np.median(misses, axis=0)  # a sag is no lag
        return np.asarray(np.abs(misses[active][:, moves]).mean(axis=1))

    fit = fit_lag_and_gain(partial(delayed, commands), states, residual, lags)
    best, causal = fit.best(np.mean), fit.best(np.mean, among=fit.lags_rows >= 1)
    asked, first = delayed(commands, best.lag_rows), int(active[0])
    if finding := _check_columns(asked, states, scale):
        return finding
    if best.misfit < _CLEARLY_BETTER * causal.misfit:
        return Finding(FindingKind.TIME_SHIFT, first, "is where they ask before they ask it")
    correlation = _correlation(*(v - delayed(v, _SMOOTHING_ROWS) for v in (asked, states)))
    if correlation < _UNRELATED and states.std(axis=0).max() > scale.motion:
        return Finding(FindingKind.NOT_FOLLOWING, first, _UNRELATED_MOTION)
    return None


def _check_columns(asked: Floats, states: Floats, scale: ServoScale) -> Finding | None:
    for index in range(states.shape[1]):
        if finding := _check_column(asked[:, index], states[:, index], scale):
            which = f"in its column {index} " if states.shape[1] > 1 else ""
            return finding._replace(reason=which + finding.reason)
    return None


def _check_column(asked: Floats, made: Floats, scale: ServoScale) -> Finding | None:
    off, limit = np.abs(made - asked), max(scale.sag, 0.5 * min(asked.std(), made.std()))
    # A base stands still for most of many episodes.
    counted = off[np.abs(asked) + np.abs(made) > scale.motion] if scale.is_velocity else off
    if counted.size and np.median(counted) > limit:
        reason = f"stays {np.median(counted):.3g} {scale.unit} from them"
        return Finding(FindingKind.NOT_FOLLOWING, int(np.argmax(off > limit)), reason)
    if len(off) >= _FEWEST_ROWS:
        # A slow servo is far from a target that has just jumped.
        least_off = sliding_window_view(off, _FEWEST_ROWS).min(axis=1)
        travel = np.ptp(sliding_window_view(made, _FEWEST_ROWS), axis=1)
        for row in np.flatnonzero(least_off > _FAR_SAGS * scale.sag + 2 * travel)[:1]:
            reason = f"is {least_off[row]:.3g} {scale.unit} or more from them from step {row} on"
            return Finding(FindingKind.NOT_FOLLOWING, int(row), reason)
    is_moving = max(asked.std(), made.std()) > scale.motion
    if is_moving and _correlation(asked - asked.mean(), made - made.mean()) < _OPPOSED:
        return Finding(FindingKind.WRONG_DIRECTION, 1, "moves against them")
    return None
