"""The one linear map of the actions that fits all steps at once.

Saturated motors hide part of each action, so no single step decides it. The plainest maps are
tried first, since few unknowns converge from far and leave nothing to round off afterwards.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm

from replay.core.arrays import Flags, Floats, Ints
from replay.diagnosis.implied.inverse_dynamics import NUDGE, StepSolver

_ITERATIONS = 9
_LARGEST_CHANGE = 0.4
_FLOOR_M = 5e-7
_UNKNOWN_PRICE = 0.012  # in the mean logarithm of the residuals
_PROGRESS = 0.05

Family = Floats  # (unknowns, arms, dims + 1, dims + 1): the generators of a family of maps


class Fitted(NamedTuple):
    extras: Floats
    miss_m: float  # of a typical step


def _families(arms: int, places: int) -> Iterator[Family]:
    """Sizes; a turn and sizes; a line for each place; anything."""

    def cells(*own: tuple[int, int, float], arm: int | slice = slice(None)) -> Floats:
        change = np.zeros((arms, places + 1, places + 1))
        for row, column, value in own:
            change[arm, row, column] = value
        return change

    firsts, each = range(0, places, 3), list(product(range(arms), range(places)))
    sizes = [cells(*((first + own, first + own, 1) for own in range(3))) for first in firsts]
    yield np.array(sizes)
    turns = [
        cells(*(c for f in firsts for c in ((f + a, f + b, -1), (f + b, f + a, 1))), arm=arm)
        for arm, (a, b) in product(range(arms), ((1, 2), (2, 0), (0, 1)))
    ]
    yield np.array(turns)
    yield np.array([*sizes, *turns])
    yield np.array([cells((p, c, 1), arm=arm) for arm, p in each for c in (p, places)])
    yield np.array([cells((p, c, 1), arm=arm) for arm, p in each for c in range(places + 1)])


class MapFit:
    def __init__(
        self,
        runs: Sequence[tuple[StepSolver, Ints]],
        is_mapped: Flags,
        tune: Callable[[Floats], None],
        tuned: int,
    ) -> None:
        """`is_mapped` is (arms, all steps, places). `tune` sets `tuned` more unknowns, from 0."""
        self._runs, self._is_mapped, self._tune, self._tuned = runs, is_mapped, tune, tuned
        self._ends = np.cumsum([len(steps) for _, steps in runs])[:-1]
        self._start = np.concatenate([solver.actions[:, steps] for solver, steps in runs], axis=1)

    def _misses(self, values: Floats, extras: Floats) -> Floats:
        """It leaves the solvers at those values, clipped as the controller would."""
        self._tune(extras)
        actions = np.where(self._is_mapped, np.clip(values[..., :-1], -1, 1), self._start)
        pairs = zip(self._runs, np.split(actions, self._ends, axis=1), strict=True)
        return np.concatenate([solver.move(steps, own) for (solver, steps), own in pairs], axis=1)

    def run(self) -> Fitted:
        values = np.pad(self._start, ((0, 0), (0, 0), (0, 1)), constant_values=1)
        extras, families = np.zeros(self._tuned), list(_families(*self._start.shape[::2]))
        now = self._misses(values, extras)
        for _ in range(_ITERATIONS):
            if _cost(now) < np.log(3 * _FLOOR_M):
                break
            options = [(_cost(now) - _PROGRESS, values, extras)]
            for family, change in self._changes(values, extras, now, families):
                moved = _applied(family, change[self._tuned :], values)
                tuned = extras + change[: self._tuned]
                price = _UNKNOWN_PRICE * len(family) / len(values)
                options.append((_cost(self._misses(moved, tuned)) + price, moved, tuned))
            best = min(options, key=lambda option: option[0])
            _, values, extras = best
            now = self._misses(values, extras)
            if best is options[0]:
                break
        return Fitted(extras, float(np.exp(_cost(now))))

    def _changes(
        self, values: Floats, extras: Floats, now: Floats, families: Sequence[Family]
    ) -> Iterator[tuple[Family, Floats]]:
        """One Gauss-Newton step in each family, all from the same derivatives."""
        jacobians = np.concatenate([solver.derive(steps) for solver, steps in self._runs], axis=1)
        jacobians *= (self._is_mapped & (np.abs(values[..., :-1]) < 1.02))[:, :, None]
        nudged = [self._misses(values, extras + nudge) for nudge in NUDGE * np.eye(self._tuned)]
        by_extras = (np.stack([now, *nudged], axis=3)[..., 1:] - now[..., None]) / NUDGE
        for family in families:
            moves = np.einsum("uapq,asq->aspu", family, values)[:, :, :-1]
            design = np.concatenate([by_extras, jacobians @ moves], axis=3)
            change = _robust_fit(np.concatenate(list(design)), np.concatenate(list(now)))
            sizes = np.abs(moves @ change[self._tuned :])
            largest = max(np.quantile(sizes, 0.9), 1e-12, *np.abs(change[: self._tuned]))
            yield family, change * min(_LARGEST_CHANGE / largest, 1)


def _applied(family: Family, change: Floats, values: Floats) -> Floats:
    """Through the exponential, so that a turn stays a turn."""
    return np.array(values @ expm(np.tensordot(change, family, 1)).swapaxes(1, 2))


def _cost(misses: Floats) -> float:
    """A mean of logarithms, which a few steps in contact hardly move."""
    return float(np.log(np.linalg.norm(misses, axis=2) + _FLOOR_M).mean())


def _robust_fit(design: Floats, misses: Floats) -> Floats:
    """The change that removes the misses of most steps. `design` is (steps, numbers, unknowns)."""
    weights = np.ones(len(misses))
    for _ in range(6):
        system = (design * weights[:, None, None]).reshape(-1, design.shape[2])
        change = -np.linalg.lstsq(system, (misses * weights[:, None]).ravel(), rcond=1e-4)[0]
        left = np.linalg.norm(design @ change + misses, axis=1)
        weights = 1 / np.sqrt(1 + (left / (np.quantile(left, 0.4) + 1e-12)) ** 2)
    return np.array(change)
