"""Commanded joints and poses beside the targets that the log implies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from replay.backends.servo.commands import action_parts
from replay.core.arrays import Floats
from replay.core.quantity import Quantity
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.explanation import ACTIONS, Explanation
from replay.diagnosis.implied.rates import rate_fault
from replay.diagnosis.implied.servo.logged import (
    first_values,
    gripper_of,
    is_exact,
    like_the_first,
    measured,
    response,
)
from replay.diagnosis.parts import Part
from replay.diagnosis.search_episode import SearchEpisode, comparison_of, part_of

_SOLVED_NOISE_M, _FINGER_FLOOR = 5e-4, 0.03  # the fingers' friction leaves that much open
_DITHER, _BEFORE_ROWS, _AFTER_ROWS, _ITERATIONS = 2e-3, 3, 6, 3
_BETWEEN_STOPS, _MOVING = (0.12, 0.93), 2e-3  # in a gripper's opening


def against_targets(episodes: Sequence[SearchEpisode]) -> list[Comparison]:
    """Solve for the targets if the servos are simulated exactly, and else take the next row's."""
    episodes, setup = like_the_first(episodes), episodes[0].decoded.setup
    if not is_exact(episodes[0]):
        implied = [{q: v[1:] for q, v in first_values(episode).items()} for episode in episodes]
        parts = list(command_parts(episodes, implied))
        return [comparison_of(episodes, parts, subject=ACTIONS)] if parts else []
    options = [Explanation()]
    if setup.rate_hz != setup.usual_rate_hz:  # the solved targets would absorb a wrong rate
        options.append(Explanation((rate_fault(setup.usual_rate_hz, setup.rate_hz),)))
    comparisons = []
    for presumed in options:
        own = [episode.after(presumed) for episode in episodes]
        parts = list(command_parts(own, list(map(_solved_targets, own)), _SOLVED_NOISE_M))
        parts = [replace(part, floor=_FINGER_FLOOR) if part.gripper else part for part in parts]
        comparisons.append(comparison_of(own, parts, subject=ACTIONS, presumed=presumed))
    return comparisons


def command_parts(
    episodes: Sequence[SearchEpisode],
    implied: Sequence[Mapping[Quantity, Floats]],
    noise_m: float = 0,
) -> Iterator[Part]:
    """Yield each stored part of the actions for which every episode implies targets."""
    decoded = episodes[0].decoded
    states = {measured(signal.quantity): signal for signal in reversed(decoded.signals)}
    for quantity, command in decoded.setup.commands.items():
        tables = [each[quantity] for each in implied if quantity in each]
        if (
            not command.origin
            or len(tables) < len(episodes)
            or tables[0].shape[1] != command.values.shape[1]
        ):
            continue
        state, fields = states[quantity].origin, dict[str, Any]()
        if state and state.scale == command.origin.scale and not command.was_velocity:
            fields = {"state": state, "is_delta": command.was_delta}
        if command.was_delta and decoded.setup.environment.has_dynamics:
            if quantity.kind == "rotation":
                continue
            starts = (first_values(episode)[quantity] for episode in episodes)
            tables = [
                table - start[: len(table)] for table, start in zip(tables, starts, strict=True)
            ]
        part = part_of(episodes, command, tables, noise_m, **fields)
        yield replace(part, gripper=gripper_of(episodes[0], part))


def _solved_targets(episode: SearchEpisode) -> dict[Quantity, Floats]:
    """Return the targets under which the servos follow the log, by iterative learning.

    Each round replays the guess, and passes what it misses through a filter that undoes a servo.
    """
    environment, values = episode.decoded.setup.environment, first_values(episode)
    spans = {quantity: span for quantity, span in action_parts(environment) if quantity in values}
    logged = np.zeros((episode.decoded.rows, environment.action_width))
    for quantity, span in spans.items():
        logged[:, span] = values[quantity]
    targets = logged[np.minimum(np.arange(len(logged) - 1) + 2, len(logged) - 1)]

    def windows(table: Floats) -> Floats:
        padded = np.pad(table, ((_BEFORE_ROWS, _AFTER_ROWS), (0, 0)), "edge")
        return sliding_window_view(padded, _BEFORE_ROWS + _AFTER_ROWS + 1, axis=0)[:-1]

    dither = _DITHER * np.random.default_rng(0).normal(size=targets.shape).cumsum(axis=0)
    dither -= np.roll(dither, 3, axis=0) * (np.arange(len(dither)) >= 3)[:, None]
    replayed = response(episode, targets, logged[0])
    effects = windows(response(episode, targets + dither, logged[0]) - replayed)
    filters = np.array(
        [np.linalg.lstsq(effects[:, i], dither[:, i], rcond=0.03)[0] for i in range(len(logged.T))]
    )
    for iteration in range(_ITERATIONS):
        replayed = response(episode, targets, logged[0]) if iteration else replayed
        targets = targets + np.einsum("rdk,dk->rd", windows(logged - replayed), filters).clip(
            -0.3, 0.3
        )
    implied = {quantity: targets[:, span] for quantity, span in spans.items()}
    for quantity in (quantity for quantity in spans if quantity.kind == "gripper"):
        opening = values[quantity]  # a stop or an object hides what a resting finger is asked
        is_free = (opening[1:] > _BETWEEN_STOPS[0]) & (opening[1:] < _BETWEEN_STOPS[1])
        is_free &= np.abs(np.diff(opening, axis=0)) > _MOVING
        implied[quantity] = np.where(is_free, implied[quantity], np.nan)
    return {quantity: table[1:] for quantity, table in values.items()} | implied
