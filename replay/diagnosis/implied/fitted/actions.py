"""The commands of a real robot beside its state, which shows what was asked a lag earlier."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from replay.backends.fitted.axes import CommandedAxis, axes_of
from replay.core.arrays import Floats
from replay.core.quantity import Quantity
from replay.core.tolerances import Tolerances
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.explanation import ACTIONS
from replay.diagnosis.implied.servo.actions import command_parts
from replay.diagnosis.implied.servo.logged import first_values, like_the_first
from replay.diagnosis.parts import cells_of
from replay.diagnosis.search_episode import SearchEpisode, comparison_of

_FLOOR_SHARE = 0.4  # of an axis's least motion


def against_later_states(episodes: Sequence[SearchEpisode]) -> list[Comparison]:
    episodes = like_the_first(episodes)
    fits, floors = episodes[0].decoded.setup.fit.response.axes, {}
    for axis in _fitted_axes(episodes[0]):
        if origin := axis.command.origin:
            fit = fits[axis.key]
            gain = fit.servos[0].gain if axis.is_gripper or axis.is_summed else 1
            least = axis.least_motion(fit.span, Tolerances()) / abs(gain * origin.scale)
            per_row = 0.2 * (episodes[0].decoded.setup.rate_hz if axis.command.was_velocity else 1)
            floors[cells_of(origin)] = _FLOOR_SHARE * least * (per_row if axis.is_summed else 1)
    parts = []
    for part in command_parts(episodes, list(map(_implied, episodes))):
        if part.cells in floors and not np.isnan(part.implied).all():
            kind = "opening" if part.gripper else part.kind
            parts.append(replace(part, kind=kind, floor=floors[part.cells], gripper=None))
    return [comparison_of(episodes, parts, subject=ACTIONS)] if parts else []


def _fitted_axes(episode: SearchEpisode) -> list[CommandedAxis]:
    fit = episode.decoded.setup.fit
    return [a for key, a in axes_of(episode.decoded, fit.names).items() if key in fit.response.axes]


def _implied(episode: SearchEpisode) -> dict[Quantity, Floats]:
    """Return the commands that the logged states ask for, in the form in which they are stored."""
    setup, rows, states = (
        episode.decoded.setup,
        np.arange(episode.decoded.rows),
        first_values(episode),
    )
    implied: dict[Quantity, Floats] = {}
    for axis in _fitted_axes(episode):
        servo, state = setup.fit.response.axes[axis.key].servos[0], states[axis.quantity]
        lag_rows = servo.delay_rows + servo.lag_rows
        if axis.quantity.kind == "rotation":
            implied |= {} if axis.is_summed else {axis.quantity: state[round(lag_rows) :]}
            continue
        later, before = (
            np.interp(rows + lag, rows, axis.logged, left=np.nan, right=np.nan)
            for lag in (lag_rows, lag_rows - 1)
        )
        per_row = setup.rate_hz if axis.command.was_velocity else 1
        asked = per_row * (later - before) if axis.is_summed else later - servo.offset
        implied.setdefault(axis.quantity, np.full(state.shape, np.nan))
        implied[axis.quantity][:, axis.index] = asked / servo.gain
    return implied
