"""Faults that leave a tool within tolerance, and show in the paths of its joints."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from replay.checks.lag import delayed, fit_lag_and_gain
from replay.core.arrays import Floats, Ints
from replay.core.check_inputs import ServoArm
from replay.core.findings import Finding, FindingKind

_TURNING_RAD = 0.002  # in a row
_FEWEST_TURNING_ROWS = 6
_MOSTLY = 0.75
_WINDOW_ROWS = 30
_LAGS_ROWS = (12, 8, 6, 4, *np.arange(12, -13, -1) / 4, -4, -6, -8, -12)
_IN_STEP_ROWS = 0.5  # any more is nearer to another row
_GAINS = tuple(1 + np.arange(-10, 11) / 100)
_SAME_GAIN = 0.015
_CLEARLY_BETTER = 0.7  # times the misfit without a lag


@dataclass(frozen=True)
class JointPaths:
    """The logged joints of one arm beside those of the open-loop replay."""

    arm: ServoArm

    @cached_property
    def _speeds_rad(self) -> Floats:
        return np.abs(np.gradient(self.arm.replayed_rad, axis=0)).max(axis=1)

    @cached_property
    def _turning_rad(self) -> float:
        """Return the change in a row that counts as motion. It is less in a slow episode."""
        return float(np.clip(self._speeds_rad.max() / 4, _TURNING_RAD / 10, _TURNING_RAD))

    @cached_property
    def _turning_rows(self) -> Ints:
        return np.flatnonzero(self._speeds_rad > self._turning_rad)

    @property
    def shows_timing(self) -> bool:
        return len(self._turning_rows) >= _FEWEST_TURNING_ROWS

    def findings(self) -> Iterator[Finding]:
        reversals = list(self._reversals())
        yield from reversals
        if self.shows_timing and not reversals:
            yield from self._time_shift()
            yield from self._wrong_gain()

    def _residual_rad(self, expected_rad: Floats, logged_rad: Floats) -> Floats:
        """Return the error on each turning row that friction does not explain.

        Friction makes a joint trail by a constant, and a lag by an amount that grows with speed.
        """
        rows, most_friction_rad = self._turning_rows, self.arm.friction_rad
        speeds = np.gradient(expected_rad, axis=0)[rows]
        direction = np.where(np.abs(speeds) > self._turning_rad, np.sign(speeds), 0)
        behind = (expected_rad - logged_rad)[rows]
        turning = np.ma.masked_where(direction == 0, behind * direction)
        friction = np.clip(np.ma.median(turning, axis=0).filled(0), 0, most_friction_rad)
        # A joint at rest may be stuck anywhere within its friction.
        at_rest = np.maximum(np.abs(behind) - most_friction_rad, 0)
        return np.linalg.norm(np.where(direction, behind - friction * direction, at_rest), axis=1)

    def _time_shift(self) -> Iterator[Finding]:
        """Look at the whole episode, and then at windows of it. A contact moves no median."""
        arm, count = self.arm, len(self._turning_rows)
        replayed = partial(delayed, arm.replayed_rad)
        fit = fit_lag_and_gain(replayed, arm.logged_rad, self._residual_rad, _LAGS_ROWS)
        windows = [(slice(0, count), _CLEARLY_BETTER)]
        for start in range(0, count - _WINDOW_ROWS + 1, _WINDOW_ROWS // 3):
            windows.append((slice(start, start + _WINDOW_ROWS), _CLEARLY_BETTER**3))
        for rows, better in windows:
            lag_rows, _, misfit = fit.best(rows=rows)
            in_step = fit.best(rows=rows, among=np.abs(fit.lags_rows) < _IN_STEP_ROWS).misfit
            is_clear = in_step > _TURNING_RAD / 2 and misfit < better * in_step
            if abs(lag_rows) > _IN_STEP_ROWS and is_clear:
                first = int(self._turning_rows[rows.start])
                yield Finding(
                    FindingKind.TIME_SHIFT,
                    first,
                    f"The actions do not explain the log: from step {first} on, {arm.name} runs "
                    f"about {abs(lag_rows):g} step{'s' if abs(lag_rows) > 1 else ''} "
                    f"{'behind' if lag_rows > 0 else 'ahead of'} them.",
                )
                return

    def _wrong_gain(self) -> Iterator[Finding]:
        arm = self.arm
        replayed = partial(delayed, arm.replayed_rad)
        fit = fit_lag_and_gain(replayed, arm.logged_rad, self._residual_rad, gains=_GAINS)
        best, unscaled = fit.best(), fit.best(among=fit.gains == 1).misfit
        is_clear = unscaled > 2 * _TURNING_RAD and best.misfit < _CLEARLY_BETTER**2 * unscaled
        if abs(best.gain - 1) > _SAME_GAIN and is_clear:
            first = int(self._turning_rows[0])
            yield Finding(
                FindingKind.WRONG_GAIN,
                first,
                f"The actions do not explain the log: from step {first} on, the joints of "
                f"{arm.name} are about {best.gain:.2f} times what they ask.",
            )

    def _reversals(self) -> Iterator[Finding]:
        arm = self.arm
        turns = np.diff(arm.logged_rad, axis=0).T, np.diff(arm.replayed_rad, axis=0).T
        for name, logged_rad, replayed_rad in zip(arm.joint_names, *turns, strict=True):
            steps = np.flatnonzero(np.abs(replayed_rad) > _TURNING_RAD)
            against = steps[logged_rad[steps] / replayed_rad[steps] < -0.5]
            if len(against) >= max(_FEWEST_TURNING_ROWS, _MOSTLY * len(steps)):
                yield Finding(
                    FindingKind.WRONG_DIRECTION,
                    int(against[0]) + 1,
                    f"The actions do not explain the log: {name} turns against them, on "
                    f"{len(against)} of the {len(steps)} steps on which they turn it.",
                )
