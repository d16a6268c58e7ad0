"""Action columns that hold more than one action a row, or zeros that only pad them."""

from collections.abc import Sequence

import numpy as np

from replay.conventions.columns import as_table, is_numeric
from replay.conventions.modality import feature_of
from replay.core.arrays import Floats
from replay.formats.base import Record

_NARROWEST = 2  # of one action
_OVERLAPPING_SHARE = 0.8  # of the rows on which the action changes


def unpadded_width(values: Floats) -> int:
    """Return the width of a table without the columns of zeros at its end."""
    return int(np.flatnonzero(values.any(axis=0)).max(initial=-1)) + 1


def chunk_length(sample: Sequence[Record], column: str) -> int:
    """Return how many consecutive actions each row of a column holds.

    A chunk shows itself, since its second action is the next row's first. One that does not is
    still taken for a chunk if its shape says so, and is then found faulty.
    """
    record = sample[0]
    if column not in record.columns or not is_numeric(record, column):
        return 1
    tables = [as_table(each, column) for each in sample if is_numeric(each, column)]
    width = tables[0].shape[1]
    tables = [table for table in tables if table.shape[1] == width]
    lengths = [length for length in range(width // _NARROWEST, 1, -1) if width % length == 0]
    for length in lengths:
        if any(_overlaps(table, width // length) for table in tables):
            return length
    shape = feature_of(record, column).get("shape") or record.columns[column].shape[1:]
    is_stated = isinstance(shape, Sequence) and len(shape) == 2 and shape[0] in lengths
    # A shape of (2, 7) is more likely to be two arms.
    return int(shape[0]) if is_stated and shape[0] > 2 else 1


def _overlaps(table: Floats, width: int) -> bool:
    first, second = table[:, :width], table[:, width : 2 * width]
    changes = (first[1:] != first[:-1]).any(axis=1)
    is_same = (second[:-1] == first[1:]).all(axis=1)
    return bool(changes.sum() > 3 and is_same[changes].mean() > _OVERLAPPING_SHARE)
