"""The explanations that are worth a replay, for episodes that fail alike."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf

from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.servo.setup import ServoSetup
from replay.core.errors import Unreadable, Unverifiable
from replay.diagnosis.evidence import (
    osc_actions,
    robosuite_observations,
    servo_actions,
    servo_observations,
)
from replay.diagnosis.evidence.search_episode import SearchEpisode
from replay.diagnosis.evidence.servo_dynamics import dynamics_explanations
from replay.diagnosis.evidence.widths import other_widths
from replay.diagnosis.explanation import Explanation, best, rate_fault
from replay.diagnosis.trials import Case, TrialCache

_TRIED_ROOTS, _NEAR_COST = 3, 20.0
_MATCHING_STEPS = 600  # what the fits cost, in steps of a verification


def usual_rate(bench: TrialCache, case: Case) -> Explanation:
    """The robot's own, if another is stated. Solved joint targets absorb a wrong rate."""
    specimen = SearchEpisode(bench, case, Explanation())
    with suppress(Unreadable, Unverifiable):
        setup = specimen.episode.setup
        if isinstance(setup, ServoSetup) and servo_observations.is_exact(specimen):
            usual_hz = setup.environment.rate_hz
            return Explanation((rate_fault(usual_hz, setup.rate_hz),) * (usual_hz != setup.rate_hz))
    return Explanation()


def candidates(bench: TrialCache, cases: Sequence[Case], start: Explanation) -> list[Explanation]:
    """The cheapest first. An episode that cannot be read under any of them has none."""
    specimens = [SearchEpisode(bench, case, start) for case in cases]
    bench.steps_spent += _MATCHING_STEPS
    with suppress(Unreadable, Unverifiable):
        widths = _likeliest_widths(bench, specimens[0])
        own = _candidates([specimen.after(widths) for specimen in specimens])
        return [start + widths + explanation for explanation in own]
    return []


def _candidates(specimens: Sequence[SearchEpisode]) -> list[Explanation]:
    options: list[Explanation] = []
    if isinstance(specimens[0].episode.setup, RobosuiteSetup):
        roots = robosuite_observations.observation_explanations(specimens)
        if specimens[0].episode.states is not None:  # then the actions need no observation
            actions = osc_actions.action_explanations(specimens) or [Explanation()]
            return best(own + root for root in roots for own in actions)
        for root in roots[:1]:
            actions = osc_actions.action_explanations([own.after(root) for own in specimens])
            options += [root + own for own in actions]
            options += [other + actions[0] for other in roots[1:] if actions]
        return best(options)
    specimens = _like_the_first(specimens)
    return _with_actions(specimens, servo_observations.observation_explanations(specimens))


def _like_the_first(specimens: Sequence[SearchEpisode]) -> list[SearchEpisode]:
    """A part that is all zeros is taken for unused, so equal columns can hold other parts."""

    def parts(specimen: SearchEpisode) -> object:
        episode = specimen.episode
        return [*episode.setup.commands], [signal.quantity for signal in episode.signals]

    return [own for own in specimens if parts(own) == parts(specimens[0])]


def with_other_joints(bench: TrialCache, cases: Sequence[Case]) -> list[Explanation]:
    """That take the actions as right and the measured joints as wrong, where both are replayed."""
    specimens = [SearchEpisode(bench, case, Explanation()) for case in cases]
    with suppress(Unreadable, Unverifiable):
        is_servo = not isinstance(specimens[0].episode.setup, RobosuiteSetup)
        if is_servo and servo_observations.is_exact(specimens[0]):
            specimens = _like_the_first(specimens)
            return _with_actions(specimens, servo_observations.by_replay(specimens))
    return []


def _with_actions(
    specimens: Sequence[SearchEpisode], roots: list[Explanation]
) -> list[Explanation]:
    options: list[Explanation] = []
    for root in (own for own in roots[:_TRIED_ROOTS] if own.cost < roots[0].cost + _NEAR_COST):
        with suppress(Unreadable, Unverifiable):
            corrected = _like_the_first([own.after(root) for own in specimens])
            options += [root + own for own in servo_actions.action_explanations(corrected)]
    return best(options)


def with_other_dynamics(
    bench: TrialCache, case: Case, tried: Sequence[Explanation]
) -> Iterator[Explanation]:
    """A wrong rate looks a little like a shift or a scale, so those are also left out."""
    starts = [Explanation()]
    for own in tried[:1]:
        plain = own.without("time_shift")
        starts += [plain.without("scale", "normalized"), own]
    for start in best(starts):
        specimen = SearchEpisode(bench, case, start)
        with suppress(Unreadable, Unverifiable):
            setup = specimen.episode.setup
            if not isinstance(setup, RobosuiteSetup) and servo_observations.is_exact(specimen):
                yield from (
                    replace(start, misfit=0) + own for own in best(dynamics_explanations(specimen))
                )


def _likeliest_widths(bench: TrialCache, specimen: SearchEpisode) -> Explanation:
    """The reading under which the other observations are cheapest to explain."""

    def cost(widths: Explanation) -> float:
        bench.steps_spent += _MATCHING_STEPS // 2
        read = specimen.after(widths)
        is_robosuite = isinstance(read.episode.setup, RobosuiteSetup)
        family = robosuite_observations if is_robosuite else servo_observations
        return min((own.cost for own in family.observation_explanations([read])), default=inf)

    options = other_widths(specimen)
    return min(options, key=cost) if len(options) > 1 else options[0]
