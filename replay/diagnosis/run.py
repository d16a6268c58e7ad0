"""A whole diagnosis: screen a sample, search, prove on other episodes, and put it into words."""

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
from replay.diagnosis.trials import Case, TrialCache
from replay.formats.dataset import Entry
from replay.pipeline.load import Loader
from replay.pipeline.results import add_finding
from replay.report.model import Cause

# The work after which no new search, proof or drift test begins, counted in verified steps.
_SEARCH_UNTIL_STEPS, _PROOF_UNTIL_STEPS, _NUDGE_UNTIL_STEPS = 6000, 3800, 5400


@dataclass
class Diagnosis:
    cases: list[Case]  # as declared, in the dataset's order
    verdicts: list[ConfirmedExplanation] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    explanation: Explanation = field(default_factory=Explanation)  # each fault for its episodes
    notes: list[str] = field(default_factory=list)


def diagnose_entries(loader: Loader, entries: Sequence[Entry], is_whole: bool) -> Diagnosis:
    """`is_whole` if the entries are all that the convention will be used on."""
    bench, rest = TrialCache(loader), spread(entries)
    cases = screen(bench, rest)
    failing = sorted(
        filter(is_suspect, cases), key=lambda case: case.result.verdict != "mismatched"
    )
    verdicts, left = ExplanationSearch(bench, _SEARCH_UNTIL_STEPS).run(failing)
    more = _prove_further(bench, verdicts, rest, cases, left)
    diagnosis = Diagnosis(sorted(cases, key=lambda case: case.entry.position), verdicts)
    is_covered = is_whole and len(cases) == len(entries)

    for verdict in sorted(verdicts, key=lambda own: -len(own.declared)):
        diagnosis.causes += causes_of(verdict, more if verdict is verdicts[0] else [], len(cases))
        diagnosis.explanation += _scoped(bench, verdict, diagnosis, is_covered)
        for case in verdict.declared:  # whatever kept it from being verified is now explained
            add_finding(case.result, Finding(FindingKind.DIAGNOSED_FAULT, None, case.result.reason))
    if mismatched := [case for case in left if case.result.verdict == "mismatched"]:
        diagnosis.causes.append(unexplained(mismatched))
    elif still_failing := [
        case for own in verdicts if own.is_partial for case in own.corrected if not case.is_sound
    ]:
        diagnosis.causes.append(unexplained(still_failing, is_rest=True))
    drifted = [case for case in cases if case.result.verdict == "drifted"]
    for case in drifted:
        if case.assessment and (case is drifted[0] or bench.steps_spent < _NUDGE_UNTIL_STEPS):
            case.result.drift = explain_drift(case.assessment)
            bench.steps_spent += case.result.steps
    if len(cases) < len(entries):
        diagnosis.notes.append(
            f"{len(cases)} of the {len(entries)} episodes were sampled. Run replay verify to check "
            "them all, and pass any that fail to replay diagnose --episodes."
        )
    return diagnosis


def _prove_further(
    bench: TrialCache,
    verdicts: list[ConfirmedExplanation],
    rest: Iterator[Entry],
    cases: list[Case],
    left: list[Case],
) -> list[Case]:
    """Further episodes that pass under the first explanation. The others join `cases`."""
    if not verdicts or not all(case.is_sound for case in verdicts[0].corrected):
        return []
    passing = []
    for entry in rest:
        trial = bench.trial(bench.hold(entry), verdicts[0].explanation)
        if trial.is_sound:
            passing.append(trial)
        else:
            cases.append(bench.trial(trial.entry, Explanation()))
            if not cases[-1].is_sound:
                left.append(cases[-1])
        if bench.steps_spent > _PROOF_UNTIL_STEPS:
            break
    return passing


def _scoped(
    bench: TrialCache, verdict: ConfirmedExplanation, diagnosis: Diagnosis, is_covered: bool
) -> Explanation:
    """For all episodes if it harms none of the others, else for those that need it."""
    explanation = verdict.explanation
    others = [own.declared for own in diagnosis.verdicts if own is not verdict]
    sound = [case for case in diagnosis.cases if case.is_sound]
    if not any(fault.corrections or fault.settings for fault in explanation.faults):
        return explanation
    is_local = explanation.kinds == ["start_state"] and sound
    if (
        not others
        and not is_local
        and all(bench.trial(c.entry, explanation).is_sound for c in sound)
    ):
        return explanation
    if any(fault.settings for fault in explanation.faults):
        diagnosis.notes.append(
            "These episodes differ in their rate or controller, and a convention can state only "
            "one of each. Split the dataset, and diagnose each part."
        )
        return Explanation()
    if is_covered or others:
        return explanation.only_in(tuple(case.result.id for case in verdict.declared))
    return explanation.only_in(WHERE_MISMATCHED)
