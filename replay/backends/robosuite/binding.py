"""Binding an episode to a model: its whole scene if that can be had, or else its robots alone."""

from dataclasses import replace
from typing import NamedTuple

from replay.backends.robosuite.arm_alone import without_objects
from replay.backends.robosuite.build import build_simulator
from replay.backends.robosuite.log import RobosuiteLog
from replay.backends.robosuite.sampling import SamplingLag
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import RobosuiteSimulator
from replay.core.episode import Episode
from replay.core.errors import MissingScene, UnexpectedShape, Unreadable


class BoundEpisode(NamedTuple):
    episode: Episode[RobosuiteSetup]  # with the model that is used, and what was assumed for it
    simulator: RobosuiteSimulator
    log: RobosuiteLog


def bind(episode: Episode[RobosuiteSetup], lag: SamplingLag | None = None) -> BoundEpisode:
    """Build the episode's simulator and read its log. `lag` is passed to `RobosuiteLog`."""
    try:
        simulator, notes = build_simulator(episode.setup)
        log = RobosuiteLog(episode, simulator, lag)
    except MissingScene as cause:
        if not episode.setup.has_objects:
            raise
        return bind(without_objects(episode, cause), lag)
    return BoundEpisode(
        replace(episode, assumed=tuple(dict.fromkeys([*episode.assumed, *notes]))), simulator, log
    )


def check_action_width(episode: Episode[RobosuiteSetup], simulator: RobosuiteSimulator) -> None:
    width, expected = episode.actions.shape[1], len(simulator.action_low)
    if width != expected:
        cause = f"The actions are {width} wide, and the controller takes {expected}"
        if episode.setup.controller_is_stated:
            raise Unreadable(f"{cause}.")
        raise UnexpectedShape(f"{cause}. Name the recording's controller in a convention file.")
