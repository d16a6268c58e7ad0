"""From mismatched episodes to explanations that a replay bears out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from replay.conventions.recorder import DEFAULT_RATE_HZ
from replay.diagnosis.bench import Bench, Case
from replay.diagnosis.candidates import candidates, with_other_dynamics
from replay.diagnosis.explanation import Explanation, Fault, single
from replay.diagnosis.local import Remainder, lossy_fault
from replay.episode import RobosuiteSetup

_SEARCHED = 3  # episodes at a time
_TRIED = 4  # explanations of one search
_ROUNDS = 3
_WORTH_A_TRY = 6.0  # in cost, above the cheapest
_MOST_KINDS = 4  # with more, a fit has found noise
_TIED = 1.0  # in cost


@dataclass
class Verdict:
    """An explanation, and the episodes that it holds for."""

    explanation: Explanation
    declared: list[Case]
    corrected: list[Case]  # the same episodes. They pass, unless something was lost.
    searched: list[Case]
    runner_up: Explanation | None = None
    runner_up_case: Case | None = None
    ties: list[Explanation] = field(default_factory=list)


class Search:
    def __init__(self, bench: Bench, most_steps: int) -> None:
        self._bench, self._most_steps = bench, most_steps

    def run(self, failing: Sequence[Case]) -> tuple[list[Verdict], list[Case]]:
        """And the episodes that nothing explains."""
        verdicts: list[Verdict] = []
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

    def _anew(self, alike: list[Case]) -> Verdict | None:
        searched = alike[:_SEARCHED]
        ranked = candidates(self._bench, searched)
        if verdict := self._proven(ranked, searched, alike) or self._lossy(ranked, searched, alike):
            return verdict
        if not ranked or self._is_spent:
            return None
        if not ranked[0].is_rough:  # the rows on which it still fails may show what it lacks
            hints = [self._trial(case, ranked[0]) for case in searched]
            return self._proven(candidates(self._bench, hints), searched, alike)
        if (
            len(searched) > 1 and self._bench.steps_spent < self._most_steps / 2
        ):  # each may have a fault of its own
            return self._proven(candidates(self._bench, alike[:1]), alike[:1], alike)
        return None

    def _widened(self, verdict: Verdict, left: Sequence[Case]) -> Verdict | None:
        """The same fault may show more of itself in an episode that it nearly explains."""
        if not verdict.explanation.faults or any(
            fault.loss for fault in verdict.explanation.faults
        ):
            return None
        everyone = [*verdict.declared, *left]
        hints = [self._trial(left[0], verdict.explanation), *verdict.searched[: _SEARCHED - 1]]
        searched = [left[0], *verdict.searched[: _SEARCHED - 1]]
        wider = self._proven(candidates(self._bench, hints), searched, everyone)
        return wider if wider and {*verdict.declared, left[0]} <= {*wider.declared} else None

    def _trial(self, case: Case, explanation: Explanation) -> Case:
        return self._bench.trial(case.entry, explanation)

    def _proven(
        self, ranked: Sequence[Explanation], searched: list[Case], cases: Sequence[Case]
    ) -> Verdict | None:
        probes = sorted(searched, key=lambda case: case.result.steps)
        winner = next(
            (own for own in self._tries(ranked, probes) if self._passes(own, probes)), None
        )
        if winner is None:  # it may hold for some
            winner = next(
                (own for own in ranked[:1] if own.faults and self._passes(own, probes, any)), None
            )
        if winner is None:
            return None
        winner = self._pruned(
            winner, [case for case in probes if self._trial(case, winner).is_sound]
        )
        explained = [case for case in cases if self._trial(case, winner).is_sound]
        verdict = Verdict(winner, explained, [self._trial(c, winner) for c in explained], searched)
        return self._with_rivals(verdict, ranked)

    def _tries(
        self, ranked: Sequence[Explanation], probes: Sequence[Case]
    ) -> Iterator[Explanation]:
        leader = ranked[0] if ranked else Explanation()
        near = [own for own in ranked[:_TRIED] if own.cost < leader.cost + _WORTH_A_TRY]
        yield from (own for own in near if len(own.kinds) <= _MOST_KINDS - (own is not leader))
        for start in (Explanation(), *[leader] * (leader in near and not leader.is_rough)):
            if assessment := self._failing(start, probes).assessment:
                yield from (start + single(fault) for fault in Remainder(assessment).start_faults())
        yield from with_other_dynamics(self._bench, probes[0], ranked)

    def _failing(self, explanation: Explanation, probes: Sequence[Case]) -> Case:
        trials = (self._trial(case, explanation) for case in probes)
        return next((trial for trial in trials if not trial.is_sound), probes[0])

    def _passes(self, explanation: Explanation, probes: Sequence[Case], how: object = all) -> bool:
        passing = (self._trial(case, explanation).is_sound for case in probes)
        return bool(explanation.faults) and (all(passing) if how is all else any(passing))

    def _pruned(self, winner: Explanation, probes: Sequence[Case]) -> Explanation:
        """No fault that rests on noisy evidence is named, unless the replay needs it."""
        for kind in sorted(winner.kinds, key=lambda kind: kind != "time_shift"):
            is_certain = any(fault.is_certain for fault in winner.faults if fault.kind == kind)
            if not is_certain and self._passes(winner.without(kind), probes):
                winner = winner.without(kind)
        return winner

    def _with_rivals(self, verdict: Verdict, ranked: Sequence[Explanation]) -> Verdict:
        winner, probe = (
            verdict.explanation,
            min(verdict.declared, key=lambda case: case.result.steps),
        )
        rivals = [own for own in ranked if own.faults and _claims(own) - _claims(winner)]
        rivals = [own for own in rivals if not _claims(own) >= _claims(winner)]
        for rival in rivals[:2]:
            is_near = rival.misfit < winner.misfit + _TIED and len(rival.kinds) <= len(winner.kinds)
            if is_near and self._passes(rival, [probe]):
                verdict.ties.append(rival)
        if runner_up := next((own for own in rivals if own not in verdict.ties), None):
            verdict.runner_up, verdict.runner_up_case = runner_up, self._trial(probe, runner_up)
        return verdict

    def _lossy(
        self, ranked: Sequence[Explanation], searched: list[Case], cases: Sequence[Case]
    ) -> Verdict | None:
        """The steps have to bear out all of an explanation but what it says was lost."""
        close = [own for own in ranked[:1] if not own.is_rough]
        plain = [
            own.without("scale").without("normalized").without("time_shift") for own in ranked[:1]
        ]
        starts = [*close, Explanation(), *(own for own in plain if len(own.kinds) == 1)]
        assessment = searched[0].assessment
        setup = assessment.replayer.episode.setup if assessment else None
        if isinstance(setup, RobosuiteSetup) and setup.rate_hz < DEFAULT_RATE_HZ / 1.4:
            usual = Fault(
                "control_rate", "", "", "", settings={"recorder": {"rate_hz": DEFAULT_RATE_HZ}}
            )
            starts += [own + single(usual) for own in starts[len(close) :]]
        for start in {repr(own.faults): own for own in starts}.values():
            trials = [self._trial(case, start) for case in searched]
            remainders = [
                Remainder(own.assessment) for own in trials if own.assessment and not own.is_sound
            ]
            if remainders and (fault := lossy_fault(remainders)):
                if start.is_rough and fault.kind != "control_rate":
                    continue
                kept = tuple(own for own in start.faults if own.words)
                explanation = Explanation((*kept, fault))
                shown = [
                    case for case in cases if case in searched or self._shows(case, start, fault)
                ]
                return Verdict(explanation, shown, [self._trial(c, start) for c in shown], searched)
        for leader in (own for own in close if own.faults):
            trials = [self._trial(case, leader) for case in searched]
            if all(map(_is_borne_out, searched, trials)):
                return Verdict(leader, searched, trials, searched)
        return None

    def _shows(self, case: Case, start: Explanation, fault: Fault) -> bool:
        trial = self._trial(case, start)
        own = lossy_fault([Remainder(trial.assessment)]) if trial.assessment else None
        return trial.is_sound or (own is not None and own.kind == fault.kind)


def _is_borne_out(declared: Case, corrected: Case) -> bool:
    """Whether nearly every step agrees now and did not before, though the episode still fails."""
    if corrected.assessment is None or corrected.assessment.steps is None:
        return False
    after = Remainder(corrected.assessment)
    if not corrected.assessment.steps.fidelity.has_our_dynamics or after.off_share > 0.1:
        return False
    return declared.assessment is None or Remainder(declared.assessment).off_share > 0.5


def _layout(case: Case) -> object:
    entry = case.entry
    return sorted(entry.source.read(entry.index).columns)


def _claims(explanation: Explanation) -> set[tuple[str, str]]:
    return {(fault.kind, fault.subject) for fault in explanation.faults}
