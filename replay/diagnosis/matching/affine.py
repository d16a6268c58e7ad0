"""Straight lines from stored to implied values: signs, scales, units and offsets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from replay.core import quaternions
from replay.core.arrays import Floats
from replay.diagnosis.matching.problem import Block, Ruler

_ITERATIONS = 9
_FLAT_FLOORS, _FLAT_PRICE = 10.0, 20.0
_BOUND_WEIGHT = 1e-9
_SAME_SCALE, _SAME_UNIT = 0.002, 0.02
_FLIP_PRICE, _VALUE_PRICE, _ROUND_PRICE, _UNIT_PRICE = 0.3, 0.6, 0.3, 0.1


@dataclass(frozen=True)
class Linear:
    """Scaled, offset, turned and then moved."""

    scale: Floats
    offset: Floats
    turns: Mapping[tuple[int, ...], Floats] = field(default_factory=dict)  # wxyz, by dims
    move: Floats | float = 0.0
    price: float = 0.0  # for the fitted numbers in it

    @classmethod
    def identity(cls, width: int) -> "Linear":
        return cls(np.ones(width), np.zeros(width))

    def __call__(self, values: Floats) -> Floats:
        values = values * self.scale + self.offset
        for places, wxyz in self.turns.items():
            values[:, places] = values[:, places] @ _turned_axes(tuple(wxyz))
        return values + self.move


@lru_cache(256)
def _turned_axes(wxyz: tuple[float, ...]) -> Floats:
    return quaternions.rotate(np.array(wxyz), np.eye(3))


def fit_lines(
    stored: Floats, ruler: Ruler, with_offset: bool, iterations: int = _ITERATIONS
) -> tuple[Floats, Floats]:
    """A slope and an offset for each place, by least squares that ever more ignore what misses."""
    known = np.isfinite(stored) & np.isfinite(ruler.implied)
    x, y = np.where(known, stored, 0), np.where(known, ruler.implied, 0)
    weights, spread = known.astype(float), np.abs(y).max(axis=0, initial=0) + ruler.floor
    for sign in (1, -1):  # a clipped value is only a bound
        weights[known & (ruler.misses(ruler.implied + sign) == 0)] = _BOUND_WEIGHT
    centre_x = centre_y = np.zeros(x.shape[1])
    for _ in range(iterations):
        total = weights.sum(axis=0) + 1e-300
        if with_offset:
            centre_x, centre_y = ((weights * own).sum(axis=0) / total for own in (x, y))
        variance = (weights * (x - centre_x) ** 2).sum(axis=0)
        varies = variance > 1e-18 * (weights * x**2).sum(axis=0) + 1e-200
        slope = (weights * (x - centre_x) * (y - centre_y)).sum(axis=0) / np.where(
            varies, variance, 1
        )
        slope = np.where(varies & (np.abs(slope) > 1e-9), slope, 1.0)
        offset = centre_y - slope * centre_x
        misses = np.where(known, ruler.misses(slope * stored + offset), 0)
        typical = np.sqrt((weights * misses**2).sum(axis=0) / total)
        spread = np.maximum(np.minimum(spread, 2 * typical), ruler.floor)
        is_beyond = (misses == 0) & (np.abs(slope * x + offset - y) > ruler.floor)
        weights = np.where(is_beyond, _BOUND_WEIGHT, 1.0) / (1 + (misses / spread) ** 2) ** 2
        weights = np.where(known, weights, 0.0)
    # A slope that flattens the stored values to nothing does not explain them.
    reach = np.abs(np.where(known, slope * (x - centre_x), 0)).max(axis=0, initial=0)
    is_flat = reach < _FLAT_FLOORS * ruler.floor
    return np.where(is_flat, 1.0, slope), np.where(is_flat, centre_y - centre_x, offset)


def rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def scale_prices(estimates: Floats, blocks: Sequence[Block]) -> dict[float, float]:
    """The factors worth a try. A round one, or one between two units, is cheaper to believe."""
    prices: dict[float, float] = {}
    for estimate in (own for own in np.abs(estimates) if 1e-5 < own < 1e5):
        prices[rounded(estimate, 8)] = _VALUE_PRICE
        for digits in (3, 2):
            price = _ROUND_PRICE + 0.05 * digits
            prices |= {rounded(estimate, digits): price, 1 / rounded(1 / estimate, digits): price}
    units = {factor: _UNIT_PRICE for block in blocks for factor in block.units}
    prices = {
        value: price
        for value, price in prices.items()
        if all(abs(value / plain - 1) > _SAME_SCALE for plain in (1, *units))
    }
    return {1.0: 0.0} | prices | units


def scalings(stored: Floats, ruler: Ruler, blocks: Sequence[Block]) -> Iterator[Linear]:
    """With no factor, one for all, one for each kind of block, each block and each place."""
    width = stored.shape[1]
    prices = scale_prices(fit_lines(stored, ruler, with_offset=False)[0], blocks)
    values, price_of = np.array(list(prices)), np.array(list(prices.values()))
    plain, flipped = (ruler.misfit(sign * values[:, None, None] * stored) for sign in (1, -1))
    is_flipped = flipped + _FLIP_PRICE < plain
    misfits = np.where(is_flipped, flipped + _FLIP_PRICE, plain)
    reach = np.abs(np.nan_to_num(stored)).max(axis=0)
    is_flat = values[:, None] * reach < _FLAT_FLOORS * ruler.floor
    kinds = {block.kind for block in blocks}
    groupings = [
        [list(range(width))],
        [[p for block in blocks if block.kind == kind for p in block.places] for kind in kinds],
        [block.places for block in blocks],
        [[place] for place in range(width)],
    ]
    choices = [np.zeros(width, int)]
    for groups in groupings:
        choices.append(np.zeros(width, int))
        for places in groups:
            flattening = np.where(is_flat[:, places].all(axis=1) & (values != 1), _FLAT_PRICE, 0.0)
            choices[-1][places] = (misfits[:, places].sum(axis=1) + price_of + flattening).argmin()
    # If most dims have nearly the factor of a known unit, their differences are noise.
    for unit in np.flatnonzero(price_of == _UNIT_PRICE):
        for chosen in choices:
            is_near = np.abs(values[chosen] / values[unit] - 1) < _SAME_UNIT
            chosen[is_near & (is_near.mean() > 0.5)] = unit
    for rank, chosen in enumerate(choices):
        signs = np.where(is_flipped[chosen, np.arange(width)], -1, 1)
        price = price_of[np.unique(chosen)].sum() + 0.2 * max(rank - 1, 0)
        yield Linear(values[chosen], np.zeros(width), price=price)
        yield Linear(signs * values[chosen], np.zeros(width), price=price + 0.1 * (signs < 0).sum())


def offsets(stored: Floats, ruler: Ruler, every_row: Floats, scaled: Linear) -> Iterator[Linear]:
    """After the best scaling and after none, and then with a line for each place."""
    width = stored.shape[1]
    for linear in (Linear.identity(width), scaled):
        offset = -median_of(linear(stored) - ruler.implied)
        gain = ruler.misfit(linear(stored)) - ruler.misfit(linear(stored) + offset)
        offset = np.where((gain > _VALUE_PRICE) & (np.abs(offset) > 3 * ruler.floor), offset, 0)
        price = linear.price + _VALUE_PRICE * np.count_nonzero(offset)
        yield _keeping_zeros(replace(linear, offset=offset, price=price), every_row, ruler.floor)

    slope, offset = fit_lines(stored, ruler, with_offset=True)
    level = -median_of(stored - ruler.implied)
    options = np.array(
        [(np.ones(width), np.zeros(width)), (np.ones(width), level), (slope, offset)]
    )
    prices = _VALUE_PRICE * np.array([0, 1, 1.5])
    chosen = (ruler.misfit(options[:, :1] * stored + options[:, 1:]) + prices[:, None]).argmin(0)
    slope, offset = options[chosen, :, np.arange(width)].T
    linear = Linear(slope, offset, price=prices[chosen].sum())
    yield _keeping_zeros(linear, every_row, ruler.floor)


def median_of(values: Floats) -> Floats:
    """By column, of what is known; 0 where nothing is."""
    ordered, counts = np.sort(values, axis=0), np.isfinite(values).sum(axis=0)  # NaN comes last
    if not len(values):
        return np.zeros(values.shape[1])
    middle = np.take_along_axis(ordered, np.array([(counts - 1) // 2, counts // 2]), axis=0)
    return np.where(counts > 0, middle.mean(axis=0), 0)


def _keeping_zeros(linear: Linear, every_row: Floats, floor: Floats) -> Linear:
    """A stored value that recurs, and comes out as nearly zero, was zero."""
    offset = linear.offset.copy()
    for place in np.flatnonzero(offset):
        values, counts = np.unique(every_row[:, place], return_counts=True)
        is_near_zero = np.abs(linear.scale[place] * values + offset[place]) < 3 * floor[place]
        counts = np.where(is_near_zero, counts, 0)
        if counts.max(initial=0) > 1:
            offset[place] = -linear.scale[place] * values[counts.argmax()]
    return replace(linear, offset=offset)
