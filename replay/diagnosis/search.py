"""From mismatched episodes to explanations that a replay bears out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product

from replay.conventions.corrected_record import CorrectedRecord
from replay.diagnosis.candidates import (
    candidates,
    refinement,
    usual_rate,
    with_other_dynamics,
    with_other_joints,
)
from replay.diagnosis.confirmed import ConfirmedExplanation
from replay.diagnosis.explanation import Explanation, Kind, single
from replay.diagnosis.incomplete import (
    comes_nearer,
    is_needless,
    only_shrinks_the_log,
    partly_right,
    with_gaps,
)
from replay.diagnosis.residuals import Remainder
from replay.diagnosis.subsampling import with_stride
from replay.diagnosis.trials import FEWEST_ROWS, Case, TrialCache

_SEARCHED = 3  # episodes at a time
_TRIED = 4  # candidates of one search that may be replayed
_ROUNDS, _POLISHES = 3, 2
_WORTH_A_TRY = 6.0  # how much more than the cheapest a candidate may cost
_MOST_KINDS = 3  # of fault in one explanation. A fit with more has fitted noise.
_TIED = 1.0  # a difference in cost or misfit that decides nothing
_NOISE_FACTOR = 1.2  # a ratio of misfits that noise can account for


class ExplanationSearch:
    def __init__(self, bench: TrialCache, most_steps: int) -> None:
        self._bench, self._most_steps = bench, most_steps
        self._tried: list[Explanation] = []
        self._start = Explanation()  # what every candidate begins with
        self._search_steps = 0  # what the last search cost

    def run(self, failing: Sequence[Case]) -> tuple[list[ConfirmedExplanation], list[Case]]:
        """And the episodes that nothing explains."""
        verdicts: list[ConfirmedExplanation] = []
        left, hopeless = list(failing), list[Case]()
        for _ in range(_ROUNDS):
            if not left or (self._is_spent and (verdicts or hopeless)):
                break
            alike = [case for case in left if _layout(case) == _layout(left[0])]
            if verdicts and (verdict := self._widened(verdicts[-1], alike)):
                verdicts[-1] = verdict
            elif verdict := self._anew(alike):
                verdicts.append(verdict)
            else:
                hopeless += alike
            left = [case for case in left if case not in (verdict.declared if verdict else alike)]
        return verdicts, hopeless + left

    @property
    def _is_spent(self) -> bool:
        return self._bench.steps_spent > self._most_steps

    @property
    def _has_time(self) -> bool:
        """For one more search."""
        return self._bench.steps_spent + self._search_steps / 2 < self._most_steps

    def _anew(self, alike: list[Case]) -> ConfirmedExplanation | None:
        bench, searched, self._tried = self._bench, alike[:_SEARCHED], []
        if (
            sum(CorrectedRecord(c.entry.source.read(c.entry.index)).rows for c in searched)
            < FEWEST_ROWS
        ):
            return None
        before = bench.steps_spent
        self._start = usual_rate(bench, searched[0])
        ranked = candidates(bench, searched, self._start)
        self._search_steps = bench.steps_spent - before
        # In a subsampled recording every fit is poor and every replay slow, so test that first.
        is_rough = not ranked or ranked[0].is_rough
        verdict = with_stride(bench, ranked, searched, alike) if is_rough else None
        verdict = verdict or self._proven(ranked, searched, alike)
        verdict = verdict or with_gaps(bench, self._tried, searched, alike)
        if not verdict and not is_rough:
            verdict = with_stride(bench, ranked, searched, alike)
        if verdict:
            return verdict
        tried = list(self._tried)
        for other, seen in self._second_looks(ranked, searched):
            verdict = self._proven(other, seen, alike)
            if verdict := verdict or with_gaps(bench, self._tried, searched, alike):
                return verdict
        return partly_right(bench, tried, searched)

    def _second_looks(
        self, ranked: list[Explanation], searched: list[Case]
    ) -> Iterator[tuple[list[Explanation], list[Case]]]:
        """Other candidates, with the episodes that they come from, while there is time."""
        if self._start.faults:
            self._start = Explanation()
            yield (ranked := candidates(self._bench, searched, self._start)), searched
        if ranked and not self._is_spent:
            yield with_other_joints(self._bench, searched), searched
        if ranked and ranked[0].faults and not ranked[0].is_rough and self._has_time:
            # The rows on which the best candidate still fails may show which fault it misses.
            hints = [self._trial(case, ranked[0]) for case in searched]
            yield candidates(self._bench, hints, self._start), searched
        if ranked and len(searched) > 1 and self._has_time:  # each may have a fault of its own
            yield candidates(self._bench, searched[:1], self._start), searched[:1]

    def _widened(
        self, verdict: ConfirmedExplanation, left: Sequence[Case]
    ) -> ConfirmedExplanation | None:
        """The same fault may show more of itself in an episode that it nearly explains."""
        if not all(case.is_sound for case in verdict.corrected):
            return None
        gapped = with_gaps(self._bench, [verdict.explanation], list(left[:_SEARCHED]), left)
        if gapped and verdict.explanation.faults == gapped.explanation.without_losses().faults:
            return replace(
                verdict,
                explanation=gapped.explanation,
                declared=verdict.declared + gapped.declared,
                corrected=verdict.corrected + gapped.corrected,
            )
        searched = [left[0], *verdict.searched[: _SEARCHED - 1]]
        hints = [self._trial(left[0], verdict.explanation), *searched[1:]]
        ranked = candidates(self._bench, hints, self._start)
        wider = self._proven(ranked, searched, [*verdict.declared, *left])
        required = [*verdict.declared, left[0]]
        return wider if wider and all(case in wider.declared for case in required) else None

    def _trial(self, case: Case, explanation: Explanation) -> Case:
        return self._bench.trial(case.entry, explanation)

    def _proven(
        self, ranked: Sequence[Explanation], searched: list[Case], cases: Sequence[Case]
    ) -> ConfirmedExplanation | None:
        if not ranked:
            return None
        probes = sorted(searched, key=lambda case: case.result.steps)
        first = len(self._tried)
        for winner in self._tries(ranked, probes):
            self._tried.append(winner)
            if self._passes(winner, probes):
                break
        else:  # none passes on all the episodes, but one may pass on some
            pairs = chain(product(ranked[:1], probes), product(self._tried[first:], probes[:1]))
            if (some := next((own for own, c in pairs if self._passes(own, [c])), None)) is None:
                return None
            winner = some
        winner = self._pruned(winner, [case for case in probes if self._passes(winner, [case])])
        explained = [case for case in cases if self._passes(winner, [case])]
        verdict = ConfirmedExplanation(
            winner, explained, [self._trial(c, winner) for c in explained], searched
        )
        return self._nearest_passing(self._with_rivals(verdict, ranked))

    def _nearest_passing(self, verdict: ConfirmedExplanation) -> ConfirmedExplanation:
        """Two can pass, and yet the steps tell them apart."""
        winner, cases = verdict.explanation, verdict.declared
        probe = min(cases, key=lambda case: case.result.steps)
        for rival in filter(None, (*verdict.ties, verdict.runner_up)):
            held, other = (self._trial(probe, own) for own in (winner, rival))
            is_nearer = comes_nearer(held, other)
            is_plainer = _is_plainer(rival, winner) and not comes_nearer(other, held)
            is_better = len(rival.kinds) <= len(winner.kinds) and (is_nearer or is_plainer)
            if is_better and self._passes(rival, cases):
                corrected = [self._trial(case, rival) for case in cases]
                better = ConfirmedExplanation(rival, cases, corrected, verdict.searched)
                if is_nearer:
                    return replace(better, runner_up=winner, runner_up_case=held)
                return replace(better, ties=[winner])
        return verdict

    def _tries(
        self, ranked: Sequence[Explanation], probes: Sequence[Case]
    ) -> Iterator[Explanation]:
        leader = ranked[0]
        near = [own for own in ranked[1:_TRIED] if _is_worth_a_try(own, leader)]
        is_plain = len(leader.kinds) <= (_MOST_KINDS if leader.is_rough else _MOST_KINDS + 1)
        # The same fault, undone in another way, is likelier than a second one.
        twins = [
            own for own in near if own.kinds == leader.kinds and own.cost < leader.cost + _TIED
        ]
        starts = []
        if is_plain:
            yield from [leader, *twins[:1]]
            starts = [leader]
            for finer in self._polished(leader, probes):
                starts = [finer]
                yield finer
            # A poor fit cannot tell a single scale from a normalisation, but a replay can.
            normalized = [own for own in near if _has_lines_for_a_scale(own, leader)]
            if normalized and leader.is_rough:
                yield from self._polished(normalized[0], probes)
        yield from self._from_later_rows([*starts, Explanation()], probes)
        # Noise can look like one more fault, so simpler explanations are tried too.
        bare = [own.without_fitted_numbers() for own in ranked[:_TRIED]]
        fewer = [bare[0], *(leader.without(kind) for kind in leader.doubted_kinds)]
        fewer += [own for own in map(Explanation.from_observed_tools, bare) if own not in bare][:1]
        from_observed = leader.from_observed_tools()
        observed = [] if from_observed == leader else [from_observed]
        for own in (*[own for own in fewer if 0 < len(own.kinds) < _MOST_KINDS], *observed, *near):
            if not self._is_spent:
                yield own
                yield from self._from_later_rows([own], probes)
                trials = (self._trial(probes[0], each) for each in (leader, own))
                if own in observed or (own in near and comes_nearer(*trials)):
                    yield from self._polished(own, probes)
        yield from with_other_dynamics(self._bench, probes[0], ranked)

    def _polished(self, start: Explanation, probes: Sequence[Case]) -> Iterator[Explanation]:
        """Again while it helps, since hidden state is fitted anew each time."""
        for _ in range(_POLISHES):
            trial = self._failing(start, probes)
            if (finer := refinement(self._bench, trial, start)) is None:
                return
            yield (start := finer)
            if not comes_nearer(trial, self._trial(trial, finer)):
                return

    def _from_later_rows(
        self, explanations: Sequence[Explanation], probes: Sequence[Case]
    ) -> Iterator[Explanation]:
        for own in explanations:
            if assessment := self._failing(own, probes).assessment:
                yield from (own + single(fault) for fault in Remainder(assessment).start_faults())

    def _failing(self, explanation: Explanation, probes: Sequence[Case]) -> Case:
        trials = (self._trial(case, explanation) for case in probes)
        return next((trial for trial in trials if not trial.is_sound), probes[0])

    def _passes(self, explanation: Explanation, probes: Sequence[Case]) -> bool:
        trials = (self._trial(case, explanation) for case in probes)
        return bool(explanation.faults) and all(
            own.is_sound and not only_shrinks_the_log(explanation, own) for own in trials
        )

    def _pruned(self, winner: Explanation, probes: Sequence[Case]) -> Explanation:
        """No fault is named that rests on noisy evidence, or that brings the replay no nearer."""
        for kind in sorted(winner.doubted_kinds, key=lambda kind: kind != "time_shift"):
            if self._passes(winner.without(kind), probes):
                winner = winner.without(kind)
        for kind in winner.slight_kinds:
            is_idle = len(winner.kinds) > 1 and is_needless(self._bench, winner, kind, probes[0])
            if is_idle and self._passes(winner.without(kind), probes):
                winner = winner.without(kind)
        return winner

    def _with_rivals(
        self, verdict: ConfirmedExplanation, ranked: Sequence[Explanation]
    ) -> ConfirmedExplanation:
        winner = verdict.explanation
        probe = min(verdict.declared, key=lambda case: case.result.steps)
        # No fit proposes a later start, and without it any rival fails.
        start = Explanation(tuple(own for own in winner.faults if own.kind == "start_state"))
        whole = (own + start for own in ranked)
        rivals = [own for own in whole if _claims_more(own, winner) and _claims_more(winner, own)]
        for rival in rivals[:2]:
            is_near = rival.misfit < winner.misfit + _TIED and len(rival.kinds) <= len(winner.kinds)
            if is_near and self._passes(rival, [probe]):
                verdict.ties.append(rival)
        if runner_up := next((own for own in rivals if own not in verdict.ties), None):
            verdict.runner_up, verdict.runner_up_case = runner_up, self._trial(probe, runner_up)
        return verdict


def _claims_more(explanation: Explanation, other: Explanation) -> bool:
    """Return whether an explanation names a fault that the other does not."""
    return not explanation.claims.issubset(other.claims)


def _adds_kind(explanation: Explanation, other: Explanation, kind: Kind) -> bool:
    return kind in explanation.kinds and kind not in other.kinds


def _is_worth_a_try(own: Explanation, leader: Explanation) -> bool:
    only_adds_faults = _claims_more(own, leader) and not _claims_more(leader, own)
    is_padded = only_adds_faults and own.misfit > leader.misfit - 0.05
    # A fault of the gripper hardly shows in the misfit, so it may be needed all the same.
    is_idle = is_padded and not _adds_kind(own, leader, "gripper")
    margin = 2 * _WORTH_A_TRY if leader.is_rough and not own.is_rough else _WORTH_A_TRY
    is_near = own.cost < leader.cost + margin
    return is_near and len(own.kinds) <= _MOST_KINDS and not is_idle


def _is_plainer(rival: Explanation, winner: Explanation) -> bool:
    """A line for each value fits some of the noise too, so a little less misfit proves nothing."""
    is_flexible = _adds_kind(winner, rival, "normalized")
    return is_flexible and rival.misfit < _NOISE_FACTOR * winner.misfit


def _has_lines_for_a_scale(own: Explanation, leader: Explanation) -> bool:
    differing_kinds = {*own.kinds}.symmetric_difference(leader.kinds)
    return differing_kinds == {"scale", "normalized"} and "scale" in leader.kinds


def _layout(case: Case) -> object:
    entry = case.entry
    return sorted(entry.source.read(entry.index).columns)
