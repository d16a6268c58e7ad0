"""What a gripper's stored values may mean."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from replay.checks.ranges import openings_out_of_range
from replay.core.arrays import Floats
from replay.diagnosis.matching.affine import fit_lines
from replay.diagnosis.matching.problem import GripperRange, Ruler

# The values for closed and for open that datasets commonly use.
_USUAL_RANGES = ((1, -1), (-1, 1), (0, 1), (1, 0), (0, 100), (100, 0), (0, 255), (255, 0))
_THRESHOLDS = 4  # tried on each side of the middle


class GripperMapping(NamedTuple):
    scale: float
    offset: float
    price: float
    follows_arms: bool = False  # it is part of the arms' scale fault, and no fault of its own


def readings(
    values: Floats,
    gripper: GripperRange,
    ruler: Ruler,
    rows: Floats,
    arm_scales: set[float],
    is_normalized: bool,
) -> Iterator[GripperMapping]:
    """`values` are those of every row, and `rows` those that `ruler` measures."""
    yield GripperMapping(1, 0, 0)
    ranges = [*_USUAL_RANGES, *([gripper.travel_m] if gripper.travel_m else [])]
    for factor in sorted({1.0, *arm_scales}):
        if factor != 1:
            yield GripperMapping(factor, 0, 0.05, follows_arms=True)
        for closed, opened in ranges:
            reading = _between(closed, opened, gripper, 1.0)
            if reading[:2] != (1, 0):
                yield reading._replace(
                    scale=factor * reading.scale, price=1.0 if factor == 1 else 1.1
                )

    known = np.unique(values[np.isfinite(values)])
    if len(known) == 1 and is_normalized:
        for level in (gripper.closed, gripper.open):
            yield GripperMapping(1, level - known[0], 0.3, follows_arms=True)
    if len(known) < 2:
        return
    fitted = [_between(known[one], known[other], gripper, 0) for one, other in ((0, -1), (-1, 0))]
    if gripper.judge is None:
        slope, offset = fit_lines(rows[:, None], ruler, with_offset=True)
        fitted.append(GripperMapping(float(slope[0]), float(offset[0]), 0.3))
    else:  # only the sign has an effect, and the stored value at which it flips may be off centre
        middle = np.searchsorted(known, known[[0, -1]].mean())
        near = known[max(middle - _THRESHOLDS, 0) : middle + _THRESHOLDS]
        thresholds = (near[1:] + near[:-1]) / 2
        fitted += [GripperMapping(r.scale, -r.scale * at, 0.3) for r in fitted for at in thresholds]
    for reading in fitted:
        follows = is_normalized and reading.scale > 0
        yield reading._replace(
            price=reading.price + (0.2 if follows else 1.5), follows_arms=follows
        )


def _between(closed: float, opened: float, gripper: GripperRange, price: float) -> GripperMapping:
    scale = (gripper.open - gripper.closed) / (opened - closed)
    return GripperMapping(float(scale), float(gripper.closed - scale * closed) + 0.0, price)


def range_misfit(values: Floats, gripper: GripperRange) -> float:
    """Where the physics cannot choose, the reading that fills the declared range wins."""
    low, high = sorted((gripper.closed, gripper.open))
    ends = np.array([np.nanmin(values), np.nanmax(values)])
    off = np.minimum(np.abs(ends - low), np.abs(ends - high)) / (high - low)
    return float(np.minimum(off, 1).sum())


def excess_misfit(values: Floats, gripper: GripperRange) -> float:
    """An opening far outside its range fails any replay, though no row may imply another."""
    is_opening = gripper.judge is None
    is_outside = is_opening and any(openings_out_of_range("", values[np.isfinite(values)]))
    return 5.0 if is_outside else 0.0


def flattening_misfit(values: Floats, reading: GripperMapping) -> float:
    """A reading under which a gripper that is used hardly moves would pass any replay of an arm."""
    travel = abs(reading.scale) * (np.nanmax(values) - np.nanmin(values))
    return 3.0 if 0 < travel < 0.1 and abs(reading.scale) < 0.1 else 0.0


def in_words(reading: GripperMapping, gripper: GripperRange) -> str:
    closed, opened = (
        round((level - reading.offset) / reading.scale, 9) + 0.0
        for level in (gripper.closed, gripper.open)
    )
    return (
        f"using {closed:.4g} for a closed gripper and {opened:.4g} for an open one, where "
        f"{gripper.closed:g} and {gripper.open:g} are declared"
    )
