"""Joining a converted episode's actions and columns with its original's scene and measurements."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from replay.backends.registry import backend_of
from replay.checks.against_source import (
    UnnamedNumbers,
    check_actions,
    check_added_rows,
    check_rows,
    check_states,
    check_unnamed_numbers,
    holds_a_column_of,
    is_observation,
)
from replay.checks.without_model import check_without_model
from replay.conventions.modality import ACTION_COLUMNS
from replay.core.arrays import Floats, Ints, rounding_step
from replay.core.episode import Episode, Signal, unchecked_images_note
from replay.core.errors import Unverifiable
from replay.core.findings import Finding
from replay.core.text import plural
from replay.formats.base import Record
from replay.pipeline.source.pairing import anchors, filled, float_tables, nearest_offset

_SAME_RATE_SHARE = 0.01
_LEAST_COPIED_SHARE = 0.1  # of the rows


class DecodedRecord(NamedTuple):
    record: Record
    episode: Episode


def merge(
    converted: DecodedRecord, original: DecodedRecord, decode_original: Callable[[Record], Episode]
) -> Episode:
    """Return the original, cut to the converted rows, with the converted actions and columns."""
    own, whole = converted.episode, original.episode
    by_actions, by_observations = _anchors(converted, whole)
    rows = _original_rows(by_actions, by_observations, own.actions, whole.actions)
    kept = np.flatnonzero((rows >= 0) & (rows < max(whole.rows, len(whole.actions))))
    stands_alone = own.states is not None or any(signal.quantity.is_pose for signal in own.signals)
    is_copied = (by_observations >= 0).mean() >= _LEAST_COPIED_SHARE
    if stands_alone and not (is_copied or _is_rounded_copy(own, whole, kept, rows[kept])):
        note = (
            "the observations against the source: they hold none of its numbers, so they are taken "
            "for another run of its actions, and verified on their own"
        )
        return replace(own, source_id=whole.id, unchecked=(note, *own.unchecked))
    if len(kept) < 2:
        raise Unverifiable(f"It shares fewer than two rows with {whole.id} of the source.")
    is_followed = rows[kept[-1]] + 1 < whole.rows  # so that the last action is checked too
    record = _rows_of(
        original, np.r_[rows[kept], rows[kept[-1:]] + 1] if is_followed else rows[kept]
    )
    cut = decode_original(record)
    actions = own.actions[kept][: len(cut.actions)]

    backend = backend_of(cut.setup)
    setup = backend.converted_setup(cut.setup, own.setup, kept)
    signals = [_on_rows(signal, kept, cut) for signal in own.signals]
    measured = tuple(map(_of_source, cut.signals))
    merged = replace(
        cut,
        id=own.id,
        file=own.file,
        source_id=whole.id,
        actions=actions,
        setup=setup,
        signals=(*measured, *signals),
        tolerances=own.tolerances,
        warnings=own.warnings,
        absolute_actions=None,
        actions_precision=own.actions_precision,
        image_loaders=own.image_loaders,
        calibrations=own.calibrations,
        first_row=own.first_row + int(kept[0]),
        stated_rate_hz=_stated_rate_hz(converted.record, setup.rate_hz),
    )

    findings = [*check_rows(rows[kept], whole.actions), *cut.consistency_errors]
    findings += check_added_rows(own.actions, kept)
    if own.states is not None and cut.states is not None:
        findings += check_states(own.states[kept[kept < len(own.states)]], cut.states)
    if cut.states is None:  # else the replay's log compares them with the states
        inputs = replace(cut.model_free, signals=merged.signals, commands={}, unsimulated=())
        findings += check_without_model(inputs, setup.rate_hz)
    as_original = replace(merged, actions=cut.actions[: len(actions)], setup=cut.setup)
    if backend.has_same_actions(merged, as_original):
        findings += check_actions(*map(backend.effective_actions, (merged, as_original)))

    assumed = ["the model, the start and the measurements are the source's", *cut.assumed]
    assumed += own.action_notes
    unchecked = [note for note in cut.unchecked if note != unchecked_images_note(cut.cameras)]
    unchecked += [unchecked_images_note(own.cameras)] if own.cameras else []
    if outside := len(rows) - len(kept):
        unchecked.append(f"{plural(outside, 'row')} before or after the source's episode")
    others = list(_other_columns(converted, kept, DecodedRecord(record, cut)))
    findings += [result for result in others if isinstance(result, Finding)]
    unnamed = [result for result in others if isinstance(result, UnnamedNumbers)]
    if copied := ", ".join(name for name, is_copied in unnamed if is_copied):
        assumed.append(f"these hold the source's numbers, whatever they mean: {copied}")
    if foreign := ", ".join(name for name, is_copied in unnamed if not is_copied):
        unchecked.append(f"{foreign}: of unknown meaning, and constant or not in the source")
    observed = [is_copied for name, is_copied in unnamed if is_observation(name)]
    if observed and not (any(observed) or own.signals or findings):
        raise Unverifiable(
            f"Supply a convention that says what {foreign} holds: the actions are those of "
            f"{whole.id}, but none of the observations is found there."
        )
    return replace(
        merged,
        consistency_errors=tuple(findings),
        assumed=tuple(assumed),
        unchecked=tuple(unchecked),
    )


def _anchors(converted: DecodedRecord, original: Episode) -> tuple[Ints, Ints]:
    """Return the original row of each converted one, by the actions and by the rest."""
    actions = converted.episode.actions
    observed = [t for name, t in float_tables(converted.record) if name not in ACTION_COLUMNS]
    by_actions = anchors([actions], [original.actions], len(actions))
    return by_actions, anchors(observed, _measured(original), len(actions))


def _measured(episode: Episode) -> list[Floats]:
    states = [] if episode.states is None else [episode.states[:, 1:]]
    return [*(signal.values for signal in episode.signals), *states]


def _is_rounded_copy(own: Episode, original: Episode, kept: Ints, rows: Ints) -> bool:
    """Return whether an episode's `kept` rows hold a measurement of the original's `rows`."""
    if len(kept) < 2:
        return False
    tables = {str(i): t[rows[rows < len(t)]] for i, t in enumerate(_measured(original))}
    rounded = [table for table in _measured(own) if rounding_step(table)]
    return any(holds_a_column_of(tables, table[kept[kept < len(table)]]) for table in rounded)


def _original_rows(by_actions: Ints, by_observations: Ints, part: Floats, whole: Floats) -> Ints:
    """Return the original row of each action. The observations decide, if they can."""
    counts = (by_actions >= 0).sum(), (by_observations >= 0).sum()
    if max(counts) < 2:
        return nearest_offset(part, whole)[0] + np.arange(len(part))
    return filled(by_observations if counts[1] > counts[0] / 2 else by_actions)


def _rows_of(original: DecodedRecord, rows: Ints) -> Record:
    """Return the record with only these rows of each column that has a row for each step."""
    record, episode = original
    rows, steps = rows + episode.first_row, len(episode.actions) + episode.first_row
    columns = {
        name: values[rows[rows < len(values)]] if len(values) - steps in (0, 1) else values
        for name, values in record.columns.items()
    }
    return replace(record, columns=columns)


def _on_rows(signal: Signal, kept: Ints, original: Episode) -> Signal:
    """Return a converted signal on the original's rows, as NaN where it has no value."""
    values = np.full((original.rows, signal.values.shape[1]), np.nan)
    rows = kept[kept < len(signal.values)][: original.rows]
    values[: len(rows)] = signal.values[rows]
    # What the original logs as a drive's targets, a converted copy often calls the state.
    logged = {other.quantity for other in original.signals}
    is_target = signal.quantity not in logged and signal.quantity.as_target() in logged
    quantity = signal.quantity.as_target() if is_target else signal.quantity
    precision = max(signal.precision, rounding_step(signal.values))
    return replace(signal, values=values, quantity=quantity, precision=precision)


def _of_source(signal: Signal) -> Signal:
    """Return a signal that no correction can reach. Messages still get its place and its unit."""
    origins = tuple(map(signal.origin_of, range(signal.values.shape[1])))
    return replace(signal, name=f"the source's {signal.name}", origin=None, origins=origins)


def _stated_rate_hz(converted: Record, rate_hz: float) -> float | None:
    stated_hz = converted.rate_hz
    return stated_hz if stated_hz and abs(stated_hz / rate_hz - 1) > _SAME_RATE_SHARE else None


def _other_columns(
    converted: DecodedRecord, kept: Ints, original: DecodedRecord
) -> Iterator[Finding | UnnamedNumbers]:
    """Look for each converted number that has no known meaning among the original's."""
    known = {
        (origin.column, index)
        for signal in converted.episode.signals
        if (origin := signal.origin)
        for index in range(origin.start, origin.stop)
    }
    tables = dict(float_tables(original.record))
    tables |= {signal.name: signal.values for signal in original.episode.signals}
    for column, table in float_tables(converted.record):
        if column not in ACTION_COLUMNS and len(table) > kept[-1]:
            indices = (index for index in range(table.shape[1]) if (column, index) not in known)
            yield from check_unnamed_numbers(column, {i: table[kept, i] for i in indices}, tables)
