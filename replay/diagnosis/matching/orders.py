"""The orders of the stored dims that are worth a fit."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment

from replay.core.arrays import Floats
from replay.diagnosis.matching.affine import median_of
from replay.diagnosis.matching.problem import Block, MisfitMetric

Order = tuple[int, ...]  # dim `i` is taken from the stored dim `order[i]`
_VALUE_ROWS = 100
_STAYING_BONUS = 0.02  # so that a dim that fits anywhere stays where it is


def usual_orders(blocks: Sequence[Block]) -> dict[Order, str]:
    """Return the orders that rearrange whole blocks, each with its description."""
    owners = list(dict.fromkeys(block.owner for block in blocks))
    kinds = list(dict.fromkeys(block.kind for block in blocks))
    names = {"position_delta": "position", "rotation_delta": "rotation", "other": "other values"}
    layouts: list[tuple[list[Block], str]] = []
    swapped = sorted(blocks, key=lambda b: (-owners.index(b.owner), kinds.index(b.kind)))
    layouts.append((swapped, "the arms are swapped"))
    sequences = list(permutations(kinds)) if len(kinds) <= 3 else []
    for sequence in sequences:
        listed = ", ".join(names.get(kind, kind) for kind in sequence)
        by_owner = sorted(blocks, key=lambda b: (owners.index(b.owner), sequence.index(b.kind)))
        by_kind = sorted(blocks, key=lambda b: (sequence.index(b.kind), owners.index(b.owner)))
        layouts += [
            (by_owner, f"stored as {listed}"),
            (by_kind, f"stored as {listed}, each for all arms"),
        ]
    layouts.append((sorted(blocks, key=lambda b: b.kind == "gripper"), "the grippers come last"))
    for kind in kinds:
        of_kind = [block for block in blocks if block.kind == kind]
        layout = [of_kind.pop() if block.kind == kind else block for block in blocks]
        plural = names.get(kind, kind).removesuffix("s") + "s"
        layouts.append((layout, f"the arms' {plural} are swapped"))
    orders: dict[Order, str] = {}
    for layout, description in layouts:
        stored_as = [dim for block in layout for dim in block.dims]
        orders.setdefault(tuple(map(int, np.argsort(stored_as))), description)
    return orders


def pairing_costs(stored: Floats, metric: MisfitMetric) -> tuple[Floats, Floats]:
    """Return two costs of pairing each stored dim with each implied one: by shape and by value."""
    has_x, has_y = (np.isfinite(values).astype(float) for values in (stored, metric.implied))
    x, y = (np.nan_to_num(values - median_of(values)) for values in (stored, metric.implied))
    # Sums over the rows that both of a pair have.
    count = np.maximum(has_x.T @ has_y, 1)
    sum_x, sum_y = x.T @ has_y, has_x.T @ y
    variances = (x**2).T @ has_y - sum_x**2 / count, has_x.T @ y**2 - sum_y**2 / count
    is_still = variances[0] < 1e-18, variances[1] < count * (3 * metric.floor) ** 2
    covariance = x.T @ y - sum_x * sum_y / count
    shared = covariance**2 / (np.abs(variances[0] * variances[1]) + 1e-300)
    by_shape = np.where(
        is_still[0] | is_still[1],
        np.where(is_still[0] & is_still[1], -1.0, 0.0),
        np.log(1.0001 - np.minimum(shared, 1)),
    )
    every = slice(None, None, len(stored) // _VALUE_ROWS + 1)
    residuals = (
        np.abs(stored[every, :, None]) - np.abs(metric.implied[every, None])
    ) / metric.floor
    by_value = np.nansum(np.log1p(np.abs(residuals)), axis=0) / np.maximum(
        has_x[every].T @ has_y[every], 1
    )
    return by_shape, by_value


def likely_orders(stored: Floats, metric: MisfitMetric, usual: Sequence[Order]) -> Iterator[Order]:
    """Yield the best assignment under each pairing cost, and the best of the usual orders."""
    dims = np.arange(stored.shape[1])
    for costs in pairing_costs(stored, metric):
        costs = costs - _STAYING_BONUS * np.eye(len(dims))
        yield tuple(map(int, linear_sum_assignment(costs.T)[1]))
        if usual:
            yield min(usual, key=lambda order: costs[list(order), dims].sum())


def likeness(stored: Floats, metric: MisfitMetric) -> tuple[float, float, float]:
    """Return three quick costs that are low at the right shift: by shape, value and affine map."""
    by_shape, by_value = (float(costs.min(axis=0).sum()) for costs in pairing_costs(stored, metric))
    by_map = 0.0
    is_known = np.isfinite(metric.implied) & np.isfinite(stored).all(axis=1, keepdims=True)
    for rows in {column.tobytes(): column for column in is_known.T if column.any()}.values():
        dims = (is_known == rows[:, None]).all(axis=0)  # most are known on the same rows
        design, implied = np.c_[stored[rows], np.ones(rows.sum())], metric.implied[rows][:, dims]
        residuals = design @ np.linalg.lstsq(design, implied, rcond=None)[0] - implied
        by_map += np.log(np.abs(residuals).mean(axis=0) + metric.floor[dims]).sum()
    return by_shape, by_value, by_map
