"""Reading from an arm's one-step errors where it was free, in a replay without the objects.

A step that fits shows that the arm was free. A run of steps that miss is a contact or a fault, and
its first step tells which: what an arm runs into can only take energy from it.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from replay.checks.allowances import Allowance, Threshold
from replay.checks.contacts import Event, EventKind
from replay.checks.replays import OneStep, OpenLoop
from replay.checks.thresholds import step_limits, step_threshold
from replay.core import quaternions
from replay.core.arrays import Flags, Floats
from replay.core.channels import Channel, Measurements, largest_nearby, motion, pose_channels
from replay.core.check_inputs import ArmAlone

MM_PER_DEG = 5.0  # the arm resists a turn of one degree about as much as a move of this length
# What is not logged adds these shares of the nearby motion to a step's error.
_SPEED_SHARE, _JOINTS_SHARE, _FITTED_BASE_SHARE = 0.015, 0.015, 0.02
_LOAD_MM = 1.0  # by which a kilogram in the fingers pulls the tool down in a step
_MOVING_THRESHOLDS = 10.0  # a step that is this many times its base threshold shows something
_RECOVERY_STEPS = 3  # that have to fit after a contact, before the arm counts as free again
_BLOCKED_FINGERS_MM, _MOVING_FINGERS_MM = 0.3, 0.3
_FINGER_PULL_MM = 4.0  # about twice what the fingers' full force moves the tool in a step
_RELEASE_ROWS = 8  # after a grasp, on which the object can still knock the opening fingers
_STRETCHED_KG = 500.0  # a Panda's tool has about 50 kg, and far more near a singularity
_START_ROWS = 4  # may show a start that is not known
# The cosine between the force that a step lacks and the logged motion, above which it drives.
_DRIVING_COSINE = 0.5


class FreeMotion:
    """One arm's steps, by row: which of them fit, and on which it is known to be free."""

    def __init__(self, arm: ArmAlone, steps: OneStep) -> None:
        self.arm, self.steps = arm, steps
        self.position, self.rotation = self.channels = pose_channels("eef", arm.name)
        self.fingers = Channel("gripper_mm", arm.name)
        self.rows = len(steps.logged[self.position])
        self.logged_moves = self.moves_to(steps.logged)
        self.predicted_moves = self.moves_to(steps.predicted)

    def moves_to(self, reached: Measurements) -> Floats:
        """Return the move from each logged row to the next of `reached`, in m and rad."""
        logged = self.steps.logged
        moves_m = reached[self.position][1:] - logged[self.position][:-1]
        turns_rad = quaternions.turn_between_rad(
            logged[self.rotation][:-1], reached[self.rotation][1:]
        )
        return np.pad(np.nan_to_num(np.hstack([moves_m, turns_rad])), ((1, 0), (0, 0)))

    @cached_property
    def size_mm(self) -> Floats:
        """Return the larger of each step's logged and predicted motion, turns included."""
        return np.maximum(length_mm(self.logged_moves), length_mm(self.predicted_moves))

    @cached_property
    def is_holding(self) -> Flags:
        """Return the rows on or beside which something keeps the fingers from their command."""
        if self.fingers not in self.steps.errors:
            return np.zeros(self.rows, bool)
        limit_mm = max(_BLOCKED_FINGERS_MM, step_limits(self.fingers, self.steps.noise).persistent)
        is_blocked = self.steps.errors[self.fingers] > limit_mm
        is_blocked[: self.steps.noise.unknown_start_speed_rows] = False
        return largest_nearby(is_blocked.astype(float)) > 0

    def threshold(self, channel: Channel) -> Threshold:
        """Return the largest error of a step on which the arm is free or carries something."""
        per_mm = 1.0 if channel == self.position else 1 / MM_PER_DEG
        nearby = per_mm * largest_nearby(self.size_mm)
        threshold = step_threshold(channel, self.steps.noise, "free")
        if not self.arm.has_speeds:
            threshold = threshold.plus(Allowance.UNLOGGED_SPEED, _SPEED_SHARE * nearby)
        if not self.arm.has_joints:
            threshold = threshold.plus(Allowance.UNLOGGED_JOINTS, _JOINTS_SHARE * nearby)
        if self.arm.base_is_fitted:
            threshold = threshold.plus(Allowance.FITTED_BASE, _FITTED_BASE_SHARE * nearby)
        return threshold.plus(
            Allowance.HELD_OBJECT, np.where(self.is_holding, per_mm * _LOAD_MM, 0)
        )

    @cached_property
    def error_ratios(self) -> Floats:
        """Return each step's larger error as a multiple of its threshold."""
        ratios = [self.steps.errors[c] / self.threshold(c).limit for c in self.channels]
        return np.r_[0, np.nan_to_num(np.max(ratios, axis=0)[1:])]

    @cached_property
    def misses(self) -> Flags:
        return self.error_ratios > 1

    @cached_property
    def is_telling(self) -> Flags:
        """Return the rows on which the tool moves enough for a fault to show."""
        base_mm = step_limits(self.position, self.steps.noise).free
        is_moving = self.size_mm > _MOVING_THRESHOLDS * base_mm
        is_moving[: self.steps.noise.unknown_start_speed_rows] = False
        return is_moving & ~self._is_unmodelled

    @cached_property
    def _is_unmodelled(self) -> Flags:
        return largest_nearby(self.arm.is_unmodelled.astype(float)) > 0

    @cached_property
    def _is_near_limit(self) -> Flags:
        """Return the rows around a joint limit, which solved joints reach early or late."""
        joints = [] if self.arm.has_joints else list(self.steps.contacts.groups.joint_names)
        at_limit = np.r_[False, self.steps.contacts.at_limit[:, joints].any(axis=1)]
        return largest_nearby(largest_nearby(at_limit.astype(float))) > 0

    @cached_property
    def _fingers_move(self) -> Flags:
        if self.fingers not in self.steps.logged:
            return np.zeros(self.rows, bool)
        return (
            largest_nearby(motion(self.fingers, self.steps.logged[self.fingers]))
            > _MOVING_FINGERS_MM
        )

    @cached_property
    def is_gripping(self) -> Flags:
        """Return the rows on which the fingers rest on something, which may be a handle."""
        return self.is_holding & ~self._fingers_move

    @cached_property
    def is_excused(self) -> Flags:
        """Return the rows on which a force from within the robot may drive the tool.

        It comes from fingers that close on something or let go, a joint limit, or a mobile base.
        """
        has_held = np.convolve(self.is_holding, np.ones(_RELEASE_ROWS))[: self.rows] > 0
        is_slight = self.steps.errors[self.position] < _FINGER_PULL_MM
        return (
            self._is_unmodelled | self._is_near_limit | (has_held & self._fingers_move & is_slight)
        )

    @cached_property
    def may_touch(self) -> Flags:
        """Return the rows from each miss on, until enough steps have fitted again."""
        recent = np.convolve(self.misses | self.arm.is_unmodelled, np.ones(_RECOVERY_STEPS + 1))
        return recent[: self.rows] > 0

    def first_misses(self) -> Iterator[int]:
        """Yield the rows that miss although the arm was free until then."""
        is_first = self.misses & ~np.r_[False, self.may_touch[:-1]] & ~self.is_excused
        is_first[:_START_ROWS] = False
        yield from np.flatnonzero(is_first).tolist()

    def ratios_without_contacts(self) -> Floats:
        """Return `error_ratios`, with NaN for each run of misses that a contact may have begun."""
        ratios, is_contact = self.error_ratios.copy(), False
        for row in np.flatnonzero(self.misses):
            if not self.may_touch[row - 1] and row >= _START_ROWS:
                is_contact = bool(self.is_excused[row]) or not self.is_driven(row)
            ratios[row] = np.nan if is_contact else ratios[row]
        return ratios

    def is_driven(self, row: int) -> bool:
        """Return whether the force that would explain a step pushes the tool along its way."""
        inertia, moved = self.arm.tool_inertia(row), self.logged_moves[row]
        if not self.arm.has_joints and np.linalg.eigvalsh(inertia[:3, :3])[-1] > _STRETCHED_KG:
            return False  # a pose then says too little about the joints
        lacking = moved - self.predicted_moves[row]
        sizes = np.sqrt((lacking @ inertia @ lacking) * (moved @ inertia @ moved))
        return bool(lacking @ inertia @ moved > _DRIVING_COSINE * sizes)


def length_mm(moves: Floats) -> Floats:
    """Return the size of moves in metres and radians, as one length."""
    turns_mm = MM_PER_DEG * np.degrees(np.linalg.norm(moves[:, 3:], axis=1))
    return np.hypot(1000 * np.linalg.norm(moves[:, :3], axis=1), turns_mm)


def first_unseen_event(arm: ArmAlone, run: OpenLoop, steps: OneStep | None) -> Event:
    """Return the first contact that the errors show, or the start if open loop drifts earlier."""
    departure = min((row for row, _ in run.departures()), default=len(arm.is_unmodelled))
    if steps is not None:
        free = FreeMotion(arm, steps)
        rows = np.flatnonzero(free.misses | free.is_holding)
        if len(rows := rows[(rows >= _START_ROWS) & (rows <= departure)]):
            return Event.unlogged_object(int(rows[0]), arm.name)
    return Event(0, (arm.name, "a state that is partly estimated"), EventKind.ESTIMATE)
