"""A whole diagnosis: sample episodes, search, confirm on other episodes, and report the causes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from replay.conventions.corrections import WHERE_MISMATCHED
from replay.core.findings import Finding, FindingKind
from replay.diagnosis.agreement import unexplained
from replay.diagnosis.causes import causes_of
from replay.diagnosis.drift import explain_drift
from replay.diagnosis.explanation import Explanation
from replay.diagnosis.proof import ConfirmedExplanation, Prover
from replay.diagnosis.screening import can_be_explained, screen, spread, suspects_first
from replay.diagnosis.trials import Trial, TrialCache
from replay.formats.dataset import Entry
from replay.pipeline.load import Loader
from replay.pipeline.results import add_finding
from replay.report.model import Cause

# The work after which no new search, proof or drift test begins, counted in verified steps.
_SEARCH_UNTIL_STEPS, _PROOF_UNTIL_STEPS, _DRIFT_UNTIL_STEPS = 7000, 3800, 5400
_ROUNDS = 4


@dataclass
class Diagnosis:
    """The sampled episodes, and what was found to be wrong with them."""

    trials: list[Trial]  # as declared, in the dataset's order
    confirmations: list[ConfirmedExplanation] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    explanation: Explanation = field(default_factory=Explanation)  # each fault for its episodes
    notes: list[str] = field(default_factory=list)


def diagnose_entries(
    loader: Loader,
    entries: Sequence[Entry],
    dataset: Sequence[Entry],
    suspects: Collection[int] = (),
) -> Diagnosis:
    """Diagnose a sample of the entries, which starts with those at the `suspects` positions.

    The convention will be used on the whole `dataset`, so it must not harm the other episodes.
    """
    cache, rest = TrialCache(loader), suspects_first(entries, suspects)
    trials = screen(cache, rest)
    failing = sorted(
        filter(can_be_explained, trials), key=lambda trial: trial.result.verdict != "mismatched"
    )
    confirmations = _explained(cache, failing)
    more = _prove_further(cache, confirmations, rest, trials)
    diagnosis = Diagnosis(sorted(trials, key=lambda trial: trial.entry.position), confirmations)
    is_covered, selected = len(trials) == len(dataset), {entry.position for entry in entries}
    unselected = spread([entry for entry in dataset if entry.position not in selected])
    beside = [cache.open(entry) for entry in islice(unselected, 2 if confirmations else 0)]

    for confirmed in confirmations:
        is_first = confirmed is confirmations[0]
        diagnosis.causes += causes_of(confirmed, more if is_first else [], len(trials))
        diagnosis.explanation += _with_episode_scope(
            cache, confirmed, diagnosis, is_covered, beside
        )
        for trial, corrected in zip(confirmed.declared, confirmed.corrected, strict=True):
            if confirmed.explanation.faults and corrected.result.verdict != "unverifiable":
                # Whatever kept it from being verified is now explained.
                fault = Finding(FindingKind.DIAGNOSED_FAULT, None, trial.result.reason)
                add_finding(trial.result, fault)
    diagnosis.causes += _rest(trials, confirmations)
    # A fitted response has no physics to nudge, and its reason names the stop or the load already.
    results = [trial for trial in trials if trial.result.evidence != "response"]
    drifted = [trial for trial in results if trial.result.verdict == "drifted"]
    for trial in drifted:
        if trial.assessment and (trial is drifted[0] or cache.steps_spent < _DRIFT_UNTIL_STEPS):
            trial.result.drift = explain_drift(trial.assessment)
            cache.spend(trial.result.steps)
    return diagnosis


def _explained(cache: TrialCache, failing: Sequence[Trial]) -> list[ConfirmedExplanation]:
    """Explain the episodes in rounds, since they may have different faults."""
    confirmations: list[ConfirmedExplanation] = []
    while failing and len(confirmations) < _ROUNDS:
        if confirmations and cache.steps_spent > _SEARCH_UNTIL_STEPS:
            break
        alike = [trial for trial in failing if _column_names(trial) == _column_names(failing[0])]
        hint = next((c.explanation for c in confirmations if not c.explanation.is_lossy), None)
        confirmed = Prover(cache, alike, _SEARCH_UNTIL_STEPS, hint).run()
        failing = [trial for trial in failing if trial not in confirmed.declared]
        # A later episode may show the same fault more clearly, and then one correction does.
        for earlier in confirmations[-1:]:
            if covers := _covering(cache, confirmed, earlier) or _covering(
                cache, earlier, confirmed
            ):
                confirmations.pop()
                confirmed = covers
        confirmations.append(confirmed)
    return confirmations


def _column_names(trial: Trial) -> list[str]:
    return sorted(trial.entry.source.read(trial.entry.index).columns)


def _covering(
    cache: TrialCache, wider: ConfirmedExplanation, other: ConfirmedExplanation
) -> ConfirmedExplanation | None:
    """Return one confirmation for the episodes of both, if the first's corrections suit all."""
    lost = [fault.kind for fault in wider.explanation.faults if fault.remedy]
    if not other.explanation.faults or other.explanation.is_lossy:
        return None
    corrected = [cache.trial(trial.entry, wider.explanation) for trial in other.declared]
    if not wider.explanation.without(*lost).faults or not all(t.is_sound for t in corrected):
        return None
    return replace(
        wider,
        declared=other.declared + wider.declared,
        corrected=corrected + wider.corrected,
        searched=other.searched + wider.searched,
    )


def _rest(trials: Sequence[Trial], confirmations: Sequence[ConfirmedExplanation]) -> list[Cause]:
    """Return a cause for the mismatched episodes that no correction and no loss accounts for."""
    covered = {trial for confirmed in confirmations for trial in confirmed.declared}
    left = [trial for trial in trials if trial not in covered]
    comparison, is_rest = None, False
    for confirmed in reversed(confirmations):
        if not confirmed.explanation.is_lossy and not all(t.is_sound for t in confirmed.corrected):
            left[:0] = confirmed.corrected
            comparison, is_rest = confirmed.comparison, bool(confirmed.explanation.faults)
    left = [trial for trial in left if trial.result.verdict == "mismatched"]
    return [unexplained(left, comparison, is_rest)] if left else []


def _prove_further(
    cache: TrialCache,
    confirmations: list[ConfirmedExplanation],
    rest: Iterator[Entry],
    trials: list[Trial],
) -> list[Trial]:
    """Return further episodes that pass under the first explanation. Add the others to `trials`."""
    if not confirmations or not all(trial.is_sound for trial in confirmations[0].corrected):
        return []
    passing = []
    for entry in rest:
        corrected = cache.trial(cache.hold(entry), confirmations[0].explanation)
        if corrected.is_sound:
            passing.append(corrected)
        else:
            trials.append(cache.trial(corrected.entry, Explanation()))
        if cache.steps_spent > _PROOF_UNTIL_STEPS:
            break
    return passing


def _with_episode_scope(
    cache: TrialCache,
    confirmed: ConfirmedExplanation,
    diagnosis: Diagnosis,
    is_covered: bool,
    beside: list[Trial],
) -> Explanation:
    """Return the explanation, limited to the episodes that need it if it would harm others."""
    explanation = confirmed.explanation
    others = [
        other.declared
        for other in diagnosis.confirmations
        if other is not confirmed and other.explanation.faults
    ]
    sound = [trial for trial in (*diagnosis.trials, *beside) if trial.is_sound]
    if not any(fault.corrections or fault.settings for fault in explanation.flat()):
        return explanation
    is_local = explanation.kinds == ["start_state"] and sound
    if (
        not others
        and not is_local
        and all(cache.trial(trial.entry, explanation).is_sound for trial in sound)
    ):
        return explanation
    if any(fault.settings.keys() - {"columns"} for fault in explanation.faults):
        diagnosis.notes.append(
            "These episodes differ in their rate or controller, and a convention can state only "
            "one of each. Split the dataset, and diagnose each part."
        )
        return Explanation()
    if is_covered or others:
        return explanation.only_in(tuple(trial.result.id for trial in confirmed.declared))
    return explanation.only_in(WHERE_MISMATCHED)
