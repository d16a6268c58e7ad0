"""Explanations that no replay can pass: information is lost, or something else is wrong too."""

from collections.abc import Sequence

import numpy as np

from replay.checks.consistency import is_contradicted
from replay.diagnosis.confirmed import ConfirmedExplanation, errors_and_motions
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, Kind
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.residuals import Remainder, lossy_faults
from replay.diagnosis.trials import Case, TrialCache

# A partial explanation has to divide the one-step error by this, down to this share of the motion.
_FALLS, _OF_MOTION = 20.0, 0.05
_KIND_FACTOR = 3.0  # by which each further kind of fault has to divide the error
_KIND_MISFIT = 0.15  # what each kind of fault has to remove where data is also lost
_NO_MISFIT = 0.01
_SIZES = ("scale", "normalized", "units")
_AS_LARGE = 0.5  # as a share of the motion
_MOST_KINDS = 2


def with_gaps(
    bench: TrialCache, tried: Sequence[Explanation], searched: list[Case], cases: Sequence[Case]
) -> ConfirmedExplanation | None:
    """Some rows or values are lost, and the other steps have to bear out the rest."""
    probe = min(searched, key=lambda case: case.result.steps)
    if (start := _nearest(bench, tried, probe)) is None:
        return None
    if assessment := bench.trial(probe.entry, start).assessment:
        start += Explanation(Remainder(assessment).wrong_start())
    trials = [bench.trial(case.entry, start) for case in searched]
    remainders = [Remainder(t.assessment) for t in trials if t.assessment and not t.is_sound]
    first_row = SearchEpisode(bench, probe, start).sheet.lost_first
    if not (faults := tuple(lossy_faults(remainders, first_row))):
        return None
    shown = [c for c in cases if _shows(bench.trial(c.entry, start), faults, c in searched)]
    corrected = [bench.trial(case.entry, start) for case in shown]
    return ConfirmedExplanation(start + Explanation(faults), shown, corrected, searched)


def _nearest(bench: TrialCache, tried: Sequence[Explanation], probe: Case) -> Explanation | None:
    """Lost rows mislead a fit, and no replay passes to show that one of its faults is needless."""

    def cost(explanation: Explanation) -> float:
        assessment = bench.trial(probe.entry, explanation).assessment
        if assessment is None or assessment.one_step is None:
            return np.inf
        # A clear fit is favoured, since values out of range need not show in the steps.
        is_sure = explanation.faults and not explanation.is_rough and not explanation.doubted_kinds
        kinds = len(explanation.kinds) - (2 if is_sure else 0)
        return Remainder(assessment).misfit + _KIND_MISFIT * kinds

    options = [Explanation(), *(own for own in tried if "start_state" not in own.kinds)]
    nearest = min(options, key=cost)
    assessment = bench.trial(probe.entry, nearest).assessment
    if assessment is None or not Remainder(assessment).mostly_agrees:
        return None
    for kind in nearest.kinds if nearest.is_rough else nearest.doubted_kinds:
        nearest = min(nearest.without(kind), nearest, key=cost)
    for kind in nearest.slight_kinds:
        nearest = nearest.without(kind) if is_needless(bench, nearest, kind, probe) else nearest
    return nearest


def is_needless(bench: TrialCache, explanation: Explanation, kind: Kind, probe: Case) -> bool:
    """The steps come as near the log without it, and verify has no more to say of the values."""
    held, bare = (bench.trial(probe.entry, own) for own in (explanation, explanation.without(kind)))
    if not all(own.assessment and own.assessment.one_step for own in (held, bare)):
        return False
    assert held.assessment and bare.assessment
    is_as_near = Remainder(bare.assessment).misfit < Remainder(held.assessment).misfit + _NO_MISFIT
    return is_as_near and len(bare.result.warnings) <= len(held.result.warnings)


def _shows(trial: Case, faults: Sequence[Fault], is_searched: bool) -> bool:
    if trial.is_sound or trial.assessment is None:
        return trial.is_sound
    kinds, remainder = {fault.kind for fault in faults}, Remainder(trial.assessment)
    if is_searched and remainder.mostly_agrees:
        return True
    return any(own.kind in kinds for own in lossy_faults([remainder]))


def partly_right(
    bench: TrialCache, tried: Sequence[Explanation], searched: list[Case]
) -> ConfirmedExplanation | None:
    """Of those that were replayed, the one that leaves next to nothing of the error.

    Or else what makes the log agree with itself, which needs no action.
    """
    probe = min(searched, key=lambda case: case.result.steps)
    options = [own for own in tried if 0 < len(own.kinds) <= _MOST_KINDS]
    left = [
        _error_share(bench.trial(probe.entry, own)) * _KIND_FACTOR ** len(own.kinds)
        for own in options
    ]
    if options:
        closest = options[np.argsort(left)[0]]
        trials = [bench.trial(case.entry, closest) for case in searched]
        if all(map(_is_borne_out, searched, trials)):
            return ConfirmedExplanation(closest, searched, trials, searched, is_partial=True)
    if tried and all(map(_contradicts_itself, searched)):
        observed = Explanation(tuple(f for f in tried[0].faults if f.subject not in (ACTIONS, "")))
        trials = [bench.trial(case.entry, observed) for case in searched]
        if len(observed.kinds) == 1 and not any(map(_contradicts_itself, trials)):
            return ConfirmedExplanation(observed, searched, trials, searched, is_partial=True)
    return None


def _contradicts_itself(case: Case) -> bool:
    redundant_columns = case.assessment.replayer.log.redundant_columns if case.assessment else None
    return redundant_columns is None or any(map(is_contradicted, redundant_columns))


def comes_nearer(before: Case, after: Case) -> bool:
    return _KIND_FACTOR * _error_share(after) < _error_share(before)


def only_shrinks_the_log(explanation: Explanation, trial: Case) -> bool:
    """A log that is scaled down far enough fits within the bars, whatever the actions are."""
    steps = trial.assessment.one_step if trial.assessment else None
    resizes = any(own.kind in _SIZES and own.subject != ACTIONS for own in explanation.faults)
    is_fitted = any(own.is_fitted for own in explanation.faults)
    is_told = steps is not None and steps.noise.has_same_dynamics
    return resizes and is_fitted and is_told and _error_share(trial) > _AS_LARGE


def _is_borne_out(declared: Case, corrected: Case) -> bool:
    after = _error_share(corrected)
    return after < _OF_MOTION and _FALLS * after < _error_share(declared)


def _error_share(case: Case) -> float:
    """Of a step's motion, in position or in rotation. Another engine's steps cannot tell."""
    steps = case.assessment.one_step if case.assessment else None
    if steps is None or not steps.noise.has_same_dynamics:
        return np.inf
    each = [errors_and_motions([case], kind) for kind in ("eef_position_mm", "eef_rotation_deg")]
    typical = np.array([np.median(own, axis=1) if own.size else (0, 0) for own in each])
    error, moved = np.array([1.0, 2.0]) @ typical  # a degree moves a gripper by about 2 mm
    return float(error / moved) if moved else np.inf
