"""Faults that show in the one-step errors: a wrong start, missing rows and clipped actions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.checks.contacts import ContactLevel
from replay.checks.thresholds import step_limits
from replay.checks.unseen_contacts import FreeMotion
from replay.conventions.corrections import SkipStart
from replay.core.arrays import Flags, Floats, Ints
from replay.core.channels import Channel, Errors, distance, motion
from replay.core.findings import Finding, FindingKind
from replay.diagnosis.explanation import ACTIONS, Fault
from replay.report.assessment import Assessment

_OTHER_ENGINE_THRESHOLD_MM, _OF_MOTION = 2.5, 0.35  # a lost row leaves half of the motion
_APART_RAD = 2e-3
_START_ROWS = 4
_WARM_UP_STEPS = 4
_TRIED_ROWS = 10
_MOST_SPANNED = 5  # actions between two rows
_JUMP_MM, _JUMP_FACTOR = 5.0, 5.0
_POSITIONS = ("eef_position_mm", "camera_position_mm", "object_position_mm")
_FLOORS = {"eef_position_mm": 0.01, "eef_rotation_deg": 0.002, "gripper_mm": 0.05}
_REDUNDANT_FLOOR_SI = 1e-3
_GAP_ERROR_SHARE = 0.6  # of a row's error, that several actions must stay below to show a gap
_EXPLAINED_BY_GAPS_SHARE = 0.6  # of the tested rows' error
_FAILING_AT_LIMIT = 0.4  # of the steps at an extreme value that must fail for it to be a limit
_MOST_FAILING_SHARE = 0.65


@dataclass(frozen=True)
class StepResiduals:
    """The one-step errors of an episode that is still mismatched."""

    assessment: Assessment

    @cached_property
    def _tools(self) -> list[Channel]:
        steps = self.assessment.one_step
        return [c for c in steps.errors if c.kind == "eef_position_mm"] if steps else []

    @cached_property
    def _error_ratios(self) -> Floats:
        """Return each error over its threshold, as (channels, rows). NaN marks hard contact."""
        inputs = self.assessment.checked.episode.inputs
        if inputs.arms_alone and (one_step := self.assessment.one_step):
            return np.array(
                [FreeMotion(a, one_step).ratios_without_contacts() for a in inputs.arms_alone]
            )
        steps, rows = self.assessment.one_step, []
        assert steps is not None
        for channel, errors in steps.errors.items():
            if channel in steps.contact_levels and channel.kind.startswith("eef"):
                is_free = steps.contact_levels[channel] != ContactLevel.HARD
                limits = step_limits(channel, steps.noise)
                thresholds = np.where(
                    steps.contact_levels[channel] == ContactLevel.FREE, limits.free, limits.contact
                )
                rows.append(
                    np.where(
                        is_free | (errors > 3 * limits.rough_contact), errors / thresholds, np.nan
                    )
                )
            elif channel.kind == "eef_position_mm":
                rows.append(
                    errors / np.maximum(_OTHER_ENGINE_THRESHOLD_MM, _OF_MOTION * self._motion_mm)
                )
        return np.array(rows)

    @cached_property
    def is_failing(self) -> Flags:
        """Return, by row, whether the step that leads to it fails."""
        is_failing = (self._error_ratios > 1).any(axis=0) | self._target_differs_from_action
        is_failing[0] = False
        return is_failing

    @cached_property
    def _motion_mm(self) -> Floats:
        logged = self.assessment.open_loop.logged
        return np.max([motion(tool, logged[tool]) for tool in self._tools], axis=0)

    @cached_property
    def _is_informative(self) -> Flags:
        """Return, by row, whether the step moves or fails, and contact does not excuse it."""
        is_judged = np.isfinite(self._error_ratios).any(axis=0)
        return is_judged & ((self._motion_mm > self._motion_mm.max() / 20) | self.is_failing)

    @property
    def failing_share(self) -> float:
        """Return the share of the informative steps that fail."""
        is_known = self._tools and self._is_informative.any()
        return float(self.is_failing[self._is_informative].mean()) if is_known else 1.0

    @property
    def mostly_agrees(self) -> bool:
        return self.failing_share < _MOST_FAILING_SHARE

    def start_faults(self) -> Iterator[Fault]:
        """Yield later starts to try, if only the first rows seem to be wrong."""
        result = self.assessment.result
        if not self._tools or (result.first_divergence or 0) > 2 or not self.mostly_agrees:
            return
        if self.is_failing[2 * _START_ROWS :].sum() > 0.05 * len(self.is_failing):
            return
        # If no tool fails, an object may have started in the wrong place.
        last = np.flatnonzero(self.is_failing[: 2 * _START_ROWS]).max(initial=1)
        yield from map(_start_fault, range(1, min(last + 1, _START_ROWS)))

    def wrong_start(self) -> tuple[Fault, ...]:
        """Return the fault of a jump from row 0, unless missing rows explain the jump.

        Servos catch up with their targets in both cases, so there the home pose decides.
        """
        replayer, steps = self.assessment.replayer, self.assessment.one_step
        if not (jump := tuple(first_jump(steps.errors if steps else {}))):
            return ()
        if replayer.log.commands is not None and replayer.log.measured_arms:
            return () if replayer.starts_at_home else jump
        return () if 1 in self.gap_rows() else jump

    @property
    def misfit(self) -> float:
        """Return a misfit of the steps and redundant columns that a few gaps hardly change."""
        steps, replayer = self.assessment.one_step, self.assessment.replayer
        next_row_signals = {
            s.name for s in replayer.episode.signals if s.origin and s.origin.lead_rows
        }
        shares = [
            distance(column.kind, column.logged, column.implied) / _REDUNDANT_FLOOR_SI
            for column in replayer.log.redundant_columns
            if column.name not in next_row_signals  # a gap would contradict these columns too
        ]
        errors = steps.errors if steps else {}
        shares += [values / _FLOORS[c.kind] for c, values in errors.items() if c.kind in _FLOORS]
        return sum(float(np.log1p(np.nan_to_num(share)).mean()) for share in shares)

    def _errors_by_action_count(self, row: int) -> Floats:
        """Return the tools' error in mm at `row` after 0, 1, 2, ... actions from the row before."""
        replayer = self.assessment.replayer
        log, actions = replayer.log, replayer.episode.actions
        first, reset_states = max(row - 1 - _WARM_UP_STEPS, 0), log.reset_states
        warm_up = reset_states._replace(
            qpos=reset_states.qpos[first:row], qvel=reset_states.qvel[first:row]
        )
        following = actions[min(row, len(actions) - 1)]
        errors_mm = [self._motion_mm[row]]
        for count in range(1, _MOST_SPANNED + 1):
            between = np.linspace(actions[row - 1], following, count + 1)[:-1]
            replayer.reset()
            run = replayer.simulator.play(np.vstack([actions[first : row - 1], between]), warm_up)
            ends = log.measure(Kinematics(replayer.simulator.layout, run.qpos[-2:], run.qvel[-2:]))
            errors_m = [np.linalg.norm(ends[t][-1] - log.measurements[t][row]) for t in self._tools]
            errors_mm.append(1000 * max(errors_m))
            if count > 1 and errors_mm[-1] > errors_mm[-2]:
                break
        return np.pad(errors_mm, (0, _MOST_SPANNED + 1 - len(errors_mm)), constant_values=np.inf)

    @cached_property
    def _tested_rows(self) -> tuple[Ints, Floats]:
        """Return some of the failing rows, and the errors by action count of each."""
        is_candidate = self.is_failing
        if self.mostly_agrees:  # then only the first of consecutive failing rows
            is_candidate = is_candidate & ~np.roll(is_candidate, 1)
        rows = np.flatnonzero(is_candidate)
        rows = np.sort(rows[np.argsort(-self._motion_mm[rows])[: 2 * _TRIED_ROWS]])
        rows = rows[:: max(ceil(len(rows) / _TRIED_ROWS), 1)]
        errors_mm = np.array([self._errors_by_action_count(row) for row in rows])
        return rows, errors_mm.reshape(-1, _MOST_SPANNED + 1)

    @cached_property
    def _clock_gaps(self) -> Ints:
        """Return the rows whose timestamp is not one period after that of the row before."""
        replayer = self.assessment.replayer
        if (states := replayer.episode.states) is None or not np.ptp(states[:, 0]):
            return np.array([], int)
        period_s = replayer.simulator.physics_steps * replayer.simulator.layout.model.opt.timestep
        is_gap = np.abs(np.diff(states[:, 0]) / period_s - 1) > 0.5
        return np.flatnonzero(is_gap & (is_gap.mean() < 0.5)) + 1

    def gap_rows(self) -> Ints:
        """Return the rows that follow missing rows, or that repeat the row before."""
        if not self._tools or not self.mostly_agrees:
            return np.array([], int)
        if len(self._clock_gaps) or self.is_clipped():  # a clipped action falls short too
            return self._clock_gaps
        checked = self.assessment.checked
        missing = [f.step for f in checked.of_type(Finding) if f.kind is FindingKind.MISSING_ROW]
        if checked.episode.inputs.arms_alone and missing:  # contacts would mislead the tests below
            return np.array(missing)
        first = self.assessment.result.first_divergence or 0
        if not self.is_failing[max(first - _START_ROWS, 0) : first + _START_ROWS].any():
            return np.array([], int)  # it fails for another reason
        rows, errors_mm = self._tested_rows
        qpos = self.assessment.replayer.log.reset_states.qpos
        is_repeat = (qpos[rows] == qpos[rows - 1]).all(axis=1) & (self._motion_mm[rows - 1] > 0)
        is_gap = is_repeat | (errors_mm[:, 2:].min(axis=1) < _GAP_ERROR_SHARE * errors_mm[:, 1])
        if self._target_differs_from_action.any():
            is_gap &= self._target_differs_from_action[rows] | is_repeat
        return rows[
            is_gap
            & (errors_mm[is_gap, 1].sum() >= _EXPLAINED_BY_GAPS_SHARE * errors_mm[:, 1].sum())
        ]

    @cached_property
    def _target_differs_from_action(self) -> Flags:
        """Return, by row, whether the logged target differs from the action, as after a gap."""
        log, actions = self.assessment.replayer.log, self.assessment.replayer.episode.actions
        is_apart = np.zeros(log.rows, bool)
        if log.commands is not None:
            apart_rad = np.abs(log.commands[1:] - actions[: log.rows - 1])
            is_apart[1:] = apart_rad.max(axis=1) > _APART_RAD
        return is_apart

    def is_clipped(self, slack: float = 1) -> bool:
        """Return whether errors occur just on the steps where an action is at an extreme value."""
        if not self._tools or self.is_failing.sum() < 2:
            return False
        actions = self.assessment.replayer.episode.actions[: len(self.is_failing) - 1]
        at_limit, has_error = np.zeros(len(actions), bool), self._has_small_error[1:].copy()
        has_error[self._clock_gaps[self._clock_gaps <= len(has_error)] - 1] = False
        for values in actions.T:
            for is_extreme in (values == values.min(), values == values.max()):
                is_rare = is_extreme.sum() < 0.45 * len(values) and len(np.unique(values)) > 8
                at_limit |= (
                    is_extreme & is_rare & (has_error[is_extreme].mean() > _FAILING_AT_LIMIT)
                )
        # Where speeds are not logged, an error carries over into the next steps.
        carry_steps = 0 if self.assessment.replayer.log.reset_states.has_qvel.any() else 3
        near_limit = np.convolve(at_limit, np.ones(carry_steps + 1))[: len(at_limit)] > 0
        rest = self._is_informative[1:] & ~near_limit
        return bool(
            rest.sum() >= 8
            and has_error[rest].mean() < 0.05 * slack
            and (has_error & at_limit).sum() >= 3
            and near_limit[has_error].mean() > 1 - 0.1 * slack
        )

    @cached_property
    def _has_small_error(self) -> Flags:
        """Return, by row, whether a step without contact exceeds the persistent threshold."""
        steps = self.assessment.one_step
        assert steps is not None
        has_error = [
            (steps.errors[channel] > step_limits(channel, steps.noise).persistent)
            & (levels == ContactLevel.FREE)
            for channel, levels in steps.contact_levels.items()
            if channel.kind.startswith("eef")
        ]
        return np.any(has_error, axis=0) if has_error else self.is_failing


def _start_fault(rows: int) -> Fault:
    which = "Row 0 is" if rows == 1 else f"Rows 0 to {rows - 1} are"
    description = f"The start state is wrong. {which} inconsistent with the rest of the episode"
    fix = f"when the episode starts at row {rows}"
    return Fault("start_state", "", description, fix, (SkipStart(rows=rows),))


def first_jump(errors: Errors, slack_mm: float = 0) -> Iterator[Fault]:
    """Yield a wrong start if the first step's error is far above that of the next steps.

    This is for episodes that no replay can pass, where a later start cannot simply be tried.
    """
    positions = [values for channel, values in errors.items() if channel.kind in _POSITIONS]
    later_mm = [np.quantile(values[3:15], 0.75) for values in positions if len(values) > 5]
    threshold_mm = _JUMP_MM + slack_mm + _JUMP_FACTOR * max(later_mm, default=np.inf)
    if any(values[1] > threshold_mm for values in positions):
        yield _start_fault(1)


def lossy_faults(residuals: Sequence[StepResiduals], first_row: int = 0) -> Iterator[Fault]:
    """Yield the faults that lose data: clipped actions, and missing or repeated rows.

    `first_row` is the stored row at which the corrected episodes start.
    """
    is_clear = any(episode.is_clipped() for episode in residuals)
    if is_clear and sum(episode.is_clipped(slack=3) for episode in residuals) > len(residuals) / 2:
        description = "clipped: only the steps on which a value is at its limit differ from the log"
        remedy = "Convert the source again without clipping. The clipped values are lost."
        yield Fault("normalized", ACTIONS, description, "", remedy=remedy)
    gaps = [(episode, rows) for episode in residuals if len(rows := episode.gap_rows())]
    if gaps and len(gaps) >= len(residuals) / 2:
        episode, rows = gaps[0]
        listed = ", ".join(map(str, first_row + rows[:5])) + (", ..." if len(rows) > 5 else "")
        noun = "rows" if len(rows) > 1 else "row"
        description = (
            f"Rows are missing or repeated, for example before {noun} {listed} of "
            f"{episode.assessment.result.id}. The other steps agree with the log"
        )
        remedy = (
            "Convert the source again, or leave those episodes out: `replay verify` lists the "
            "others in keep.txt."
        )
        yield Fault("dropped_steps", "", description, "", remedy=remedy)
