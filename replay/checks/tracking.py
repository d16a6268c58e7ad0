"""Judging an arm that another engine moved, where no step can be exact.

A servo pulls every error back, so a replay does not drift from such a log by itself. What a sound
log may still do is stick in its joints, and be held back by something that is not logged.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from replay.checks.contacts import Event
from replay.core.arrays import Flags, Floats
from replay.core.channels import (
    Channel,
    Errors,
    Measurements,
    errors_between,
    largest_nearby,
    motion,
)
from replay.core.findings import Finding

_KINDS = ("eef_position_mm", "eef_rotation_deg")
_UNEVEN_ROWS = 0.25  # of a row's motion, for the path between two rows, which is not logged
_MOVING_MM = 1.0  # in a row
_STALLED_SHARE = 0.75  # as on a wall that is met at 30 degrees or more
_GRAZING_ROWS = 5
_GRIPPING = 0.1  # of the gripper's travel
_AWAY_MM = 50.0  # from the start, before there is anything to meet
_ARRIVED_SHARE = 0.25  # of the tolerance
# In the unit of each channel: how far contact can hold a stiff servo off, and how fast.
_MOST_HELD = {"mm": 70.0, "deg": 20.0}
_MOST_HELD_A_STEP = {"mm": 20.0, "deg": 5.0}
_STEP_BAR = {"mm": 4.0, "deg": 1.5}
_WRIST_LEVER_MM = 200.0  # by which a hand that is stopped turns instead


@dataclass(frozen=True)
class Tracking:
    arm: str
    logged: Measurements
    replayed: Measurements  # in open loop, with as many rows
    of_targets: Measurements  # by forward kinematics of the logged targets
    tolerances: Mapping[str, float]
    stuck: Mapping[str, Floats]  # by kind and row: how far friction can keep the tool off
    opening: Floats  # by row, as commanded: 0 is closed and 1 open
    within_reach: Flags  # by row: whether anything unlogged can be there

    @cached_property
    def _logged(self) -> Measurements:
        return {Channel(kind, self.arm): self.logged[Channel(kind, self.arm)] for kind in _KINDS}

    @cached_property
    def _errors(self) -> Errors:
        return errors_between(self._logged, self.replayed)

    def _motion(self, channel: Channel) -> Floats:
        return largest_nearby(motion(channel, self.replayed[channel]))

    @cached_property
    def _contact_row(self) -> int:
        """The first on which the arm may touch something: it grips, or it stops short."""
        tool = Channel("eef_position_mm", self.arm)
        paths_mm = logged_mm, replayed_mm = 1000 * self.logged[tool], 1000 * self.replayed[tool]
        made_mm, meant_mm = (np.diff(path, axis=0, prepend=path[:1]) for path in paths_mm)
        length_mm = np.linalg.norm(meant_mm, axis=1)
        # A servo takes several rows to catch up, so a stall shows on the next row too.
        gap_mm = replayed_mm - logged_mm
        now, then = (np.sum(g * meant_mm, axis=1) for g in (gap_mm, np.r_[gap_mm[1:], gap_mm[-1:]]))
        stalls = (
            (length_mm > _MOVING_MM)
            & (np.sum(made_mm * meant_mm, axis=1) < _STALLED_SHARE * length_mm**2)
            & (np.linalg.norm(made_mm, axis=1) < length_mm)
            & (now > _MOVING_MM * length_mm)
            & (then > now / 2)
        )
        is_away = np.linalg.norm(logged_mm - logged_mm[0], axis=1) > _AWAY_MM
        grips = self.opening < np.maximum.accumulate(self.opening * is_away) - _GRIPPING
        # On a curved path a hand grazes before it stalls.
        for _ in range(_GRAZING_ROWS):
            stalls[:-1] |= stalls[1:] & (np.diff(self._errors[tool]) > 0)
        may_touch = self.within_reach & is_away & (stalls | grips)
        return int(may_touch.argmax()) if may_touch.any() else len(may_touch)

    def event(self) -> Event | None:
        """What can take a sound log out of tolerance, if anything."""
        end = self._contact_row
        out = np.any([e[:end] > self.tolerances[c.kind] for c, e in self._errors.items()], axis=0)
        if out.any():
            return Event(int(out.argmax()), (self.arm, "the recorder's joint friction"), "felt")
        return Event.unlogged(end, self.arm) if end < len(self.opening) else None

    @cached_property
    def _off_targets(self) -> Errors:
        return errors_between(self._logged, self.of_targets)

    @property
    def is_on_its_targets(self) -> bool:
        return all(e.max() < self.tolerances[c.kind] / 1000 for c, e in self._off_targets.items())

    def strays(self) -> Iterator[Finding]:
        """A recorder whose arm is nearer its targets than ours has only the stiffer servo."""
        errors = {c: np.minimum(e, self._off_targets[c]) for c, e in self._errors.items()}
        return self._beyond_bars(errors, "The actions do not explain the log", "they")

    def contradicts(self) -> Iterator[Finding]:
        """By forward kinematics alone, on the rows where the servo has had time to arrive."""
        transit = errors_between({c: self.of_targets[c] for c in self._logged}, self.replayed)
        has_arrived = np.all(
            [e < _ARRIVED_SHARE * self.tolerances[c.kind] for c, e in transit.items()], axis=0
        )
        errors = {channel: own * has_arrived for channel, own in self._off_targets.items()}
        return self._beyond_bars(errors, "The log contradicts itself", "its joint targets")

    def _beyond_bars(self, by_channel: Errors, verdict: str, source: str) -> Iterator[Finding]:
        is_free = np.arange(len(self.opening)) < self._contact_row
        for channel, errors in by_channel.items():
            tolerance = self.tolerances[channel.kind]
            free = self.stuck[channel.kind] + _UNEVEN_ROWS * self._motion(channel)
            bars = np.maximum(tolerance, free) + ~is_free * _MOST_HELD[channel.unit]
            for row in np.flatnonzero(errors > bars)[:1]:
                why = "before any contact" if is_free[row] else "more than a contact explains"
                yield Finding(
                    int(row),
                    f"{verdict}: at step {row}, {channel} is {channel.amount(errors[row])} from "
                    f"where {source} put it, {why}, and it gets to {channel.amount(errors.max())}.",
                )

    def jumps(self, step_errors: Errors) -> Iterator[Finding]:
        """An obstacle can undo a step's motion, and one arm can drag another by its own."""
        driven = {
            kind: np.max([self._motion(c) for c in self.logged if c.kind == kind], axis=0)
            for kind in _KINDS
        }
        driven["eef_rotation_deg"] += np.degrees(driven["eef_position_mm"] / _WRIST_LEVER_MM)
        for channel, errors in self._errors.items():
            pushed = np.minimum(driven[channel.kind], _MOST_HELD_A_STEP[channel.unit])
            bars = _STEP_BAR[channel.unit] + pushed
            # A held arm misses every step, as the servo would pull it free. Only growth is new.
            growth = np.diff(errors, prepend=errors[0])
            misses = np.min([step_errors[channel], growth, self._off_targets[channel]], axis=0)
            for row in np.flatnonzero(misses > bars)[:1]:
                yield Finding(
                    int(row),
                    f"No action explains step {row}: {channel} is "
                    f"{channel.amount(step_errors[channel][row])} from where one step leads "
                    f"(the bar is {channel.amount(bars[row])}).",
                )
