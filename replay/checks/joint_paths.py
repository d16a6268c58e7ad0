"""Faults that leave a tool within tolerance, and show in the course of its joints."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from replay.core.arrays import Floats, Ints
from replay.core.findings import Finding

_TURNING_RAD = 0.002  # in a row
_FEWEST_TURNING_ROWS = 6
_MOSTLY = 0.75
_STRETCH_ROWS = 30
_SHIFTS_ROWS = np.array([-12, -8, -6, -4, *np.arange(-12, 13) / 4, 4, 6, 8, 12])
_IN_STEP_ROWS = 0.5  # any more is nearer to another row
_GAINS = 1 + np.arange(-10, 11) / 100
_SAME_GAIN = 0.015
_CLEARLY_BETTER = 0.7  # times the misfit in step


@dataclass(frozen=True)
class JointPaths:
    arm: str
    names: list[str]
    logged_rad: Floats  # (rows, joints), measured or solved from the tool's pose
    replayed_rad: Floats
    stuck_rad: Floats  # (joints,): how far friction can keep each behind its target

    @cached_property
    def _speeds_rad(self) -> Floats:
        return np.abs(np.gradient(self.replayed_rad, axis=0)).max(axis=1)

    @cached_property
    def _turning_rad(self) -> float:
        """What counts as motion in a row. A slow episode has its own measure."""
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
            yield from self._shift()
            yield from self._scale()

    def _misses_rad(self, lead_rows: float = 0, gain: float = 1) -> Floats:
        """By turning row, if the log ran that far ahead.

        Friction trails by a constant, and a shift by the speed.
        """
        rows, every = self._turning_rows, np.arange(len(self.logged_rad))
        expected = np.array([np.interp(every + lead_rows, every, q) for q in self.replayed_rad.T]).T
        speeds = np.gradient(expected, axis=0)[rows]
        direction = np.where(np.abs(speeds) > self._turning_rad, np.sign(speeds), 0)
        behind = (gain * expected - self.logged_rad)[rows]
        turning = np.ma.masked_where(direction == 0, behind * direction)
        friction = np.clip(np.ma.median(turning, axis=0).filled(0), 0, self.stuck_rad)
        # A joint at rest may be stuck anywhere within its friction.
        at_rest = np.maximum(np.abs(behind) - self.stuck_rad, 0)
        return np.linalg.norm(np.where(direction, behind - friction * direction, at_rest), axis=1)

    def _shift(self) -> Iterator[Finding]:
        """Over the whole episode, and over stretches of it. A contact moves no median."""
        misses_rad, count = (
            np.array([self._misses_rad(s) for s in _SHIFTS_ROWS]),
            len(self._turning_rows),
        )
        stretches = [(slice(0, count), _CLEARLY_BETTER)]
        for start in range(0, count - _STRETCH_ROWS + 1, _STRETCH_ROWS // 3):
            stretches.append((slice(start, start + _STRETCH_ROWS), _CLEARLY_BETTER**3))
        for own, better in stretches:
            misfits = np.median(misses_rad[:, own], axis=1)
            lead = float(_SHIFTS_ROWS[misfits.argmin()])
            in_step = misfits[np.abs(_SHIFTS_ROWS) < _IN_STEP_ROWS].min()
            is_clear = in_step > _TURNING_RAD / 2 and misfits.min() < better * in_step
            if abs(lead) > _IN_STEP_ROWS and is_clear:
                first = int(self._turning_rows[own.start])
                yield Finding(
                    first,
                    f"The actions do not explain the log: from step {first} on, {self.arm} runs "
                    f"about {abs(lead):g} step{'s' * (abs(lead) > 1)} "
                    f"{'ahead of' if lead > 0 else 'behind'} them.",
                )
                return

    def _scale(self) -> Iterator[Finding]:
        misfits = np.array([np.median(self._misses_rad(gain=gain)) for gain in _GAINS])
        gain, as_asked = _GAINS[misfits.argmin()], np.median(self._misses_rad())
        is_clear = as_asked > 2 * _TURNING_RAD and misfits.min() < _CLEARLY_BETTER**2 * as_asked
        if abs(gain - 1) > _SAME_GAIN and is_clear:
            first = int(self._turning_rows[0])
            yield Finding(
                first,
                f"The actions do not explain the log: from step {first} on, the joints of "
                f"{self.arm} are about {gain:.2f} times what they ask.",
            )

    def _reversals(self) -> Iterator[Finding]:
        turns = np.diff(self.logged_rad, axis=0).T, np.diff(self.replayed_rad, axis=0).T
        for name, made_rad, meant_rad in zip(self.names, *turns, strict=True):
            steps = np.flatnonzero(np.abs(meant_rad) > _TURNING_RAD)
            against = steps[made_rad[steps] / meant_rad[steps] < -0.5]
            if len(against) >= max(_FEWEST_TURNING_ROWS, _MOSTLY * len(steps)):
                yield Finding(
                    int(against[0]) + 1,
                    f"The actions do not explain the log: {name} turns against them, on "
                    f"{len(against)} of the {len(steps)} steps on which they turn it.",
                )
