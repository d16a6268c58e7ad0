"""Explaining a view: a shift, an order, a linear map and a form, in any combination."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from replay.core.arrays import Floats
from replay.diagnosis.explanation import Explanation, Fault, best, combined
from replay.diagnosis.matching import grippers
from replay.diagnosis.matching.affine import Linear, fit_lines, median_of, offsets, scalings
from replay.diagnosis.matching.faults import linear_faults, order_faults, rescale
from replay.diagnosis.matching.frames import as_quarter_turn, turnings
from replay.diagnosis.matching.orders import Order, likely_orders, likeness, usual_orders
from replay.diagnosis.matching.problem import Form, Ruler, View, shift_faults, shifted

_FINALISTS = 3  # in the stored order, and as many in other orders
_LINES_PRICE, _TURN_PRICE = 1.0, 2.0  # for each dim, and for all together
_TRIFLE = 0.003  # of the values' range
_EXPLAINED_SHARE = 0.85
_ROUGH_FLOORS = 10.0
_CLOSE_COST = 5.0
_SCALED_KINDS = ("scale", "units", "normalized")


class Outline(NamedTuple):
    """The choices that no fit makes."""

    shift: int
    form: int  # an index into the forms, where 0 is the declared one
    order: Order


class Option(NamedTuple):
    explanation: Explanation
    shift: int
    linear: Linear
    misses: Floats  # of the arms' dims


@dataclass(frozen=True)
class Match:
    explanations: list[Explanation]
    shift: int  # of the best explanation
    linear: Linear | None  # of the best explanation. Other columns may have the same map.


def explain(view: View, known: Sequence[Linear] = ()) -> Match:
    return _Matcher(view).run(known)


class _Matcher:
    def __init__(self, view: View) -> None:
        self._view, self._rows = view, view.rows
        self._forms = [Form(lambda shift: view.implied, lambda places: ()), *view.forms]
        self._unmoved = tuple(range(len(view.cells)))
        self._usual = usual_orders(view.blocks) if view.may_reorder_blocks else {}
        self._usual.pop(self._unmoved, None)
        self._blocks = [block for block in view.blocks if block.kind != "gripper"]
        self._arms = sorted(place for block in self._blocks for place in block.places)
        self._noise, self._plain = 0.0, Ruler.on(view.implied[self._rows], view.floor)

    def run(self, known: Sequence[Linear]) -> Match:
        if not len(self._rows):
            return Match([Explanation()], 0, None)
        self._noise = self._least_noise()
        options: list[Option] = []
        for outline in self._finalists():
            own = list(self._options(outline, known))
            options += own
            if own:
                for turn in as_quarter_turn(outline.order, own[0].linear, self._blocks):
                    options += self._options(outline._replace(order=self._unmoved), [turn])
        if not options:
            misfit = self._plain.total(self._view.stored[self._rows])
            return Match([Explanation(misfit=misfit, is_rough=True)], 0, None)
        implied = self._plain.implied[:, self._arms]
        span = np.nanmax(np.abs(implied - median_of(implied)), initial=0)
        options = _plainest(options, _TRIFLE * span)
        shift, linear = options[0].shift, options[0].linear
        explanations = best(option.explanation for option in options)
        if self._ruler(Outline(0, 0, self._unmoved)).is_noisy:
            explanations = [explanation.as_uncertain() for explanation in explanations]
        is_rough = self._noise > _ROUGH_FLOORS
        return Match([replace(own, is_rough=is_rough) for own in explanations], shift, linear)

    def _ruler(self, outline: Outline) -> Ruler:
        view, form = self._view, self._forms[outline.form]
        implied = form.implied(outline.shift)[self._rows]
        is_limited = not outline.form or form.is_slight
        limits = form.size * view.limits if is_limited and view.limits is not None else None
        ruler = replace(self._plain, implied=implied, limits=limits, floor=form.size * view.floor)
        return ruler.for_noise(self._noise)

    def _stored(self, outline: Outline) -> Floats:
        prepared = self._forms[outline.form].prepare(self._view.stored)
        return shifted(prepared, outline.shift)[:, outline.order]

    def _outlines(self, shift: int, form: int) -> list[Outline]:
        plain = Outline(shift, form, self._unmoved)
        orders = likely_orders(
            self._stored(plain)[self._rows], self._ruler(plain), list(self._usual)
        )
        return [plain._replace(order=order) for order in dict.fromkeys([self._unmoved, *orders])]

    def _flexible(self, outline: Outline) -> tuple[float, float]:
        """The cost and the noise of the better of a line for each place, and a turn."""
        stored, ruler = self._stored(outline)[self._rows], self._ruler(outline)
        slope, offset = fit_lines(stored, ruler, with_offset=True)
        options = np.array([stored, -stored, slope * stored + offset])
        costs = ruler.misfit(options) + np.array([[0], [0.3], [_LINES_PRICE]])
        values = np.take_along_axis(options, costs.argmin(axis=0)[None, None], axis=0)[0]
        cost = float(costs.min(axis=0).sum())
        if outline.order == self._unmoved:
            for linear in turnings(stored, ruler, self._blocks, is_thorough=False):
                turned = ruler.misfit(linear(stored))[self._arms].sum() + _TURN_PRICE
                turned += np.delete(costs.min(axis=0), self._arms).sum()
                cost, values = (turned, linear(stored)) if turned < cost else (cost, values)
        changes = [outline.shift != 0, outline.form != 0, outline.order != self._unmoved]
        price = changes.count(True)
        return cost + price, ruler.noise(values)

    def _least_noise(self) -> float:
        """What even the best outline leaves is no evidence for one more fault."""
        self._ranked = self._ranking()
        self._noise = min(self._ranked.values())[1]
        if self._ruler(Outline(0, 0, self._unmoved)).roughness > 1:
            nearest = sorted(self._ranked, key=self._ranked.__getitem__)[: 3 * _FINALISTS]
            plain = [outline for outline in self._ranked if outline[1:] == (0, self._unmoved)]
            self._ranked = {outline: self._flexible(outline) for outline in {*nearest, *plain}}
        return self._noise

    def _likely_shifts(self, form: int) -> set[int]:
        shifts = self._view.shifts
        outlines = [Outline(shift, form, self._unmoved) for shift in shifts]
        scores = np.array([likeness(self._stored(o)[self._rows], self._ruler(o)) for o in outlines])
        return {shifts[0], *(shifts[index] for index in scores.round(9).argmin(axis=0))}

    def _ranking(self) -> dict[Outline, tuple[float, float]]:
        ranked: dict[Outline, tuple[float, float]] = {}

        def add(outlines: Iterable[Outline]) -> None:
            ranked.update({own: self._flexible(own) for own in outlines if own not in ranked})

        for index in (index for index, form in enumerate(self._forms) if not form.is_slight):
            for shift in sorted(self._likely_shifts(index)):
                add(self._outlines(shift, index))
        for _ in range(2):  # descend to neighbouring shifts
            leader = min(ranked, key=ranked.__getitem__)
            near = {leader.shift - 1, leader.shift + 1} & {*self._view.shifts}
            add(
                Outline(shift, leader.form, own)
                for shift in near
                for own in {leader.order, self._unmoved}
            )

        leader = min((own for own in ranked if not own.form), key=ranked.__getitem__)
        slight = [
            Outline(leader.shift, index, order)
            for index, form in enumerate(self._forms)
            for order in {self._unmoved, leader.order}
            if form.is_slight and ranked[leader][0] > _CLOSE_COST
        ]
        add(sorted(slight, key=self._rough_cost)[: 2 * _FINALISTS])
        return ranked

    def _rough_cost(self, outline: Outline) -> float:
        stored, ruler = self._stored(outline)[self._rows], self._ruler(outline)
        slope, offset = fit_lines(stored, ruler, with_offset=True, iterations=2)
        lines = ruler.misfit(slope * stored + offset) + _LINES_PRICE
        return float(np.minimum(lines, ruler.misfit(stored)).sum())

    def _finalists(self) -> list[Outline]:
        ranked = sorted(self._ranked, key=lambda outline: (self._ranked[outline], outline))
        bar = 2 * self._ranked[ranked[0]][0] + 4 * _CLOSE_COST
        unmoved = [outline for outline in ranked if outline.order == self._unmoved]
        moved = [outline for outline in ranked if outline.order != self._unmoved]
        near = [o for o in (*unmoved[:_FINALISTS], *moved[:_FINALISTS]) if self._ranked[o][0] < bar]
        return list(dict.fromkeys([*near, unmoved[0], *ranked[:2]]))

    def _linears(self, outline: Outline, known: Sequence[Linear]) -> Iterator[tuple[Linear, float]]:
        """Each over all places, with its misfit on the arms'."""
        every_row, arms = self._stored(outline), self._arms
        stored, ruler = every_row[self._rows], self._ruler(outline)
        width = stored.shape[1]
        if not arms:
            yield Linear.identity(width), 0.0
            return
        own, own_ruler = stored[:, arms], ruler.of(arms)
        blocks = [b._replace(places=[arms.index(p) for p in b.places]) for b in self._blocks]

        def cost(linear: Linear) -> float:
            return float(own_ruler.misfit(linear(own)).sum()) + linear.price

        lines = list(scalings(own, own_ruler, blocks))
        lines += offsets(own, own_ruler, every_row[:, arms], min(lines, key=cost))
        whole = [replace(linear, price=0) for linear in known if len(linear.scale) == width]
        for line in lines:
            whole.append(replace(Linear.identity(width), price=line.price))
            whole[-1].scale[arms], whole[-1].offset[arms] = line.scale, line.offset
        plainest = min(lines, key=cost)
        if cost(plainest) > _CLOSE_COST or (plainest.scale < 0).any():
            whole += turnings(stored, ruler, self._blocks, is_thorough=True)
        for linear in whole:
            yield linear, float(ruler.misfit(linear(stored))[arms].sum())

    def _options(self, outline: Outline, known: Sequence[Linear]) -> Iterator[Option]:
        view, form = self._view, self._forms[outline.form]
        shift = shift_faults(view.subject, view.cells, outline.shift)
        order = order_faults(view, outline.order, self._usual)
        ruler, stored = self._ruler(outline), self._stored(outline)[self._rows]
        options, baseline = [], ruler.baseline
        for linear, misfit in self._linears(outline, known):
            if outline.form and not _carries_the_motion(linear(stored), ruler, self._arms):
                continue
            faults = linear_faults(view, linear, self._blocks) if self._arms else ()
            if form.is_an_offset and linear.offset.any():
                continue
            if form.absorbs_offset and faults and (np.abs(linear.scale) == 1).all():
                faults = tuple(_absorbed(fault, form.faults(self._arms)[0]) for fault in faults)
            options.append((Explanation(faults, misfit), linear))
        options.sort(key=lambda option: option[0].cost)
        plain = [own for own in options if "normalized" not in own[0].kinds][:2]
        for arms, linear in {id(own): own for own in (*options[:_FINALISTS], *plain)}.values():
            misses = ruler.misses(linear(stored))[:, self._arms]
            for own in self._grippers(outline, arms, linear):
                steps = [arms.faults, form.faults(self._arms) if self._arms else ()]
                if form.absorbs_offset and (linear.scale == 1).all():
                    steps.reverse()  # the offset is that of the sums, and must not be summed
                middle = (*order, *steps[0], *steps[1], *own.faults)
                faults = (*middle, *shift) if form.is_shifted_last else (*shift, *middle)
                explanation = Explanation(faults, arms.misfit + own.misfit + baseline)
                yield Option(explanation, outline.shift, linear, misses)

    def _grippers(self, outline: Outline, arms: Explanation, linear: Linear) -> list[Explanation]:
        forms = {0, outline.form} if self._forms[outline.form].covers_grippers else {0}
        return combined(
            best(
                (
                    explanation
                    for form in forms
                    for closed in (None, *self._view.grippers[place].other_closed)
                    for explanation in self._gripper(
                        place, outline._replace(form=form), arms, linear, closed
                    )
                ),
                2,
            )
            for place in self._view.grippers
        )[:2]

    def _gripper(
        self, place: int, outline: Outline, arms: Explanation, linear: Linear, closed: float | None
    ) -> Iterator[Explanation]:
        view, gripper = self._view, self._view.grippers[place]
        values, ruler = self._stored(outline)[:, place], self._ruler(outline).of([place])
        if closed is not None:
            targets = view.implied[self._rows][:, [place]]
            change = (targets - closed) / (1 - closed) - targets
            ruler = replace(ruler, implied=ruler.implied + change)
        scaled = next((fault for fault in arms.faults if fault.kind in _SCALED_KINDS), None)
        is_normalized = scaled is not None and scaled.kind == "normalized"
        scales = set() if is_normalized else {*np.abs(linear.scale[self._arms]).tolist()}
        rows, unchanged = values[self._rows], 0.0
        for reading in grippers.readings(values, gripper, ruler, rows, scales, is_normalized):
            read = reading.scale * values + reading.offset
            misfit = (
                gripper.judge(read) if gripper.judge else ruler.misfit(read[self._rows, None]).sum()
            )
            faults = self._forms[outline.form].faults([place])
            if reading[:2] == (1, 0):
                unchanged = misfit
            else:
                correction = rescale(view, [place], *np.array([reading[:2]]).T)
                words = grippers.in_words(reading, gripper)
                fault = Fault("gripper", view.subject, words, "converted", price=reading.price)
                if reading.follows_arms and scaled is not None:
                    fault, misfit = replace(scaled, price=0), misfit + reading.price
                is_certain = fault.kind != "gripper" or misfit < unchanged / 2
                faults = (replace(fault, corrections=(correction,), is_certain=is_certain), *faults)
            spread = 0 if outline.form else 3 * grippers.range_misfit(read, gripper)
            misfit += grippers.flattening_misfit(values, reading)
            misfit += 0 if outline.form else grippers.excess_misfit(read, gripper)
            if gripper.judge or reading.follows_arms or scaled:
                misfit += spread
            yield Explanation(faults, float(misfit))


def _carries_the_motion(values: Floats, ruler: Ruler, places: list[int]) -> bool:
    """Else a form could make the right actions out of the logged states, whatever is stored."""
    if not places:
        return True
    implied, misses = ruler.implied[:, places], np.abs(ruler.misses(values))[:, places]
    motion = np.abs(implied - median_of(implied))[np.isfinite(misses)].sum()
    return bool(
        motion > 3 * ruler.floor[places] @ np.isfinite(misses).sum(axis=0)
        and np.nansum(misses) < _EXPLAINED_SHARE * motion
    )


def _plainest(options: list[Option], trifle: float) -> list[Option]:
    """By cost, without those whose fitted numbers only add a trifle to a plainer one."""

    def fitted(option: Option) -> int:
        kinds = option.explanation.kinds
        return (2 if "normalized" in kinds else 0) + (1 if "scale" in kinds else 0)

    def is_needless(option: Option) -> bool:
        plainer = (other for other in options if fitted(other) < fitted(option))
        return any(np.nanmax(np.abs(option.misses - o.misses), initial=0) < trifle for o in plainer)

    return sorted(
        (own for own in options if not is_needless(own)), key=lambda o: o.explanation.cost
    )


def _absorbed(fault: Fault, into: Fault) -> Fault:
    if fault.kind != "normalized":
        return fault
    return replace(into, corrections=fault.corrections, price=into.price + 0.3, is_fitted=True)
