"""Converting joint targets to joint deltas and back, and to another rate."""

from collections.abc import Iterator

import numpy as np

from replay.backends.actions import ConvertedActions, Target
from replay.backends.servo.commands import action_parts
from replay.backends.servo.setup import ServoSetup
from replay.conventions.columns import as_table
from replay.conventions.corrections import AddState
from replay.core.arrays import Floats
from replay.core.episode import Episode, Origin, Signal
from replay.core.errors import Unverifiable
from replay.formats.base import Record


def convert(episode: Episode[ServoSetup], record: Record, target: Target) -> ConvertedActions:
    setup, rate_hz = episode.setup, target.other_rate_hz(episode.setup.rate_hz)
    arms = [c for q, c in setup.commands.items() if q.kind == "joints" and q.of != "lift"]
    if episode.model_free.chunks or setup.is_driven_by_poses:
        raise Unverifiable("Only actions that hold one row of joint targets can be converted.")
    if not arms and (target.form == "delta" or not rate_hz):
        raise Unverifiable("No column of its own holds the arms' joint targets.")
    deltas = [command for command in arms if command.was_delta]
    is_in_form = len(deltas) == (len(arms) if target.form == "delta" else 0)
    if is_in_form and not rate_hz and not episode.is_corrected:
        raise Unverifiable(f"The actions are in the form '{target.form}' already.")
    added = tuple(_added_states(episode, arms)) if target.form == "delta" else ()
    were_deltas = tuple(origin for command in deltas for _, origin in _cells(command))
    if not rate_hz:
        columns = _stored(record, [(command, command.values) for command in arms], is_whole=False)
        return ConvertedActions(columns, added_states=added, absolute_origins=were_deltas)
    if not setup.environment.has_dynamics:
        raise Unverifiable("Another rate is solved for in the robot's physics, which is not known.")

    from replay.backends.servo.other_rate import at_rate  # it imports MuJoCo

    motion, spans = at_rate(episode, rate_hz), dict(action_parts(setup.environment))
    values = [(c, motion.actions[:, spans[q]]) for q, c in setup.commands.items() if q in spans]
    were_deltas = tuple(origin for c, _ in values if c.was_delta for _, origin in _cells(c))
    columns = _stored(record, values, is_whole=True)
    return ConvertedActions(columns, motion, added_states=added, absolute_origins=were_deltas)


def _cells(signal: Signal) -> Iterator[tuple[int, Origin]]:
    for index in range(signal.values.shape[1]):
        if origin := signal.origin_of(index):
            yield index, origin


def _stored(
    record: Record, values: list[tuple[Signal, Floats]], is_whole: bool
) -> dict[str, Floats]:
    """Return the action columns with new values. With `is_whole`, no old motion may remain."""
    columns: dict[str, Floats] = {}
    for command, new in values:
        if not (cells := list(_cells(command))):
            raise Unverifiable(f"A part of '{command.name}' is not stored in one column.")
        for index, origin in cells:
            if origin.column not in columns:
                old = as_table(record, origin.column)
                constants = np.tile(np.where(np.ptp(old, axis=0), np.nan, old[0]), (len(new), 1))
                columns[origin.column] = constants if is_whole else old[: len(new)].copy()
            columns[origin.column][:, origin.start] = new[:, index] / origin.scale
    for name, table in columns.items():
        if np.isnan(table).any():
            raise Unverifiable(f"'{name}' also holds commands that the replay does not play.")
    return columns


def _added_states(episode: Episode[ServoSetup], arms: list[Signal]) -> Iterator[AddState]:
    """Yield the corrections that turn each arm's deltas from its logged joints into targets."""
    logged = {signal.quantity: signal for signal in reversed(episode.signals)}
    for command in arms:
        state = logged.get(command.quantity) or logged.get(command.quantity.as_target())
        pairs = [(own, state and state.origin_of(index)) for index, own in _cells(command)]
        if not pairs or not all(s and s.scale == own.scale and not s.lead_rows for own, s in pairs):
            raise Unverifiable(
                f"The joints that '{command.name}' commands are not logged in the same unit."
            )
        sides = [tuple(origin for origin in side if origin) for side in zip(*pairs, strict=True)]
        yield AddState(columns=_names(sides[0]), state=_names(sides[1]))


def _names(cells: tuple[Origin, ...]) -> tuple[str, ...]:
    first, last = cells[0], cells[-1]
    if cells == tuple(first.part(index, 1) for index in range(len(cells))):
        return (f"{first.column}[{first.start}:{last.stop}]",)
    return tuple(f"{cell.column}[{cell.start}:{cell.stop}]" for cell in cells)
