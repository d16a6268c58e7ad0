"""Faults that leave most steps as they should be, or that no convention can undo."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.checks.contacts import ContactLevel
from replay.checks.thresholds import step_limits
from replay.conventions.corrections import SkipStart
from replay.core.arrays import Flags, Floats, Ints
from replay.core.channels import Channel, Errors, distance, motion
from replay.diagnosis.explanation import ACTIONS, Fault
from replay.report.assessment import Assessment

_OTHER_ENGINE_BAR_MM, _OF_MOTION = 2.5, 0.35  # a lost row leaves half of the motion
_APART_RAD = 2e-3
_START_ROWS = 4
_WARM_UP_STEPS = 4
_TRIED_ROWS = 10
_MOST_SPANNED = 5  # actions between two rows
_JUMP_MM, _JUMP_FACTOR = 5.0, 5.0
_POSITIONS = ("eef_position_mm", "camera_position_mm", "object_position_mm")
_FLOORS = {"eef_position_mm": 0.01, "eef_rotation_deg": 0.002, "gripper_mm": 0.05}
_DUPLICATE_FLOOR_SI = 1e-3
_BETTER = 0.6
_MOSTLY = 0.6
_AT_END_MISSING = 0.4  # of the steps at an extreme value that must fail for it to be a limit
_MOST_OFF_SHARE = 0.65


@dataclass(frozen=True)
class Remainder:
    """The one-step errors of an episode that is still mismatched."""

    assessment: Assessment

    @cached_property
    def _tools(self) -> list[Channel]:
        steps = self.assessment.one_step
        return [c for c in steps.errors if c.kind == "eef_position_mm"] if steps else []

    @cached_property
    def _over_bars(self) -> Floats:
        """(channels, rows): each error over its bar, and NaN where contact may explain it."""
        steps, rows = self.assessment.one_step, []
        assert steps is not None
        for channel, errors in steps.errors.items():
            if channel in steps.contact_levels and channel.kind.startswith("eef"):
                is_free = steps.contact_levels[channel] != ContactLevel.HARD
                bar = step_limits(channel, steps.noise)
                bars = np.where(
                    steps.contact_levels[channel] == ContactLevel.FREE, bar.free, bar.contact
                )
                rows.append(
                    np.where(is_free | (errors > 3 * bar.rough_contact), errors / bars, np.nan)
                )
            elif channel.kind == "eef_position_mm":
                rows.append(errors / np.maximum(_OTHER_ENGINE_BAR_MM, _OF_MOTION * self._motion_mm))
        return np.array(rows)

    @cached_property
    def is_off(self) -> Flags:
        is_off = (self._over_bars > 1).any(axis=0) | self._leaves_its_action
        is_off[0] = False
        return is_off

    @cached_property
    def _motion_mm(self) -> Floats:
        logged = self.assessment.open_loop.logged
        return np.max([motion(tool, logged[tool]) for tool in self._tools], axis=0)

    @cached_property
    def _is_telling(self) -> Flags:
        is_judged = np.isfinite(self._over_bars).any(axis=0)
        return is_judged & ((self._motion_mm > self._motion_mm.max() / 20) | self.is_off)

    @property
    def off_share(self) -> float:
        """Of the steps that move, and that contact does not excuse."""
        is_known = self._tools and self._is_telling.any()
        return float(self.is_off[self._is_telling].mean()) if is_known else 1.0

    @property
    def mostly_agrees(self) -> bool:
        return self.off_share < _MOST_OFF_SHARE

    def start_faults(self) -> Iterator[Fault]:
        """To be tried: they pass only if the first rows are all that is wrong."""
        result = self.assessment.result
        if not self._tools or (result.first_divergence or 0) > 2 or not self.mostly_agrees:
            return
        if self.is_off[2 * _START_ROWS :].sum() > 0.05 * len(self.is_off):
            return
        last = np.flatnonzero(self.is_off[: 2 * _START_ROWS]).max(initial=1)  # or an object is off
        yield from map(_start_fault, range(1, min(last + 1, _START_ROWS)))

    def wrong_start(self) -> tuple[Fault, ...]:
        """Unless rows are missing after the first. Servos make up for either alike."""
        replayer, steps = self.assessment.replayer, self.assessment.one_step
        if not (jump := tuple(first_jump(steps.errors if steps else {}))):
            return ()
        if replayer.log.commands is not None and replayer.log.measured_arms:
            return () if replayer.starts_at_home else jump
        return () if 1 in self.gap_rows() else jump

    @property
    def misfit(self) -> float:
        """Of the steps, and of the log against itself. A few gaps hardly move it."""
        steps, replayer = self.assessment.one_step, self.assessment.replayer
        ahead = {s.name for s in replayer.episode.signals if s.origin and s.origin.lead_rows}
        shares = [
            distance(own.kind, own.logged, own.implied) / _DUPLICATE_FLOOR_SI
            for own in replayer.log.redundant_columns
            if own.name not in ahead  # a gap would contradict these columns too
        ]
        errors = steps.errors if steps else {}
        shares += [own / _FLOORS[c.kind] for c, own in errors.items() if c.kind in _FLOORS]
        return sum(float(np.log1p(np.nan_to_num(own)).mean()) for own in shares)

    def _spans(self, row: int) -> Floats:
        """How far from `row` the tools end, after 0, 1, 2 ... actions from the row before."""
        replayer = self.assessment.replayer
        log, actions = replayer.log, replayer.episode.actions
        first, reset_states = max(row - 1 - _WARM_UP_STEPS, 0), log.reset_states
        own = reset_states._replace(
            qpos=reset_states.qpos[first:row], qvel=reset_states.qvel[first:row]
        )
        following = actions[min(row, len(actions) - 1)]
        misses_mm = [self._motion_mm[row]]
        for count in range(1, _MOST_SPANNED + 1):
            between = np.linspace(actions[row - 1], following, count + 1)[:-1]
            replayer.reset()
            run = replayer.simulator.play(np.vstack([actions[first : row - 1], between]), own)
            ends = log.measure(Kinematics(replayer.simulator.layout, run.qpos[-2:], run.qvel[-2:]))
            misses_m = [np.linalg.norm(ends[t][-1] - log.measurements[t][row]) for t in self._tools]
            misses_mm.append(1000 * max(misses_m))
            if count > 1 and misses_mm[-1] > misses_mm[-2]:
                break
        return np.pad(misses_mm, (0, _MOST_SPANNED + 1 - len(misses_mm)), constant_values=np.inf)

    @cached_property
    def _tried(self) -> tuple[Ints, Floats]:
        """Some of the rows that are off, and their `_spans`."""
        leads = self.is_off & ~np.roll(self.is_off, 1) if self.mostly_agrees else self.is_off
        rows = np.flatnonzero(leads)
        rows = np.sort(rows[np.argsort(-self._motion_mm[rows])[: 2 * _TRIED_ROWS]])
        rows = rows[:: max(ceil(len(rows) / _TRIED_ROWS), 1)]
        return rows, np.array([self._spans(row) for row in rows]).reshape(-1, _MOST_SPANNED + 1)

    @cached_property
    def _clock_gaps(self) -> Ints:
        """The rows to which the states' clock counts more or less than one action."""
        replayer = self.assessment.replayer
        if (states := replayer.episode.states) is None or not np.ptp(states[:, 0]):
            return np.array([], int)
        period_s = replayer.simulator.physics_steps * replayer.simulator.layout.model.opt.timestep
        is_gap = np.abs(np.diff(states[:, 0]) / period_s - 1) > 0.5
        return np.flatnonzero(is_gap & (is_gap.mean() < 0.5)) + 1

    def gap_rows(self) -> Ints:
        """Those before which rows are missing, or that repeat the one before."""
        if not self._tools or not self.mostly_agrees:
            return np.array([], int)
        if len(self._clock_gaps) or self.is_clipped():  # a clipped action falls short too
            return self._clock_gaps
        first = self.assessment.result.first_divergence or 0
        if not self.is_off[max(first - _START_ROWS, 0) : first + _START_ROWS].any():
            return np.array([], int)  # it fails for another reason
        rows, spans_mm = self._tried
        qpos = self.assessment.replayer.log.reset_states.qpos
        is_repeat = (qpos[rows] == qpos[rows - 1]).all(axis=1) & (self._motion_mm[rows - 1] > 0)
        is_gap = is_repeat | (spans_mm[:, 2:].min(axis=1) < _BETTER * spans_mm[:, 1])
        if self._leaves_its_action.any():
            is_gap &= self._leaves_its_action[rows] | is_repeat
        return rows[is_gap & (spans_mm[is_gap, 1].sum() >= _MOSTLY * spans_mm[:, 1].sum())]

    @cached_property
    def _leaves_its_action(self) -> Flags:
        """By row. Where targets are logged too, a gap parts them from the action before."""
        log, actions = self.assessment.replayer.log, self.assessment.replayer.episode.actions
        is_apart = np.zeros(log.rows, bool)
        if log.commands is not None:
            apart_rad = np.abs(log.commands[1:] - actions[: log.rows - 1])
            is_apart[1:] = apart_rad.max(axis=1) > _APART_RAD
        return is_apart

    def is_clipped(self, slack: float = 1) -> bool:
        """Whether just those steps miss on which some action stands at an end that recurs."""
        if not self._tools or self.is_off.sum() < 2:
            return False
        actions = self.assessment.replayer.episode.actions[: len(self.is_off) - 1]
        at_end, misses = np.zeros(len(actions), bool), self._misses_at_all[1:].copy()
        misses[self._clock_gaps[self._clock_gaps <= len(misses)] - 1] = False
        for values in actions.T:
            for is_end in (values == values.min(), values == values.max()):
                is_rare = is_end.sum() < 0.45 * len(values) and len(np.unique(values)) > 8
                at_end |= is_end & is_rare & (misses[is_end].mean() > _AT_END_MISSING)
        # Where speeds are not logged, an error carries over into the next steps.
        carries = 0 if self.assessment.replayer.log.reset_states.has_qvel.any() else 3
        near_end = np.convolve(at_end, np.ones(carries + 1))[: len(at_end)] > 0
        rest = self._is_telling[1:] & ~near_end
        return bool(
            rest.sum() >= 8
            and misses[rest].mean() < 0.05 * slack
            and (misses & at_end).sum() >= 3
            and near_end[misses].mean() > 1 - 0.1 * slack
        )

    @cached_property
    def _misses_at_all(self) -> Flags:
        """By row, without contact: over the bar for an error that persists."""
        steps = self.assessment.one_step
        assert steps is not None
        misses = [
            (steps.errors[channel] > step_limits(channel, steps.noise).persistent)
            & (touch == ContactLevel.FREE)
            for channel, touch in steps.contact_levels.items()
            if channel.kind.startswith("eef")
        ]
        return np.any(misses, axis=0) if misses else self.is_off


def _start_fault(rows: int) -> Fault:
    which = "Row 0 is" if rows == 1 else f"Rows 0 to {rows - 1} are"
    words = f"The start state is wrong. {which} inconsistent with the rest of the episode"
    cure = f"when the episode starts at row {rows}"
    return Fault("start_state", "", words, cure, (SkipStart(rows=rows),))


def first_jump(errors: Errors, slack_mm: float = 0) -> Iterator[Fault]:
    """For where no replay can pass: the step from row 0 misses far more than those after it."""
    positions = [own for channel, own in errors.items() if channel.kind in _POSITIONS]
    later_mm = [np.quantile(own[3:15], 0.75) for own in positions if len(own) > 5]
    bar_mm = _JUMP_MM + slack_mm + _JUMP_FACTOR * max(later_mm, default=np.inf)
    if any(own[1] > bar_mm for own in positions):
        yield _start_fault(1)


def lossy_faults(remainders: Sequence[Remainder], first_row: int = 0) -> Iterator[Fault]:
    """`first_row` is the stored row with which their episodes start."""
    is_clear = any(own.is_clipped() for own in remainders)
    if is_clear and sum(own.is_clipped(slack=3) for own in remainders) > len(remainders) / 2:
        words = "clipped: only the steps on which a value is at its limit differ from the log"
        loss = "Convert the source again without clipping. The clipped values are lost."
        yield Fault("normalized", ACTIONS, words, "", loss=loss)
    gaps = [(own, rows) for own in remainders if len(rows := own.gap_rows())]
    if gaps and len(gaps) >= len(remainders) / 2:
        own, rows = gaps[0]
        listed = ", ".join(map(str, first_row + rows[:5])) + (", ..." if len(rows) > 5 else "")
        noun = "rows" if len(rows) > 1 else "row"
        words = (
            f"Rows are missing or repeated, for example before {noun} {listed} of "
            f"{own.assessment.result.id}. The other steps agree with the log"
        )
        loss = (
            "Convert the source again, or leave those episodes out: `replay verify` lists the "
            "others in keep.txt."
        )
        yield Fault("dropped_steps", "", words, "", loss=loss)
