"""The explanations that are worth a replay, for episodes that fail in the same way."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf

from replay.core.errors import Unreadable, Unverifiable
from replay.diagnosis.explanation import Explanation, best
from replay.diagnosis.implied.by_backend import diagnosis_for
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.implied.widths import other_widths
from replay.diagnosis.trials import Case, TrialCache

_MATCHING_STEPS = 600  # what the fits cost, counted in verified steps


def usual_rate(bench: TrialCache, case: Case) -> Explanation:
    """Return a change to the robot's usual rate, if the backend wants that tried first."""
    specimen = SearchEpisode(bench, case, Explanation())
    with suppress(Unreadable, Unverifiable):
        return diagnosis_for(specimen.episode.setup).usual_rate(specimen)
    return Explanation()


def candidates(bench: TrialCache, cases: Sequence[Case], start: Explanation) -> list[Explanation]:
    """Return explanations that extend `start`, cheapest first, or none if nothing can be read."""
    specimens = [SearchEpisode(bench, case, start) for case in cases]
    bench.steps_spent += _MATCHING_STEPS
    with suppress(Unreadable, Unverifiable):
        widths = _likeliest_widths(bench, specimens[0])
        specimens = [specimen.after(widths) for specimen in specimens]
        explanations = diagnosis_for(specimens[0].episode.setup).explain(specimens)
        return [start + widths + explanation for explanation in explanations]
    return []


def with_other_joints(bench: TrialCache, cases: Sequence[Case]) -> list[Explanation]:
    """Return explanations in which the actions are right and the measured joints are wrong."""
    specimens = [SearchEpisode(bench, case, Explanation()) for case in cases]
    with suppress(Unreadable, Unverifiable):
        return diagnosis_for(specimens[0].episode.setup).explain_measured_joints(specimens)
    return []


def with_other_dynamics(
    bench: TrialCache, case: Case, tried: Sequence[Explanation]
) -> Iterator[Explanation]:
    """Yield explanations with another rate or other gains.

    A wrong rate looks a little like a time shift or a scale, so the best explanation so far is
    also tried without those.
    """
    starts = [Explanation()]
    if tried:
        starts += [tried[0].without("time_shift", "scale", "normalized"), tried[0]]
    for start in best(starts):
        specimen = SearchEpisode(bench, case, start)
        with suppress(Unreadable, Unverifiable):
            for dynamics in diagnosis_for(specimen.episode.setup).explain_dynamics(specimen):
                yield replace(start, misfit=0) + dynamics


def refinement(bench: TrialCache, failed: Case, explanation: Explanation) -> Explanation | None:
    """Return the explanation with more exact numbers, from the replay that failed under it."""
    if failed.assessment is None:
        return None
    refine = diagnosis_for(failed.assessment.replayer.episode.setup).refine
    return next(iter(refine(bench, failed, explanation)), None)


def _likeliest_widths(bench: TrialCache, specimen: SearchEpisode) -> Explanation:
    """Return the rotation encoding under which the observations are cheapest to explain."""

    def cost(widths: Explanation) -> float:
        bench.steps_spent += _MATCHING_STEPS // 2
        corrected = specimen.after(widths)
        explanations = diagnosis_for(corrected.episode.setup).explain_observations([corrected])
        return min((explanation.cost for explanation in explanations), default=inf)

    options = other_widths(specimen)
    return min(options, key=cost) if len(options) > 1 else options[0]
