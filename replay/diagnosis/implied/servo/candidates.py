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


def usual_rate(episode: SearchEpisode) -> Explanation:
    """Propose the robot's usual rate if another is stated.

    This is tried first, because the solved joint targets would absorb a wrong rate.
    """
    setup = episode.decoded.setup
    if is_exact(episode) and setup.usual_rate_hz != setup.rate_hz:
        return single(rate_fault(setup.usual_rate_hz, setup.rate_hz))
    return Explanation()


def explain(episodes: Sequence[SearchEpisode]) -> list[Explanation]:
    """Return explanations of the observations and the actions together, cheapest first."""
    episodes = _like_the_first(episodes)
    return _with_actions(episodes, observation_explanations(episodes))


def explain_measured_joints(episodes: Sequence[SearchEpisode]) -> list[Explanation]:
    """Return explanations in which the actions are right and the measured joints are wrong."""
    if not is_exact(episodes[0]):
        return []
    episodes = _like_the_first(episodes)
    return _with_actions(episodes, by_replay(episodes))


def explain_dynamics(episode: SearchEpisode) -> list[Explanation]:
    """Return explanations by another rate or stiffness, if the servos are simulated exactly."""
    return best(dynamics_explanations(episode)) if is_exact(episode) else []


def _like_the_first(episodes: Sequence[SearchEpisode]) -> list[SearchEpisode]:
    """Keep the episodes that hold the same commands and signals as the first.

    Episodes with equal columns can differ in this, since a part that is all zeros counts as unused.
    """

    def parts(episode: SearchEpisode) -> object:
        decoded = episode.decoded
        return [*decoded.setup.commands], [signal.quantity for signal in decoded.signals]

    return [episode for episode in episodes if parts(episode) == parts(episodes[0])]


def _with_actions(
    episodes: Sequence[SearchEpisode], of_observations: list[Explanation]
) -> list[Explanation]:
    """Extend the cheapest explanations of the observations with faults in the actions."""
    options: list[Explanation] = []
    for start in of_observations[:_MOST_FOLLOWED]:
        if start.cost < of_observations[0].cost + _NEAR_COST:
            with suppress(Unreadable, Unverifiable):
                corrected = _like_the_first([episode.after(start) for episode in episodes])
                options += [start + rest for rest in action_explanations(corrected)]
    return best(options)
