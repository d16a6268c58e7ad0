"""Explanations of a servo episode, made of faults in its observations, actions and dynamics."""

from collections.abc import Sequence
from contextlib import suppress

from replay.core.errors import Unreadable, Unverifiable
from replay.diagnosis.explanation import Explanation, best, rate_fault, single
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.implied.servo.actions import action_explanations
from replay.diagnosis.implied.servo.dynamics import dynamics_explanations
from replay.diagnosis.implied.servo.observations import (
    by_replay,
    is_exact,
    observation_explanations,
)

# How many explanations of the observations are followed up, and how far above the lowest cost.
_MOST_FOLLOWED, _NEAR_COST = 3, 20.0


def usual_rate(specimen: SearchEpisode) -> Explanation:
    """Propose the robot's usual rate if another is stated.

    This is tried first, because the solved joint targets would absorb a wrong rate.
    """
    setup = specimen.episode.setup
    if is_exact(specimen) and setup.usual_rate_hz != setup.rate_hz:
        return single(rate_fault(setup.usual_rate_hz, setup.rate_hz))
    return Explanation()


def explain(specimens: Sequence[SearchEpisode]) -> list[Explanation]:
    """Return explanations of the observations and the actions together, cheapest first."""
    specimens = _like_the_first(specimens)
    return _with_actions(specimens, observation_explanations(specimens))


def explain_measured_joints(specimens: Sequence[SearchEpisode]) -> list[Explanation]:
    """Return explanations in which the actions are right and the measured joints are wrong."""
    if not is_exact(specimens[0]):
        return []
    specimens = _like_the_first(specimens)
    return _with_actions(specimens, by_replay(specimens))


def explain_dynamics(specimen: SearchEpisode) -> list[Explanation]:
    """Return explanations by another rate or stiffness, if the servos are simulated exactly."""
    return best(dynamics_explanations(specimen)) if is_exact(specimen) else []


def _like_the_first(specimens: Sequence[SearchEpisode]) -> list[SearchEpisode]:
    """Keep the episodes that hold the same commands and signals as the first.

    Episodes with equal columns can differ in this, since a part that is all zeros counts as unused.
    """

    def parts(specimen: SearchEpisode) -> object:
        decoded = specimen.episode
        return [*decoded.setup.commands], [signal.quantity for signal in decoded.signals]

    return [specimen for specimen in specimens if parts(specimen) == parts(specimens[0])]


def _with_actions(
    specimens: Sequence[SearchEpisode], of_observations: list[Explanation]
) -> list[Explanation]:
    """Extend the cheapest explanations of the observations with faults in the actions."""
    options: list[Explanation] = []
    for start in of_observations[:_MOST_FOLLOWED]:
        if start.cost < of_observations[0].cost + _NEAR_COST:
            with suppress(Unreadable, Unverifiable):
                corrected = _like_the_first([specimen.after(start) for specimen in specimens])
                options += [start + rest for rest in action_explanations(corrected)]
    return best(options)
