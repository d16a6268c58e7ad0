"""What the one-step errors of a replay show: which steps fail, and how badly."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.checks.contacts import ContactLevel
from replay.checks.thresholds import step_limits
from replay.checks.unseen_contacts import FreeMotion
from replay.core.arrays import Flags, Floats, Ints
from replay.core.channels import Channel, motion
from replay.core.findings import Finding, FindingKind
from replay.diagnosis.trials import Trial
from replay.report.assessment import Assessment

MOST_SPANNED = 5  # actions between two rows
_OTHER_ENGINE_MM, _OF_MOTION = 2.5, 0.35  # a lost row leaves half of the motion
_APART_RAD = 2e-3
_WARM_UP_STEPS = 4
_MOST_FAILING_SHARE, _NEAR_SHARE, _FEWEST_STEPS = 0.6, 0.45, 6
_FLOORS = {"mm": 0.01, "deg": 0.002, "rad": 2e-5}
_CONTRADICTIONS = (FindingKind.CONTRADICTION, FindingKind.INVALID_ROTATION)


def findings_of(trial: Trial, *kinds: FindingKind) -> list[Finding]:
    if (assessment := trial.assessment) is None:
        return []
    found = *assessment.log_findings, *assessment.checked.of_type(Finding)
    return [finding for finding in found if finding.kind in kinds]


def improvement(before: Trial, after: Trial) -> float:
    """Return by how many e-folds the one-step errors fall, on the channel that gains most."""
    old, new = map(_log_errors, (before, after))
    if not old or not new:
        return np.inf if new else 0.0
    gains = [old[kind] - new[kind] for kind in old if kind in new]
    return max(gains, default=0) + min(0, *gains)


def _log_errors(trial: Trial) -> dict[str, float]:
    steps, by_kind = trial.assessment and trial.assessment.one_step, dict[str, float]()
    for channel, errors in steps.errors.items() if steps else ():
        if not channel.kind.startswith(("object", "derived")):
            logs = np.log1p(np.nan_to_num(errors) / _FLOORS.get(channel.unit, 1e-3))
            by_kind[channel.kind] = by_kind.get(channel.kind, 0) + float(logs.mean())
    return by_kind


def contradictions(trial: Trial) -> int:
    return len(findings_of(trial, *_CONTRADICTIONS))


@dataclass(frozen=True)
class StepErrors:
    """The single steps of a simulated replay. Flags are by the row that a step leads to."""

    assessment: Assessment

    @classmethod
    def of(cls, trial: Trial) -> "StepErrors | None":
        has_steps = trial.assessment and trial.assessment.replayer.has_dynamics
        return cls(trial.assessment) if trial.assessment and has_steps else None

    @cached_property
    def tools(self) -> list[Channel]:
        return [c for c in self.assessment.open_loop.logged if c.kind == "eef_position_mm"]

    @cached_property
    def motion_mm(self) -> Floats:
        logged = self.assessment.open_loop.logged
        return np.max([motion(tool, logged[tool]) for tool in self.tools], axis=0)

    @cached_property
    def error_ratios(self) -> Floats:
        """Return each error over its threshold, as (channels, rows). NaN marks hard contact."""
        steps, ratios = self.assessment.one_step, []
        assert steps is not None
        if arms := self.assessment.checked.episode.inputs.arms_alone:
            return np.array([FreeMotion(arm, steps).ratios_without_contacts() for arm in arms])
        for channel, errors in steps.errors.items():
            if channel in steps.contact_levels and channel.kind.startswith("eef"):
                levels, limits = steps.contact_levels[channel], step_limits(channel, steps.noise)
                is_judged = (levels != ContactLevel.HARD) | (errors > 3 * limits.rough_contact)
                limit = np.where(levels == ContactLevel.FREE, limits.free, limits.contact)
                ratios.append(np.where(is_judged, errors / limit, np.nan))
            elif channel.kind == "eef_position_mm":
                ratios.append(errors / np.maximum(_OTHER_ENGINE_MM, _OF_MOTION * self.motion_mm))
        return np.array(ratios)

    @cached_property
    def target_differs(self) -> Flags:
        """Return where a logged drive target is not the action before it, as after a gap."""
        log, actions = self.assessment.replayer.log, self.assessment.replayer.episode.actions
        differs = np.zeros(log.rows, bool)
        if log.commands is not None:
            differs[1:] = np.abs(log.commands[1:] - actions[: log.rows - 1]).max(1) > _APART_RAD
        return differs

    @cached_property
    def is_failing(self) -> Flags:
        is_failing = (self.error_ratios > 1).any(axis=0) | self.target_differs
        is_failing[0] = False
        return np.asarray(is_failing)

    @cached_property
    def is_telling(self) -> Flags:
        """Return where the step moves or fails, and no contact excuses it."""
        is_judged = np.isfinite(self.error_ratios).any(axis=0)
        return is_judged & ((self.motion_mm > self.motion_mm.max() / 20) | self.is_failing)

    @property
    def mostly_agrees(self) -> bool:
        failing = self.is_failing[self.is_telling]
        return bool(failing.size and failing.mean() < _MOST_FAILING_SHARE)

    @property
    def is_near(self) -> bool:
        """Return whether the usual error is a small part of a step's motion."""
        steps, moves = self.assessment.one_step, self.motion_mm > self.motion_mm.max() / 20
        assert steps is not None
        errors_mm = np.max([steps.errors[tool] for tool in self.tools], axis=0)[moves]
        shares = errors_mm / self.motion_mm[moves]
        return len(shares) >= _FEWEST_STEPS and bool(np.median(shares) < _NEAR_SHARE)

    def fastest(self, is_candidate: Flags, count: int) -> Ints:
        rows = np.flatnonzero(is_candidate[1:]) + 1
        rows = np.sort(rows[np.argsort(-self.motion_mm[rows])[: 2 * count]])
        return rows[:: -(-len(rows) // count) or 1]

    def errors_by_action_count(self, row: int) -> Floats:
        """Return the tools' error in mm at `row` after 0, 1, 2, ... actions from the row before.

        Lost actions are taken to lie between those that are stored.
        """
        replayer = self.assessment.replayer
        log, actions = replayer.log, replayer.episode.actions
        first, states = max(row - 1 - _WARM_UP_STEPS, 0), log.reset_states
        warm_up = states._replace(qpos=states.qpos[first:row], qvel=states.qvel[first:row])
        errors_mm = [self.motion_mm[row]]
        for count in range(1, MOST_SPANNED + 1):
            between = np.linspace(actions[row - 1], actions[min(row, len(actions) - 1)], count + 1)
            replayer.reset()
            played = np.vstack([actions[first : row - 1], between[:-1]])
            run = replayer.simulator.play(played, warm_up)
            ends = log.measure(Kinematics(replayer.simulator.layout, run.qpos[-2:], run.qvel[-2:]))
            errors_m = [np.linalg.norm(ends[t][-1] - log.measurements[t][row]) for t in self.tools]
            errors_mm.append(1000 * max(errors_m))
        return np.array(errors_mm)
