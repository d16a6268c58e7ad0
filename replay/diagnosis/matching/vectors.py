"""The explanation of stored vectors by any mix of a time shift, an order, a map and a form."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from replay.core.arrays import Floats
from replay.diagnosis.explanation import Explanation, Fault, best, combined
from replay.diagnosis.matching import grippers
from replay.diagnosis.matching.affine import AffineMap, fit_slopes, median_of, offsets, scalings
from replay.diagnosis.matching.faults import affine_faults, order_faults, rescale
from replay.diagnosis.matching.frames import as_quarter_turn, rotation_maps
from replay.diagnosis.matching.orders import Order, likely_orders, likeness, usual_orders
from replay.diagnosis.matching.problem import (
    MatchProblem,
    MisfitMetric,
    StoredForm,
    shift_faults,
    shifted,
)

_FINALISTS = 3  # in the stored order, and as many in other orders
_AFFINE_PENALTY, _ROTATION_PENALTY = 1.0, 2.0  # for each dim, and for all together
_NEGLIGIBLE = 0.003  # of the values' range
_EXPLAINED_SHARE = 0.85  # of the motion, that the residuals must stay below
_POOR_FIT_FLOORS = 10.0
_CLOSE_COST = 5.0
_SCALED_KINDS = ("scale", "units", "normalized")


class Structure(NamedTuple):
    """The discrete choices that are made before a map is fitted."""

    shift: int
    form: int  # an index into the forms, where 0 is the declared one
    order: Order


class MatchOption(NamedTuple):
    """One explanation, with the shift and the map that it uses."""

    explanation: Explanation
    shift: int
    affine: AffineMap
    residuals: Floats  # of the arms' dims


@dataclass(frozen=True)
class Match:
    """The best explanations of a problem, cheapest first."""

    explanations: list[Explanation]
    shift: int  # of the best explanation
    affine: AffineMap | None  # of the best explanation. Other columns may have the same map.


def explain(problem: MatchProblem, known: Sequence[AffineMap] = ()) -> Match:
    """Find what takes the stored values to the implied ones. The `known` maps are tried too."""
    return _VectorMatcher(problem).run(known)


class _VectorMatcher:
    """Ranks structures by a quick fit, and then fits maps and grippers to the best few."""

    def __init__(self, problem: MatchProblem) -> None:
        self._problem, self._rows = problem, problem.rows
        self._forms = [StoredForm(lambda shift: problem.implied, lambda dims: ()), *problem.forms]
        self._stored_order = tuple(range(len(problem.cells)))
        self._usual_orders = usual_orders(problem.blocks) if problem.may_reorder_blocks else {}
        self._usual_orders.pop(self._stored_order, None)
        self._blocks = [block for block in problem.blocks if block.kind != "gripper"]
        self._arm_dims = sorted(dim for block in self._blocks for dim in block.dims)
        self._noise = 0.0
        self._base_metric = MisfitMetric.on(problem.implied[self._rows], problem.floor)

    def run(self, known: Sequence[AffineMap]) -> Match:
        if not len(self._rows):
            return Match([Explanation()], 0, None)
        self._noise = self._least_noise()
        options: list[MatchOption] = []
        for structure in self._finalists():
            found = list(self._options(structure, known))
            options += found
            if found:
                for rotation in as_quarter_turn(structure.order, found[0].affine, self._blocks):
                    options += self._options(
                        structure._replace(order=self._stored_order), [rotation]
                    )
        if not options:
            misfit = self._base_metric.total(self._problem.stored[self._rows])
            return Match([Explanation(misfit=misfit, is_poor_fit=True)], 0, None)
        implied = self._base_metric.implied[:, self._arm_dims]
        span = np.nanmax(np.abs(implied - median_of(implied)), initial=0)
        options = _without_overfits(options, _NEGLIGIBLE * span)
        shift, affine = options[0].shift, options[0].affine
        explanations = best(option.explanation for option in options)
        if self._metric(Structure(0, 0, self._stored_order)).is_noisy:
            explanations = [explanation.as_uncertain() for explanation in explanations]
        is_poor_fit = self._noise > _POOR_FIT_FLOORS
        return Match(
            [replace(explanation, is_poor_fit=is_poor_fit) for explanation in explanations],
            shift,
            affine,
        )

    def _metric(self, structure: Structure) -> MisfitMetric:
        problem, form = self._problem, self._forms[structure.form]
        implied = form.implied(structure.shift)[self._rows]
        is_limited = not structure.form or form.is_near_declared
        limits = form.size * problem.limits if is_limited and problem.limits is not None else None
        metric = replace(
            self._base_metric, implied=implied, limits=limits, floor=form.size * problem.floor
        )
        return metric.for_noise(self._noise)

    def _stored(self, structure: Structure) -> Floats:
        """Return the stored values, prepared, shifted and reordered as a structure says."""
        prepared = self._forms[structure.form].prepare(self._problem.stored)
        return shifted(prepared, structure.shift)[:, structure.order]

    def _structures(self, shift: int, form: int) -> list[Structure]:
        """Return the structures with this shift and form, in the stored and the likely orders."""
        plain = Structure(shift, form, self._stored_order)
        orders = likely_orders(
            self._stored(plain)[self._rows], self._metric(plain), list(self._usual_orders)
        )
        return [
            plain._replace(order=order) for order in dict.fromkeys([self._stored_order, *orders])
        ]

    def _quick_fit(self, structure: Structure) -> tuple[float, float]:
        """Return the cost and the noise of the better quick fit: affine by dim, or a rotation."""
        stored, metric = self._stored(structure)[self._rows], self._metric(structure)
        slope, offset = fit_slopes(stored, metric, with_offset=True)
        options = np.array([stored, -stored, slope * stored + offset])
        costs = metric.misfit(options) + np.array([[0], [0.3], [_AFFINE_PENALTY]])
        values = np.take_along_axis(options, costs.argmin(axis=0)[None, None], axis=0)[0]
        cost = float(costs.min(axis=0).sum())
        if structure.order == self._stored_order:
            for affine in rotation_maps(stored, metric, self._blocks, is_thorough=False):
                rotated_cost = (
                    metric.misfit(affine(stored))[self._arm_dims].sum() + _ROTATION_PENALTY
                )
                rotated_cost += np.delete(costs.min(axis=0), self._arm_dims).sum()
                if rotated_cost < cost:
                    cost, values = rotated_cost, affine(stored)
        changes = [structure.shift != 0, structure.form != 0, structure.order != self._stored_order]
        penalty = changes.count(True)
        return cost + penalty, metric.noise(values)

    def _least_noise(self) -> float:
        """Rank the structures, and return the noise that even the best one leaves.

        That much error is no evidence of a further fault.
        """
        self._ranked = self._ranking()
        self._noise = min(self._ranked.values())[1]
        if self._metric(Structure(0, 0, self._stored_order)).noise_factor > 1:
            nearest = sorted(self._ranked, key=self._ranked.__getitem__)[: 3 * _FINALISTS]
            plain = [
                structure for structure in self._ranked if structure[1:] == (0, self._stored_order)
            ]
            self._ranked = {
                structure: self._quick_fit(structure) for structure in {*nearest, *plain}
            }
        return self._noise

    def _likely_shifts(self, form: int) -> set[int]:
        shifts = self._problem.shifts
        structures = [Structure(shift, form, self._stored_order) for shift in shifts]
        scores = np.array(
            [
                likeness(self._stored(structure)[self._rows], self._metric(structure))
                for structure in structures
            ]
        )
        return {shifts[0], *(shifts[index] for index in scores.round(9).argmin(axis=0))}

    def _ranking(self) -> dict[Structure, tuple[float, float]]:
        """Return the cost and the noise of each structure that is worth a quick fit."""
        ranked: dict[Structure, tuple[float, float]] = {}

        def add(structures: Iterable[Structure]) -> None:
            for structure in structures:
                if structure not in ranked:
                    ranked[structure] = self._quick_fit(structure)

        for index in (index for index, form in enumerate(self._forms) if not form.is_near_declared):
            for shift in sorted(self._likely_shifts(index)):
                add(self._structures(shift, index))
        for _ in range(2):  # descend to neighbouring shifts
            leader = min(ranked, key=ranked.__getitem__)
            near = {leader.shift - 1, leader.shift + 1} & {*self._problem.shifts}
            add(
                Structure(shift, leader.form, order)
                for shift in near
                for order in {leader.order, self._stored_order}
            )

        leader = min(
            (structure for structure in ranked if not structure.form), key=ranked.__getitem__
        )
        near_declared = [
            Structure(leader.shift, index, order)
            for index, form in enumerate(self._forms)
            for order in {self._stored_order, leader.order}
            if form.is_near_declared and ranked[leader][0] > _CLOSE_COST
        ]
        add(sorted(near_declared, key=self._quickest_cost)[: 2 * _FINALISTS])
        return ranked

    def _quickest_cost(self, structure: Structure) -> float:
        stored, metric = self._stored(structure)[self._rows], self._metric(structure)
        slope, offset = fit_slopes(stored, metric, with_offset=True, iterations=2)
        affine_costs = metric.misfit(slope * stored + offset) + _AFFINE_PENALTY
        return float(np.minimum(affine_costs, metric.misfit(stored)).sum())

    def _finalists(self) -> list[Structure]:
        """Return the structures that are worth a full fit."""
        ranked = sorted(self._ranked, key=lambda structure: (self._ranked[structure], structure))
        threshold = 2 * self._ranked[ranked[0]][0] + 4 * _CLOSE_COST
        unmoved = [structure for structure in ranked if structure.order == self._stored_order]
        moved = [structure for structure in ranked if structure.order != self._stored_order]
        near = [
            structure
            for structure in (*unmoved[:_FINALISTS], *moved[:_FINALISTS])
            if self._ranked[structure][0] < threshold
        ]
        return list(dict.fromkeys([*near, unmoved[0], *ranked[:2]]))

    def _maps(
        self, structure: Structure, known: Sequence[AffineMap]
    ) -> Iterator[tuple[AffineMap, float]]:
        """Yield maps over all dims, each with its misfit on the dims that are not grippers."""
        every_row, arms = self._stored(structure), self._arm_dims
        stored, metric = every_row[self._rows], self._metric(structure)
        width = stored.shape[1]
        if not arms:
            yield AffineMap.identity(width), 0.0
            return
        arm_values, arm_metric = stored[:, arms], metric.of(arms)
        blocks = [b._replace(dims=[arms.index(dim) for dim in b.dims]) for b in self._blocks]

        def cost(affine: AffineMap) -> float:
            return float(arm_metric.misfit(affine(arm_values)).sum()) + affine.penalty

        arm_maps = list(scalings(arm_values, arm_metric, blocks))
        arm_maps += offsets(arm_values, arm_metric, every_row[:, arms], min(arm_maps, key=cost))
        whole = [replace(affine, penalty=0) for affine in known if len(affine.scale) == width]
        for arm_map in arm_maps:
            whole.append(replace(AffineMap.identity(width), penalty=arm_map.penalty))
            whole[-1].scale[arms], whole[-1].offset[arms] = arm_map.scale, arm_map.offset
        cheapest = min(arm_maps, key=cost)
        if cost(cheapest) > _CLOSE_COST or (cheapest.scale < 0).any():
            whole += rotation_maps(stored, metric, self._blocks, is_thorough=True)
        for affine in whole:
            yield affine, float(metric.misfit(affine(stored))[arms].sum())

    def _options(self, structure: Structure, known: Sequence[AffineMap]) -> Iterator[MatchOption]:
        """Yield the best explanations that have this structure."""
        problem, form = self._problem, self._forms[structure.form]
        shift = shift_faults(problem.subject, problem.cells, structure.shift)
        order = order_faults(problem, structure.order, self._usual_orders)
        metric, stored = self._metric(structure), self._stored(structure)[self._rows]
        options, baseline = [], metric.baseline
        for affine, misfit in self._maps(structure, known):
            if structure.form and not _carries_the_motion(affine(stored), metric, self._arm_dims):
                continue
            faults = affine_faults(problem, affine, self._blocks) if self._arm_dims else ()
            if form.is_an_offset and affine.offset.any():
                continue
            if form.absorbs_offset and faults and (np.abs(affine.scale) == 1).all():
                faults = tuple(_absorbed(fault, form.faults(self._arm_dims)[0]) for fault in faults)
            options.append((Explanation(faults, misfit), affine))
        options.sort(key=lambda option: option[0].cost)
        not_normalized = [option for option in options if "normalized" not in option[0].kinds][:2]
        kept = {id(option): option for option in (*options[:_FINALISTS], *not_normalized)}
        for of_arms, affine in kept.values():
            residuals = metric.residuals(affine(stored))[:, self._arm_dims]
            for of_grippers in self._grippers(structure, of_arms, affine):
                steps = [of_arms.faults, form.faults(self._arm_dims) if self._arm_dims else ()]
                if form.absorbs_offset and (affine.scale == 1).all():
                    steps.reverse()  # the offset is that of the sums, and must not be summed
                middle = (*order, *steps[0], *steps[1], *of_grippers.faults)
                faults = (*middle, *shift) if form.is_shifted_last else (*shift, *middle)
                explanation = Explanation(faults, of_arms.misfit + of_grippers.misfit + baseline)
                yield MatchOption(explanation, structure.shift, affine, residuals)

    def _grippers(
        self, structure: Structure, of_arms: Explanation, affine: AffineMap
    ) -> list[Explanation]:
        """Return the two best explanations of all the grippers, given that of the arms."""
        forms = {0, structure.form} if self._forms[structure.form].covers_grippers else {0}
        return combined(
            best(
                (
                    explanation
                    for form in forms
                    for closed in (None, *self._problem.grippers[dim].other_closed)
                    for explanation in self._gripper(
                        dim, structure._replace(form=form), of_arms, affine, closed
                    )
                ),
                2,
            )
            for dim in self._problem.grippers
        )[:2]

    def _gripper(
        self,
        dim: int,
        structure: Structure,
        of_arms: Explanation,
        affine: AffineMap,
        closed: float | None,
    ) -> Iterator[Explanation]:
        """Yield an explanation for each way to map one gripper's values."""
        problem, gripper = self._problem, self._problem.grippers[dim]
        values, metric = self._stored(structure)[:, dim], self._metric(structure).of([dim])
        if closed is not None:
            targets = problem.implied[self._rows][:, [dim]]
            change = (targets - closed) / (1 - closed) - targets
            metric = replace(metric, implied=metric.implied + change)
        scaled = next((fault for fault in of_arms.faults if fault.kind in _SCALED_KINDS), None)
        is_normalized = scaled is not None and scaled.kind == "normalized"
        scales = set() if is_normalized else {*np.abs(affine.scale[self._arm_dims]).tolist()}
        rows, unchanged = values[self._rows], 0.0
        for mapping in grippers.mappings(values, gripper, metric, rows, scales, is_normalized):
            mapped = mapping.scale * values + mapping.offset
            misfit = (
                gripper.score(mapped)
                if gripper.score
                else metric.misfit(mapped[self._rows, None]).sum()
            )
            faults = self._forms[structure.form].faults([dim])
            if mapping[:2] == (1, 0):
                unchanged = misfit
            else:
                correction = rescale(problem, [dim], *np.array([mapping[:2]]).T)
                description = grippers.describe_mapping(mapping, gripper)
                fault = Fault(
                    "gripper", problem.subject, description, "converted", penalty=mapping.penalty
                )
                if mapping.follows_arms and scaled is not None:
                    fault, misfit = replace(scaled, penalty=0), misfit + mapping.penalty
                is_certain = fault.kind != "gripper" or misfit < unchanged / 2
                faults = (replace(fault, corrections=(correction,), is_certain=is_certain), *faults)
            spread = 0 if structure.form else 3 * grippers.range_misfit(mapped, gripper)
            misfit += grippers.flattening_misfit(values, mapping)
            misfit += 0 if structure.form else grippers.excess_misfit(mapped, gripper)
            if gripper.score or mapping.follows_arms or scaled:
                misfit += spread
            yield Explanation(faults, float(misfit))


def _carries_the_motion(values: Floats, metric: MisfitMetric, dims: list[int]) -> bool:
    """Return whether the stored values account for some of the implied motion.

    Without this test, a form could build the right actions from the logged states alone.
    """
    if not dims:
        return True
    implied, residuals = metric.implied[:, dims], np.abs(metric.residuals(values))[:, dims]
    motion = np.abs(implied - median_of(implied))[np.isfinite(residuals)].sum()
    return bool(
        motion > 3 * metric.floor[dims] @ np.isfinite(residuals).sum(axis=0)
        and np.nansum(residuals) < _EXPLAINED_SHARE * motion
    )


def _without_overfits(options: list[MatchOption], negligible: float) -> list[MatchOption]:
    """Sort the options by cost, and drop those that fit hardly better than a simpler one."""

    def flexibility(option: MatchOption) -> int:
        kinds = option.explanation.kinds
        return (2 if "normalized" in kinds else 0) + (1 if "scale" in kinds else 0)

    def is_needless(option: MatchOption) -> bool:
        simpler = (other for other in options if flexibility(other) < flexibility(option))
        return any(
            np.nanmax(np.abs(option.residuals - o.residuals), initial=0) < negligible
            for o in simpler
        )

    return sorted(
        (option for option in options if not is_needless(option)), key=lambda o: o.explanation.cost
    )


def _absorbed(fault: Fault, into: Fault) -> Fault:
    """Report a fitted offset as part of the form's fault, and not as a normalisation."""
    if fault.kind != "normalized":
        return fault
    return replace(into, corrections=fault.corrections, penalty=into.penalty + 0.3, is_fitted=True)
