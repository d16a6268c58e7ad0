"""Joining a quantity that is stored in pieces, such as a column for each joint."""

from dataclasses import replace

import numpy as np

from replay.core.episode import Origin, Signal
from replay.core.errors import Unreadable, Unverifiable
from replay.core.limits import Limit
from replay.core.quantity import Quantity
from replay.formats.base import Record


def joined_pieces(record: Record, signals: list[Signal]) -> list[Signal]:
    """Return the signals, with all pieces of each quantity as one. A missing index holds zeros."""
    whole, pieces = [], dict[Quantity, list[Signal]]()
    for signal in signals:
        if signal.quantity.start_index is None:
            whole.append(signal)
        else:
            quantity = signal.quantity.model_copy(update={"start_index": None})
            pieces.setdefault(quantity, []).append(signal)
    return whole + [_joined(record, quantity, parts) for quantity, parts in pieces.items()]


def _joined(record: Record, quantity: Quantity, pieces: list[Signal]) -> Signal:
    name = ", ".join(piece.name for piece in pieces)
    if len({len(piece.values) for piece in pieces}) > 1:
        raise Unreadable(f"{record.file}: {name} of {record.id} have unequal rows.")
    starts = [piece.quantity.start_index or 0 for piece in pieces]
    width = max(start + piece.values.shape[1] for start, piece in zip(starts, pieces, strict=True))
    Limit.NUMBERS.check(width * max(len(pieces[0].values), 1), name)
    values = np.zeros((len(pieces[0].values), width))
    origins: list[Origin | None] = [None] * width
    for start, piece in zip(starts, pieces, strict=True):
        for index, column in enumerate(piece.values.T):
            if origins[start + index] is not None:
                raise Unverifiable(f"In the convention, the start_index of {name} overlap.")
            origin = piece.origin_of(index)
            values[:, start + index] = column
            origins[start + index] = origin and replace(origin, scale=quantity.scale)
    precision = max(piece.precision for piece in pieces)
    return Signal(name, quantity, values, precision, origins=tuple(origins))
