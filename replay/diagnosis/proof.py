"""Finding the explanation of some failing episodes: the search proposes, and replays decide."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain

from replay.core.errors import Unreadable, Unverifiable
from replay.core.findings import FindingKind
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.explanation import ACTIONS, NO_FAULT, Explanation, Fault
from replay.diagnosis.hypotheses import HYPOTHESES
from replay.diagnosis.implied.by_backend import Plan, Stage, plans_for
from replay.diagnosis.refinement import refined
from replay.diagnosis.search import search
from replay.diagnosis.search_episode import SearchEpisode
from replay.diagnosis.steps import StepErrors, contradictions, findings_of, improvement
from replay.diagnosis.trials import FEWEST_ROWS, Trial, TrialCache

_SEARCHED_EPISODES, _REPLAYED_CANDIDATES, _REFINEMENTS = 3, 4, 3
_FOLLOWED, _FOLLOWED_COST = 2, 1.0  # how many options of a stage go on to the next
_NEAR_COST, _RIVAL_COST = 8.0, 2.5  # above the cheapest, to be replayed and to be reported
_LOOSE_COST, _EXACT_MISFIT = 3.0, 3.0
# By how many e-folds a correction has to lower the one-step error: to differ from a rival, to be
# named beside lost data, and to be named beside an error that stays unexplained.
_CLOSER, _BESIDE_LOSS, _BESIDE_UNEXPLAINED = 0.3, 0.7, 2.5
_SEEN_WITHOUT_PHYSICS = ("stale_observations", "copied_state", "row_order")
_UNREADABLE_GAIN = 20.0  # for an episode that becomes readable
_SIMULATED = ("scene", "arm")
_SEARCH_STEPS = 300  # what a search costs, counted in verified steps


@dataclass
class ConfirmedExplanation:
    """An explanation, and the replays that back it."""

    explanation: Explanation
    declared: list[Trial]  # the episodes under the user's convention
    corrected: list[Trial]  # the same episodes. They pass, unless data is lost or a fault remains.
    searched: list[Trial]  # those that the search looked at
    tried: list[Trial] = field(default_factory=list)  # those on which a candidate was chosen
    runner_up: tuple[Explanation, Trial] | None = None
    ties: list[Explanation] = field(default_factory=list)
    comparison: Comparison | None = None  # of the actions, to say what still disagrees


class Prover:
    """Explains episodes that have the same columns."""

    def __init__(
        self, cache: TrialCache, failing: Sequence[Trial], most_steps: int, hint: Explanation | None
    ) -> None:
        """`hint` is what explained other episodes."""
        self._hint = hint
        self._cache, self._failing, self._most_steps = cache, failing, most_steps
        self._searched = list(failing[:_SEARCHED_EPISODES])
        self._episodes = [SearchEpisode(cache, trial) for trial in self._searched]
        self._ranked: list[Explanation] = []
        self._attempted: list[Explanation] = []
        self._found: dict[object, list[Explanation]] = {}
        self._comparisons: dict[object, Comparison] = {}

    def run(self) -> ConfirmedExplanation:
        """Return what was proven, which may be nothing."""
        if sum(trial.result.steps or FEWEST_ROWS for trial in self._searched) < FEWEST_ROWS:
            return self._confirmed(NO_FAULT, self._searched)
        for explanation in self._attempts():
            self._attempted.append(explanation)
            if self._passes(explanation, self._searched):
                return self._proven(explanation, self._searched)
        for explanation in self._attempted:  # one may pass on the episodes that it was tried on
            if passing := [t for t in self._searched[:1] if self._passes(explanation, [t])]:
                return self._proven(explanation, passing)
        return self._unproven()

    def _trial(self, trial: Trial, explanation: Explanation) -> Trial:
        return self._cache.trial(trial.entry, explanation)

    def _passes(self, explanation: Explanation, trials: Sequence[Trial]) -> bool:
        """Return whether the episodes are sound, and not just because less is checked."""
        if not explanation.faults or explanation.is_lossy:
            return False
        pairs = ((trial.result, self._trial(trial, explanation).result) for trial in trials)
        return all(
            new.is_sound and (new.evidence in _SIMULATED or old.evidence not in _SIMULATED)
            for old, new in pairs
        )

    def _failure(self, explanation: Explanation) -> SearchEpisode:
        """Return the first episode that fails under an explanation."""
        episodes = [episode.after(explanation) for episode in self._episodes]
        return next((episode for episode in episodes if not episode.trial.is_sound), episodes[0])

    def _attempts(self) -> Iterator[Explanation]:
        """Yield the explanations to replay, the likeliest first."""
        yield from self._extensions(NO_FAULT)
        if self._loss(NO_FAULT, _SEEN_WITHOUT_PHYSICS):
            return
        for plan, count in self._plans():
            self._ranked = ranked = self._candidates(plan, count)
            most_cost = ranked[0].cost + (_RIVAL_COST if ranked[0].is_lossy else _NEAR_COST)
            near = [each for each in ranked if each.faults and each.cost < most_cost]
            firm = sorted(near, key=self._rank)
            known = [other.claims for other in self._attempted]
            chosen = [
                each for each in near if each in (*near[:1], *firm[: _REPLAYED_CANDIDATES - 1])
            ]
            chosen = [each for each in chosen if each.claims not in known]
            best = [*firm[:1], *[e for e in firm if {*e.kinds} != {*firm[0].kinds}][:1]]
            versions = (self._versions(each, each in best) for each in firm if each in chosen)
            # All are replayed as they are before any is refined, which costs much more.
            for explanation in chain(chosen, chain.from_iterable(versions)):
                yield explanation
                if self._cache.steps_spent > self._most_steps:
                    return
            if ranked[0].is_lossy:
                return

    def _rank(self, candidate: Explanation) -> float:
        """Return its cost, raised for a loose fit and lowered for a shift that `verify` saw."""
        is_seen = candidate.kinds == ["time_shift"] and findings_of(
            self._searched[0], FindingKind.TIME_SHIFT
        )
        return candidate.cost + _LOOSE_COST * (candidate.is_loose - bool(is_seen))

    def _plans(self) -> Iterator[tuple[Plan, int]]:
        """Yield each way to compare the columns, and then the first episode by itself."""
        for count in dict.fromkeys([len(self._episodes), 1]):
            for plan in plans_for(self._episodes[0]):
                if self._cache.steps_spent < self._most_steps:
                    yield plan, count
            if all(explanation.is_loose for explanation in self._attempted):
                return

    def _candidates(self, plan: Plan, count: int) -> list[Explanation]:
        """Run the search at each stage of a plan, after the best options of the stage before."""
        options = [NO_FAULT]
        for stage in plan:
            followed = None if stage in plan[1:3] else _FOLLOWED  # encodings differ little at first
            near = [o for o in options[:followed] if o.cost < options[0].cost + _FOLLOWED_COST]
            passed_over, found = options[len(near) :], []
            for earlier in near:
                with suppress(Unreadable, Unverifiable):
                    later = self._search(stage, earlier, count)
                    found += [earlier + each for each in later]
                    found += [
                        other + later[0] for other in passed_over if earlier is near[0] and later
                    ]
            options = sorted(found or options, key=lambda option: option.cost)
        return options

    def _search(self, stage: Stage, earlier: Explanation, count: int) -> list[Explanation]:
        """Search one stage on the first episodes. Plans share stages, so each result is kept."""
        if (key := (stage, earlier.claims, count)) not in self._found:
            comparisons = stage([episode.after(earlier) for episode in self._episodes[:count]])
            self._cache.steps_spent += _SEARCH_STEPS if comparisons else 0
            self._found[key] = search(comparisons) if comparisons else [NO_FAULT]
            if comparisons and comparisons[0].subject == ACTIONS:
                self._comparisons.setdefault(earlier.claims, comparisons[0])
        return self._found[key]

    def _versions(self, candidate: Explanation, is_best: bool) -> Iterator[Explanation]:
        """Yield a candidate's variants, more exact numbers, and what its replay suggests."""
        if candidate.is_lossy:
            return
        is_worth = is_best or "scale" not in candidate.kinds
        variants = candidate.variants(candidate) if candidate.variants and is_worth else []
        yield from variants
        for other in variants:  # go on with the one that comes nearest
            if (
                improvement(
                    self._failure(candidate).trial,
                    self._trial(self._failure(candidate).declared, other),
                )
                > _CLOSER
            ):
                candidate = other
        if not is_best:
            return
        for _ in range(_REFINEMENTS):
            failure = self._failure(candidate)
            if self._cache.steps_spent > self._most_steps or not (better := refined(failure)):
                break
            yield better
            candidate = better
        yield from self._extensions(candidate)

    def _extensions(self, explanation: Explanation) -> Iterator[Explanation]:
        failure = self._failure(explanation)
        for hypothesis in HYPOTHESES:
            with suppress(Unreadable, Unverifiable):
                yield from map(explanation.with_faults, hypothesis.from_replay(failure))

    def _proven(self, winner: Explanation, tried: list[Trial]) -> ConfirmedExplanation:
        """Drop what the replay does not need, and hold the winner against its near rivals."""
        for kind in reversed(winner.kinds):
            if self._passes(winner.without(kind), tried):
                winner = winner.without(kind)
        first, ties, runner_up = tried[0], [], None
        variants = winner.variants(winner) if winner.variants else []
        rivals = [
            rival
            for rival in (*self._ranked, *variants)
            if not {*rival.kinds} >= {*winner.kinds}
            or {f.subject for f in rival.faults} != {f.subject for f in winner.faults}
            if rival.claims - winner.claims
            and rival.cost < winner.cost + _RIVAL_COST
            and not rival.is_lossy
            if len(rival.kinds) <= len(winner.kinds) and rival.penalty < winner.penalty + 1
        ]
        for rival in list({rival.claims: rival for rival in rivals}.values())[:2]:
            if rival.penalty < winner.penalty - 1 and not self._passes(rival, tried):
                rival = refined(self._failure(rival)) or rival  # many fitted numbers can mimic one
            gain = improvement(self._trial(first, winner), self._trial(first, rival))
            if self._passes(rival, tried) and (
                gain > _CLOSER or (gain > -_CLOSER and rival.penalty < winner.penalty)
            ):
                winner, rival, gain = rival, winner, -gain
            if gain > -_CLOSER and self._passes(rival, tried):
                ties.append(rival)
            else:
                runner_up = runner_up or (rival, self._trial(first, rival))
        explained = [trial for trial in self._failing if self._passes(winner, [trial])]
        return replace(
            self._confirmed(winner, explained), tried=tried, ties=ties, runner_up=runner_up
        )

    def _confirmed(self, explanation: Explanation, trials: Sequence[Trial]) -> ConfirmedExplanation:
        corrected = [self._trial(trial, explanation) for trial in trials]
        observed = frozenset(claim for claim in explanation.claims if claim[1] != ACTIONS)
        comparison = self._comparisons.get(observed)
        return ConfirmedExplanation(
            explanation, [*trials], corrected, self._searched, comparison=comparison
        )

    def _loss(
        self, explanation: Explanation, kinds: Sequence[str] = (), trial: Trial | None = None
    ) -> Fault | None:
        episode = (
            SearchEpisode(self._cache, trial, explanation) if trial else self._failure(explanation)
        )
        for hypothesis in (h for h in HYPOTHESES if not kinds or h.kind in kinds):
            with suppress(Unreadable, Unverifiable):
                if fault := hypothesis.loss(episode):
                    return fault
        return None

    def _unproven(self) -> ConfirmedExplanation:
        """Name what has lost information, and each fault that clearly lowers the error."""
        first = self._searched[0]

        def nearness(explanation: Explanation) -> float:
            trial = self._trial(first, explanation)
            gain = min(improvement(first, trial), _UNREADABLE_GAIN)
            return gain - contradictions(trial) - explanation.penalty / 4

        nearest = max([NO_FAULT, *filter(self._is_firm, self._attempted)], key=nearness)
        beside_loss = self._needed(nearest, _BESIDE_LOSS)
        observed = tuple(f for f in beside_loss.faults if f.subject not in (ACTIONS, ""))
        best = min(self._attempted, key=lambda each: each.cost, default=NO_FAULT)
        bases = self._hint, replace(beside_loss, faults=observed), beside_loss
        for explanation in () if best.is_lossy and best.misfit < _EXACT_MISFIT else bases:
            if explanation and (loss := self._loss(explanation)):
                named = [
                    trial
                    for trial in self._failing
                    if trial is self._failure(explanation).declared
                    or self._passes(explanation, [trial])
                    or _is_alike(self._loss(explanation, [loss.kind], trial), loss, trial)
                ]
                return self._confirmed(explanation.with_faults(loss), named)
        if best.is_lossy:
            lost = tuple(fault for fault in best.faults if fault.remedy)
            kept = replace(best, faults=tuple(f for f in best.faults if f not in lost))
            return self._confirmed(
                self._needed(kept, _BESIDE_LOSS).with_faults(*lost), self._failing
            )
        return self._confirmed(self._needed(nearest, _BESIDE_UNEXPLAINED), self._failing)

    def _is_firm(self, explanation: Explanation) -> bool:
        """Return whether faults may be named although their replay fails. A fit can mimic much."""
        if explanation.is_lossy or explanation.is_loose:
            return False
        is_fitted = any(fault.fitted and fault.subject == ACTIONS for fault in explanation.faults)
        steps = StepErrors.of(self._trial(self._searched[0], explanation))
        return not is_fitted or steps is None or steps.mostly_agrees

    def _needed(self, explanation: Explanation, least: float) -> Explanation:
        """Keep the faults without which the error, or the log's contradictions, clearly grow."""
        first = self._searched[0]
        for kind in reversed(explanation.kinds):
            full, without = (
                self._trial(first, e) for e in (explanation, explanation.without(kind))
            )
            is_observed = all(
                f.subject not in (ACTIONS, "") for f in explanation.faults if f.kind == kind
            )
            agrees = is_observed and contradictions(full) < contradictions(without)
            if improvement(without, full) < least and not agrees:
                explanation = explanation.without(kind)
        return explanation


def _is_alike(own: Fault | None, loss: Fault, trial: Trial) -> bool:
    """Return whether an episode's own loss is the same, except for the rows that it cites."""
    return bool(own and (own.description == loss.description or trial.result.id in own.description))
