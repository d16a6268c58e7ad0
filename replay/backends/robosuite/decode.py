"""Decoding a stored robosuite record into an `Episode`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from replay.backends.robosuite.action_copies import (
    ABSOLUTE,
    DELTAS,
    POSE_ACTION_WIDTH,
    delta_controllers,
    stored_action_dict,
    table_or_none,
)
from replay.backends.robosuite.environment import RobosuiteEnvironment
from replay.backends.robosuite.metadata import RecordingClues, find_setup, read_metadata
from replay.backends.robosuite.mobile import as_fixed_arm, starts_in_base_mode, with_action_order
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.signals import SignalDecoder, has_meaning, with_observation_groups
from replay.conventions.columns import (
    as_table,
    common_rows,
    finite,
    is_numeric,
    left_over,
    required,
    split_slice,
)
from replay.conventions.corrected_record import CorrectedRecord
from replay.conventions.precision import precisions_of, type_precision
from replay.conventions.schema import Columns, Convention
from replay.core.arrays import Floats, rounding_step
from replay.core.episode import (
    FLOAT32_PRECISION,
    ArmPath,
    Episode,
    InvalidColumn,
    ModelFreeInputs,
    Origin,
    Signal,
    unchecked_images_note,
)
from replay.core.errors import UnexpectedShape
from replay.core.quantity import Quantity
from replay.formats.base import Record

_OBSERVATION_PREFIX = re.compile(r"^observation\.(state\.)?")
_TOOL = re.compile(r"(robot(\d+).*)_eef")
_LONG_STEP_PERIODS = 1.5
_MOVED_BY_DELTA_M = 0.0125  # in one step, by an action of 1
_DRIVING_ACTION = 0.05


def decode_robosuite(
    record: Record,
    convention: Convention,
    environment: RobosuiteEnvironment | None,
    assets: Path | None,
) -> Episode[RobosuiteSetup]:
    assumed: list[str] = []
    actions = _controller_actions(record, convention.columns, assumed)
    action_notes = tuple(assumed)
    columns = with_observation_groups(record, convention)
    if is_other_group := columns is not convention.columns:
        assumed.append(f"the observations are under '{columns.observations}'")
        convention = convention.model_copy(update={"columns": columns})
    stored_steps = len(actions)
    if columns.padding in record.columns and record.columns[columns.padding][-1:].any():
        actions = actions[:-1]

    states = as_table(record, columns.states) if columns.states in record.columns else None
    if states is not None:
        states = finite(record, columns.states, states) if states.size else None
    unchecked: list[str] = []
    origins = _observation_origins(record, convention)
    observations, invalid = _read_origins(record, origins), []
    for name, values in list(observations.items()):
        is_known = name in columns.object_state or has_meaning(name, convention)
        if len(values) == 1 < len(actions):
            unchecked.append(f"{name}: it has one row for the whole episode")
        elif not is_known and len(values) not in (stored_steps, stored_steps + 1):
            unchecked.append(f"{name}: it does not have a row for each step")
        elif is_known and is_other_group and (is_nan := np.isnan(values).any(axis=1)).any():
            invalid.append(InvalidColumn(origins[name].column, "number", int(is_nan.argmax())))
        else:
            continue
        del observations[name]
    lengths = {name: len(values) for name, values in observations.items()}
    if states is not None:
        if stored_steps and (extra := len(states) - stored_steps - 1) > 0:
            unchecked.append(f"the last {extra} rows of states: no action leads to them")
            states = states[:-extra]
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

    metadata = read_metadata(record)
    packed = [observations[name].shape[1] for name in columns.object_state if name in observations]
    clues = RecordingClues(actions.shape[1], states, observations.keys(), next(iter(packed), None))
    setup = find_setup(record, metadata, clues, convention, environment, assets, assumed)
    setup = with_action_order(setup, actions, bool(columns.action_parts), assumed)
    decoder = SignalDecoder(convention, setup)
    signals, unknown = decoder.decode({name: v[:rows] for name, v in observations.items()}, origins)
    signals, states_precision = _with_precisions(record, signals, columns.states, states)
    following = _next_signals(record, columns, decoder, signals, rows)
    for signal in signals + following:
        finite(record, signal.name, signal.values)
    if is_late := any(signal.origin and signal.origin.lead_rows for signal in signals):
        assumed.append("each row's observations come after its action")
        signals = [_on_rows_described(signal) for signal in signals]
    signals += following
    setup = replace(
        setup,
        has_second_run=columns.observations_from_second_run,
        idle_actions_filtered=columns.idle_actions_filtered,
    )
    may_be_early = columns.first_state_may_be_early or "ep_meta" in record.attributes  # RoboCasa's
    if states is not None and may_be_early and _has_long_first_step(states, setup.rate_hz):
        assumed.append("idle steps that are not logged lie between the first state and its action")
        setup = replace(setup, first_state_is_early=True)
        states = np.vstack([np.r_[states[1, 0] - 1 / setup.rate_hz, states[0, 1:]], states[1:]])
        signals = [_without_copied_row(signal, columns) for signal in signals]
    elif states is not None and may_be_early and states[0, 0] and starts_in_base_mode(actions):
        setup = replace(setup, first_state_is_early=True)  # the arm holds a goal from before row 0

    prefix = f"{columns.observations}/" if columns.observations else ""
    image_loaders = {
        name.removeprefix(prefix): loader
        for name, loader in record.image_loaders.items()
        if not name.startswith(f"{columns.next_observations}/")
    }
    unchecked[:0] = [f"{name}: its meaning or layout is not known" for name in unknown]
    copies = tuple(stored_action_dict(record))
    absolute = table_or_none(record, ABSOLUTE) if columns.actions == DELTAS else None
    is_comparable = delta_controllers(setup, actions.shape[1]) and not columns.action_parts
    if absolute is not None and not (is_comparable and absolute.shape == actions.shape):
        absolute = None
    whole = {columns.states, columns.padding, *(copy.name for copy in copies)}
    whole |= {ABSOLUTE} if absolute is not None else set()
    whole |= {name for name in columns.action_parts or [columns.actions] if "[" not in name}
    sliced = map(split_slice, columns.action_parts)
    parts = [Origin(column, span.start, span.stop) for column, span in sliced if span]
    parts += [*origins.values(), *(signal.origin for signal in following if signal.origin)]
    next_images = [
        name for name in record.image_loaders if name.removeprefix(prefix) not in image_loaders
    ]
    if image_loaders:
        unchecked.append(unchecked_images_note(image_loaders))
    if rows == len(actions):
        unchecked.append("the last action: no state is logged after it")
    episode = Episode(
        id=record.id,
        actions=actions,
        setup=setup,
        signals=tuple(signals),
        states=states,
        tolerances=convention.tolerances,
        states_precision=states_precision,
        success=_logged_success(record, columns, metadata.reward_scale),
        assumed=tuple(assumed),
        action_notes=action_notes,
        unchecked=tuple(unchecked),
        image_loaders=image_loaders,
        other_columns=(*left_over(record, whole, parts), *next_images),
        absolute_actions=absolute,
        actions_precision=_actions_precision(record, columns, actions, setup),
    )
    episode = as_fixed_arm(from_second_row(episode) if is_late and states is None else episode)
    paths = tuple(_tool_paths(episode))
    inputs = ModelFreeInputs(invalid_columns=tuple(invalid), paths=paths, action_copies=copies)
    return replace(episode, model_free=inputs)


def _with_precisions(
    record: Record, signals: list[Signal], states_column: str, states: Floats | None
) -> tuple[list[Signal], float]:
    """Return the signals with the precision of their columns, and that of the states."""
    names = dict.fromkeys(signal.origin.column for signal in signals if signal.origin)
    tables = {name: as_table(record, name) for name in names}
    tables |= {} if states is None else {states_column: states}
    found = precisions_of(tables, measured=tables)
    found = {name: max(each, type_precision(record.columns[name])) for name, each in found.items()}
    signals = [replace(s, precision=found[s.origin.column]) for s in signals if s.origin]
    return signals, found.get(states_column, FLOAT32_PRECISION)


def _actions_precision(
    record: Record, columns: Columns, actions: Floats, setup: RobosuiteSetup
) -> float:
    stored = record.columns.get(columns.actions, actions)
    precision = max(rounding_step(actions), type_precision(stored))
    return precision * (_MOVED_BY_DELTA_M if delta_controllers(setup, actions.shape[1]) else 1)


def _tool_paths(episode: Episode[RobosuiteSetup]) -> Iterator[ArmPath]:
    """Yield the first column that logs each tool's position."""
    robots = len(delta_controllers(episode.setup, episode.actions.shape[1]))
    firsts = {signal.quantity: signal for signal in reversed(episode.signals)}
    for quantity, signal in firsts.items():
        arm = _TOOL.fullmatch(quantity.of)
        if arm and quantity == Quantity(kind="position", of=quantity.of):
            robot, is_driven = int(arm[2]), np.zeros(len(signal.values) - 1, bool)
            if robot < robots and signal.precision <= FLOAT32_PRECISION:
                moves = episode.actions[: len(is_driven), POSE_ACTION_WIDTH * robot :][:, :3]
                is_driven = np.abs(moves).max(axis=1) > _DRIVING_ACTION
            yield ArmPath(arm[1], signal, is_driven)


def from_second_row(episode: Episode[RobosuiteSetup]) -> Episode[RobosuiteSetup]:
    """Return an episode from its first observation on, if that comes after its first action."""
    if episode.rows < 3:
        raise UnexpectedShape("Only one row is observed, so there is nothing to compare.")
    later = episode.rows_at(np.arange(1, episode.rows))
    note = "the first action: no state is logged before it"
    return replace(later, first_row=episode.first_row + 1, unchecked=(*episode.unchecked, note))


def _controller_actions(record: Record, columns: Columns, assumed: list[str]) -> Floats:
    """Return the actions in the controller's order, with -1 to open a gripper and 1 to close it."""
    if columns.action_parts:
        actions = CorrectedRecord(record).read(columns.action_parts)
        assumed.append(f"the controller takes {', then '.join(columns.action_parts)}")
    else:
        actions = required(record, columns.actions)
    if columns.gripper_is_opening:
        actions = np.hstack([actions[:, :-1], 1 - 2 * actions[:, -1:]])
        assumed.append("the gripper's action is 1 to open and 0 to close")
    return actions


def _on_rows_described(signal: Signal) -> Signal:
    """Move values that were stored a row early to the row that they describe."""
    if signal.origin is None or not signal.origin.lead_rows:
        return signal
    return replace(signal, values=np.vstack([np.nan * signal.values[:1], signal.values[:-1]]))


def _has_long_first_step(states: Floats, rate_hz: float) -> bool:
    return bool((states[1, 0] - states[0, 0]) * rate_hz > _LONG_STEP_PERIODS)


def _without_copied_row(signal: Signal, columns: Columns) -> Signal:
    """Blank the first row of a column beside the states, which is as early as theirs."""
    if signal.origin is None or signal.origin.column.startswith(columns.observations):
        return signal
    return replace(signal, values=np.vstack([np.nan * signal.values[:1], signal.values[1:]]))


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
        if span is None:
            continue
        if column in origins:
            origins[name] = origins[column].part(span.start, span.stop - span.start)
        elif column in record.columns and is_numeric(record, column):  # outside the group
            origins[name] = Origin(column, span.start, span.stop)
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
    logged = {signal.name.partition("[")[0] for signal in signals}
    following = _read_origins(record, {n: o for n, o in origins.items() if n in logged})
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
