"""The possible meanings of a gripper's stored values."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from replay.checks.ranges import openings_out_of_range
from replay.core.arrays import Floats
from replay.diagnosis.matching.affine import fit_slopes
from replay.diagnosis.matching.problem import GripperRange, MisfitMetric

# The values for closed and for open that datasets commonly use.
_USUAL_RANGES = ((1, -1), (-1, 1), (0, 1), (1, 0), (0, 100), (100, 0), (0, 255), (255, 0))
_THRESHOLDS = 4  # tried on each side of the middle


class GripperMapping(NamedTuple):
    """A scale and an offset from the stored values to the declared range."""

    scale: float
    offset: float
    penalty: float
    follows_arms: bool = False  # it is part of the arms' scale fault, and no fault of its own


def mappings(
    values: Floats,
    gripper: GripperRange,
    metric: MisfitMetric,
    rows: Floats,
    arm_scales: set[float],
    is_normalized: bool,
) -> Iterator[GripperMapping]:
    """Yield the mappings to try. `values` covers all rows, and `rows` those that are compared."""
    yield GripperMapping(1, 0, 0)
    ranges = [*_USUAL_RANGES, *([gripper.travel_m] if gripper.travel_m else [])]
    for factor in sorted({1.0, *arm_scales}):
        if factor != 1:
            yield GripperMapping(factor, 0, 0.05, follows_arms=True)
        for closed, opened in ranges:
            mapping = _between(closed, opened, gripper, 1.0)
            if mapping[:2] != (1, 0):
                yield mapping._replace(
                    scale=factor * mapping.scale, penalty=1.0 if factor == 1 else 1.1
                )

    known = np.unique(values[np.isfinite(values)])
    if len(known) == 1 and is_normalized:
        for level in (gripper.closed, gripper.open):
            yield GripperMapping(1, level - known[0], 0.3, follows_arms=True)
    if len(known) < 2:
        return
    fitted = [_between(known[one], known[other], gripper, 0) for one, other in ((0, -1), (-1, 0))]
    if gripper.score is None:
        slope, offset = fit_slopes(rows[:, None], metric, with_offset=True)
        fitted.append(GripperMapping(float(slope[0]), float(offset[0]), 0.3))
    else:  # only the sign has an effect, and the stored value at which it flips may be off centre
        middle = np.searchsorted(known, known[[0, -1]].mean())
        near = known[max(middle - _THRESHOLDS, 0) : middle + _THRESHOLDS]
        thresholds = (near[1:] + near[:-1]) / 2
        fitted += [
            GripperMapping(mapping.scale, -mapping.scale * at, 0.3)
            for mapping in fitted
            for at in thresholds
        ]
    for mapping in fitted:
        follows = is_normalized and mapping.scale > 0
        yield mapping._replace(
            penalty=mapping.penalty + (0.2 if follows else 1.5), follows_arms=follows
        )


def _between(closed: float, opened: float, gripper: GripperRange, penalty: float) -> GripperMapping:
    """Return the mapping for stored values that use `closed` and `opened`."""
    scale = (gripper.open - gripper.closed) / (opened - closed)
    return GripperMapping(float(scale), float(gripper.closed - scale * closed) + 0.0, penalty)


def range_misfit(values: Floats, gripper: GripperRange) -> float:
    """Return how far the extremes are from the declared ends, which breaks ties in the physics."""
    low, high = sorted((gripper.closed, gripper.open))
    ends = np.array([np.nanmin(values), np.nanmax(values)])
    distances = np.minimum(np.abs(ends - low), np.abs(ends - high)) / (high - low)
    return float(np.minimum(distances, 1).sum())


def excess_misfit(values: Floats, gripper: GripperRange) -> float:
    """Penalise an opening far outside its range, which fails a replay whatever is implied."""
    is_opening = gripper.score is None
    is_outside = is_opening and any(openings_out_of_range("", values[np.isfinite(values)]))
    return 5.0 if is_outside else 0.0


def flattening_misfit(values: Floats, mapping: GripperMapping) -> float:
    """Penalise a mapping that makes a moving gripper nearly still, which any replay would pass."""
    travel = abs(mapping.scale) * (np.nanmax(values) - np.nanmin(values))
    return 3.0 if 0 < travel < 0.1 and abs(mapping.scale) < 0.1 else 0.0


def describe_mapping(mapping: GripperMapping, gripper: GripperRange) -> str:
    closed, opened = (
        round((level - mapping.offset) / mapping.scale, 9) + 0.0
        for level in (gripper.closed, gripper.open)
    )
    return (
        f"using {closed:.4g} for a closed gripper and {opened:.4g} for an open one, where "
        f"{gripper.closed:g} and {gripper.open:g} are declared"
    )
