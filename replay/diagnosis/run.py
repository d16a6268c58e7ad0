"""A whole diagnosis: sample episodes, search, confirm on other episodes, and report the causes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from replay.conventions.corrections import WHERE_MISMATCHED
from replay.core.findings import Finding, FindingKind
from replay.diagnosis.causes import causes_of, unexplained
from replay.diagnosis.confirmed import ConfirmedExplanation
from replay.diagnosis.drift import explain_drift
from replay.diagnosis.explanation import Explanation
from replay.diagnosis.screening import is_suspect, screen, spread
from replay.diagnosis.search import ExplanationSearch
from replay.diagnosis.trials import Trial, TrialCache
from replay.formats.dataset import Entry
from replay.pipeline.load import Loader
from replay.pipeline.results import add_finding
from replay.report.model import Cause

# The work after which no new search, proof or drift test begins, counted in verified steps.
_SEARCH_UNTIL_STEPS, _PROOF_UNTIL_STEPS, _DRIFT_UNTIL_STEPS = 6000, 3800, 5400


@dataclass
class Diagnosis:
    """The sampled episodes, and what was found to be wrong with them."""

    trials: list[Trial]  # as declared, in the dataset's order
    confirmations: list[ConfirmedExplanation] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    explanation: Explanation = field(default_factory=Explanation)  # each fault for its episodes
    notes: list[str] = field(default_factory=list)


def diagnose_entries(loader: Loader, entries: Sequence[Entry], is_whole: bool) -> Diagnosis:
    """Diagnose a sample of the entries.

    `is_whole` says that the convention will be used on no episodes other than these.
    """
    cache, rest = TrialCache(loader), spread(entries)
    trials = screen(cache, rest)
    failing = sorted(
        filter(is_suspect, trials), key=lambda trial: trial.result.verdict != "mismatched"
    )
    confirmations, unsolved = ExplanationSearch(cache, _SEARCH_UNTIL_STEPS).run(failing)
    more = _prove_further(cache, confirmations, rest, trials, unsolved)
    diagnosis = Diagnosis(sorted(trials, key=lambda trial: trial.entry.position), confirmations)
    is_covered = is_whole and len(trials) == len(entries)

    for confirmed in sorted(confirmations, key=lambda each: -len(each.declared)):
        diagnosis.causes += causes_of(
            confirmed, more if confirmed is confirmations[0] else [], len(trials)
        )
        diagnosis.explanation += _with_episode_scope(cache, confirmed, diagnosis, is_covered)
        for trial in confirmed.declared:  # whatever kept it from being verified is now explained
            add_finding(
                trial.result, Finding(FindingKind.DIAGNOSED_FAULT, None, trial.result.reason)
            )
    if mismatched := [trial for trial in unsolved if trial.result.verdict == "mismatched"]:
        diagnosis.causes.append(unexplained(mismatched))
    elif still_failing := [
        trial
        for each in confirmations
        if each.is_partial
        for trial in each.corrected
        if not trial.is_sound
    ]:
        diagnosis.causes.append(unexplained(still_failing, is_rest=True))
    drifted = [trial for trial in trials if trial.result.verdict == "drifted"]
    for trial in drifted:
        if trial.assessment and (trial is drifted[0] or cache.steps_spent < _DRIFT_UNTIL_STEPS):
            trial.result.drift = explain_drift(trial.assessment)
            cache.steps_spent += trial.result.steps
    if len(trials) < len(entries):
        diagnosis.notes.append(
            f"{len(trials)} of the {len(entries)} episodes were sampled. Run replay verify to "
            "check them all, and pass any that fail to replay diagnose --episodes."
        )
    return diagnosis


def _prove_further(
    cache: TrialCache,
    confirmations: list[ConfirmedExplanation],
    rest: Iterator[Entry],
    trials: list[Trial],
    unsolved: list[Trial],
) -> list[Trial]:
    """Return further episodes that pass under the first explanation.

    Those that do not pass are added to `trials`, and to `unsolved` if they fail as declared too.
    """
    if not confirmations or not all(trial.is_sound for trial in confirmations[0].corrected):
        return []
    passing = []
    for entry in rest:
        corrected = cache.trial(cache.hold(entry), confirmations[0].explanation)
        if corrected.is_sound:
            passing.append(corrected)
        else:
            trials.append(cache.trial(corrected.entry, Explanation()))
            if not trials[-1].is_sound:
                unsolved.append(trials[-1])
        if cache.steps_spent > _PROOF_UNTIL_STEPS:
            break
    return passing


def _with_episode_scope(
    cache: TrialCache, confirmed: ConfirmedExplanation, diagnosis: Diagnosis, is_covered: bool
) -> Explanation:
    """Return the explanation, limited to the episodes that need it if it would harm others."""
    explanation = confirmed.explanation
    others = [other.declared for other in diagnosis.confirmations if other is not confirmed]
    sound = [trial for trial in diagnosis.trials if trial.is_sound]
    if not any(fault.corrections or fault.settings for fault in explanation.faults):
        return explanation
    is_local = explanation.kinds == ["start_state"] and sound
    if (
        not others
        and not is_local
        and all(cache.trial(trial.entry, explanation).is_sound for trial in sound)
    ):
        return explanation
    if any(fault.settings for fault in explanation.faults):
        diagnosis.notes.append(
            "These episodes differ in their rate or controller, and a convention can state only "
            "one of each. Split the dataset, and diagnose each part."
        )
        return Explanation()
    if is_covered or others:
        return explanation.only_in(tuple(trial.result.id for trial in confirmed.declared))
    return explanation.only_in(WHERE_MISMATCHED)
