"""Decoding a stored robosuite record into an `Episode`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from replay.backends.robosuite.environment import RobosuiteEnvironment
from replay.backends.robosuite.metadata import RecordingClues, find_setup, read_metadata
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.signals import SignalDecoder
from replay.conventions.columns import (
    as_table,
    common_rows,
    finite,
    is_numeric,
    precision_of,
    required,
    split_slice,
)
from replay.conventions.schema import Columns, Convention
from replay.core.arrays import Floats
from replay.core.episode import Episode, Origin, Signal, unchecked_images_note
from replay.core.errors import UnexpectedShape
from replay.formats.base import Record

_OBSERVATION_PREFIX = re.compile(r"^observation\.(state\.)?")


def decode_robosuite(
    record: Record,
    convention: Convention,
    environment: RobosuiteEnvironment | None,
    assets: Path | None,
) -> Episode[RobosuiteSetup]:
    columns = convention.columns
    actions = required(record, columns.actions)
    stored_steps = len(actions)
    if columns.padding in record.columns and record.columns[columns.padding][-1:].any():
        actions = actions[:-1]

    states = as_table(record, columns.states) if columns.states in record.columns else None
    if states is not None:
        states = finite(record, columns.states, states) if states.size else None
    origins = _observation_origins(record, convention)
    observations = _read_origins(record, origins)
    constants = [name for name, values in observations.items() if len(values) == 1 < len(actions)]
    observations = {name: v for name, v in observations.items() if name not in constants}
    lengths = {name: len(values) for name, values in observations.items()}
    if states is not None:
        lengths[columns.states] = len(states)
    rows = common_rows(record, lengths, stored_steps)
    if states is not None:
        # robomimic in RLDS form pads the states too. The observation on that row was simulated
        # later, by another controller, so it is dropped as well.
        if rows > len(actions) and not states[rows - 1].any():
            rows -= 1
        states = states[:rows]
    if rows < 2:
        raise UnexpectedShape(
            "No state is logged after any action, so there is nothing to compare."
        )

    assumed: list[str] = []
    metadata = read_metadata(record)
    packed = [observations[name].shape[1] for name in columns.object_state if name in observations]
    clues = RecordingClues(actions.shape[1], states, observations.keys(), next(iter(packed), None))
    setup = find_setup(record, metadata, clues, convention, environment, assets, assumed)
    decoder = SignalDecoder(convention, setup)
    signals, unknown = decoder.decode({name: v[:rows] for name, v in observations.items()}, origins)
    signals = [
        replace(s, precision=precision_of(record, s.origin.column)) for s in signals if s.origin
    ]
    signals += _next_signals(record, columns, decoder, signals, rows)
    for signal in signals:
        finite(record, signal.name, signal.values)

    prefix = f"{columns.observations}/" if columns.observations else ""
    image_loaders = {
        name.removeprefix(prefix): loader
        for name, loader in record.image_loaders.items()
        if not name.startswith(f"{columns.next_observations}/")
    }
    unchecked = [f"{name}: its meaning or layout is not known" for name in unknown]
    unchecked += [f"{name}: it has one row for the whole episode" for name in constants]
    if image_loaders:
        unchecked.append(unchecked_images_note(image_loaders))
    if rows == len(actions):
        unchecked.append("the last action: no state is logged after it")
    return Episode(
        id=record.id,
        actions=actions,
        setup=setup,
        signals=tuple(signals),
        states=states,
        tolerances=convention.tolerances,
        states_precision=precision_of(record, columns.states),
        success=_logged_success(record, columns, metadata.reward_scale),
        assumed=tuple(assumed),
        unchecked=tuple(unchecked),
        image_loaders=image_loaders,
    )


def _reserved_columns(columns: Columns) -> set[str]:
    return {name for name in columns.model_dump().values() if isinstance(name, str)}


def _origins_in_group(record: Record, group: str, excluded: set[str]) -> dict[str, Origin]:
    """Return the origin of each numeric column in a group, by its name within the group."""
    prefix = f"{group}/" if group else ""
    return {
        name.removeprefix(prefix): Origin(name, 0, int(np.prod(record.columns[name].shape[1:])))
        for name in record.columns
        if name.startswith(prefix) and name not in excluded and is_numeric(record, name)
    }


def _observation_origins(record: Record, convention: Convention) -> dict[str, Origin]:
    """Return the origin of each observation, with the slices that the convention names."""
    named = convention.observations
    origins = _origins_in_group(
        record, convention.columns.observations, _reserved_columns(convention.columns)
    )
    for name in named:
        column, span = split_slice(name)
        if span is not None and column in origins:
            origins[name] = origins[column].part(span.start, span.stop - span.start)
    sliced = {split_slice(name)[0] for name in named if name in origins}
    return {
        name if name in named else _OBSERVATION_PREFIX.sub("", name): origin
        for name, origin in origins.items()
        if name in named or name not in sliced
    }


def _read_origins(record: Record, origins: dict[str, Origin]) -> dict[str, Floats]:
    return {name: as_table(record, o.column)[:, o.start : o.stop] for name, o in origins.items()}


def _next_signals(
    record: Record, columns: Columns, decoder: SignalDecoder, signals: list[Signal], rows: int
) -> list[Signal]:
    """Return the signals of `next_obs`, shifted to the rows that they describe.

    The last row is left out, because robomimic makes it by stepping a fresh controller.
    """
    if not columns.next_observations:
        return []
    group = _origins_in_group(record, columns.next_observations, set())
    origins = {name: replace(origin, lead_rows=1) for name, origin in group.items()}
    following = _read_origins(record, origins)
    if following:
        common_rows(record, {name: len(v) for name, v in following.items()}, rows - 1)
    first_rows = {signal.name: signal.values[:1] for signal in signals}
    precisions = {signal.name: signal.precision for signal in signals}
    return [
        replace(
            signal,
            name=f"{columns.next_observations}/{signal.name}",
            precision=precisions[signal.name],
            values=np.concatenate([first_rows[signal.name], signal.values[: rows - 1]]),
        )
        for signal in decoder.decode(following, origins)[0]
        if signal.name in first_rows and first_rows[signal.name].shape[1] == signal.values.shape[1]
    ]


def _logged_success(record: Record, columns: Columns, reward_scale: float | None) -> bool | None:
    """Return whether the log's success column or rewards show success, or None if unknown."""
    if columns.success in record.columns:
        return bool(as_table(record, columns.success).any())
    if columns.rewards not in record.columns or not reward_scale:
        return None
    # robosuite scales its rewards, shaped or not, so that only success reaches `reward_scale`.
    rewards = as_table(record, columns.rewards) / reward_scale
    if not rewards.size or not ((rewards >= 0) & (rewards <= 1.001)).all():
        return None
    return bool(rewards.max() >= 0.999)
