"""From a stored record and a convention to an `Episode`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from replay.arrays import Floats
from replay.conventions.recorder import Evidence, find_setup, read_metadata
from replay.conventions.schema import Columns, Convention
from replay.conventions.signals import SignalDecoder
from replay.episode import FLOAT32_PRECISION, Episode, Signal
from replay.errors import Unreadable, Unverifiable, choices_hint
from replay.readers.base import Record

_LARGEST_VALUE = 1e9  # MuJoCo itself gives up on a state at 1e10


def decode_episode(record: Record, convention: Convention, assets: Path | None = None) -> Episode:
    columns = convention.columns
    if columns.actions not in record.columns:
        hint = choices_hint(columns.actions, record.columns) if record.columns else "It is empty."
        raise Unreadable(f"{record.file}: {record.id} has no column '{columns.actions}'. {hint}")
    actions = _finite(record, columns.actions, _table(record, columns.actions))
    stored_steps = len(actions)
    if columns.padding in record.columns and record.columns[columns.padding][-1:].any():
        actions = actions[:-1]

    states = _table(record, columns.states) if columns.states in record.columns else None
    if states is not None:
        states = _finite(record, columns.states, states) if states.size else None
    observations = _group(record, columns.observations, _named(columns))
    constants = [name for name, values in observations.items() if len(values) == 1 < len(actions)]
    observations = {name: v for name, v in observations.items() if name not in constants}
    lengths = {name: len(values) for name, values in observations.items()}
    if states is not None:
        lengths[columns.states] = len(states)
    rows = _common_rows(record, lengths, stored_steps)
    if states is not None:
        # robomimic as RLDS pads the states too. The observation on that row was simulated later,
        # by another controller, so it is no evidence either.
        if rows > len(actions) and not states[rows - 1].any():
            rows -= 1
        states = states[:rows]
    if rows < 2:
        raise Unverifiable("No state is logged after any action, so there is nothing to compare.")

    assumed: list[str] = []
    metadata = read_metadata(record)
    packed = [observations[name].shape[1] for name in columns.object_state if name in observations]
    evidence = Evidence(actions.shape[1], states, observations.keys(), next(iter(packed), None))
    setup = find_setup(record, metadata, evidence, convention, assets, assumed)
    decoder = SignalDecoder(convention, setup)
    signals, unknown = decoder.decode({name: v[:rows] for name, v in observations.items()})
    prefix = f"{columns.observations}/" if columns.observations else ""
    signals = [
        replace(s, precision=_precision(record, prefix + s.name.partition("[")[0])) for s in signals
    ]
    signals += _next_signals(record, columns, decoder, signals, rows)
    for signal in signals:
        _finite(record, signal.name, signal.values)

    image_loaders = {
        name.removeprefix(prefix): loader
        for name, loader in record.image_loaders.items()
        if not name.startswith(f"{columns.next_observations}/")
    }
    unchecked = [f"{name}: its meaning or layout is not known" for name in unknown]
    unchecked += [f"{name}: it has one row for the whole episode" for name in constants]
    if image_loaders:
        unchecked.append(f"images ({', '.join(image_loaders)})")
    if rows == len(actions):
        unchecked.append("the last action: no state is logged after it")
    return Episode(
        id=record.id,
        actions=actions,
        setup=setup,
        signals=tuple(signals),
        states=states,
        tolerances=convention.tolerances,
        states_precision=_precision(record, columns.states),
        success=_logged_success(record, columns, metadata.reward_scale),
        assumed=tuple(assumed),
        unchecked=tuple(unchecked),
        image_loaders=image_loaders,
    )


def _named(columns: Columns) -> set[str]:
    return {name for name in columns.model_dump().values() if isinstance(name, str)}


def _is_numeric(record: Record, name: str) -> bool:
    return record.columns[name].dtype.kind in "fiub"


def _table(record: Record, name: str) -> Floats:
    if not _is_numeric(record, name):
        raise Unreadable(f"{record.file}: '{name}' of {record.id} does not hold numbers.")
    values = record.columns[name]
    width = int(np.prod(values.shape[1:]))
    return np.ascontiguousarray(values, dtype=np.float64).reshape(len(values), width)


def _finite(record: Record, name: str, values: Floats) -> Floats:
    bad_rows = np.flatnonzero(~(np.abs(values) < _LARGEST_VALUE).all(axis=1))
    if len(bad_rows):
        raise Unreadable(
            f"{record.file}: '{name}' of {record.id} is NaN or huge at row {bad_rows[0]}."
        )
    return values


def _group(record: Record, group: str, besides: set[str]) -> dict[str, Floats]:
    prefix = f"{group}/" if group else ""
    return {
        name.removeprefix(prefix): _table(record, name)
        for name in record.columns
        if name.startswith(prefix) and name not in besides and _is_numeric(record, name)
    }


def _common_rows(record: Record, lengths: dict[str, int], steps: int) -> int:
    if not lengths:
        raise Unverifiable(
            "The episode has neither states nor observations. If they are stored under other "
            "names, give those in a convention file."
        )
    for name, length in lengths.items():
        if length not in (steps, steps + 1):
            raise Unreadable(
                f"{record.file}: {record.id} has {steps} actions but {length} rows of '{name}'."
            )
    return min(lengths.values())


def _next_signals(
    record: Record, columns: Columns, decoder: SignalDecoder, signals: list[Signal], rows: int
) -> list[Signal]:
    """`next_obs`, moved to the rows that it describes.

    Its last row is left out: robomimic makes that one by stepping a fresh controller.
    """
    if not columns.next_observations:
        return []
    following = _group(record, columns.next_observations, set())
    if following:
        _common_rows(record, {name: len(v) for name, v in following.items()}, rows - 1)
    first_rows = {signal.name: signal.values[:1] for signal in signals}
    precisions = {signal.name: signal.precision for signal in signals}
    return [
        replace(
            signal,
            name=f"{columns.next_observations}/{signal.name}",
            precision=precisions[signal.name],
            values=np.concatenate([first_rows[signal.name], signal.values[: rows - 1]]),
        )
        for signal in decoder.decode(following)[0]
        if signal.name in first_rows and first_rows[signal.name].shape[1] == signal.values.shape[1]
    ]


def _precision(record: Record, column: str) -> float:
    is_half = column in record.columns and record.columns[column].dtype == np.float16
    return float(np.finfo(np.float16).eps) if is_half else FLOAT32_PRECISION


def _logged_success(record: Record, columns: Columns, reward_scale: float | None) -> bool | None:
    if columns.success in record.columns:
        return bool(_table(record, columns.success).any())
    if columns.rewards not in record.columns or not reward_scale:
        return None
    # robosuite scales its rewards, shaped or not, so that only success reaches `reward_scale`.
    rewards = _table(record, columns.rewards) / reward_scale
    if not rewards.size or not ((rewards >= 0) & (rewards <= 1.001)).all():
        return None
    return bool(rewards.max() >= 0.999)
