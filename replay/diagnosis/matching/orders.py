"""Orders of the stored places that are worth a fit."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment

from replay.arrays import Floats
from replay.diagnosis.matching.view import Block, Ruler

Order = tuple[int, ...]  # place `i` takes the stored place `order[i]`
_STAYING = 0.02  # a place that fits anywhere stays where it is


def usual_orders(blocks: Sequence[Block]) -> dict[Order, str]:
    """Whole blocks in another sequence, each with its words."""
    owners = list(dict.fromkeys(block.owner for block in blocks))
    kinds = list(dict.fromkeys(block.kind for block in blocks))
    names = {"move": "position", "turn": "rotation"}
    layouts: list[tuple[list[Block], str]] = []
    swapped = sorted(blocks, key=lambda b: (-owners.index(b.owner), kinds.index(b.kind)))
    layouts.append((swapped, "the arms are swapped"))
    for sequence in permutations(kinds) if len(kinds) <= 3 else ():
        listed = ", ".join(names.get(kind, kind) for kind in sequence)
        by_owner = sorted(blocks, key=lambda b: (owners.index(b.owner), sequence.index(b.kind)))
        by_kind = sorted(blocks, key=lambda b: (sequence.index(b.kind), owners.index(b.owner)))
        layouts += [
            (by_owner, f"they go {listed}"),
            (by_kind, f"they go {listed}, each for all arms"),
        ]
    layouts.append((sorted(blocks, key=lambda b: b.kind == "gripper"), "the grippers come last"))
    for kind in kinds:
        own = [block for block in blocks if block.kind == kind]
        layout = [own.pop() if block.kind == kind else block for block in blocks]
        layouts.append((layout, f"the arms' {names.get(kind, kind)} values are swapped"))
    orders: dict[Order, str] = {}
    for layout, words in layouts:
        stored_as = [place for block in layout for place in block.places]
        orders.setdefault(tuple(map(int, np.argsort(stored_as))), words)
    return orders


def pairing_costs(stored: Floats, ruler: Ruler) -> tuple[Floats, Floats]:
    """By stored place and implied place: how unlike they rise and fall, and how unlike they are."""
    # Indexed by row, stored place and implied place.
    known = np.isfinite(stored)[:, :, None] & np.isfinite(ruler.implied)[:, None, :]
    x, y = np.where(known, stored[:, :, None], 0), np.where(known, ruler.implied[:, None, :], 0)
    count = np.maximum(known.sum(axis=0), 1)
    dx, dy = (known * (own - own.sum(axis=0) / count) for own in (x, y))
    variances = (dx**2).sum(axis=0), (dy**2).sum(axis=0)
    is_still = variances[0] < 1e-18, variances[1] < count * (3 * ruler.floor) ** 2
    shared = (dx * dy).sum(axis=0) ** 2 / (variances[0] * variances[1] + 1e-300)
    by_shape = np.where(
        is_still[0] | is_still[1], -1.0 * (is_still[0] & is_still[1]), np.log(1.0001 - shared)
    )
    misses = (np.abs(x) - np.abs(y)) / ruler.floor
    by_value = np.log1p(np.abs(misses)).sum(axis=0) / count

    return by_shape, by_value


def likely_orders(stored: Floats, ruler: Ruler, usual: Sequence[Order]) -> Iterator[Order]:
    places = np.arange(stored.shape[1])
    for costs in pairing_costs(stored, ruler):
        costs = costs - _STAYING * np.eye(len(places))
        yield tuple(map(int, linear_sum_assignment(costs.T)[1]))
        if usual:
            yield min(usual, key=lambda order: costs[list(order), places].sum())


def likeness(stored: Floats, ruler: Ruler) -> tuple[float, float, float]:
    """Three quick measures, low for the right shift: by shape, by value, and by any linear map."""
    by_shape, by_value = (float(costs.min(axis=0).sum()) for costs in pairing_costs(stored, ruler))
    by_map = 0.0
    for implied, floor in zip(ruler.implied.T, ruler.floor, strict=True):
        rows = np.isfinite(implied) & np.isfinite(stored).all(axis=1)
        if rows.any():
            design = np.column_stack([stored[rows], np.ones(rows.sum())])
            misses = design @ np.linalg.lstsq(design, implied[rows], rcond=None)[0] - implied[rows]
            by_map += np.log(np.abs(misses).mean() + floor)
    return by_shape, by_value, by_map
