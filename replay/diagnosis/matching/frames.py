"""Rotations from stored to implied vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from replay.core import quaternions
from replay.core.arrays import Floats
from replay.diagnosis.matching.affine import Linear, median_of, rounded
from replay.diagnosis.matching.problem import Block, Ruler

_ITERATIONS = 7
_SMALLEST_DEG = 0.05
_NOT_SHARED_PRICE = 0.7
_HALF_TURN_PRICE = 0.2  # a half turn about an axis is better described as two negated axes
_QUARTER_TURNS = quaternions.from_xyzw(Rotation.create_group("O").as_quat())


def plainer_turns(wxyz: Floats) -> Iterator[tuple[Floats, float]]:
    """The nearest of quarter turns, of turns about one axis, and itself, each with its price."""
    quarter = _QUARTER_TURNS[np.abs(_QUARTER_TURNS @ wxyz).argmax()]
    yield quarter, _HALF_TURN_PRICE if np.abs(quarter[1:]).max() > 0.99 else 0.0
    vector_deg = turn_deg(wxyz)
    about_one = np.where(np.abs(vector_deg) == np.abs(vector_deg).max(), vector_deg, 0.0)
    for own_deg, price in ((about_one.round(), 0.3), (about_one, 0.5), (vector_deg, 1.2)):
        yield quaternions.from_rotation_vector(np.radians(own_deg)), price


def turn_deg(wxyz: Floats) -> Floats:
    return np.degrees(quaternions.turn_between_rad(np.array([1.0, 0, 0, 0]), wxyz)).round(6) + 0.0


def is_a_turn(wxyz: Floats) -> bool:
    return bool(np.degrees(2 * np.linalg.norm(wxyz[1:])) > _SMALLEST_DEG)


def in_words(wxyz: Floats) -> str:
    vector_deg = turn_deg(wxyz)
    angle_deg, main = np.linalg.norm(vector_deg), int(np.abs(vector_deg).argmax())
    if abs(vector_deg[main]) > 0.9999 * angle_deg:
        return f"{vector_deg[main]:.4g} degrees about {'xyz'[main]}"
    axis = ", ".join(f"{part + 0:.2f}" for part in vector_deg / angle_deg)
    return f"{angle_deg:.4g} degrees about ({axis})"


def _pairs(stored: Floats, ruler: Ruler, block: Block) -> tuple[Floats, Floats]:
    """The rows that are known and not clipped, about their centre if they are points."""
    own = ruler.of(block.places)
    x, y = stored[:, block.places], own.implied
    is_free = np.isfinite(x + y).all(axis=1)
    if own.limits is not None:
        is_unclipped = is_free & (own.misses(2 * y) == y).all(axis=1)
        moves = np.abs(x).max(axis=1) > 0
        is_free = is_unclipped if (is_unclipped & moves).sum() > 2 else is_free
    x, y = x[is_free], y[is_free]
    if block.kind == "position" and len(x):
        return x - x.mean(axis=0), y - y.mean(axis=0)
    return x, y


def _length_ratio(x: Floats, y: Floats, floor: float, block: Block) -> float:
    lengths = np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1)
    is_long = (lengths[0] > 0.1 * lengths[0].max(initial=0)) & (lengths[1] > 10 * floor)
    if not is_long.any():
        return 1.0
    ratio = float(np.median(lengths[1][is_long] / lengths[0][is_long]))
    slack = float(np.clip(floor / np.median(lengths[1][is_long]), 3e-4, 0.03))
    plain = (1.0, *block.units, rounded(ratio, 2), 1 / rounded(1 / ratio, 2))
    return next((value for value in plain if abs(value / ratio - 1) < 3 * slack), ratio)


def _fit_turn(x: Floats, y: Floats, floor: float) -> Floats:
    weights = np.ones(len(x))
    for _ in range(_ITERATIONS):
        # The small diagonal term leaves unrotated whatever the data does not determine.
        moments = (y * weights[:, None]).T @ x
        left, _, right = np.linalg.svd(moments + (1e-9 * np.abs(moments).max() + 1e-30) * np.eye(3))
        matrix = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
        misses = np.linalg.norm(x @ matrix.T - y, axis=1)
        spread = max(2 * np.sqrt(misses**2 @ weights / weights.sum()), floor)
        weights = 1 / (1 + (misses / spread) ** 2) ** 2
    return quaternions.from_matrix(matrix[None])[0]


def turnings(
    stored: Floats, ruler: Ruler, blocks: Sequence[Block], is_thorough: bool
) -> Iterator[Linear]:
    """One turn for each arm's vectors. If thorough, also for one kind alone, or after a flip."""
    spatial = [
        b
        for b in blocks
        if b.kind in ("position_delta", "rotation_delta", "position") and len(b.places) == 3
    ]
    if not spatial:
        return
    scale = np.ones(stored.shape[1])
    for block in spatial:
        floor = ruler.floor[block.places].max()
        scale[block.places] = _length_ratio(*_pairs(stored, ruler, block), floor, block)
    scaled = Linear(scale, np.zeros(len(scale)), price=0.4 * len({*scale} - {1.0}))
    yield from _turned(stored, ruler, spatial, scaled, is_thorough)
    if ruler.limits is not None and (scale != 1).any():  # a clipped vector only seems shorter
        yield from _turned(stored, ruler, spatial, Linear.identity(len(scale)), is_thorough)
    if not is_thorough:
        return
    if len({block.owner for block in spatial}) > 1:
        yield from _turned(stored, ruler, [b._replace(owner="") for b in spatial], scaled, True)
    if len(kinds := {block.kind for block in spatial}) > 1:
        for kind in sorted(kinds):
            alone = replace(scaled, price=scaled.price + _NOT_SHARED_PRICE)
            yield from _turned(stored, ruler, [b for b in spatial if b.kind == kind], alone, True)
    for block, axis in product(spatial, range(3)):
        signs = np.where(np.arange(len(scale)) == block.places[axis], -1, 1)
        flipped = replace(scaled, scale=signs * scale, price=scaled.price + 0.1)
        yield from _turned(stored, ruler, spatial, flipped, True)


def as_quarter_turn(
    order: Sequence[int], linear: Linear, blocks: Sequence[Block]
) -> Iterator[Linear]:
    """Two axes swapped and one negated, as a turn. A fit can miss it where moves are clipped."""
    vectors = [
        block.places for block in blocks if block.kind in ("position_delta", "rotation_delta")
    ]
    if vectors:
        places = vectors[0]
        swaps = np.equal.outer([order[place] for place in places], places)
        matrix = swaps * np.sign(linear.scale[places])[:, None]
        if np.linalg.det(matrix) > 0 and not swaps.diagonal().all() and not linear.offset.any():
            wxyz = quaternions.from_matrix(matrix[None])[0]
            turns = {tuple(own): wxyz for own in vectors}
            yield Linear(np.abs(linear.scale), linear.offset, turns)


def _turned(
    stored: Floats, ruler: Ruler, blocks: Sequence[Block], first: Linear, may_round: bool
) -> Iterator[Linear]:
    values, turns, price = first(stored), dict[tuple[int, ...], Floats](), first.price
    for owner in dict.fromkeys(block.owner for block in blocks):
        own = [block for block in blocks if block.owner == owner]
        pairs = [_pairs(values, ruler, block) for block in own]
        x, y = (np.vstack(side) for side in zip(*pairs, strict=True))
        if not len(x):
            continue
        fitted = _fit_turn(x, y, ruler.floor[own[0].places].max())

        def cost(option: tuple[Floats, float], own: list[Block] = own) -> float:
            trial = _moved(
                replace(first, turns={tuple(b.places): option[0] for b in own}), stored, ruler, own
            )
            return float(ruler.misfit(trial(stored)).sum()) + option[1]

        wxyz, own_price = min(plainer_turns(fitted), key=cost) if may_round else (fitted, 1.0)
        if is_a_turn(wxyz):
            turns |= {tuple(block.places): wxyz for block in own}
            price += own_price + 0.1
    if turns:
        yield _moved(replace(first, turns=turns, price=price), stored, ruler, blocks)


def _moved(linear: Linear, stored: Floats, ruler: Ruler, blocks: Sequence[Block]) -> Linear:
    """Points get the origin that fits."""
    points = [place for block in blocks if block.kind == "position" for place in block.places]
    if not points:
        return linear
    move = np.zeros(stored.shape[1])
    move[points] = median_of((ruler.implied - linear(stored))[:, points])
    return replace(linear, move=np.where(np.abs(move) > ruler.floor, move, 0))
