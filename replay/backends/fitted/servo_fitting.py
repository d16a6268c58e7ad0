"""Fitting one axis's servo to some episodes.

The fit is kept sound: an arm's gain is 1, its offset is small, and no state leads its command. So a
fault that all episodes share is not absorbed, and shows in each replay.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.optimize import least_squares

from replay.backends.fitted.axes import CommandedAxis
from replay.backends.fitted.response_fit import ServoFit
from replay.backends.fitted.response_replay import dynamics_of
from replay.backends.fitted.servo import Dynamics, follow
from replay.core.arrays import Floats
from replay.core.response import DELTA_GAINS, LONGEST_LAG_S, SOUND_GAINS, lag_between, window_rows

Stops = tuple[float, float]
NO_STOPS = (-np.inf, np.inf)
MOST_OFFSET = 3.0  # this and the next three are in multiples of the axis's least motion
_ENOUGH_MOTION, _LOSS_SCALE = 2.0, 0.1
_MOST_PAST_STOP = 25.0
_FITTED_ROWS = 1200
_FOLLOWING, _PROPORTIONAL = 0.5, 0.9  # correlations
_STARTS = ((0.8, 0.2), (0.3, 0.5))  # the delay's share of the whole lag, and the momentum
_BETTER = 0.9  # the share of the cost below which a speed limit is kept


class AxisSample:
    """One axis in several episodes, joined end to end."""

    def __init__(self, pieces: Sequence[CommandedAxis], least_motion: float, rate_hz: float):
        self._pieces, self._axis, self._least = pieces, pieces[0], least_motion
        self._window, self._reach = window_rows(rate_hz), round(LONGEST_LAG_S * rate_hz)
        self._logged = np.concatenate([piece.logged for piece in pieces])
        self._commands = np.concatenate([piece.commands for piece in pieces])
        self._starts = np.cumsum([0, *(len(piece.logged) for piece in pieces)])

    def _continuous(self, values: Floats) -> Floats:
        """Return the values without the jumps from one episode to the next."""
        steps = np.diff(values, prepend=values[0])
        steps[self._starts[:-1]] = 0
        return np.cumsum(steps)

    def _changes(self, values: Floats) -> Floats:
        continuous = self._continuous(values)
        return continuous[self._window :] - continuous[: -self._window]

    @cached_property
    def _lag(self) -> tuple[float, float]:
        """Return the whole lag and the correlation there, which is negative if it is reversed."""
        asked, made = (self._continuous(v)[:, None] for v in (self._commands, self._logged))
        (lag, along), (reversed_lag, against) = (
            lag_between(sign * asked, made, self._window, self._reach) for sign in (1, -1)
        )
        return (lag, along) if along > 0.9 * against else (reversed_lag, -against)

    def _delayed_commands(self) -> Floats:
        return np.roll(self._commands, max(round(self._lag[0]), 0))

    def own_gain(self) -> float | None:
        """Return the gain of a gripper whose commands are in another unit, or else None."""
        if not self._axis.is_gripper or self._axis.is_summed:
            return None
        asked, made = self._delayed_commands(), self._logged
        asked_span, made_span = (np.ptp(np.quantile(v, (0.002, 0.998))) for v in (asked, made))
        if not asked_span or not made_span:
            return None
        gain = float(np.copysign(made_span / asked_span, self._lag[1]))
        scaled = made - gain * asked
        # An object keeps a gripper from closing, so the rows on which it is free decide.
        as_stated = np.quantile(np.abs(made - asked), 0.3)
        is_stated = as_stated <= np.quantile(np.abs(scaled - np.median(scaled)), 0.3) + self._least
        is_equal = np.quantile(np.abs(made - asked), 0.98) < self._least < asked_span / 2
        return None if is_stated and (is_equal or 0.3 < gain < SOUND_GAINS[1]) else gain

    def stops(self) -> Stops:
        """Return where the state stands still at an end of its range while its command goes on."""
        follows = np.ptp(self._logged) > _ENOUGH_MOTION * self._least and self._lag[1] > 0
        if self._axis.is_summed or not follows:
            return NO_STOPS
        stops = []
        for sign in (-1, 1):
            asked, made = sign * self._delayed_commands(), sign * self._logged
            end = np.quantile(made, 0.999)
            presses = (asked > end + self._least) & (made > end - self._least)
            is_stop = presses.sum() > self._window and (
                made[presses].std() < asked[presses].std() / 4 + self._least / 10
            )
            # No leader goes on for that far while its follower stands still.
            is_stop &= self._axis.is_gripper or asked.max() < end + _MOST_PAST_STOP * self._least
            stops.append(sign * float(np.median(made[presses]) if is_stop else np.inf))
        return stops[0], stops[1]

    def _replay(self, servo: ServoFit, gain: float, offset: float) -> Floats:
        targets = np.concatenate([piece.targets(gain, offset) for piece in self._pieces])
        dynamics = dynamics_of(servo, NO_STOPS)
        replayed: Floats = follow(dynamics, targets, self._logged, self._starts, False)
        return replayed

    def gain(self, servo: ServoFit | None = None) -> float:
        """Return the gain of deltas or velocities. One that no sound robot has is not fitted."""
        if not self._axis.is_summed:
            return 1.0
        servo = servo or ServoFit(delay_rows=max(self._lag[0], 0))
        asked = self._changes(self._replay(servo.model_copy(update={"top_speed": None}), 1, 0))
        gain = float(asked @ self._changes(self._logged) / max(float(asked @ asked), 1e-30))
        low, high = SOUND_GAINS if self._axis.command.was_velocity else DELTA_GAINS
        return gain if low < gain < high or (self._axis.is_gripper and gain) else 1.0

    def offset(self, servo: ServoFit, stops: Stops, is_free: bool) -> float:
        if self._axis.is_summed:
            return 0.0
        errors = self._logged - servo.gain * np.roll(
            self._commands, round(servo.delay_rows + servo.lag_rows)
        )
        if is_free:  # the two ranges are laid over each other
            ends = [np.quantile(v, (0.002, 0.998)) for v in (self._logged, self._commands)]
            return float(ends[0].mean() - servo.gain * ends[1].mean())
        is_clear = (self._logged > stops[0] + self._least) & (self._logged < stops[1] - self._least)
        errors = errors[is_clear] if is_clear.any() else errors
        if self._axis.is_gripper:  # it may hold an object for most of the time
            errors = errors[np.abs(errors) <= np.median(np.abs(errors))]
            return float(np.median(errors))
        # One that is large, or far from constant, is a fault's.
        offset = float(np.median(errors))
        is_steady = np.median(np.abs(errors - offset)) < self._least
        return offset if is_steady and abs(offset) < MOST_OFFSET * self._least else 0.0

    def _targets_to_fit(self, servo: ServoFit, stops: Stops, is_free: bool) -> tuple[Floats, Stops]:
        """Return the targets and the stops. A wrong sign or scale must not bend the dynamics."""
        gain, offset = servo.gain, self.offset(servo, stops, is_free)
        made, asked = (np.linalg.norm(self._changes(v)) for v in (self._logged, self._commands))
        measured = float(np.copysign(made / asked, self._lag[1]))
        if (
            not is_free
            and not SOUND_GAINS[0] < measured / gain < SOUND_GAINS[1]
            and abs(self._lag[1]) > _PROPORTIONAL
        ):
            gain, stops = measured, NO_STOPS
            offset = float(np.median(self._logged - gain * self._delayed_commands()))
        return np.concatenate([piece.targets(gain, offset) for piece in self._pieces]), stops

    @cached_property
    def top_speed(self) -> float:
        return float(np.quantile(np.abs(self._changes(self._logged)), 0.998)) / self._window

    def servo(self, gain: float, stops: Stops, is_free: bool, top_speed: float) -> ServoFit | None:
        """Fit the dynamics, or return None if the axis is not seen to follow its commands."""
        travel = max(np.ptp(piece.logged) for piece in self._pieces)
        if travel < _ENOUGH_MOTION * self._least or abs(self._lag[1]) < _FOLLOWING:
            return None
        if self._lag[0] < -1:  # no servo leads its commands, so it gets the quickest sound one
            return ServoFit(gain=gain)
        lag = float(np.clip(self._lag[0], 0.1, self._reach))
        targets, stops = self._targets_to_fit(ServoFit(gain=gain, delay_rows=lag), stops, is_free)
        activity = np.abs(self._changes(self._logged))
        rows = np.flatnonzero(activity >= np.median(activity))
        rows = rows[:: max(len(rows) // _FITTED_ROWS, 1)]
        # A change that spans two episodes means nothing.
        episodes = np.searchsorted(self._starts, [rows, rows + self._window], "right")
        rows = rows[episodes[0] == episodes[1]]
        if len(rows) < self._window:
            return None

        def dynamics(x: Floats, top_speed: float = np.inf) -> Dynamics:
            delay = x[0] * x[1]
            return Dynamics(delay, x[0] - delay, x[2], x[3] * self._least, top_speed, *stops)

        def residuals(x: Floats, top_speed: float = np.inf) -> Floats:
            replayed = follow(dynamics(x, top_speed), targets, self._logged, self._starts, False)
            errors = (self._logged - replayed) / (_LOSS_SCALE * self._least)
            changes: Floats = errors[rows + self._window] - errors[rows]
            return changes

        def solved(start: Sequence[float], top_speed: float = np.inf) -> tuple[float, list[float]]:
            bounds = (0, 0, 0, 0), (2 * self._reach, 1, 0.95, 0.5)
            options = {"loss": "cauchy", "x_scale": (1 + lag / 5, 0.3, 0.3, 0.1), "ftol": 1e-3}
            fit = least_squares(
                residuals, start, bounds=bounds, max_nfev=20, args=(top_speed,), **options
            )
            return fit.cost, fit.x.tolist()

        cost, best = min(solved((lag, *start, 0.02)) for start in _STARTS)
        limited_cost, limited = solved(best, top_speed) if top_speed else (np.inf, best)
        is_limited = limited_cost < _BETTER * cost
        fitted = dynamics(np.array(limited if is_limited else best))
        return ServoFit(
            gain=gain,
            delay_rows=fitted.delay,
            lag_rows=max(fitted.lag, 0),
            momentum=fitted.momentum,
            deadband=fitted.deadband,
            top_speed=top_speed if is_limited else None,
        )
