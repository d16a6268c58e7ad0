"""The fit of one affine map of the actions to all steps at once.

Saturated motors hide part of each action, so no single step determines the map. The simplest maps
are tried first, because few unknowns converge from further away and need no rounding afterwards.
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
_UNKNOWN_PENALTY = 0.012  # in the mean logarithm of the residuals
_LEAST_PROGRESS = 0.05

Family = Floats  # (unknowns, arms, dims + 1, dims + 1): the generators of a family of maps


class MapFitResult(NamedTuple):
    """The fitted extra parameters, and the residual that remains."""

    parameters: Floats
    residual_m: float  # of a typical step


def _families(arms: int, dims: int) -> Iterator[Family]:
    """Yield the families of maps: scales, rotations, both, a scale and offset per dim, any map."""

    def cells(*entries: tuple[int, int, float], arm: int | slice = slice(None)) -> Floats:
        change = np.zeros((arms, dims + 1, dims + 1))
        for row, column, value in entries:
            change[arm, row, column] = value
        return change

    firsts, each = range(0, dims, 3), list(product(range(arms), range(dims)))
    sizes = [cells(*((first + axis, first + axis, 1) for axis in range(3))) for first in firsts]
    yield np.array(sizes)
    rotations = [
        cells(*(c for f in firsts for c in ((f + a, f + b, -1), (f + b, f + a, 1))), arm=arm)
        for arm, (a, b) in product(range(arms), ((1, 2), (2, 0), (0, 1)))
    ]
    yield np.array(rotations)
    yield np.array([*sizes, *rotations])
    yield np.array([cells((p, c, 1), arm=arm) for arm, p in each for c in (p, dims)])
    yield np.array([cells((p, c, 1), arm=arm) for arm, p in each for c in range(dims + 1)])


class MapFit:
    """Fits the map by Gauss-Newton steps, each in the family that helps most."""

    def __init__(
        self,
        runs: Sequence[tuple[StepSolver, Ints]],
        is_mapped: Flags,
        set_parameters: Callable[[Floats], None],
        parameter_count: int,
    ) -> None:
        """Prepare a fit of the actions that `is_mapped` marks, as (arms, all steps, dims).

        `set_parameters` applies further unknowns, such as gains, which start at zero.
        """
        self._runs = runs
        self._is_mapped = is_mapped
        self._set_parameters = set_parameters
        self._parameter_count = parameter_count
        self._ends = np.cumsum([len(steps) for _, steps in runs])[:-1]
        self._start = np.concatenate([solver.actions[:, steps] for solver, steps in runs], axis=1)

    def _residuals(self, values: Floats, parameters: Floats) -> Floats:
        """Return the residuals of these actions, clipped, and leave the solvers set to them."""
        self._set_parameters(parameters)
        actions = np.where(self._is_mapped, np.clip(values[..., :-1], -1, 1), self._start)
        pairs = zip(self._runs, np.split(actions, self._ends, axis=1), strict=True)
        return np.concatenate([solver.move(steps, part) for (solver, steps), part in pairs], axis=1)

    def run(self) -> MapFitResult:
        values = np.pad(self._start, ((0, 0), (0, 0), (0, 1)), constant_values=1)
        parameters = np.zeros(self._parameter_count)
        families = list(_families(*self._start.shape[::2]))
        now = self._residuals(values, parameters)
        for _ in range(_ITERATIONS):
            if _cost(now) < np.log(3 * _FLOOR_M):
                break
            options = [(_cost(now) - _LEAST_PROGRESS, values, parameters)]
            for family, change in self._changes(values, parameters, now, families):
                moved = _applied(family, change[self._parameter_count :], values)
                new_parameters = parameters + change[: self._parameter_count]
                penalty = _UNKNOWN_PENALTY * len(family) / len(values)
                options.append(
                    (_cost(self._residuals(moved, new_parameters)) + penalty, moved, new_parameters)
                )
            best = min(options, key=lambda option: option[0])
            _, values, parameters = best
            now = self._residuals(values, parameters)
            if best is options[0]:
                break
        return MapFitResult(parameters, float(np.exp(_cost(now))))

    def _changes(
        self, values: Floats, parameters: Floats, now: Floats, families: Sequence[Family]
    ) -> Iterator[tuple[Family, Floats]]:
        """Yield one Gauss-Newton step in each family, all from the same Jacobians."""
        jacobians = np.concatenate(
            [solver.differentiate(steps) for solver, steps in self._runs], axis=1
        )
        has_effect = self._is_mapped & (np.abs(values[..., :-1]) < 1.02)
        jacobians = np.where(has_effect[:, :, None], jacobians, 0.0)
        nudged = [
            self._residuals(values, parameters + nudge)
            for nudge in NUDGE * np.eye(self._parameter_count)
        ]
        by_parameters = (np.stack([now, *nudged], axis=3)[..., 1:] - now[..., None]) / NUDGE
        for family in families:
            moves = np.einsum("uapq,asq->aspu", family, values)[:, :, :-1]
            design = np.concatenate([by_parameters, jacobians @ moves], axis=3)
            change = _robust_fit(np.concatenate(list(design)), np.concatenate(list(now)))
            sizes = np.abs(moves @ change[self._parameter_count :])
            largest = max(np.quantile(sizes, 0.9), 1e-12, *np.abs(change[: self._parameter_count]))
            yield family, change * min(_LARGEST_CHANGE / largest, 1)


def _applied(family: Family, change: Floats, values: Floats) -> Floats:
    """Apply a change through the matrix exponential, so that a rotation stays a rotation."""
    return np.array(values @ expm(np.tensordot(change, family, 1)).swapaxes(1, 2))


def _cost(residuals: Floats) -> float:
    """Return the mean logarithm of the residuals, which a few steps in contact hardly change."""
    return float(np.log(np.linalg.norm(residuals, axis=2) + _FLOOR_M).mean())


def _robust_fit(design: Floats, residuals: Floats) -> Floats:
    """Return the change that best fits most steps. `design` is (steps, numbers, unknowns)."""
    weights = np.ones(len(residuals))
    for _ in range(6):
        system = (design * weights[:, None, None]).reshape(-1, design.shape[2])
        change = -np.linalg.lstsq(system, (residuals * weights[:, None]).ravel(), rcond=1e-4)[0]
        remaining = np.linalg.norm(design @ change + residuals, axis=1)
        weights = 1 / np.sqrt(1 + (remaining / (np.quantile(remaining, 0.4) + 1e-12)) ** 2)
    return np.array(change)
