"""The columns that a dataset's recorder would have stored for other states than its own."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from replay.backends.log import SignalReader
from replay.backends.physics.kinematics import Kinematics
from replay.backends.replayer import Replayer
from replay.conventions import rotations
from replay.conventions.columns import as_table
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.episode import Origin, Signal
from replay.formats.base import Record

_FITS = 0.005  # metres or radians, within which a guessed meaning has to give the logged values


class _ObservedPart(NamedTuple):
    """One signal, and the columns that hold it."""

    read: SignalReader
    sign: int  # of a logged quaternion beside the model's, or 0 if its w is kept positive
    encoding: str | None
    places: list[tuple[Origin, slice]]  # with the slice of the signal that each holds


class Observer:
    """Gives columns in the dataset's own layout, units and encodings.

    A column is known if each of its numbers is either understood or constant.
    """

    def __init__(self, replayer: Replayer, record: Record, names: Iterable[str]) -> None:
        tables = {name: as_table(record, name) for name in names}
        self._constants = {n: np.where(np.ptp(t, axis=0), np.nan, t[0]) for n, t in tables.items()}
        self.lead_rows = dict.fromkeys(tables, 0)  # by how many rows each is stored early
        parts: dict[object, _ObservedPart] = {}
        for signal in replayer.episode.signals:
            places = [place for place in _places(signal) if place[0].column in tables]
            if places and (part := _part(replayer, signal, places[0][0].encoding)):
                key = signal.quantity, part.sign, part.encoding
                parts.setdefault(key, part).places.extend(places)
                for origin, _ in places:
                    self._constants[origin.column][origin.start : origin.stop] = 0
                    self.lead_rows[origin.column] = origin.lead_rows
        self._parts = list(parts.values())
        self.unknown = [name for name, row in self._constants.items() if np.isnan(row).any()]

    def columns(self, states: Kinematics, commands: Floats) -> dict[str, Floats]:
        """Return the known columns, with a row for each state and the targets in force on it."""
        rows = len(states.qpos)
        tables = {name: row[None].repeat(rows, axis=0) for name, row in self._constants.items()}
        for read, sign, encoding, places in self._parts:
            values = read(states, commands)
            if encoding:
                values = values * (sign or np.where(values[:, :1] < 0, -1, 1))
                is_vector = encoding == "axis_angle"
                values = (
                    quaternions.to_rotation_vector(values)
                    if is_vector
                    else rotations.encode(values, encoding)
                )
            for origin, span in places:
                tables[origin.column][:, origin.start : origin.stop] = (
                    values[:, span] / origin.scale
                )
        return {name: table for name, table in tables.items() if name not in self.unknown}


def _places(signal: Signal) -> list[tuple[Origin, slice]]:
    if signal.origins:
        return [(own, slice(i, i + 1)) for i, own in enumerate(signal.origins) if own]
    return [(signal.origin, slice(None))] if signal.origin else []


def _part(replayer: Replayer, signal: Signal, encoding: str | None) -> _ObservedPart | None:
    log = replayer.log
    if (read := log.reader_of(signal)) is None:
        return None
    is_rotation, sign = signal.quantity.kind == "rotation", 1
    if is_rotation or signal.is_guessed:
        implied = read(log.states, log.states.qpos if log.commands is None else log.commands)
        logged = signal.values[: len(implied)]
        if is_rotation:
            signs = np.sign(np.nan_to_num(logged * implied).sum(axis=1))
            is_positive = not (logged[:, 0] < 0).any() and signal.quantity.reference
            sign = 0 if is_positive or np.ptp(signs) > 1 else int(np.sign(signs.sum()))
            implied = implied * signs[:, None]
        if signal.is_guessed and not np.nanmedian(np.abs(logged - implied).max(axis=1)) < _FITS:
            return None
    return _ObservedPart(read, sign, encoding if is_rotation else None, [])
