"""Checks of a servo arm that was recorded with other dynamics, so that no step can be exact.

A servo pulls every error back, so a replay does not drift from such a log by itself. A sound log
may still stick in its joints, and be held back by something that is not logged.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from replay.checks.allowances import Allowance, CheckResult, Threshold
from replay.checks.contacts import Event, EventKind
from replay.checks.joint_paths import JointPaths
from replay.checks.jumps import jump_finding
from replay.checks.replays import ReplayedEpisode
from replay.core.arrays import Floats
from replay.core.channels import (
    Channel,
    Errors,
    Measurements,
    errors_between,
    largest_nearby,
    motion,
    pose_channels,
)
from replay.core.check_inputs import CheckInputs, ServoArm
from replay.core.findings import Finding, FindingKind, NotChecked, ValueWarning, WarningKind

_UNEVEN_ROWS = 0.25  # of a row's motion, for the path between two rows, which is not logged
_MOVING_MM = 1.0  # in a row
_STALLED_SHARE = 0.75  # as on a wall that is met at 30 degrees or more
_GRAZING_ROWS = 5
_GRIPPING = 0.1  # of the gripper's travel
_AWAY_MM = 50.0  # from the start, before there is anything to meet
_CARRIED_MM = 20.0
_DOWNWARD = 0.9  # a cosine
_ARRIVED_SHARE = 0.25  # of the tolerance
# In the unit of each channel: how far contact can hold a stiff servo off, and how fast.
_MOST_HELD = {"mm": 70.0, "deg": 20.0}
_MOST_HELD_A_STEP = {"mm": 20.0, "deg": 5.0}
_STEP_LIMITS = {"mm": 4.0, "deg": 1.5}
_WRIST_LEVER_MM = 200.0  # by which a hand that is stopped turns instead


def check_tracking(episode: ReplayedEpisode) -> Iterator[CheckResult]:
    """Check that each servo arm stays near its targets, in its tool's pose and in its joints."""
    inputs, run = episode.inputs, episode.open_loop
    for name in inputs.idle_arms:
        yield NotChecked(f"how {name} follows its actions: it does not move")
    for arm in inputs.servo_arms:
        tracking = Tracking(arm, inputs, run.logged, run.replayed, run.tolerances)
        paths = JointPaths(arm)
        yield from tracking.against_targets()
        yield from tracking.against_replay()
        yield from tracking.after_contact()
        yield from paths.findings()
        if episode.one_step is not None:
            yield from tracking.jumps(episode.one_step.errors)
        if arm.name in inputs.idle_arms:
            continue
        if not paths.shows_timing:
            yield NotChecked(f"the timing of {arm.name}: it moves too little")
        if tracking.is_on_its_targets:
            yield NotChecked("the motion itself: the poses are the targets' own, to rounding")


@dataclass(frozen=True)
class Tracking:
    """One arm's logged tool pose beside the open-loop replay and beside its targets."""

    arm: ServoArm
    inputs: CheckInputs
    logged: Measurements  # of all arms
    open_loop: Measurements
    tolerances: Mapping[str, float]

    @cached_property
    def _replayed(self) -> Measurements:
        return {channel: self.open_loop[channel][: len(v)] for channel, v in self.logged.items()}

    @cached_property
    def _logged_pose(self) -> Measurements:
        return {channel: self.logged[channel] for channel in pose_channels("eef", self.arm.name)}

    @cached_property
    def _off_replay(self) -> Errors:
        return errors_between(self._logged_pose, self._replayed)

    @cached_property
    def _off_targets(self) -> Errors:
        return errors_between(self._logged_pose, self.arm.at_targets)

    def _motion(self, channel: Channel) -> Floats:
        return largest_nearby(motion(channel, self._replayed[channel]))

    @cached_property
    def _contact_row(self) -> int:
        """Return the first row on which the arm may touch something: it grips, or it stalls."""
        tool, opening = Channel("eef_position_mm", self.arm.name), self.arm.gripper_opening
        paths_mm = logged_mm, replayed_mm = 1000 * self.logged[tool], 1000 * self._replayed[tool]
        made_mm, intended_mm = (np.diff(path, axis=0, prepend=path[:1]) for path in paths_mm)
        length_mm = np.linalg.norm(intended_mm, axis=1)
        # A servo takes several rows to catch up, so a stall shows on the next row too.
        gap_mm = replayed_mm - logged_mm
        next_gap_mm = np.r_[gap_mm[1:], gap_mm[-1:]]
        now, then = (np.sum(gap * intended_mm, axis=1) for gap in (gap_mm, next_gap_mm))
        stalls = (
            (length_mm > _MOVING_MM)
            & (np.sum(made_mm * intended_mm, axis=1) < _STALLED_SHARE * length_mm**2)
            & (np.linalg.norm(made_mm, axis=1) < length_mm)
            & (now > _MOVING_MM * length_mm)
            & (then > now / 2)
        )
        is_away = np.linalg.norm(logged_mm - logged_mm[0], axis=1) > _AWAY_MM
        grips = opening < np.maximum.accumulate(np.where(is_away, opening, 0)) - _GRIPPING
        # On a curved path a hand grazes before it stalls.
        for _ in range(_GRAZING_ROWS):
            stalls[:-1] |= stalls[1:] & (np.diff(self._off_replay[tool]) > 0)
        is_near = self.inputs.near_unlogged_objects.get(self.arm.name, False)
        may_touch = is_near & is_away & (stalls | grips)
        return int(may_touch.argmax()) if may_touch.any() else len(may_touch)

    def event(self) -> Event | None:
        """Return the first event that can take a sound log out of tolerance."""
        end, name = self._contact_row, self.arm.name
        is_out = np.any([e[:end] > self.tolerances[c.kind] for c, e in self._off_replay.items()], 0)
        if is_out.any():
            between = name, "the recorder's joint friction"
            return Event(int(is_out.argmax()), between, EventKind.FRICTION)
        return Event.unlogged_object(end, name) if end < len(self.arm.logged_rad) else None

    @property
    def is_on_its_targets(self) -> bool:
        return all(e.max() < self.tolerances[c.kind] / 1000 for c, e in self._off_targets.items())

    def against_replay(self) -> Iterator[CheckResult]:
        """Compare with the replay. A log that is nearer its targets only has a stiffer servo."""
        errors = {c: np.minimum(e, self._off_targets[c]) for c, e in self._off_replay.items()}
        claim = "The actions do not explain the log"
        return self._compare(errors, FindingKind.NOT_FOLLOWING, claim, "they")

    def after_contact(self) -> Iterator[CheckResult]:
        """Find an error that no obstacle explains, and warn of a large one that an obstacle may.

        An obstacle holds a tool back. It does not carry it along the direction of its error.
        """
        tool = Channel("eef_position_mm", self.arm.name)
        errors_mm = np.minimum(self._off_replay[tool], self._off_targets[tool])
        friction_mm = self.arm.tool_friction[tool.kind] + _UNEVEN_ROWS * self._motion(tool)
        is_held = errors_mm > np.maximum(self.tolerances[tool.kind], friction_mm)
        is_held[: self._contact_row] = False
        if not is_held.any():
            return
        logged_m = self.logged[tool]
        pushes = (logged_m - self._replayed[tool]) / (self._off_replay[tool][:, None] + 1e-9) * 1e3
        # Fingers that close on a handle can pull the tool, so its targets have to move too.
        steps_m = (np.diff(m, axis=0, prepend=m[:1]) for m in (logged_m, self._replayed[tool]))
        along_mm = 1000 * np.min([np.sum(each * pushes, axis=1) for each in steps_m], axis=0)
        others = [c for c in self.logged if c.kind == tool.kind and c != tool]
        is_alone = ~np.any([self._motion(other) > _MOVING_MM for other in others], axis=0)
        # A load pulls the tool down as it is lowered, so that is no evidence.
        along_mm *= is_held & is_alone & (pushes[:, 2] > -_DOWNWARD)
        carried_mm = np.cumsum(along_mm) - np.minimum.accumulate(np.cumsum(along_mm))
        first, worst = int(is_held.argmax()), tool.amount(errors_mm[is_held].max())
        if carried_mm.max() > _CARRIED_MM:
            yield Finding(
                FindingKind.NOT_FOLLOWING,
                first,
                f"The actions do not explain the log: from step {first} on, {tool} gets {worst} "
                "from where they put it, and moves on in that direction, which no obstacle causes.",
            )
        else:
            details = f"{tool} is up to {worst} from its targets, which only a contact can explain"
            yield ValueWarning(WarningKind.MOTION, details)

    def against_targets(self) -> Iterator[CheckResult]:
        """Compare with the logged targets, on the rows where the servo has had time to arrive."""
        targets = {channel: self.arm.at_targets[channel] for channel in self._logged_pose}
        to_go = errors_between(targets, self._replayed)
        has_arrived = np.all(
            [e < _ARRIVED_SHARE * self.tolerances[c.kind] for c, e in to_go.items()], axis=0
        )
        errors = {c: np.where(has_arrived, e, 0) for c, e in self._off_targets.items()}
        claim = "The log contradicts itself"
        return self._compare(errors, FindingKind.CONTRADICTION, claim, "its joint targets")

    def _compare(
        self, by_channel: Errors, kind: FindingKind, claim: str, source: str
    ) -> Iterator[CheckResult]:
        is_free = np.arange(len(self.arm.logged_rad)) < self._contact_row
        for channel, errors in by_channel.items():
            friction = self.arm.tool_friction[channel.kind]
            uneven = _UNEVEN_ROWS * self._motion(channel)
            threshold = (
                Threshold(self.tolerances[channel.kind])
                .at_least(Allowance.JOINT_FRICTION, friction)
                .at_least(Allowance.PATH_BETWEEN_ROWS, friction + uneven)
                .plus(Allowance.UNLOGGED_OBJECT, np.where(is_free, 0, _MOST_HELD[channel.unit]))
            )
            yield from threshold.allowance_uses(errors)
            for row in threshold.rows_over(errors)[:1]:
                why = "before any contact" if is_free[row] else "more than a contact explains"
                yield Finding(
                    kind,
                    int(row),
                    f"{claim}: at step {row}, {channel} is {channel.amount(errors[row])} from "
                    f"where {source} put it, {why}, and it gets to {channel.amount(errors.max())}.",
                )

    def jumps(self, step_errors: Errors) -> Iterator[CheckResult]:
        """Find single steps that miss. An obstacle can undo a step, and an arm can drag another."""
        driven = {
            tool.kind: np.max([self._motion(c) for c in self.logged if c.kind == tool.kind], axis=0)
            for tool in self._logged_pose
        }
        driven["eef_rotation_deg"] += np.degrees(driven["eef_position_mm"] / _WRIST_LEVER_MM)
        for channel, errors in self._off_replay.items():
            blocked = np.minimum(driven[channel.kind], _MOST_HELD_A_STEP[channel.unit])
            threshold = Threshold(_STEP_LIMITS[channel.unit])
            threshold = threshold.plus(Allowance.BLOCKED_MOTION, blocked)
            # A held arm misses every step, as the servo would pull it free. Only growth is new.
            growth = np.diff(errors, prepend=errors[0])
            misses = np.min([step_errors[channel], growth, self._off_targets[channel]], axis=0)
            yield from threshold.allowance_uses(misses)
            for row in threshold.rows_over(misses)[:1]:
                yield jump_finding(channel, int(row), step_errors[channel][row], threshold)
