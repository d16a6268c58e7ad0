"""Rows that are missing here and there: lost frames, or idle actions that were filtered out."""

from collections.abc import Iterator

import numpy as np

from replay.core.arrays import Ints
from replay.core.findings import FindingKind
from replay.diagnosis.explanation import Fault
from replay.diagnosis.hypotheses.base import CONVERT_AGAIN, Hypothesis
from replay.diagnosis.search_episode import SearchEpisode
from replay.diagnosis.steps import StepErrors, findings_of

_TRIED_ROWS, _LISTED_ROWS = 10, 5
_BETTER = 0.6  # of a row's error, that several actions have to stay below
_EXPLAINED_SHARE = 0.6  # of the tried rows' error


class DroppedSteps(Hypothesis):
    kind = "dropped_steps"

    def from_replay(self, episode: SearchEpisode) -> Iterator[Fault]:
        steps = StepErrors.of(episode.trial)
        if (
            steps
            and len(_clock_gaps(steps))
            and not episode.convention.columns.idle_actions_filtered
        ):
            description = "Idle actions were filtered out, so the states' clock has gaps"
            settings = {"columns": {"idle_actions_filtered": True}}
            yield Fault(self.kind, "", description, "with idle steps in them", settings=settings)

    def loss(self, episode: SearchEpisode) -> Fault | None:
        if not len(rows := _gaps(episode) + episode.decoded.first_row):
            return None
        listed = ", ".join(map(str, rows[:_LISTED_ROWS])) + (
            ", ..." if len(rows) > _LISTED_ROWS else ""
        )
        description = (
            f"Rows are missing or repeated, for example before row{'s' if len(rows) > 1 else ''} "
            f"{listed} of {episode.trial.result.id}. The other steps agree with the log"
        )
        return Fault(self.kind, "", description, remedy=CONVERT_AGAIN)


def _clock_gaps(steps: StepErrors) -> Ints:
    """Return the rows that are not one period later than the row before, unless most are so."""
    clock = steps.assessment.checked.episode.inputs.clock
    if clock is None or not np.ptp(clock.times_s):
        return np.array([], int)
    is_gap = np.abs(np.diff(clock.times_s) / clock.period_s - 1) > 0.5
    return np.flatnonzero(is_gap & (is_gap.mean() < 0.8)) + 1


def _gaps(episode: SearchEpisode) -> Ints:
    found = findings_of(episode.trial, FindingKind.MISSING_ROW, FindingKind.DISCONTINUITY)
    located = np.unique([finding.step for finding in found]).astype(int)
    if (steps := StepErrors.of(episode.trial)) is None:
        return located
    if not steps.mostly_agrees:
        return np.array([], int)
    if len(gaps := _clock_gaps(steps)) or (len(located) and not steps.target_differs.any()):
        return gaps if len(gaps) else located
    # A step over a gap is reached by several actions. Its error carries over into the next steps.
    is_failing = steps.target_differs if steps.target_differs.any() else steps.is_failing
    rows = steps.fastest(is_failing & ~np.roll(is_failing, 1), _TRIED_ROWS)
    clock = steps.assessment.checked.episode.inputs.clock
    if not len(rows) or (clock and np.ptp(clock.times_s)):
        return located
    errors_mm = np.array([steps.errors_by_action_count(row) for row in rows])
    is_repeat = (steps.motion_mm[rows] == 0) & (steps.motion_mm[rows - 1] > 0)
    is_gap = is_repeat | (errors_mm[:, 2:].min(axis=1) < _BETTER * errors_mm[:, 1])
    is_most = errors_mm[is_gap, 1].sum() >= _EXPLAINED_SHARE * errors_mm[:, 1].sum()
    return rows[is_gap] if is_most else located
