"""Recordings of which one row in several was kept, and what else may be wrong with them.

No replay of such a file passes. So explanations are compared by how near the log they come when
the lost actions are filled in from their neighbours.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product, starmap
from typing import NamedTuple

import numpy as np

from replay.backends.replayer import Replayer
from replay.core.arrays import Floats
from replay.core.channels import Channel
from replay.core.errors import Unreadable, Unverifiable
from replay.diagnosis.confirmed import ConfirmedExplanation
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, single
from replay.diagnosis.implied.between_rows import BetweenRows, Miss, Timing, late_columns
from replay.diagnosis.implied.periods import period_by_path_s
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.matching.problem import shift_words
from replay.diagnosis.residuals import first_jump
from replay.diagnosis.trials import Case, TrialCache

_STRIDES = (2, 3, 4, 5)
_MOST_LATE = 3
_SPARSE = 1.4  # times the usual period
_MOST_OPTIONS = 6
_KIND_COST, _KEYED_KIND_COST, _PRICE_COST = 0.25, 1.5, 0.03  # in log(error)
_KEYED = 0.25  # with a smaller share of distinct actions, they come from a keyboard
# The largest error of a row that supports a stride. Logged speeds show the stride by themselves,
# so the limits are looser with them.
_OF_UNSTRIDED, _OF_UNSTRIDED_WITH_SPEEDS = 0.6, 0.85  # of the error with one action a row
_OF_MOTION, _OF_MOTION_WITH_SPEEDS = 0.5, 0.65  # of the row's motion
_HOPELESS = 2.0  # times the motion. With a larger error, no other timing is tried.
_JUMPING = 0.95  # of the error when the stored action is held
_HELD_BETTER = 0.7
_RESTING_M = 0.02
_LOSS = "Convert the source again at its own rate. The actions between the rows are lost."


Option = tuple[Explanation, list[Floats]]  # with the actions that it gives, by episode


class Guess(NamedTuple):
    explanation: Explanation
    actions: list[Floats]  # by episode
    timing: Timing
    miss: Miss
    kind_cost: float

    @property
    def cost(self) -> float:
        own = replace(self.explanation, misfit=0)
        kinds = len(own.kinds) + (1 if self.timing.late else 0)
        return self.miss.cost + self.kind_cost * kinds + _PRICE_COST * own.cost


def with_stride(
    bench: TrialCache, ranked: Sequence[Explanation], searched: list[Case], cases: Sequence[Case]
) -> ConfirmedExplanation | None:
    for base in _bases(bench, searched[0], ranked):
        if not (replayers := _replayers(bench, searched, base)):
            continue
        first = next(iter(replayers.values()))
        if not (strides := _strides(first)):
            return None
        rows = [BetweenRows(bench, replayer) for replayer in replayers.values()]
        options = _action_options([SearchEpisode(bench, case, base) for case in replayers], ranked)
        if not np.array_equal(options[0][1][0], first.episode.actions):  # solved from poses
            options = [(Explanation(), [own.episode.actions for own in replayers.values()])]
        guess = _best_guess(rows, options, strides)
        if (evidence := _evidence(rows, guess, has_speeds=strides != _STRIDES)) is None:
            continue
        start = base + guess.explanation
        # A scripted policy may jump from the home pose at once, which no stored action shows.
        is_home = first.starts_at_home and not rows[0].has_only_targets
        is_unknown = is_home or guess.timing.late  # a shift loses the first actions
        errors = {} if is_unknown else rows[0].errors(guess.actions[0], guess.timing)
        # A lost delta can be any motion, but a lost joint target lies between its neighbours.
        slack_mm = rows[0].motion_mm if first.log.commands is None else 0
        faults = [
            *first_jump(errors, slack_mm),
            *(own for own in start.faults if own.kind != "control_rate"),  # restated below
            *_shifts(first, guess.timing),
            _stride_fault(first, guess.timing.stride, evidence),
        ]
        if not (shown := [case for case in cases if _shows(bench, case, start, guess.timing)]):
            continue
        corrected = [bench.trial(case.entry, start) for case in shown]
        return ConfirmedExplanation(Explanation(tuple(faults)), shown, corrected, searched)
    return None


def _replayers(bench: TrialCache, searched: list[Case], base: Explanation) -> dict[Case, Replayer]:
    """Where a robot has two arms, one may rest for a whole episode."""
    replayers = {}
    for case in searched[:2]:
        assessment = bench.trial(case.entry, base).assessment
        if assessment is None or assessment.one_step is None:
            break
        replayers[case] = assessment.replayer
        if not any(map(_rests, assessment.open_loop.logged.items())):
            break
    return replayers


def _rests(logged: tuple[Channel, Floats]) -> bool:
    channel, values = logged
    return channel.kind == "eef_position_mm" and np.ptp(values, axis=0).max() < _RESTING_M


def _bases(bench: TrialCache, probe: Case, ranked: Sequence[Explanation]) -> list[Explanation]:
    """What has to be right before actions can be compared: observations, widths and the mode."""
    specimen = SearchEpisode(bench, probe, Explanation())
    leader = ranked[0] if ranked else Explanation()
    is_read = probe.assessment is not None
    faults = [
        fault
        for fault in leader.without("control_rate", "controller_gains").faults
        if (fault.subject == ACTIONS and (fault.settings or not is_read) and fault.is_certain)
        or (fault.subject not in (ACTIONS, ""))
    ]
    base = Explanation(tuple(faults))
    with suppress(Unreadable, Unverifiable):
        episode = specimen.after(base).episode
        ahead = {f"'{s.origin.column}'" for s in episode.signals if s.origin and s.origin.lead_rows}
        base = Explanation(tuple(fault for fault in faults if fault.subject not in ahead))
        setup, rate = episode.setup, Explanation()
        usual_hz = setup.usual_rate_hz
        if setup.rate_hz < usual_hz / _SPARSE:  # the stated rate is that of the kept rows
            settings = {"recorder": {"rate_hz": usual_hz}}
            rate = single(Fault("control_rate", "", "", "", (), settings))
        observed = Explanation(tuple(fault for fault in base.faults if fault.subject != ACTIONS))
        bases = [base]
        if observed != base:
            bases.append(observed)
        if observed.faults:
            bases.append(Explanation())
        return [own + rate for own in bases]
    return []


def _strides(replayer: Replayer) -> Sequence[int]:
    if not (period_s := period_by_path_s(replayer.log)):
        return _STRIDES
    if (states := replayer.episode.states) is not None:
        clock_s = float(np.median(np.diff(states[:, 0])))  # exact, unless a converter rewrote it
        period_s = clock_s if 1 / _SPARSE < clock_s / period_s < _SPARSE else period_s
    stride = round(period_s * replayer.episode.setup.rate_hz)
    return [stride] if stride > 1 else []


def _action_options(
    specimens: Sequence[SearchEpisode], ranked: Sequence[Explanation]
) -> list[Option]:
    """Each kind that a rough fit proposed, alone. Lost rows add a shift or a scale to any fit."""
    done, parts = specimens[0].corrected_by.faults, [Explanation()]
    for explanation in ranked:
        faults = [
            fault
            for fault in explanation.without("time_shift").faults
            if fault.subject == ACTIONS and not fault.settings and fault not in done
        ]
        kinds = dict.fromkeys(fault.kind for fault in faults)
        parts += [Explanation(tuple(f for f in faults if f.kind == kind)) for kind in kinds]
    options: dict[bytes, Option] = {}
    for part in parts:
        with suppress(Unreadable, Unverifiable):
            actions = [specimen.after(part).episode.actions for specimen in specimens]
            if actions[0].shape == specimens[0].episode.actions.shape:
                options.setdefault(np.vstack(actions).tobytes(), (part, actions))
    return list(options.values())[: _MOST_OPTIONS + 1]


def _miss(rows: Sequence[BetweenRows], actions: Sequence[Floats], timing: Timing) -> Miss:
    misses = [own.miss(values, timing) for own, values in zip(rows, actions, strict=True)]
    return Miss(*np.mean(misses, axis=0))


def _is_keyed(actions: Floats) -> bool:
    """Neighbours say nothing of a lost key press, so a wrong guess may come nearer by luck."""
    return len(np.unique(actions, axis=0)) < _KEYED * len(actions)


def _best_guess(
    rows: Sequence[BetweenRows], options: Sequence[Option], strides: Sequence[int]
) -> Guess:
    """The first option changes nothing, and only that may also be shifted."""
    guesses: dict[tuple[int, Timing], Guess] = {}
    kind_cost = _KEYED_KIND_COST if _is_keyed(options[0][1][0]) else _KIND_COST

    def best_of(indices: Iterable[int], timings: Iterable[Timing]) -> tuple[int, Timing]:
        for index, timing in set(product(indices, timings)) - {*guesses}:
            miss = _miss(rows, options[index][1], timing)
            guesses[index, timing] = Guess(*options[index], timing, miss, kind_cost)
        return min(sorted(guesses), key=lambda key: guesses[key].cost)

    every = range(len(options))
    key = best_of(every, [Timing(strides[0])])
    if guesses[key].miss.tool_mm < _HOPELESS * rows[0].motion_mm:
        key = best_of([0, key[0]], map(Timing, strides))
        if not rows[0].has_only_targets:  # with only targets, a shift looks like another stride
            lates = range(-_MOST_LATE, _MOST_LATE + 1)
            key = best_of([0], starmap(Timing, product(strides[:2], lates)))
        key = best_of(every, [key[1]._replace(late=0)])
    return guesses[key]


def _evidence(rows: Sequence[BetweenRows], guess: Guess, has_speeds: bool) -> str | None:
    miss_mm, stride = guess.miss.tool_mm, guess.timing.stride
    share = miss_mm / np.mean([own.motion_mm for own in rows])
    if not share < 1:
        return None
    held_mm = _miss(rows, guess.actions, guess.timing._replace(is_held=True)).tool_mm
    if held_mm < _HELD_BETTER * miss_mm and not (has_speeds and _is_keyed(guess.actions[0])):
        return None  # the recorder ran more slowly, and no action was lost
    plain_mm = _miss(rows, guess.actions, Timing(1)).tool_mm
    of_motion = _OF_MOTION_WITH_SPEEDS if has_speeds else _OF_MOTION
    of_unstrided = _OF_UNSTRIDED_WITH_SPEEDS if has_speeds else _OF_UNSTRIDED
    if share < of_motion and miss_mm < of_unstrided * plain_mm:
        return (
            f"A row's error falls from {plain_mm:.2g} mm to {miss_mm:.2g} mm when it is taken to "
            f"span {stride} actions"
        )
    # A policy's actions jump, so interpolation is a poor guess at a lost one.
    is_alone = not guess.explanation.faults and not guess.timing.late
    if has_speeds and is_alone and miss_mm < _JUMPING * held_mm:
        return f"At the logged speeds, a row's motion takes {stride} actions"
    return None


def _shifts(replayer: Replayer, timing: Timing) -> list[Fault]:
    """In the recorder's steps, which no correction of these rows can undo."""
    signals = {signal.name: signal.origin for signal in replayer.episode.signals}
    lates = {ACTIONS: timing.late}
    for name, late in late_columns(replayer.log.redundant_columns, timing.stride):
        if (origin := signals.get(name)) and not origin.lead_rows:
            lates[f"'{origin.column}'"] = late
    return [
        Fault("time_shift", subject, f"{shift_words(late)} at the recorder's rate", "", loss=_LOSS)
        for subject, late in lates.items()
        if late
    ]


def _stride_fault(replayer: Replayer, stride: int, evidence: str) -> Fault:
    rate_hz = replayer.episode.setup.rate_hz
    words = (
        f"Only one row in {stride} was kept, so the data is at {rate_hz / stride:.3g} Hz and its "
        f"actions are for {rate_hz:.3g}. {evidence}"
    )
    return Fault("control_rate", "", words, "", loss=_LOSS, also_fits=("dropped_steps",))


def _shows(bench: TrialCache, case: Case, start: Explanation, timing: Timing) -> bool:
    if (assessment := bench.trial(case.entry, start).assessment) is None:
        return False
    if (strides := _strides(assessment.replayer)) != _STRIDES:
        return timing.stride in strides
    rows, actions = BetweenRows(bench, assessment.replayer), assessment.replayer.episode.actions
    others = (timing._replace(stride=own) for own in {1, *strides[:3]} - {timing.stride})
    return rows.miss(actions, timing).tool_mm < min(rows.miss(actions, t).tool_mm for t in others)
