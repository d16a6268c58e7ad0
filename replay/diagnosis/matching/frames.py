"""Rotations from stored to implied vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from replay.core import quaternions
from replay.core.arrays import Floats
from replay.diagnosis.matching.affine import AffineMap, median_of, rounded
from replay.diagnosis.matching.problem import Block, MisfitMetric

_ITERATIONS = 7
_SMALLEST_DEG = 0.05
_NOT_SHARED_PENALTY = 0.7
_HALF_TURN_PENALTY = 0.2  # a half turn about an axis is better described as two negated axes
_CUBE_ROTATIONS = quaternions.from_xyzw(Rotation.create_group("O").as_quat())


def simpler_rotations(wxyz: Floats) -> Iterator[tuple[Floats, float]]:
    """Yield simpler rotations near this one, and then itself, each with its penalty.

    The simpler ones are a combination of quarter turns, and rotations about one axis.
    """
    quarter = _CUBE_ROTATIONS[np.abs(_CUBE_ROTATIONS @ wxyz).argmax()]
    yield quarter, _HALF_TURN_PENALTY if np.abs(quarter[1:]).max() > 0.99 else 0.0
    vector_deg = rotation_vector_deg(wxyz)
    about_one = np.where(np.abs(vector_deg) == np.abs(vector_deg).max(), vector_deg, 0.0)
    for option_deg, penalty in ((about_one.round(), 0.3), (about_one, 0.5), (vector_deg, 1.2)):
        yield quaternions.from_rotation_vector(np.radians(option_deg)), penalty


def rotation_vector_deg(wxyz: Floats) -> Floats:
    """Return a quaternion's rotation vector in degrees."""
    return np.degrees(quaternions.turn_between_rad(np.array([1.0, 0, 0, 0]), wxyz)).round(6) + 0.0


def is_rotated(wxyz: Floats) -> bool:
    """Return whether a rotation is large enough to report."""
    return bool(np.degrees(2 * np.linalg.norm(wxyz[1:])) > _SMALLEST_DEG)


def describe_rotation(wxyz: Floats) -> str:
    vector_deg = rotation_vector_deg(wxyz)
    angle_deg, main = np.linalg.norm(vector_deg), int(np.abs(vector_deg).argmax())
    if abs(vector_deg[main]) > 0.9999 * angle_deg:
        return f"{vector_deg[main]:.4g} degrees about {'xyz'[main]}"
    axis = ", ".join(f"{part + 0:.2f}" for part in vector_deg / angle_deg)
    return f"{angle_deg:.4g} degrees about ({axis})"


def _pairs(stored: Floats, metric: MisfitMetric, block: Block) -> tuple[Floats, Floats]:
    """Return the stored and implied rows that are known and not clipped. Points are centred."""
    block_metric = metric.of(block.dims)
    x, y = stored[:, block.dims], block_metric.implied
    is_free = np.isfinite(x + y).all(axis=1)
    if block_metric.limits is not None:
        is_unclipped = is_free & (block_metric.residuals(2 * y) == y).all(axis=1)
        moves = np.abs(x).max(axis=1) > 0
        is_free = is_unclipped if (is_unclipped & moves).sum() > 2 else is_free
    x, y = x[is_free], y[is_free]
    if block.kind == "position" and len(x):
        return x - x.mean(axis=0), y - y.mean(axis=0)
    return x, y


def _length_ratio(x: Floats, y: Floats, floor: float, block: Block) -> float:
    """Return the ratio of the implied to the stored lengths, rounded to a simple one if near."""
    lengths = np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1)
    is_long = (lengths[0] > 0.1 * lengths[0].max(initial=0)) & (lengths[1] > 10 * floor)
    if not is_long.any():
        return 1.0
    ratio = float(np.median(lengths[1][is_long] / lengths[0][is_long]))
    slack = float(np.clip(floor / np.median(lengths[1][is_long]), 3e-4, 0.03))
    plain = (1.0, *block.units, rounded(ratio, 2), 1 / rounded(1 / ratio, 2))
    return next((value for value in plain if abs(value / ratio - 1) < 3 * slack), ratio)


def _fit_rotation(x: Floats, y: Floats, floor: float) -> Floats:
    """Return the rotation from `x` to `y` as wxyz, by the Kabsch method with robust weights."""
    weights = np.ones(len(x))
    for _ in range(_ITERATIONS):
        # The small diagonal term leaves unrotated whatever the data does not determine.
        moments = (y * weights[:, None]).T @ x
        left, _, right = np.linalg.svd(moments + (1e-9 * np.abs(moments).max() + 1e-30) * np.eye(3))
        matrix = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
        errors = np.linalg.norm(x @ matrix.T - y, axis=1)
        spread = max(2 * np.sqrt(errors**2 @ weights / weights.sum()), floor)
        weights = 1 / (1 + (errors / spread) ** 2) ** 2
    return quaternions.from_matrix(matrix[None])[0]


def rotation_maps(
    stored: Floats, metric: MisfitMetric, blocks: Sequence[Block], is_thorough: bool
) -> Iterator[AffineMap]:
    """Yield maps that rotate each arm's vectors.

    If `is_thorough`, also try one rotation for all arms, for one kind of vector alone, and after
    negating one axis.
    """
    spatial = [
        b
        for b in blocks
        if b.kind in ("position_delta", "rotation_delta", "position") and len(b.dims) == 3
    ]
    if not spatial:
        return
    scale = np.ones(stored.shape[1])
    for block in spatial:
        floor = metric.floor[block.dims].max()
        scale[block.dims] = _length_ratio(*_pairs(stored, metric, block), floor, block)
    scaled = AffineMap(scale, np.zeros(len(scale)), penalty=0.4 * len({*scale} - {1.0}))
    yield from _with_rotation(stored, metric, spatial, scaled, is_thorough)
    if metric.limits is not None and (scale != 1).any():  # a clipped vector only seems shorter
        yield from _with_rotation(
            stored, metric, spatial, AffineMap.identity(len(scale)), is_thorough
        )
    if not is_thorough:
        return
    if len({block.owner for block in spatial}) > 1:
        yield from _with_rotation(
            stored, metric, [b._replace(owner="") for b in spatial], scaled, True
        )
    if len(kinds := {block.kind for block in spatial}) > 1:
        for kind in sorted(kinds):
            alone = replace(scaled, penalty=scaled.penalty + _NOT_SHARED_PENALTY)
            yield from _with_rotation(
                stored, metric, [b for b in spatial if b.kind == kind], alone, True
            )
    for block, axis in product(spatial, range(3)):
        signs = np.where(np.arange(len(scale)) == block.dims[axis], -1, 1)
        flipped = replace(scaled, scale=signs * scale, penalty=scaled.penalty + 0.1)
        yield from _with_rotation(stored, metric, spatial, flipped, True)


def as_quarter_turn(
    order: Sequence[int], affine: AffineMap, blocks: Sequence[Block]
) -> Iterator[AffineMap]:
    """Yield the rotation that equals two swapped axes with one negated.

    A fit can overlook this rotation where the actions are clipped.
    """
    vectors = [block.dims for block in blocks if block.kind in ("position_delta", "rotation_delta")]
    if vectors:
        dims = vectors[0]
        swaps = np.equal.outer([order[dim] for dim in dims], dims)
        matrix = swaps * np.sign(affine.scale[dims])[:, None]
        if np.linalg.det(matrix) > 0 and not swaps.diagonal().all() and not affine.offset.any():
            wxyz = quaternions.from_matrix(matrix[None])[0]
            rotations = {tuple(vector): wxyz for vector in vectors}
            yield AffineMap(np.abs(affine.scale), affine.offset, rotations)


def _with_rotation(
    stored: Floats, metric: MisfitMetric, blocks: Sequence[Block], first: AffineMap, may_round: bool
) -> Iterator[AffineMap]:
    """Yield the map `first` followed by a fitted rotation for each arm, if any is needed."""
    values, rotations, penalty = first(stored), dict[tuple[int, ...], Floats](), first.penalty
    for owner in dict.fromkeys(block.owner for block in blocks):
        owned = [block for block in blocks if block.owner == owner]
        pairs = [_pairs(values, metric, block) for block in owned]
        x, y = (np.vstack(side) for side in zip(*pairs, strict=True))
        if not len(x):
            continue
        fitted = _fit_rotation(x, y, metric.floor[owned[0].dims].max())

        def cost(option: tuple[Floats, float], owned: list[Block] = owned) -> float:
            candidate = _with_translation(
                replace(first, rotations={tuple(b.dims): option[0] for b in owned}),
                stored,
                metric,
                owned,
            )
            return float(metric.misfit(candidate(stored)).sum()) + option[1]

        wxyz, rotation_penalty = (
            min(simpler_rotations(fitted), key=cost) if may_round else (fitted, 1.0)
        )
        if is_rotated(wxyz):
            rotations |= {tuple(block.dims): wxyz for block in owned}
            penalty += rotation_penalty + 0.1
    if rotations:
        yield _with_translation(
            replace(first, rotations=rotations, penalty=penalty), stored, metric, blocks
        )


def _with_translation(
    affine: AffineMap, stored: Floats, metric: MisfitMetric, blocks: Sequence[Block]
) -> AffineMap:
    """Return the map with the translation that best fits its positions."""
    points = [dim for block in blocks if block.kind == "position" for dim in block.dims]
    if not points:
        return affine
    translation = np.zeros(stored.shape[1])
    translation[points] = median_of((metric.implied - affine(stored))[:, points])
    return replace(affine, translation=np.where(np.abs(translation) > metric.floor, translation, 0))
