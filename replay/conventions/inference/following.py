"""How closely each state follows each command, as a target or as a rate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from replay.conventions.inference.slots import Slot, table_of
from replay.core.arrays import Floats, Ints
from replay.core.response import LONGEST_LAG_S, WRAP_RAD, window_rows

_DERIVATIVE = 0.95  # the correlation of a logged velocity with the changes of its position
_MOVING_SHARE = 0.3  # of the motion in a lively episode
_OF_SPAN, _OF_SIZE = 0.2, 0.02  # how far a state may typically stay from its target


class Relation(NamedTuple):
    """How one state moves with one command, at the lag that suits each reading best."""

    as_target: float  # the correlation of their changes
    as_rate: float  # the correlation of the command with the state's changes
    rate_gain: float  # the state's change in one row, for a command of 1
    is_near: bool  # the state stays near the command's value

    @property
    def strength(self) -> float:
        return max(abs(self.as_target), abs(self.as_rate))

    @property
    def is_rate(self) -> bool:
        return abs(self.as_rate) > abs(self.as_target)


def steps_of(values: Floats) -> Floats:
    """Return the change from each row to the next. It is 0 between episodes and at a wrap."""
    steps = np.nan_to_num(np.diff(values, axis=0))
    is_angle = np.nan_to_num(np.abs(values)).max(axis=0) < 2 * np.pi + 0.1
    return np.where(is_angle & (np.abs(steps) > WRAP_RAD), 0, steps)


def correlate(causes: Floats, effects: Floats, ends: Ints, rate_hz: float) -> tuple[Floats, Floats]:
    """Return the correlation at the best lag, and the slope there, as (causes, effects).

    `ends` splits the rows into episodes. Each figure is the median of those in which the cause
    moves, so that a faulty episode does not decide what a column means.
    """
    window = window_rows(rate_hz)
    lags = range(-2 * window, round(LONGEST_LAG_S * rate_hz) + 1, max(window // 3, 1))
    products, cause_lengths, effect_lengths = [], [], []
    for pair in zip(np.split(causes, ends), np.split(effects, ends), strict=True):
        cause, effect = (_summed(steps, window) for steps in pair)
        padded = np.pad(effect, ((2 * window, lags.stop), (0, 0)))
        products.append([cause.T @ padded[2 * window + lag :][: len(cause)] for lag in lags])
        cause_lengths.append(np.linalg.norm(cause, axis=0)[:, None])
        effect_lengths.append(np.linalg.norm(effect, axis=0)[None])
    asked, made = np.array(cause_lengths), np.array(effect_lengths)
    by_lag = np.array(products) / np.maximum(asked * made, 1e-30)[:, None]
    moves = asked > _MOVING_SHARE * np.quantile(asked, 0.75, axis=0)
    best = _merit(np.sum(by_lag * moves[:, None], axis=0)).argmax(axis=0)
    correlations = np.take_along_axis(by_lag, best[None, None], axis=1)[:, 0]
    is_idle = np.broadcast_to(~moves, correlations.shape)
    medians = (
        np.ma.median(np.ma.masked_array(each, is_idle), axis=0).filled(0)
        for each in (correlations, correlations * made / np.maximum(asked, 1e-30))
    )
    return next(medians), next(medians)


def _merit(products: Floats) -> Floats:
    """Prefer a positive one: half a period away, a motion to and fro looks like its negative."""
    return np.maximum(products, -0.9 * products)


def _summed(steps: Floats, window: int) -> Floats:
    sums = np.cumsum(np.pad(steps, ((window, 0), (0, 0))), axis=0)
    return sums[window:] - sums[:-window]


class Relations:
    """The relation of every command with every state."""

    def __init__(self, commands: Sequence[Slot], states: Sequence[Slot], rate_hz: float) -> None:
        self.rate_hz = rate_hz
        self._indices = {s: i for slots in (commands, states) for i, s in enumerate(slots)}
        asked, logged = table_of(commands), table_of(states)
        moved, ends = steps_of(logged), commands[0].episode_ends
        self._as_target, _ = correlate(steps_of(asked), moved, ends, rate_hz)
        rates = np.nan_to_num(asked[:-1] - np.nanmean(asked, axis=0))  # a load adds a constant
        self._as_rate, self._gains = correlate(rates, moved, ends, rate_hz)
        as_velocity, _ = correlate(np.nan_to_num(logged[:-1]), moved, ends, rate_hz)
        np.fill_diagonal(as_velocity, 0)
        self.velocities = {states[i] for i in np.flatnonzero(as_velocity.max(axis=1) > _DERIVATIVE)}
        every = max(len(asked) // 500, 1)
        gaps = np.abs(asked[::every, :, None] - logged[::every, None, :])
        self._typical_gaps = np.median(np.nan_to_num(gaps, nan=np.inf), axis=0)

    def between(self, command: Slot, state: Slot) -> Relation:
        at = self._indices[command], self._indices[state]
        allowed = max(_OF_SPAN * min(command.span, state.span), _OF_SIZE * command.size)
        is_near = bool(self._typical_gaps[at] <= allowed)
        return Relation(self._as_target[at], self._as_rate[at], self._gains[at], is_near)
