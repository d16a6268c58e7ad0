"""Fits that most rows decide, whatever the others do. NaN marks a value that is not known."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from replay.core.arrays import Floats

Model = TypeVar("Model")
_ROUNDS, _NARROWING = 9, 3.0
_USUAL = 0.35  # the share of the errors that are surely no outliers
_LEANING = 1e-9  # towards no rotation, which decides an axis that the data leaves open


def rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def robustly(
    solve: Callable[[Floats], Model], errors: Callable[[Model], Floats], known: Floats, floor: float
) -> Model:
    """Solve with weights again and again, each time with less patience for large errors."""
    model = solve(known)
    scale = np.abs(errors(model) * known).max(axis=0, initial=0)
    for _ in range(_ROUNDS):
        usual = np.quantile(np.abs(errors(model))[known > 0], _USUAL) if known.any() else 0
        scale = np.maximum(scale / _NARROWING, max(floor, usual))
        model = solve(known / (1 + (errors(model) / scale) ** 2))
    return model


def lines(x: Floats, y: Floats, floor: float, with_offset: bool = True) -> tuple[Floats, Floats]:
    """Return the slope and the offset of each column. A constant `x` gets a slope of 1."""
    known = (~np.isnan(x + y)).astype(float)
    x, y = np.nan_to_num(x) * known, np.nan_to_num(y) * known

    def solve(weights: Floats) -> tuple[Floats, Floats]:
        weights = weights / np.maximum(weights.sum(axis=0), 1e-300)
        mean_x, mean_y = ((weights * v).sum(axis=0) if with_offset else 0 * v[0] for v in (x, y))
        power = (weights * (x - mean_x) ** 2).sum(axis=0)
        product = (weights * (x - mean_x) * (y - mean_y)).sum(axis=0)
        varies = power > 1e-20 * (1 + mean_x**2)
        slopes = np.where(varies, product / np.where(varies, power, 1), 1)
        return slopes, mean_y - slopes * mean_x

    return robustly(solve, lambda line: line[0] * x + line[1] - y, known, floor)


def combination(columns: Floats, y: Floats, floor: float, damping: float = 1e-3) -> Floats:
    """Return the factors that combine the columns into `y`. One without effect stays at 0."""

    def solve(weights: Floats) -> Floats:
        roots = np.sqrt(weights)
        return np.asarray(np.linalg.lstsq(roots[:, None] * columns, roots * y, damping)[0])

    return robustly(solve, lambda factors: columns @ factors - y, np.ones(len(y)), floor)


def rotation_between(x: Floats, y: Floats, floor: float) -> Floats:
    """Return the matrix that turns each row of `x` towards that of `y`, whatever their lengths."""
    is_known = ~np.isnan(x + y).any(axis=1)
    x, y = x[is_known], y[is_known]

    def solve(weights: Floats) -> Floats:
        products = (weights[:, None] * y).T @ x
        left, _, right = np.linalg.svd(products + _LEANING * np.abs(products).max() * np.eye(3))
        return np.asarray(left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right)

    def errors(matrix: Floats) -> Floats:
        return np.asarray(np.linalg.norm(x @ matrix.T - y, axis=1))

    return robustly(solve, errors, np.ones(len(x)), floor) if x.any() else np.eye(3)


def correlations(x: Floats, y: Floats) -> Floats:
    """Return the correlation along the first axis. It is 0 where either side is constant."""
    is_known = ~np.isnan(x + y)
    count = np.maximum(is_known.sum(axis=0), 1)
    x, y = (np.where(is_known, v, 0) for v in (x, y))
    x, y = (np.where(is_known, v - v.sum(axis=0) / count, 0) for v in (x, y))
    lengths = np.sqrt((x * x).sum(axis=0) * (y * y).sum(axis=0))
    return np.asarray((x * y).sum(axis=0) / np.maximum(lengths, 1e-18))


def unexplained_share(x: Floats, y: Floats) -> Floats:
    """Return, for each column of `y`, the share of its spread that no linear map of `x` gives."""
    is_known = ~np.isnan(x).any(axis=1) & ~np.isnan(y).any(axis=1)
    if is_known.sum() < 2 * x.shape[1] + 2:
        return np.ones(y.shape[1])
    x, y = (values[is_known] - values[is_known].mean(axis=0) for values in (x, y))
    errors = y - x @ np.linalg.lstsq(x, y, rcond=1e-7)[0]
    return np.asarray((np.abs(errors).sum(axis=0) + 1e-12) / (np.abs(y).sum(axis=0) + 1e-12))


def spreads(values: Floats) -> Floats:
    """Return each column's standard deviation over its known rows, or 0."""
    is_known = ~np.isnan(values)
    count, filled = np.maximum(is_known.sum(axis=0), 1), np.nan_to_num(values)
    return np.sqrt((((filled - filled.sum(axis=0) / count) * is_known) ** 2).sum(axis=0) / count)
