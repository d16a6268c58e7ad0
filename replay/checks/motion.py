"""Motion that no robot makes. It shows in the log alone, even where the actions jump with it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from replay.checks.suite import CheckedEpisode
from replay.core.arrays import Flags, Floats, Ints
from replay.core.episode import ArmPath, Episode
from replay.core.findings import Finding, FindingKind, ValueWarning, WarningKind
from replay.core.response import WRAP_RAD
from replay.core.text import plural


class _Sizes(NamedTuple):
    """What a robot can do, in metres for a tool or in radians for all joints of an arm."""

    motion: float  # in one row. A smaller step may be a sensor's noise.
    jump: float
    acceleration: float  # per second squared
    speed: float  # per second
    shown_as: tuple[float, str]


_TOOL, _JOINTS = _Sizes(0.001, 0.01, 5, 1.2, (1000, "mm")), _Sizes(0.005, 0.1, 15, 4, (1, "rad"))
_JUMP_RATIO, _SKIP_RATIO = 3.0, 1.5  # to the steps beside it. One lost row makes it 2.
_SKIP_MOTIONS, _TIMES_USUAL_EXCESS = 2.0, 10.0
_SENSOR_STEPS, _ARM_JOINTS = 2.5, 7
_START_S = 0.06  # in which a simulated arm may jump to its first target
_BRISK = 3.0  # times the least motion
_FINEST_ENCODER = 500  # ticks in the least motion
_FEWEST_REPEATS, _FEWEST_ROWS = 3, 10
_CLAIM = "No robot moves as the log does: "


def check_motion(episode: Episode) -> Iterator[Finding | ValueWarning]:
    """Find a frozen episode, stale rows, jumps, and an end that is padded."""
    tables = [signal.values for signal in episode.signals]
    tables += [] if episode.states is None else [episode.states[:, 1:]]
    changes = np.any([np.nan_to_num(np.diff(table, axis=0)).any(axis=1) for table in tables], 0)
    if tables and episode.rows >= _FEWEST_ROWS and not changes.any():
        what = "the same" if any(np.nan_to_num(table).any() for table in tables) else "all zeros"
        reason = f"The log is frozen: its {episode.rows} rows are {what}."
        yield Finding(FindingKind.STALE_ROWS, 1, reason)
        return
    paths = [_Steps(path, episode.setup.rate_hz) for path in episode.model_free.paths]
    # Stale rows end in jumps, so they are the better reason.
    tools = {steps.path.arm: steps for steps in paths if steps.is_tool}
    jumps = [jump for steps in paths for jump in steps.jumps(tools.get(steps.path.arm))]
    findings = [finding for path in paths for finding in path.stale()] or jumps
    yield from findings or _skipped_rows(paths)
    if paths and not findings:
        yield from [warning for path in _one_for_each_arm(paths) for warning in path.repeats()][:1]
        yield from _padded_end(episode, paths, changes)


def without_simulated_jumps(findings: Iterable[Finding], checked: CheckedEpisode) -> list[Finding]:
    """Drop each jump that the recorder's own physics makes too, as when an arm hits a limit."""
    steps = checked.episode.one_step
    # The replay follows one account of the motion, so it cannot excuse a column that differs.
    columns_differ = any(f.kind is FindingKind.CONTRADICTION for f in checked.of_type(Finding))
    if steps is None or not steps.noise.has_same_dynamics or columns_differ:
        return list(findings)
    limits = {"eef_position_mm": 1000 * _TOOL.motion, "joint_rad": _JOINTS.motion}
    agree = [errors < limits[c.kind] for c, errors in steps.errors.items() if c.kind in limits]
    simulated = set(np.flatnonzero(np.all(agree, axis=0))) if agree else set()
    return [
        f for f in findings if f.kind is not FindingKind.DISCONTINUITY or f.step not in simulated
    ]


class _Steps:
    """The steps of one path. Step `t` leads from row `t` to row `t + 1`."""

    def __init__(self, path: ArmPath, rate_hz: float) -> None:
        self.path, signal, self._period_s = path, path.signal, 1 / rate_hz
        self.is_tool = signal.quantity.kind == "position"
        self.sizes = _TOOL if self.is_tool else _JOINTS
        self.name = f"'{signal.name}' ({signal.quantity.of})"
        steps = np.diff(signal.values, axis=0)
        self._is_logged = ~np.isnan(steps).any(axis=1)
        has_wrapped = np.abs(np.abs(steps) - 2 * np.pi) < 2 * np.pi - WRAP_RAD
        wraps = 0 if self.is_tool else 2 * np.pi * np.sign(steps) * has_wrapped
        self._steps = np.nan_to_num(steps - wraps)
        self.lengths = np.linalg.norm(self._steps, axis=1)
        self._is_start = path.may_start_with_jump & (np.arange(len(steps)) < _START_S * rate_hz)
        count = self._is_start.sum()  # a stiff servo then rings, in ever smaller steps
        while (
            0 < count < len(steps)
            and self.sizes.jump < self.lengths[count] < self.lengths[count - 1]
        ):
            self._is_start[count], count = True, count + 1

    def amount(self, length: float) -> str:
        return f"{length * self.sizes.shown_as[0]:.3g} {self.sizes.shown_as[1]}"

    @cached_property
    def is_resolved(self) -> Flags:
        """Return the steps that are more than a flicker of the last digit, or of an encoder."""
        sizes = np.abs(self._steps)
        finest = np.where(sizes > 0, sizes, np.inf).min(axis=0, initial=np.inf)
        return np.asarray((sizes > _SENSOR_STEPS * finest).any(axis=1))

    @cached_property
    def _beside(self) -> Floats:
        """Return how far the larger of the two neighbouring steps goes in each step's direction."""
        padded = np.pad(self._steps, ((1, 1), (0, 0)))
        along = [np.sum(other * self._steps, axis=1) for other in (padded[:-2], padded[2:])]
        return np.asarray(np.maximum(np.max(along, axis=0), 0) / np.maximum(self.lengths, 1e-30))

    @cached_property
    def _pauses(self) -> tuple[Ints, Ints]:
        """Return each step in motion that exact repeats follow, and how many, if motion goes on."""
        moving = np.flatnonzero((self.lengths > 0) | ~self._is_logged)
        is_fast = (self.is_resolved & (self.lengths > self.sizes.motion))[moving]
        return moving[:-1], np.where(is_fast[:-1] & is_fast[1:], np.diff(moving) - 1, 0)

    def stale(self) -> Iterator[Finding]:
        """Find a measurement that is not updated. No contact holds an arm to the last digit."""
        is_repeat = (self.lengths == 0) & self._is_logged
        is_stale = is_repeat & np.resize(self.path.is_driven, len(is_repeat))
        steps, repeats = self._pauses
        # A cheap servo also sticks and slips, but not at a steady beat.
        is_periodic = (repeats > 1) & (np.diff(repeats, append=0) == 0)
        starts = [*_runs(is_stale)[:1], *(steps[_runs(is_periodic)[:1]] + 1)]
        if np.count_nonzero(is_stale[steps[repeats > 0] + 1]) >= _FEWEST_REPEATS:
            starts.append(steps[repeats.argmax()] + 1)
        for step in sorted(starts)[:1]:
            yield Finding(
                FindingKind.STALE_ROWS,
                int(step) + 1,
                f"{_CLAIM}from step {step + 1} on, {self.name} is not updated on every row. It "
                f"repeats the row before on {is_repeat[step:].sum()} rows, while the arm moves.",
            )

    def repeats(self) -> Iterator[ValueWarning]:
        steps, repeats = self._pauses
        before, after = (self._steps[at[repeats > 0]] for at in (steps, steps + repeats + 1))
        goes_on = np.sum(before * after, axis=1) > (_BRISK * self.sizes.motion) ** 2
        for step in steps[repeats > 0][goes_on][:1]:
            details = f"{self.name} repeats a row in the middle of a motion, at step {step + 2}"
            yield ValueWarning(WarningKind.MOTION, details)

    def stops_dead(self, step: int) -> bool:
        """Return whether a step cannot be an arm's last. An encoder's last is a few ticks."""
        sizes = np.abs(self._steps)
        is_encoder = sizes[sizes > 0].min(initial=np.inf) > self.sizes.motion / _FINEST_ENCODER
        is_brisk = self.lengths[step] > _BRISK * self.sizes.motion
        return bool(self.is_resolved[step] and (is_brisk or not is_encoder))

    def jumps(self, tool: "_Steps | None") -> Iterator[Finding | ValueWarning]:
        least = max(self.sizes.jump, self.sizes.acceleration * self._period_s**2)
        least *= max(self._steps.shape[1] / _ARM_JOINTS, 1)  # more may hold fingers, which flick
        # A policy that thrashes turns round at every row, but no faster than the robot can go.
        rough = min(2 * np.quantile(self.lengths, 0.75), self.sizes.speed * self._period_s)
        steps = np.flatnonzero(self.lengths > _JUMP_RATIO * self._beside + max(least, rough))
        steps = steps[~self._is_start[steps]]
        faults = steps if self.path.is_evenly_spaced else steps[:0]
        # An arm may still be settling from its reset, at a speed that it can reach.
        faults = faults[(faults > 0) | (self.lengths[0] > self.sizes.speed * self._period_s)]
        if tool and self.path.signal.quantity.kind == "joint_targets":
            faults = faults[tool.lengths[faults] > tool.sizes.jump]  # a plan starts at the held arm
        if len(faults):
            yield from self.jumps_at(faults)
        elif len(steps):
            details = f"{self.name} jumps at step {steps[0] + 1}, as if by a reset or a new plan"
            yield ValueWarning(WarningKind.MOTION, details)

    def jumps_at(self, steps: Ints) -> Iterator[Finding]:
        for index, step in enumerate(steps, 1):
            later = len(steps) - index
            more = f", and at {plural(later, 'later step')}" if later else ""
            yield Finding(
                FindingKind.DISCONTINUITY,
                int(step) + 1,
                f"{_CLAIM}{self.name} jumps by {self.amount(self.lengths[step])} at step {step + 1}"
                f"{more}. Rows are missing or out of order, or two episodes are joined.",
            )

    @cached_property
    def is_skip(self) -> Flags:
        """Return the steps that stand out of an otherwise smooth path, as over a lost row."""
        excess, motion = self.lengths - self._beside, self.sizes.motion
        usual = _TIMES_USUAL_EXCESS * np.quantile(excess, 0.9)
        least = max(_SKIP_MOTIONS * motion, usual, 8 * self.path.signal.precision)
        # Where the actions are independent, a replay finds a single lost row, and less rashly.
        limit = _SKIP_RATIO * self._beside
        if not self.path.actions_follow_it:
            limit = _JUMP_RATIO * self._beside + 2 * _SKIP_MOTIONS * motion
        return np.asarray((self.lengths > limit) & (excess > least) & ~self._is_start)


def _runs(flags: Flags) -> Ints:
    """Return each index at which enough flags in a row begin."""
    counts = np.convolve(np.r_[flags, [False] * _FEWEST_REPEATS], np.ones(_FEWEST_REPEATS), "valid")
    return np.flatnonzero(counts == _FEWEST_REPEATS)


def _one_for_each_arm(paths: list[_Steps]) -> list[_Steps]:
    """Prefer a tool's path. Joints may be drive targets, which a planner repeats and skips."""
    posed = {steps.path.arm for steps in paths if steps.is_tool}
    return [steps for steps in paths if steps.is_tool or steps.path.arm not in posed]


def _skipped_rows(paths: list[_Steps]) -> Iterator[Finding | ValueWarning]:
    """Warn of a small jump. It is a fault if targets that the actions copy make it too."""
    joints = {s.path.arm: s for s in paths if not s.is_tool and s.path.actions_follow_it}
    for tool in (steps for steps in paths if steps.is_tool and steps.path.arm in joints):
        steps = np.flatnonzero(tool.is_skip & joints[tool.path.arm].is_skip)
        if len(steps):
            yield from tool.jumps_at(steps)
            return
    for path in _one_for_each_arm(paths):
        for step in np.flatnonzero(path.is_skip)[:1]:
            amount = path.amount(path.lengths[step])
            details = f"a row may be missing before step {step + 1}: {path.name} jumps by {amount}"
            yield ValueWarning(WarningKind.MOTION, details)
            return


def _padded_end(episode: Episode, paths: list[_Steps], changes: Flags) -> Iterator[ValueWarning]:
    """Warn of last rows that are copies. An arm that comes to rest slows down to its last digit."""
    last = int(np.flatnonzero(changes)[-1]) if changes.any() else len(changes)
    copies, actions = len(changes) - 1 - last, episode.actions
    are_copies = copies >= _FEWEST_REPEATS and not np.diff(actions[last + 1 :], axis=0).any()
    if are_copies and any(steps.stops_dead(last) for steps in paths):
        yield ValueWarning(WarningKind.PADDING, f"the last {copies} rows repeat the one before")
    elif len(actions) > 1 and not actions[-1].any() and np.abs(actions[-2]).max() > _JOINTS.jump:
        commands = episode.model_free.commands.values()
        if commands and not any(each.was_delta or each.was_velocity for each in commands):
            yield ValueWarning(WarningKind.PADDING, "the last action's targets are all zeros")


def check_wraps(stored_rad: Mapping[str, Floats]) -> Iterator[ValueWarning]:
    """Warn of angles that wrap. The rotation is right, but a policy is trained on the jump."""
    for name, angles_rad in stored_rad.items():
        if (np.linalg.norm(np.diff(angles_rad, axis=0), axis=1) > WRAP_RAD).any():
            details = f"'{name}' wraps between two rows, and a policy will learn that jump"
            yield ValueWarning(WarningKind.ROTATIONS, details)
