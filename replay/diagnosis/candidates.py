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
from replay.diagnosis.trials import Trial, TrialCache

_MATCHING_STEPS = 600  # what the fits cost, counted in verified steps


def usual_rate(cache: TrialCache, trial: Trial) -> Explanation:
    """Return a change to the robot's usual rate, if the backend wants that tried first."""
    episode = SearchEpisode(cache, trial, Explanation())
    with suppress(Unreadable, Unverifiable):
        return diagnosis_for(episode.decoded.setup).usual_rate(episode)
    return Explanation()


def candidates(cache: TrialCache, trials: Sequence[Trial], start: Explanation) -> list[Explanation]:
    """Return explanations that extend `start`, cheapest first, or none if nothing can be read."""
    episodes = [SearchEpisode(cache, trial, start) for trial in trials]
    cache.steps_spent += _MATCHING_STEPS
    with suppress(Unreadable, Unverifiable):
        widths = _likeliest_widths(cache, episodes[0])
        episodes = [episode.after(widths) for episode in episodes]
        explanations = diagnosis_for(episodes[0].decoded.setup).explain(episodes)
        return [start + widths + explanation for explanation in explanations]
    return []


def with_other_joints(cache: TrialCache, trials: Sequence[Trial]) -> list[Explanation]:
    """Return explanations in which the actions are right and the measured joints are wrong."""
    episodes = [SearchEpisode(cache, trial, Explanation()) for trial in trials]
    with suppress(Unreadable, Unverifiable):
        return diagnosis_for(episodes[0].decoded.setup).explain_measured_joints(episodes)
    return []


def with_other_dynamics(
    cache: TrialCache, trial: Trial, tried: Sequence[Explanation]
) -> Iterator[Explanation]:
    """Yield explanations with another rate or other gains.

    A wrong rate looks a little like a time shift or a scale, so the best explanation so far is
    also tried without those.
    """
    starts = [Explanation()]
    if tried:
        starts += [tried[0].without("time_shift", "scale", "normalized"), tried[0]]
    for start in best(starts):
        episode = SearchEpisode(cache, trial, start)
        with suppress(Unreadable, Unverifiable):
            for dynamics in diagnosis_for(episode.decoded.setup).explain_dynamics(episode):
                yield replace(start, misfit=0) + dynamics


def refinement(cache: TrialCache, failed: Trial, explanation: Explanation) -> Explanation | None:
    """Return the explanation with more exact numbers, from the replay that failed under it."""
    if failed.assessment is None:
        return None
    refine = diagnosis_for(failed.assessment.replayer.episode.setup).refine
    return next(iter(refine(cache, failed, explanation)), None)


def _likeliest_widths(cache: TrialCache, episode: SearchEpisode) -> Explanation:
    """Return the rotation encoding under which the observations are cheapest to explain."""

    def cost(widths: Explanation) -> float:
        cache.steps_spent += _MATCHING_STEPS // 2
        corrected = episode.after(widths)
        explanations = diagnosis_for(corrected.decoded.setup).explain_observations([corrected])
        return min((explanation.cost for explanation in explanations), default=inf)

    options = other_widths(episode)
    return min(options, key=cost) if len(options) > 1 else options[0]
