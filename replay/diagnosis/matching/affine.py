"""Affine maps from stored to implied values: signs, scales, units and offsets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from replay.core import quaternions
from replay.core.arrays import Floats
from replay.diagnosis.matching.problem import Block, MisfitMetric

_ITERATIONS = 9
_FLAT_FLOORS, _FLAT_PENALTY = 10.0, 20.0
_BOUND_WEIGHT = 1e-9
_SAME_SCALE, _SAME_UNIT = 0.002, 0.02
_FLIP_PENALTY, _VALUE_PENALTY, _ROUND_PENALTY, _UNIT_PENALTY = 0.3, 0.6, 0.3, 0.1


@dataclass(frozen=True)
class AffineMap:
    """A map that scales, offsets, rotates and then translates, in that order."""

    scale: Floats
    offset: Floats
    rotations: Mapping[tuple[int, ...], Floats] = field(default_factory=dict)  # wxyz, by dims
    translation: Floats | float = 0.0
    penalty: float = 0.0  # for the fitted numbers in it

    @classmethod
    def identity(cls, width: int) -> "AffineMap":
        return cls(np.ones(width), np.zeros(width))

    def __call__(self, values: Floats) -> Floats:
        values = values * self.scale + self.offset
        for dims, wxyz in self.rotations.items():
            values[:, dims] = values[:, dims] @ _rotated_axes(tuple(wxyz))
        return values + self.translation


@lru_cache(256)
def _rotated_axes(wxyz: tuple[float, ...]) -> Floats:
    return quaternions.rotate(np.array(wxyz), np.eye(3))


def fit_slopes(
    stored: Floats, metric: MisfitMetric, with_offset: bool, iterations: int = _ITERATIONS
) -> tuple[Floats, Floats]:
    """Return a slope and an offset for each dim, by iteratively reweighted least squares."""
    known = np.isfinite(stored) & np.isfinite(metric.implied)
    x, y = np.where(known, stored, 0), np.where(known, metric.implied, 0)
    weights, spread = known.astype(float), np.abs(y).max(axis=0, initial=0) + metric.floor
    for sign in (1, -1):  # a clipped value is only a bound
        weights[known & (metric.residuals(metric.implied + sign) == 0)] = _BOUND_WEIGHT
    centre_x = centre_y = np.zeros(x.shape[1])
    for _ in range(iterations):
        total = weights.sum(axis=0) + 1e-300
        if with_offset:
            centre_x, centre_y = ((weights * values).sum(axis=0) / total for values in (x, y))
        variance = (weights * (x - centre_x) ** 2).sum(axis=0)
        varies = variance > 1e-18 * (weights * x**2).sum(axis=0) + 1e-200
        slope = (weights * (x - centre_x) * (y - centre_y)).sum(axis=0) / np.where(
            varies, variance, 1
        )
        slope = np.where(varies & (np.abs(slope) > 1e-9), slope, 1.0)
        offset = centre_y - slope * centre_x
        residuals = np.where(known, metric.residuals(slope * stored + offset), 0)
        typical = np.sqrt((weights * residuals**2).sum(axis=0) / total)
        spread = np.maximum(np.minimum(spread, 2 * typical), metric.floor)
        is_beyond = (residuals == 0) & (np.abs(slope * x + offset - y) > metric.floor)
        weights = np.where(is_beyond, _BOUND_WEIGHT, 1.0) / (1 + (residuals / spread) ** 2) ** 2
        weights = np.where(known, weights, 0.0)
    # A slope that flattens the stored values to nothing does not explain them.
    reach = np.abs(np.where(known, slope * (x - centre_x), 0)).max(axis=0, initial=0)
    is_flat = reach < _FLAT_FLOORS * metric.floor
    return np.where(is_flat, 1.0, slope), np.where(is_flat, centre_y - centre_x, offset)


def rounded(value: float, digits: int) -> float:
    """Round to a number of significant digits."""
    return float(f"{value:.{digits}g}")


def scale_penalties(estimates: Floats, blocks: Sequence[Block]) -> dict[float, float]:
    """Return the factors to try, with lower penalties for round ones and for unit conversions."""
    penalties: dict[float, float] = {}
    for estimate in (size for size in np.abs(estimates) if 1e-5 < size < 1e5):
        penalties[rounded(estimate, 8)] = _VALUE_PENALTY
        for digits in (3, 2):
            penalty = _ROUND_PENALTY + 0.05 * digits
            penalties |= {
                rounded(estimate, digits): penalty,
                1 / rounded(1 / estimate, digits): penalty,
            }
    units = {factor: _UNIT_PENALTY for block in blocks for factor in block.units}
    penalties = {
        value: penalty
        for value, penalty in penalties.items()
        if all(abs(value / plain - 1) > _SAME_SCALE for plain in (1, *units))
    }
    return {1.0: 0.0} | penalties | units


def scalings(stored: Floats, metric: MisfitMetric, blocks: Sequence[Block]) -> Iterator[AffineMap]:
    """Yield maps with no factor, one for all dims, and one per kind of block, block or dim."""
    width = stored.shape[1]
    penalties = scale_penalties(fit_slopes(stored, metric, with_offset=False)[0], blocks)
    values, penalty_of = np.array(list(penalties)), np.array(list(penalties.values()))
    plain, flipped = (metric.misfit(sign * values[:, None, None] * stored) for sign in (1, -1))
    is_flipped = flipped + _FLIP_PENALTY < plain
    misfits = np.where(is_flipped, flipped + _FLIP_PENALTY, plain)
    reach = np.abs(np.nan_to_num(stored)).max(axis=0)
    is_flat = values[:, None] * reach < _FLAT_FLOORS * metric.floor
    kinds = {block.kind for block in blocks}
    groupings = [
        [list(range(width))],
        [[dim for block in blocks if block.kind == kind for dim in block.dims] for kind in kinds],
        [block.dims for block in blocks],
        [[dim] for dim in range(width)],
    ]
    choices = [np.zeros(width, int)]
    for groups in groupings:
        choices.append(np.zeros(width, int))
        for dims in groups:
            flattening = np.where(is_flat[:, dims].all(axis=1) & (values != 1), _FLAT_PENALTY, 0.0)
            choices[-1][dims] = (misfits[:, dims].sum(axis=1) + penalty_of + flattening).argmin()
    # If most dims have nearly the factor of a known unit, their differences are noise.
    for unit in np.flatnonzero(penalty_of == _UNIT_PENALTY):
        for chosen in choices:
            is_near = np.abs(values[chosen] / values[unit] - 1) < _SAME_UNIT
            chosen[is_near & (is_near.mean() > 0.5)] = unit
    for rank, chosen in enumerate(choices):
        signs = np.where(is_flipped[chosen, np.arange(width)], -1, 1)
        penalty = penalty_of[np.unique(chosen)].sum() + 0.2 * max(rank - 1, 0)
        yield AffineMap(values[chosen], np.zeros(width), penalty=penalty)
        yield AffineMap(
            signs * values[chosen], np.zeros(width), penalty=penalty + 0.1 * (signs < 0).sum()
        )


def offsets(
    stored: Floats, metric: MisfitMetric, every_row: Floats, scaled: AffineMap
) -> Iterator[AffineMap]:
    """Yield offsets without and with the best scaling, and then a scale and offset for each dim."""
    width = stored.shape[1]
    for affine in (AffineMap.identity(width), scaled):
        offset = -median_of(affine(stored) - metric.implied)
        gain = metric.misfit(affine(stored)) - metric.misfit(affine(stored) + offset)
        offset = np.where((gain > _VALUE_PENALTY) & (np.abs(offset) > 3 * metric.floor), offset, 0)
        penalty = affine.penalty + _VALUE_PENALTY * np.count_nonzero(offset)
        yield _keeping_zeros(
            replace(affine, offset=offset, penalty=penalty), every_row, metric.floor
        )

    slope, offset = fit_slopes(stored, metric, with_offset=True)
    level = -median_of(stored - metric.implied)
    options = np.array(
        [(np.ones(width), np.zeros(width)), (np.ones(width), level), (slope, offset)]
    )
    penalties = _VALUE_PENALTY * np.array([0, 1, 1.5])
    chosen = (metric.misfit(options[:, :1] * stored + options[:, 1:]) + penalties[:, None]).argmin(
        0
    )
    slope, offset = options[chosen, :, np.arange(width)].T
    affine = AffineMap(slope, offset, penalty=penalties[chosen].sum())
    yield _keeping_zeros(affine, every_row, metric.floor)


def median_of(values: Floats) -> Floats:
    """Return each column's median without its NaNs, or 0 if it has only those."""
    ordered, counts = np.sort(values, axis=0), np.isfinite(values).sum(axis=0)  # NaN comes last
    if not len(values):
        return np.zeros(values.shape[1])
    middle = np.take_along_axis(ordered, np.array([(counts - 1) // 2, counts // 2]), axis=0)
    return np.where(counts > 0, middle.mean(axis=0), 0)


def _keeping_zeros(affine: AffineMap, every_row: Floats, floor: Floats) -> AffineMap:
    """Adjust the offsets so that a recurring value that maps to nearly zero maps to zero."""
    offset = affine.offset.copy()
    for dim in np.flatnonzero(offset):
        values, counts = np.unique(every_row[:, dim], return_counts=True)
        is_near_zero = np.abs(affine.scale[dim] * values + offset[dim]) < 3 * floor[dim]
        counts = np.where(is_near_zero, counts, 0)
        if counts.max(initial=0) > 1:
            offset[dim] = -affine.scale[dim] * values[counts.argmax()]
    return replace(affine, offset=offset)
