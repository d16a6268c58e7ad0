"""robosuite's observations beside what the states or the joints imply for them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from replay.backends.robosuite.binding import bind
from replay.backends.robosuite.sampling import LAGS, SamplingLag
from replay.checks.consistency import is_contradicted
from replay.conventions.corrections import Rescale
from replay.core.check_inputs import RedundantColumn
from replay.core.episode import Signal
from replay.core.quantity import MOST_RADIANS, Quantity
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.explanation import Explanation, Fault
from replay.diagnosis.parts import Part, cells_of, names_of
from replay.diagnosis.search_episode import SearchEpisode, comparison_of, part_of

_INEXACT_M = 2e-4  # of an observation that was not sampled at its row


def sources_of_states(episodes: Sequence[SearchEpisode]) -> list[Comparison]:
    """Check the columns from which states are rebuilt: joints by size, objects by their copies."""
    signals = episodes[0].decoded.signals
    if episodes[0].decoded.states is not None:
        return []
    faults, parts = [], []
    firsts: dict[Quantity, int] = {}
    for index, signal in enumerate(signals):
        quantity, first = signal.quantity, firsts.setdefault(signal.quantity, index)
        if (
            signal.origin
            and quantity.kind == "joints"
            and np.nanmax(np.abs(signal.values)) > MOST_RADIANS
        ):
            rescale = Rescale(columns=names_of(cells_of(signal.origin)), scale=np.pi / 180)
            faults.append(
                Fault("units", f"'{signal.origin.column}'", "in degrees", "converted", (rescale,))
            )
        is_object = (
            quantity.is_pose and not quantity.of.startswith("robot") and not quantity.reference
        )
        if (
            is_object
            and first != index
            and not np.allclose(signal.values, signals[first].values, atol=1e-4)
        ):
            implied = [episode.decoded.signals[index].values for episode in episodes]
            parts.append(part_of(episodes, signals[first], implied))
            firsts[quantity] = index
    presumed = Explanation(tuple(faults))
    episodes = [episode.after(presumed) for episode in episodes]
    options = _by_lag(
        episodes, lambda s: s.quantity.of.startswith("robot") and not s.quantity.reference
    )
    return [
        comparison_of(episodes, [*each, *parts], presumed=presumed)
        for each in options
        if each or parts or faults
    ]


def against_states(episodes: Sequence[SearchEpisode]) -> list[Comparison]:
    return [comparison_of(episodes, parts) for parts in _by_lag(episodes, lambda _: True) if parts]


def _by_lag(
    episodes: Sequence[SearchEpisode], is_wanted: Callable[[Signal], bool]
) -> list[list[Part]]:
    """Return the contradicted parts under each sampling lag, unless one leaves none."""
    options = []
    for lag in LAGS if episodes[0].decoded.states is not None else LAGS[:2]:
        options.append(_contradicted(episodes, lag, is_wanted))
        if not options[-1]:
            return [[]]
    return options


def _from_row(column: RedundantColumn, first: int) -> RedundantColumn:
    is_kept = np.arange(len(column.logged))[:, None] >= first
    return replace(column, logged=np.where(is_kept, column.logged, np.nan))


def _contradicted(
    episodes: Sequence[SearchEpisode], lag: SamplingLag, is_wanted: Callable[[Signal], bool]
) -> list[Part]:
    """Return the signals that their second source contradicts, unless their meaning is a guess."""
    logs = [bind(episode.replayed, lag).log for episode in episodes]
    by_name = [{column.name: column for column in log.loosely_sampled_columns} for log in logs]
    parts, rotations = [], []
    for signal in filter(is_wanted, episodes[0].decoded.signals):
        columns = [each[signal.name] for each in by_name if signal.name in each]
        if signal.origin is None or signal.is_guessed or len(columns) < len(episodes):
            continue
        implied = [np.where(np.isnan(column.logged), np.nan, column.implied) for column in columns]
        is_inexact = columns[0].slack_share or columns[0].latest is not None
        part = part_of(episodes, signal, implied, _INEXACT_M if is_inexact else 0)
        part = replace(
            part,
            owner=f"{signal.quantity.of} {signal.quantity.reference} {signal.origin.lead_rows}",
        )
        first = signal.origin.lead_rows  # the rows before it are another column's
        if any(is_contradicted(_from_row(column, first)) for column in columns):
            parts.append(part)
        elif part.kind == "rotation":
            rotations.append(part)
    # Another point on a tool lies along its axes, so those are wanted even if they are right.
    owners = {part.owner for part in parts if part.kind == "position"}
    return parts + [part for part in rotations if part.owner in owners]
