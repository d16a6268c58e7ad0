"""Whether one axis follows its commands, and what holds it back where it does not.

Sizes are in multiples of the axis's least motion, which is 0.05 rad for a joint.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from replay.core.arrays import Flags, Floats
from replay.core.findings import Deflection, Finding, FindingKind
from replay.core.response import ENOUGH_TRAVEL, SOUND_GAINS, Axis, Response

_MOST_SAG = 5.0  # how far a load can push a joint that still moves
_MOST_HELD = 15.0  # how far a command can go on past an obstacle
_STILL_SHARE, _MOSTLY_STILL_SHARE = 0.3, 0.7  # of its replay's motion, that a held joint may make
_UNRELATED_GAIN, _PROPORTIONAL = 0.25, 0.9  # the second is a correlation
_THROUGHOUT = 0.9  # of the rows
_TIMES_TOLERANCE = 2.0
_FROZEN_WINDOWS = 15  # three seconds


@dataclass(frozen=True, eq=False)
class AxisResponse:
    response: Response
    index: int

    @property
    def axis(self) -> Axis:
        return self.response.axes[self.index]

    @cached_property
    def _logged(self) -> Floats:
        return self.response.logged[:, self.index].copy()

    @cached_property
    def _replayed(self) -> Floats:
        return self.response.open_loop[:, self.index].copy()

    @cached_property
    def _errors(self) -> Floats:
        return self._logged - self._replayed

    @cached_property
    def _worst(self) -> float:
        return float(np.abs(self._errors).max())

    @cached_property
    def _strays(self) -> Floats:
        """Return how far the axis is from its replay, and from all that was asked of it lately.

        After a large step of its command, a servo is faster or slower than its fit.
        """
        rows = round(2 * self.axis.lag_rows) + self.response.window_rows
        targets = np.r_[np.full(rows, self._logged[0]), self.response.targets[:, self.index]]
        recent = sliding_window_view(targets, rows + 1)
        nearest = np.clip(self._logged, recent.min(axis=1), recent.max(axis=1))
        return np.minimum(np.abs(self._logged - nearest), np.abs(self._errors))

    @property
    def moves(self) -> bool:
        return bool(self.response.travels[self.index] > ENOUGH_TRAVEL)

    @cached_property
    def _stretches(self) -> list[slice]:
        """Return each stretch of rows on which the axis is out of tolerance to one side."""
        if self._worst <= self.axis.tolerance:
            return []
        sides = np.sign(self._errors) * (np.abs(self._errors) > self.axis.tolerance)
        edges = np.r_[0, np.flatnonzero(np.diff(sides)) + 1, len(sides)]
        return [slice(a, b) for a, b in pairwise(edges) if sides[a]]

    def _is_held(self, rows: slice) -> bool:
        """Return whether the axis stands still while its replay goes on, as at an obstacle."""
        axis, window = self.axis, self.response.window_rows
        is_lasting = rows.stop - rows.start > _THROUGHOUT * len(self._logged)
        is_far = np.abs(self._errors[rows]).max() > _MOST_HELD * axis.least_motion
        if not axis.is_gripper and (is_lasting or is_far):
            return False
        # The error has to come from the replay's leaving, and not from the joint's.
        around = slice(max(rows.start - window, 0), rows.stop)
        made, asked = (
            np.ptp(self._logged[max(rows.start - 1, 0) : rows.stop]),
            np.ptp(self._replayed[around]),
        )
        is_still = np.abs(np.diff(self._logged[around])) < axis.least_motion / (4 * window)
        return bool(made < asked * (_MOSTLY_STILL_SHARE if is_still.mean() > 0.5 else _STILL_SHARE))

    @cached_property
    def _is_free(self) -> Flags:
        is_free = np.ones(len(self._logged), bool)
        for rows in filter(self._is_held, self._stretches):
            is_free[rows] = False
        return is_free

    @property
    def slope(self) -> float:
        """Return how far the axis moves where nothing holds it, as a multiple of its replay."""
        (low, high), least = self.axis.stops, self.axis.least_motion
        rows = self._is_free & (self._logged > low + least) & (self._logged < high - least)
        replayed = self._replayed[rows] - (self._replayed[rows].mean() if rows.any() else 0)
        power = replayed @ replayed
        return float(replayed @ self._logged[rows] / power) if power else 1.0

    def fault(self) -> Finding | None:
        """Return the first thing about the axis that no stop and no load explains."""
        if self._worst <= min(self.axis.tolerance, ENOUGH_TRAVEL * self.axis.least_motion / 2):
            return None
        for find in (
            self._standing_still,
            self._not_updated,
            self._wrong_gain,
            self._jump,
            self._far_off,
            self._no_copy,
        ):
            if found := find():
                return found._replace(reason=f"{self.axis.name} {found.reason}")
        return None

    @property
    def _first_departure(self) -> int:
        return int(self._stretches[0].start) if self._stretches else 1

    def _range(self, values: Floats) -> str:
        unit = self.axis.unit
        if unit.number(values.min()) == unit.number(values.max()):
            return f"stays at {unit.amount(values.min())}"
        return f"goes from {unit.number(values.min())} to {unit.amount(values.max())}"

    def _standing_still(self) -> Finding | None:
        """Find a state that stays put while it is commanded to move, and the reverse."""
        axis, asked, made = self.axis, np.ptp(self._replayed), np.ptp(self._logged)
        # An object can keep a gripper from moving for a whole episode, but not to the last digit.
        is_stuck = self.moves and made <= (0 if axis.is_gripper else asked / 10)
        targets = self.response.targets[:, self.index]
        most = (ENOUGH_TRAVEL if axis.is_gripper else _MOST_SAG) * axis.least_motion
        is_unasked = np.ptp(targets) < made / 10 and np.ptp(self._errors) > most
        if not is_stuck and not is_unasked:
            return None
        commands = self.response.commands[:, self.index]
        command = "the sum of its commands" if axis.is_summed else "its command"
        reason = f"{self._range(self._logged)}, while {command} {self._range(commands)}"
        return Finding(FindingKind.NOT_FOLLOWING, self._first_departure, reason)

    def _not_updated(self) -> Finding | None:
        """Find a reading that stays the same to the last digit, whichever way it is pushed."""
        axis, changes = self.axis, np.flatnonzero(np.diff(self._logged)) + 1
        edges = np.r_[0, changes, len(self._logged)]
        for run in np.flatnonzero(np.diff(edges) > _FROZEN_WINDOWS * self.response.window_rows):
            start, stop = edges[run : run + 2]
            errors = self._errors[start:stop] / axis.least_motion
            is_pushed_both_ways = min(errors.max(), -errors.min()) > ENOUGH_TRAVEL
            never_recovers = stop == len(self._logged) and np.ptp(errors) > _MOST_SAG
            if (is_pushed_both_ways or never_recovers) and not (axis.is_gripper or axis.is_summed):
                reason = (
                    f"reads exactly {axis.unit.amount(self._logged[start])} from step {start} to "
                    f"step {stop - 1}, while its command "
                    f"{self._range(self.response.commands[start:stop, self.index])}"
                )
                return Finding(FindingKind.STALE_ROWS, int(start), reason)
        return None

    def _wrong_gain(self) -> Finding | None:
        window, axis = self.response.window_rows, self.axis
        # Being held explains no motion against the commands, and a gripper is judged by no other.
        is_free = (self._is_free[window:] & self._is_free[:-window]) | axis.is_gripper
        is_free[: window + round(axis.lag_rows)] = False  # the replay may still be on its way
        asked, made = ((v[window:] - v[:-window])[is_free] for v in (self._replayed, self._logged))
        travel = np.ptp(self._replayed[window:][is_free]) if is_free.any() else 0
        if not self.moves or travel < ENOUGH_TRAVEL * axis.least_motion:
            return None
        gain = asked @ made / max(asked @ asked, 1e-30)
        correlation = asked @ made / max(np.linalg.norm(asked) * np.linalg.norm(made), 1e-30)
        step = self._first_departure
        # A joint that loads push about shows its direction only in a larger motion.
        is_clear = travel > ENOUGH_TRAVEL * axis.tolerance
        if correlation < (-0.5 if is_clear else -_PROPORTIONAL):
            return Finding(FindingKind.WRONG_DIRECTION, step, "moves against its commands")
        if axis.is_gripper:
            is_lively = np.ptp(self._logged) > _MOST_SAG * axis.least_motion
            is_unrelated = is_lively and correlation < _UNRELATED_GAIN / 2
            if is_unrelated and axis.channel.kind == "gripper_units":
                return Finding(
                    FindingKind.NOT_FOLLOWING, step, "moves, but not when it is asked to"
                )
            return None
        # The share of a delta that a servo covers depends on its speed.
        low, high = np.power(SOUND_GAINS, 2 if axis.is_summed else 1)
        if correlation > _PROPORTIONAL and not low < gain < high:
            return Finding(FindingKind.WRONG_GAIN, step, f"moves {gain:.2g} times as far as asked")
        if is_clear and min(gain, correlation) < _UNRELATED_GAIN:
            return Finding(FindingKind.NOT_FOLLOWING, step, "does not move the way that is asked")
        return None

    def _jump(self) -> Finding | None:
        """Find a step that the servo does not take. One that is let go may spring back, though."""
        axis = self.axis
        limit = _TIMES_TOLERANCE * max(axis.tolerance, axis.least_motion)
        if axis.is_gripper or self._worst < limit:
            return None
        misses = np.abs(self._logged - self.response.one_step[:, self.index])[1:]
        growth = np.abs(np.diff(self._errors)) if axis.is_summed else np.diff(np.abs(self._errors))
        moved = np.abs(np.diff(self._logged))
        strays = 2 * np.maximum(self._strays[:-1], self._strays[1:])
        for row in np.flatnonzero(np.min([misses, growth, moved, strays], axis=0) > limit)[:1]:
            reason = f"jumps by {axis.unit.amount(moved[row])} at step {row + 1}"
            return Finding(FindingKind.JUMP, int(row) + 1, reason)
        return None

    def _far_off(self) -> Finding | None:
        """Find an error that is larger than a load makes, or that is there all the time."""
        axis = self.axis
        if axis.is_summed or axis.is_gripper:
            return None
        limit = max(_MOST_SAG * axis.least_motion, _TIMES_TOLERANCE * axis.tolerance)
        for rows in (rows for rows in self._stretches if self._is_free[rows.start]):
            errors = np.abs(self._errors[rows])
            if len(errors) > _THROUGHOUT * len(self._errors) and errors.min() > axis.least_motion:
                gaps = np.abs(self._logged - self.response.commands[:, self.index])
                reason = f"stays {axis.unit.amount(np.median(gaps))} from its commands"
                return Finding(FindingKind.NOT_FOLLOWING, int(rows.start), reason)
            if self._strays[rows].max() > limit:
                reason = (
                    f"gets {axis.unit.amount(errors.max())} from its replay from step "
                    f"{rows.start} on, which is more than a load explains"
                )
                return Finding(FindingKind.NOT_FOLLOWING, int(rows.start), reason)
        return None

    def _no_copy(self) -> Finding | None:
        """Find a departure where the other episodes' commands are copies, which no load moves."""
        if self.axis.copied_row is None or self.axis.is_gripper or not self._stretches:
            return None
        reason = (
            f"gets {self.axis.unit.amount(self._worst)} from its commands, which elsewhere in the "
            "dataset are a copy of it"
        )
        return Finding(FindingKind.CONTRADICTION, self._first_departure, reason)

    def deflections(self) -> Iterator[Deflection]:
        """Yield each stop that the axis is pressed against, or else its largest departure."""
        axis, amount = self.axis, self.axis.unit.amount
        targets = self.response.targets[:, self.index]
        for sign, stop in zip((-1, 1), axis.stops, strict=True):
            if np.isfinite(stop) and (is_past := sign * (targets - stop) > axis.least_motion).any():
                furthest = sign * (sign * self.response.commands[is_past, self.index]).max()
                reason = (
                    f"{axis.name} meets a stop at {amount(stop)}, while its command goes on to "
                    f"{axis.unit.number(furthest)}"
                )
                yield Deflection(int(is_past.argmax()), reason, is_stop=True)
                return
        if not self._stretches:
            return
        rows = max(self._stretches, key=lambda rows: np.abs(self._errors[rows]).max())
        if axis.is_summed:
            reason = f"the errors of {axis.name} in single steps add up to {amount(self._worst)}"
        elif self._is_held(rows):
            reason = (
                f"something holds {axis.name} at {amount(np.median(self._logged[rows]))} from step "
                f"{rows.start} on, up to {amount(self._worst)} from its replay"
            )
        else:
            reason = (
                f"a load may push {axis.name} off its replay from step {rows.start} on, by up to "
                f"{amount(self._worst)}"
            )
        yield Deflection(self._first_departure, reason)
