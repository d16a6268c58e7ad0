"""Explanations under which no replay passes, because data is lost or another fault remains."""

from collections.abc import Sequence

import numpy as np

from replay.checks.consistency import is_contradicted
from replay.diagnosis.confirmed import ConfirmedExplanation, errors_and_motions
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, Kind
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.residuals import StepResiduals, lossy_faults
from replay.diagnosis.trials import Trial, TrialCache

# A partial explanation has to divide the one-step error by this, down to this share of the motion.
_PARTIAL_FALL, _OF_MOTION = 20.0, 0.05
_KIND_FACTOR = 3.0  # by which each further kind of fault has to divide the error
_KIND_MISFIT = 0.15  # what each kind of fault has to remove where data is also lost
_NO_MISFIT = 0.01
_SCALING_KINDS = ("scale", "normalized", "units")
_LARGE_ERROR = 0.5  # as a share of the motion
_MOST_KINDS = 2


def with_gaps(
    cache: TrialCache, tried: Sequence[Explanation], searched: list[Trial], trials: Sequence[Trial]
) -> ConfirmedExplanation | None:
    """Return an explanation in which rows or values are lost, and the other steps agree."""
    shortest = min(searched, key=lambda trial: trial.result.steps)
    if (start := _closest(cache, tried, shortest)) is None:
        return None
    if assessment := cache.trial(shortest.entry, start).assessment:
        start += Explanation(StepResiduals(assessment).wrong_start())
    results = [cache.trial(trial.entry, start) for trial in searched]
    residuals = [StepResiduals(t.assessment) for t in results if t.assessment and not t.is_sound]
    first_row = SearchEpisode(cache, shortest, start).corrected_record.dropped_first
    if not (faults := tuple(lossy_faults(residuals, first_row))):
        return None
    shown = [c for c in trials if _shows_loss(cache.trial(c.entry, start), faults, c in searched)]
    corrected = [cache.trial(trial.entry, start) for trial in shown]
    return ConfirmedExplanation(start + Explanation(faults), shown, corrected, searched)


def _closest(
    cache: TrialCache, tried: Sequence[Explanation], shortest: Trial
) -> Explanation | None:
    """Return the tried explanation that fits best, without the faults that it does not need.

    Lost rows mislead a fit, and no passing replay can show that a fault is unneeded.
    """

    def cost(explanation: Explanation) -> float:
        assessment = cache.trial(shortest.entry, explanation).assessment
        if assessment is None or assessment.one_step is None:
            return np.inf
        # A clear fit is favoured, since values out of range need not show in the steps.
        is_sure = (
            explanation.faults and not explanation.is_poor_fit and not explanation.uncertain_kinds
        )
        kinds = len(explanation.kinds) - (2 if is_sure else 0)
        return StepResiduals(assessment).misfit + _KIND_MISFIT * kinds

    options = [Explanation(), *(option for option in tried if "start_state" not in option.kinds)]
    closest = min(options, key=cost)
    assessment = cache.trial(shortest.entry, closest).assessment
    if assessment is None or not StepResiduals(assessment).mostly_agrees:
        return None
    for kind in closest.kinds if closest.is_poor_fit else closest.uncertain_kinds:
        closest = min(closest.without(kind), closest, key=cost)
    for kind in closest.subtle_kinds:
        closest = closest.without(kind) if is_needless(cache, closest, kind, shortest) else closest
    return closest


def is_needless(cache: TrialCache, explanation: Explanation, kind: Kind, trial: Trial) -> bool:
    """Return whether dropping a kind of fault neither raises the misfit nor adds a warning."""
    with_it, without_it = (
        cache.trial(trial.entry, option) for option in (explanation, explanation.without(kind))
    )
    if not all(
        result.assessment and result.assessment.one_step for result in (with_it, without_it)
    ):
        return False
    assert with_it.assessment and without_it.assessment
    is_as_near = (
        StepResiduals(without_it.assessment).misfit
        < StepResiduals(with_it.assessment).misfit + _NO_MISFIT
    )
    return is_as_near and len(without_it.result.warnings) <= len(with_it.result.warnings)


def _shows_loss(trial: Trial, faults: Sequence[Fault], is_searched: bool) -> bool:
    if trial.is_sound or trial.assessment is None:
        return trial.is_sound
    kinds, residuals = {fault.kind for fault in faults}, StepResiduals(trial.assessment)
    if is_searched and residuals.mostly_agrees:
        return True
    return any(fault.kind in kinds for fault in lossy_faults([residuals]))


def partial_explanation(
    cache: TrialCache, tried: Sequence[Explanation], searched: list[Trial]
) -> ConfirmedExplanation | None:
    """Return a tried explanation that removes nearly all of the one-step error.

    Failing that, return one that makes the observations agree with each other.
    """
    shortest = min(searched, key=lambda trial: trial.result.steps)
    options = [option for option in tried if 0 < len(option.kinds) <= _MOST_KINDS]
    scores = [
        _error_share(cache.trial(shortest.entry, option)) * _KIND_FACTOR ** len(option.kinds)
        for option in options
    ]
    if options:
        closest = options[np.argsort(scores)[0]]
        results = [cache.trial(trial.entry, closest) for trial in searched]
        if all(map(_removes_most_error, searched, results)):
            return ConfirmedExplanation(closest, searched, results, searched, is_partial=True)
    if tried and all(map(_contradicts_itself, searched)):
        observed = Explanation(tuple(f for f in tried[0].faults if f.subject not in (ACTIONS, "")))
        results = [cache.trial(trial.entry, observed) for trial in searched]
        if len(observed.kinds) == 1 and not any(map(_contradicts_itself, results)):
            return ConfirmedExplanation(observed, searched, results, searched, is_partial=True)
    return None


def _contradicts_itself(trial: Trial) -> bool:
    redundant_columns = (
        trial.assessment.replayer.log.redundant_columns if trial.assessment else None
    )
    return redundant_columns is None or any(map(is_contradicted, redundant_columns))


def is_clearly_closer(before: Trial, after: Trial) -> bool:
    """Return whether `after` has a clearly lower one-step error than `before`."""
    return _KIND_FACTOR * _error_share(after) < _error_share(before)


def only_shrinks_the_log(explanation: Explanation, trial: Trial) -> bool:
    """Return whether a trial passes only because its observations were scaled down.

    A log that is small enough stays within the thresholds, whatever the actions are.
    """
    steps = trial.assessment.one_step if trial.assessment else None
    resizes = any(
        fault.kind in _SCALING_KINDS and fault.subject != ACTIONS for fault in explanation.faults
    )
    is_fitted = any(fault.is_fitted for fault in explanation.faults)
    is_measurable = steps is not None and steps.noise.has_same_dynamics
    return resizes and is_fitted and is_measurable and _error_share(trial) > _LARGE_ERROR


def _removes_most_error(declared: Trial, corrected: Trial) -> bool:
    after = _error_share(corrected)
    return after < _OF_MOTION and _PARTIAL_FALL * after < _error_share(declared)


def _error_share(trial: Trial) -> float:
    """Return the typical one-step error as a share of the motion, in position and rotation.

    It is infinite for a recording by another engine, whose errors say too little.
    """
    steps = trial.assessment.one_step if trial.assessment else None
    if steps is None or not steps.noise.has_same_dynamics:
        return np.inf
    each = [errors_and_motions([trial], kind) for kind in ("eef_position_mm", "eef_rotation_deg")]
    typical = np.array([np.median(values, axis=1) if values.size else (0, 0) for values in each])
    error, moved = np.array([1.0, 2.0]) @ typical  # a degree moves a gripper by about 2 mm
    return float(error / moved) if moved else np.inf
