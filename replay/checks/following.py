"""Whether a state follows its commands, for a servo of which nothing is known."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from replay.core.arrays import Floats
from replay.core.findings import Finding

_LONGEST_LAG_S = 0.6
_FEWEST_ROWS = 8
_CLEARLY_BETTER = 0.7
_OPPOSED, _UNRELATED, _ALIGNED = -0.5, 0.3, 0.8  # correlations
_FAR_SAGS = 3.0
_DELTA_GAINS = (0.1, 1.3)  # the share of a delta that a servo covers in its step
_SMOOTHING_ROWS = 4


class Scale(NamedTuple):
    """In a quantity's own unit."""

    motion: float  # less than this is standing still
    sag: float  # a sound servo can stay this far from its target, under load
    unit: str


JOINT, LIFT = Scale(0.03, 0.15, "rad"), Scale(0.005, 0.01, "m")
TOOL, TWIST = Scale(0.01, 0.05, "m"), Scale(0.02, 0.05, "m/s or rad/s")


class Following(NamedTuple):
    lag_steps: int | None = None  # only where the state is seen to follow
    fault: tuple[int, str] | None = None


def following(
    name: str, commands: Floats, states: Floats, scale: Scale, rate_hz: float, is_delta: bool
) -> tuple[int | None, Finding | None]:
    """`commands[t]` is taken at `states[t]`, so the least lag of a sound log is one step."""
    rows = min(len(commands), len(states))
    commands, states = commands[:rows], states[:rows]
    lag, fault = (_of_deltas if is_delta else _of_targets)(commands, states, scale, rate_hz)
    if fault is None:
        return lag, None
    return None, Finding(fault[0], f"The log does not follow the actions: {name} {fault[1]}.")


def _correlation(first: Floats, second: Floats) -> float:
    """About zero, and over all columns at once. What never changes is unrelated to anything."""
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.sum(first * second) / lengths) if lengths else 0.0


def _delayed(values: Floats, lag: int) -> Floats:
    return values[np.clip(np.arange(len(values)) - lag, 0, len(values) - 1)]


def _lags(rows: int, rate_hz: float) -> range:
    return range(-2, max(min(round(_LONGEST_LAG_S * rate_hz), rows // 3), 3) + 1)


def _of_deltas(commands: Floats, states: Floats, scale: Scale, rate_hz: float) -> Following:
    if np.ptp(states, axis=0).max() < 3 * scale.motion:
        return Following()
    asked, made = commands - states, np.diff(states, axis=0, prepend=states[:1])
    lags = [lag for lag in _lags(len(states), rate_hz) if lag > 0]
    lag = max(lags, key=lambda lag: _correlation(_delayed(asked, lag), made))
    asked = _delayed(asked, lag)
    if (correlation := _correlation(asked, made)) < _UNRELATED:
        return Following(fault=(1, "does not move the way that they ask"))
    if not _DELTA_GAINS[0] < (gain := np.sum(asked * made) / np.sum(asked**2)) < _DELTA_GAINS[1]:
        return Following(fault=(1, f"moves {gain:.2g} times as far as they ask"))
    return Following(lag if correlation > _ALIGNED else None)


def _of_targets(commands: Floats, states: Floats, scale: Scale, rate_hz: float) -> Following:
    moves = np.maximum(commands.std(axis=0), states.std(axis=0)) > scale.motion
    speeds = np.abs(np.diff(states, axis=0)).max(axis=1, initial=0)
    active = np.flatnonzero(speeds > max(scale.motion / 30, np.median(speeds)) / 2)
    lag, misfits = 1, {}
    if moves.any() and len(active) >= _FEWEST_ROWS:
        for other in _lags(len(states), rate_hz):
            misses = states - _delayed(commands, other)
            misses -= np.median(misses, axis=0)  # a sag is no lag
            misfits[other] = np.abs(misses[active][:, moves]).mean()
        lag = min(misfits, key=misfits.__getitem__)

    asked = _delayed(commands, lag)
    for column, own in enumerate(zip(asked.T, states.T, strict=True)):
        if fault := _column_fault(own[0], own[1], scale):
            which = f"in its column {column} " * (states.shape[1] > 1)
            return Following(fault=(fault[0], which + fault[1]))
    if lag < 1 and misfits[lag] < _CLEARLY_BETTER * min(m for k, m in misfits.items() if k >= 1):
        return Following(fault=(int(active[0]), "is where they ask before they ask it"))
    if not misfits:
        return Following()
    changes = (values - _delayed(values, _SMOOTHING_ROWS) for values in (asked, states))
    correlation = _correlation(*changes)
    if correlation < _UNRELATED and states.std(axis=0).max() > scale.motion:
        return Following(fault=(int(active[0]), "does not move the way that they ask"))
    return Following(max(lag, 1) if correlation > _ALIGNED else None)


def _column_fault(asked: Floats, made: Floats, scale: Scale) -> tuple[int, str] | None:
    off, bar = np.abs(made - asked), max(scale.sag, 0.5 * min(asked.std(), made.std()))
    # A base stands still for most of many episodes.
    own = off[np.abs(asked) + np.abs(made) > scale.motion] if scale is TWIST else off
    if own.size and np.median(own) > bar:
        return int(np.argmax(off > bar)), f"stays {np.median(own):.3g} {scale.unit} from them"
    if len(off) >= _FEWEST_ROWS:
        # A slow servo is far from a target that has just jumped.
        stays = sliding_window_view(off, _FEWEST_ROWS).min(axis=1)
        closes = np.ptp(sliding_window_view(made, _FEWEST_ROWS), axis=1)
        for row in np.flatnonzero(stays > _FAR_SAGS * scale.sag + 2 * closes)[:1]:
            return int(
                row
            ), f"is {stays[row]:.3g} {scale.unit} or more from them from step {row} on"
    is_telling = max(asked.std(), made.std()) > scale.motion
    if is_telling and _correlation(asked - asked.mean(), made - made.mean()) < _OPPOSED:
        return 1, "moves against them"
    return None
