"""Explanations of a robosuite episode, made of faults in its observations and in its actions."""

from collections.abc import Sequence

from replay.diagnosis.explanation import Explanation, best
from replay.diagnosis.implied.robosuite.actions import action_explanations
from replay.diagnosis.implied.robosuite.measured_scale import measured_scale
from replay.diagnosis.implied.robosuite.observations import observation_explanations
from replay.diagnosis.implied.search_episode import SearchEpisode


def explain(episodes: Sequence[SearchEpisode]) -> list[Explanation]:
    """Return explanations of the observations and the actions together, cheapest first."""
    of_observations = observation_explanations(episodes)
    if not any(option.faults for option in of_observations) and (
        scale := measured_scale(episodes[0])
    ):
        return scale
    if episodes[0].decoded.states is not None:  # then the actions are solved from the states
        of_actions = action_explanations(episodes) or [Explanation()]
        return best(action + observed for observed in of_observations for action in of_actions)
    if not of_observations:
        return []
    cheapest, *others = of_observations
    of_actions = action_explanations([episode.after(cheapest) for episode in episodes])
    options = [cheapest + explanation for explanation in of_actions]
    if of_actions:
        options += [other + of_actions[0] for other in others]
    return best(options)
