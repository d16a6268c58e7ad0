"""Reading the logged camera matrices, which are used to draw overlays on logged frames."""

from collections.abc import Sequence
from posixpath import dirname

import numpy as np

from replay.conventions.columns import as_table, is_numeric, split_slice
from replay.conventions.patterns import name_regex
from replay.conventions.schema import Convention
from replay.core.arrays import Floats
from replay.core.episode import Signal
from replay.core.pinhole import Pinhole
from replay.core.poses import Poses
from replay.formats.base import Record


def calibrations(
    record: Record, convention: Convention, signals: Sequence[Signal]
) -> dict[str, Pinhole]:
    """Return each camera's calibration. No verdict uses it, so a damaged one is left out."""
    found, group = {}, convention.columns.observations
    prefix = f"{group}/" if group else ""
    for pattern, template in convention.observations.items():
        if template.kind != "intrinsics":
            continue
        regex = name_regex(prefix + split_slice(pattern)[0], [])
        for column in record.columns:
            if not (match := regex.fullmatch(column)):
                continue
            camera = template.filled(match.groupdict()).of
            poses = _poses(signals, camera, dirname(column))
            if poses and (matrices := _matrices(record, column, len(poses[0]))) is not None:
                found[camera] = Pinhole(matrices, poses)
    return found


def _poses(signals: Sequence[Signal], camera: str, group: str) -> Poses | None:
    """Return a camera's poses. A wrist camera's are named after its arm, so look in its group."""
    matching = [s for s in signals if s.quantity.of == camera] or [
        s for s in signals if s.quantity.of.endswith("_camera") and dirname(s.name) == group != ""
    ]
    by_kind: dict[str, Floats] = {
        signal.quantity.kind: signal.values for signal in reversed(matching)
    }
    is_complete = "position" in by_kind and "rotation" in by_kind
    return Poses(by_kind["position"], by_kind["rotation"]) if is_complete else None


def _matrices(record: Record, column: str, rows: int) -> Floats | None:
    """Return the intrinsics of each row, from a column with one matrix a row or one in all."""
    if not is_numeric(record, column):
        return None
    values = as_table(record, column)
    if values.size == 9:
        values = np.tile(values.ravel(), (rows, 1))
    if values.shape[1] != 9 or len(values) < rows or not np.isfinite(values).all():
        return None
    return values[:rows].reshape(rows, 3, 3)
