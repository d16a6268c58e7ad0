"""The search for explanations of mismatched episodes, each confirmed by a replay."""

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
    is_clearly_closer,
    is_needless,
    only_shrinks_the_log,
    partial_explanation,
    with_gaps,
)
from replay.diagnosis.residuals import StepResiduals
from replay.diagnosis.subsampling import with_stride
from replay.diagnosis.trials import FEWEST_ROWS, Trial, TrialCache

_SEARCHED_EPISODES = 3  # at a time
_TRIED_CANDIDATES = 4  # in one search
_ROUNDS, _REFINEMENTS = 3, 2
_COST_MARGIN = 6.0  # how much more than the cheapest a candidate may cost
_MOST_KINDS = 3  # of fault in one explanation. A fit with more has fitted noise.
_TIED = 1.0  # a difference in cost or misfit that decides nothing
_NOISE_FACTOR = 1.2  # a ratio of misfits that noise can account for


class ExplanationSearch:
    """Proposes explanations for failing episodes, and keeps those under which they replay."""

    def __init__(self, cache: TrialCache, most_steps: int) -> None:
        self._cache, self._most_steps = cache, most_steps
        self._tried: list[Explanation] = []
        self._start = Explanation()  # what every candidate begins with
        self._search_steps = 0  # what the last search cost

    def run(self, failing: Sequence[Trial]) -> tuple[list[ConfirmedExplanation], list[Trial]]:
        """Return the confirmed explanations and the unexplained episodes."""
        confirmations: list[ConfirmedExplanation] = []
        remaining, unexplained = list(failing), list[Trial]()
        for _ in range(_ROUNDS):
            if not remaining or (self._is_over_budget and (confirmations or unexplained)):
                break
            columns = _column_names(remaining[0])
            alike = [trial for trial in remaining if _column_names(trial) == columns]
            if confirmations and (confirmed := self._extended(confirmations[-1], alike)):
                confirmations[-1] = confirmed
            elif confirmed := self._search(alike):
                confirmations.append(confirmed)
            else:
                unexplained += alike
            done = confirmed.declared if confirmed else alike
            remaining = [trial for trial in remaining if trial not in done]
        return confirmations, unexplained + remaining

    @property
    def _is_over_budget(self) -> bool:
        return self._cache.steps_spent > self._most_steps

    @property
    def _can_search_again(self) -> bool:
        """Return whether the budget allows one more search."""
        return self._cache.steps_spent + self._search_steps / 2 < self._most_steps

    def _search(self, alike: list[Trial]) -> ConfirmedExplanation | None:
        """Search for an explanation of episodes that have the same columns."""
        cache, searched, self._tried = self._cache, alike[:_SEARCHED_EPISODES], []
        records = (trial.entry.source.read(trial.entry.index) for trial in searched)
        if sum(CorrectedRecord(record).rows for record in records) < FEWEST_ROWS:
            return None
        before = cache.steps_spent
        self._start = usual_rate(cache, searched[0])
        ranked = candidates(cache, searched, self._start)
        self._search_steps = cache.steps_spent - before
        # In a subsampled recording every fit is poor and every replay slow, so test that first.
        is_poor_fit = not ranked or ranked[0].is_poor_fit
        confirmed = with_stride(cache, ranked, searched, alike) if is_poor_fit else None
        confirmed = confirmed or self._confirm(ranked, searched, alike)
        confirmed = confirmed or with_gaps(cache, self._tried, searched, alike)
        if not confirmed and not is_poor_fit:
            confirmed = with_stride(cache, ranked, searched, alike)
        if confirmed:
            return confirmed
        tried = list(self._tried)
        for other, seen in self._fallbacks(ranked, searched):
            confirmed = self._confirm(other, seen, alike)
            if confirmed := confirmed or with_gaps(cache, self._tried, searched, alike):
                return confirmed
        return partial_explanation(cache, tried, searched)

    def _fallbacks(
        self, ranked: list[Explanation], searched: list[Trial]
    ) -> Iterator[tuple[list[Explanation], list[Trial]]]:
        """Yield other candidates and the episodes that they were fitted to, within the budget."""
        if self._start.faults:
            self._start = Explanation()
            yield (ranked := candidates(self._cache, searched, self._start)), searched
        if ranked and not self._is_over_budget:
            yield with_other_joints(self._cache, searched), searched
        if ranked and ranked[0].faults and not ranked[0].is_poor_fit and self._can_search_again:
            # The rows on which the best candidate still fails may show which fault it misses.
            corrected = [self._trial(trial, ranked[0]) for trial in searched]
            yield candidates(self._cache, corrected, self._start), searched
        if ranked and len(searched) > 1 and self._can_search_again:
            # Each episode may have a different fault.
            yield candidates(self._cache, searched[:1], self._start), searched[:1]

    def _extended(
        self, confirmed: ConfirmedExplanation, remaining: Sequence[Trial]
    ) -> ConfirmedExplanation | None:
        """Return the explanation, adjusted to cover the remaining episodes too, or None.

        An episode that it nearly explains may show the same fault more clearly.
        """
        if not all(trial.is_sound for trial in confirmed.corrected):
            return None
        with_losses = with_gaps(
            self._cache, [confirmed.explanation], list(remaining[:_SEARCHED_EPISODES]), remaining
        )
        if (
            with_losses
            and confirmed.explanation.faults == with_losses.explanation.without_losses().faults
        ):
            return replace(
                confirmed,
                explanation=with_losses.explanation,
                declared=confirmed.declared + with_losses.declared,
                corrected=confirmed.corrected + with_losses.corrected,
            )
        searched = [remaining[0], *confirmed.searched[: _SEARCHED_EPISODES - 1]]
        fitted_to = [self._trial(remaining[0], confirmed.explanation), *searched[1:]]
        ranked = candidates(self._cache, fitted_to, self._start)
        wider = self._confirm(ranked, searched, [*confirmed.declared, *remaining])
        required = [*confirmed.declared, remaining[0]]
        return wider if wider and all(trial in wider.declared for trial in required) else None

    def _trial(self, trial: Trial, explanation: Explanation) -> Trial:
        return self._cache.trial(trial.entry, explanation)

    def _confirm(
        self, ranked: Sequence[Explanation], searched: list[Trial], trials: Sequence[Trial]
    ) -> ConfirmedExplanation | None:
        """Replay the candidates in turn, and return the first that passes, with its rivals."""
        if not ranked:
            return None
        tests = sorted(searched, key=lambda trial: trial.result.steps)
        first = len(self._tried)
        for winner in self._attempts(ranked, tests):
            self._tried.append(winner)
            if self._passes(winner, tests):
                break
        else:  # none passes on all the episodes, but one may pass on some
            pairs = chain(product(ranked[:1], tests), product(self._tried[first:], tests[:1]))
            passing = (option for option, trial in pairs if self._passes(option, [trial]))
            if (partly_passing := next(passing, None)) is None:
                return None
            winner = partly_passing
        winner = self._pruned(winner, [trial for trial in tests if self._passes(winner, [trial])])
        explained = [trial for trial in trials if self._passes(winner, [trial])]
        confirmed = ConfirmedExplanation(
            winner, explained, [self._trial(trial, winner) for trial in explained], searched
        )
        return self._closest_passing(self._with_rivals(confirmed, ranked))

    def _closest_passing(self, confirmed: ConfirmedExplanation) -> ConfirmedExplanation:
        """Replace the winner by a rival that also passes, and is simpler or fits more closely."""
        winner, trials = confirmed.explanation, confirmed.declared
        shortest = min(trials, key=lambda trial: trial.result.steps)
        for rival in filter(None, (*confirmed.ties, confirmed.runner_up)):
            with_winner, with_rival = (self._trial(shortest, option) for option in (winner, rival))
            is_closer = is_clearly_closer(with_winner, with_rival)
            is_simpler = _is_simpler(rival, winner) and not is_clearly_closer(
                with_rival, with_winner
            )
            is_better = len(rival.kinds) <= len(winner.kinds) and (is_closer or is_simpler)
            if is_better and self._passes(rival, trials):
                corrected = [self._trial(trial, rival) for trial in trials]
                better = ConfirmedExplanation(rival, trials, corrected, confirmed.searched)
                if is_closer:
                    return replace(better, runner_up=winner, runner_up_trial=with_winner)
                return replace(better, ties=[winner])
        return confirmed

    def _attempts(
        self, ranked: Sequence[Explanation], tests: Sequence[Trial]
    ) -> Iterator[Explanation]:
        """Yield the explanations to replay, the likeliest first."""
        leader = ranked[0]
        near = [option for option in ranked[1:_TRIED_CANDIDATES] if _is_worth_a_try(option, leader)]
        is_plausible = len(leader.kinds) <= (_MOST_KINDS if leader.is_poor_fit else _MOST_KINDS + 1)
        # The same fault, undone in another way, is likelier than a second one.
        same_kinds = [
            option
            for option in near
            if option.kinds == leader.kinds and option.cost < leader.cost + _TIED
        ]
        starts = []
        if is_plausible:
            yield from [leader, *same_kinds[:1]]
            starts = [leader]
            for refined in self._refinements(leader, tests):
                starts = [refined]
                yield refined
            # A poor fit cannot tell a single scale from a normalisation, but a replay can.
            normalized = [
                option for option in near if _normalizes_instead_of_scaling(option, leader)
            ]
            if normalized and leader.is_poor_fit:
                yield from self._refinements(normalized[0], tests)
        yield from self._with_later_starts([*starts, Explanation()], tests)
        # Noise can look like one more fault, so simpler explanations are tried too.
        bare = [option.without_fitted_numbers() for option in ranked[:_TRIED_CANDIDATES]]
        simpler = [bare[0], *(leader.without(kind) for kind in leader.uncertain_kinds)]
        simpler += [
            option for option in map(Explanation.from_observed_tools, bare) if option not in bare
        ][:1]
        from_observed = leader.from_observed_tools()
        observed = [] if from_observed == leader else [from_observed]
        simpler = [option for option in simpler if 0 < len(option.kinds) < _MOST_KINDS]
        for option in (*simpler, *observed, *near):
            if not self._is_over_budget:
                yield option
                yield from self._with_later_starts([option], tests)
                trials = (self._trial(tests[0], each) for each in (leader, option))
                if option in observed or (option in near and is_clearly_closer(*trials)):
                    yield from self._refinements(option, tests)
        yield from with_other_dynamics(self._cache, tests[0], ranked)

    def _refinements(self, start: Explanation, tests: Sequence[Trial]) -> Iterator[Explanation]:
        """Yield ever more exact versions of an explanation, for as long as that helps.

        One round may not be enough, since each replay fits the hidden state anew.
        """
        for _ in range(_REFINEMENTS):
            failed = self._first_failure(start, tests)
            if (refined := refinement(self._cache, failed, start)) is None:
                return
            yield (start := refined)
            if not is_clearly_closer(failed, self._trial(failed, refined)):
                return

    def _with_later_starts(
        self, explanations: Sequence[Explanation], tests: Sequence[Trial]
    ) -> Iterator[Explanation]:
        """Yield the explanations with the first rows skipped, where only those rows fail."""
        for explanation in explanations:
            if assessment := self._first_failure(explanation, tests).assessment:
                yield from (
                    explanation + single(fault)
                    for fault in StepResiduals(assessment).start_faults()
                )

    def _first_failure(self, explanation: Explanation, tests: Sequence[Trial]) -> Trial:
        """Return the first trial that fails under the explanation, or else the first given one."""
        results = (self._trial(trial, explanation) for trial in tests)
        return next((result for result in results if not result.is_sound), tests[0])

    def _passes(self, explanation: Explanation, tests: Sequence[Trial]) -> bool:
        """Return whether the explanation names a fault, and makes all the episodes pass."""
        results = (self._trial(trial, explanation) for trial in tests)
        return bool(explanation.faults) and all(
            result.is_sound and not only_shrinks_the_log(explanation, result) for result in results
        )

    def _pruned(self, winner: Explanation, tests: Sequence[Trial]) -> Explanation:
        """Drop the uncertain or subtle faults that the replay does not need."""
        for kind in sorted(winner.uncertain_kinds, key=lambda kind: kind != "time_shift"):
            if self._passes(winner.without(kind), tests):
                winner = winner.without(kind)
        for kind in winner.subtle_kinds:
            is_unneeded = len(winner.kinds) > 1 and is_needless(self._cache, winner, kind, tests[0])
            if is_unneeded and self._passes(winner.without(kind), tests):
                winner = winner.without(kind)
        return winner

    def _with_rivals(
        self, confirmed: ConfirmedExplanation, ranked: Sequence[Explanation]
    ) -> ConfirmedExplanation:
        """Record the explanations that tie with the winner, and the runner-up."""
        winner = confirmed.explanation
        shortest = min(confirmed.declared, key=lambda trial: trial.result.steps)
        # No fit proposes a later start, and without it any rival fails.
        start = Explanation(tuple(fault for fault in winner.faults if fault.kind == "start_state"))
        whole = (option + start for option in ranked)
        rivals = [
            option
            for option in whole
            if _claims_more(option, winner) and _claims_more(winner, option)
        ]
        for rival in rivals[:2]:
            is_near = rival.misfit < winner.misfit + _TIED and len(rival.kinds) <= len(winner.kinds)
            if is_near and self._passes(rival, [shortest]):
                confirmed.ties.append(rival)
        if runner_up := next((option for option in rivals if option not in confirmed.ties), None):
            confirmed.runner_up = runner_up
            confirmed.runner_up_trial = self._trial(shortest, runner_up)
        return confirmed


def _claims_more(explanation: Explanation, other: Explanation) -> bool:
    """Return whether an explanation names a fault that the other does not."""
    return not explanation.claims.issubset(other.claims)


def _adds_kind(explanation: Explanation, other: Explanation, kind: Kind) -> bool:
    return kind in explanation.kinds and kind not in other.kinds


def _is_worth_a_try(option: Explanation, leader: Explanation) -> bool:
    only_adds_faults = _claims_more(option, leader) and not _claims_more(leader, option)
    is_padded = only_adds_faults and option.misfit > leader.misfit - 0.05
    # A fault of the gripper hardly shows in the misfit, so it may be needed all the same.
    is_unneeded = is_padded and not _adds_kind(option, leader, "gripper")
    margin = 2 * _COST_MARGIN if leader.is_poor_fit and not option.is_poor_fit else _COST_MARGIN
    is_near = option.cost < leader.cost + margin
    return is_near and len(option.kinds) <= _MOST_KINDS and not is_unneeded


def _is_simpler(rival: Explanation, winner: Explanation) -> bool:
    """Return whether the winner needs a normalisation, and the rival fits nearly as well without.

    A scale and an offset for each dimension also fit some noise, so a slightly lower misfit proves
    nothing.
    """
    is_flexible = _adds_kind(winner, rival, "normalized")
    return is_flexible and rival.misfit < _NOISE_FACTOR * winner.misfit


def _normalizes_instead_of_scaling(option: Explanation, leader: Explanation) -> bool:
    differing_kinds = {*option.kinds}.symmetric_difference(leader.kinds)
    return differing_kinds == {"scale", "normalized"} and "scale" in leader.kinds


def _column_names(trial: Trial) -> object:
    entry = trial.entry
    return sorted(entry.source.read(entry.index).columns)
