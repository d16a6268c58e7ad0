"""Recordings that kept only one row in several, and the other faults that they may have.

No replay of such a file passes. Explanations are therefore compared by how close they come to the
log when the lost actions are interpolated. The stride is the number of actions between two rows.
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
from replay.diagnosis.implied.between_rows import RowError, SubsampledLog, Timing, late_columns
from replay.diagnosis.implied.periods import period_by_path_s
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.matching.problem import describe_shift
from replay.diagnosis.residuals import first_jump
from replay.diagnosis.trials import Trial, TrialCache

_STRIDES = (2, 3, 4, 5)
_MOST_LATE_STEPS = 3
_SUBSAMPLED_FACTOR = 1.4  # times the usual period
_MOST_OPTIONS = 6
_KIND_COST, _KEYBOARD_KIND_COST, _PENALTY_COST = 0.25, 1.5, 0.03  # in log(error)
_KEYBOARD_SHARE = 0.25  # with a smaller share of distinct actions, they come from a keyboard
# The largest error of a row that supports a stride. Logged speeds show the stride by themselves,
# so the limits are looser with them.
_OF_UNSTRIDED, _OF_UNSTRIDED_WITH_SPEEDS = 0.6, 0.85  # of the error with one action a row
_OF_MOTION, _OF_MOTION_WITH_SPEEDS = 0.5, 0.65  # of the row's motion
_HOPELESS_FACTOR = 2.0  # times the motion. With a larger error, no other timing is tried.
_JUMPING_SHARE = 0.95  # of the error when the stored action is held
_HELD_ERROR_SHARE = 0.7
_RESTING_M = 0.02
_REMEDY = "Convert the source again at its own rate. The actions between the rows are lost."


CorrectedActions = tuple[Explanation, list[Floats]]  # a correction, and its actions by episode


class StrideGuess(NamedTuple):
    """A correction of the actions and a timing, with the error that they leave."""

    explanation: Explanation
    actions: list[Floats]  # by episode
    timing: Timing
    error: RowError
    kind_cost: float

    @property
    def cost(self) -> float:
        faults_only = replace(self.explanation, misfit=0)
        kinds = len(faults_only.kinds) + (1 if self.timing.late else 0)
        return self.error.cost + self.kind_cost * kinds + _PENALTY_COST * faults_only.cost


def with_stride(
    cache: TrialCache, ranked: Sequence[Explanation], searched: list[Trial], trials: Sequence[Trial]
) -> ConfirmedExplanation | None:
    """Return an explanation by subsampling, if the episodes show a stride."""
    for base in _bases(cache, searched[0], ranked):
        if not (replayers := _replayers(cache, searched, base)):
            continue
        first = next(iter(replayers.values()))
        if not (strides := _possible_strides(first)):
            return None
        subsampled = [SubsampledLog(cache, replayer) for replayer in replayers.values()]
        options = _action_options(
            [SearchEpisode(cache, trial, base) for trial in replayers], ranked
        )
        if not np.array_equal(options[0][1][0], first.episode.actions):
            # The replayer has solved joint targets from commanded poses.
            options = [
                (Explanation(), [replayer.episode.actions for replayer in replayers.values()])
            ]
        guess = _best_guess(subsampled, options, strides)
        if (evidence := _evidence(subsampled, guess, has_speeds=strides != _STRIDES)) is None:
            continue
        start = base + guess.explanation
        # A scripted policy may jump from the home pose at once, which no stored action shows.
        is_home = first.starts_at_home and not subsampled[0].has_only_targets
        is_unknown = is_home or guess.timing.late  # a shift loses the first actions
        errors = {} if is_unknown else subsampled[0].errors(guess.actions[0], guess.timing)
        # A lost delta can be any motion, but a lost joint target lies between its neighbours.
        slack_mm = subsampled[0].motion_mm if first.log.commands is None else 0
        faults = [
            *first_jump(errors, slack_mm),
            *(fault for fault in start.faults if fault.kind != "control_rate"),  # restated below
            *_shift_faults(first, guess.timing),
            _stride_fault(first, guess.timing.stride, evidence),
        ]
        shown = [trial for trial in trials if _has_stride(cache, trial, start, guess.timing)]
        if not shown:
            continue
        corrected = [cache.trial(trial.entry, start) for trial in shown]
        return ConfirmedExplanation(Explanation(tuple(faults)), shown, corrected, searched)
    return None


def _replayers(
    cache: TrialCache, searched: list[Trial], base: Explanation
) -> dict[Trial, Replayer]:
    """Return the first episode's replayer, and the second's if an arm rests in the first."""
    replayers = {}
    for trial in searched[:2]:
        assessment = cache.trial(trial.entry, base).assessment
        if assessment is None or assessment.one_step is None:
            break
        replayers[trial] = assessment.replayer
        if not any(map(_is_resting_tool, assessment.open_loop.logged.items())):
            break
    return replayers


def _is_resting_tool(logged: tuple[Channel, Floats]) -> bool:
    channel, values = logged
    return channel.kind == "eef_position_mm" and np.ptp(values, axis=0).max() < _RESTING_M


def _bases(cache: TrialCache, trial: Trial, ranked: Sequence[Explanation]) -> list[Explanation]:
    """Return the corrections to start from, since they must be right before actions are compared.

    They cover the observations, the widths of rotations and the controller's mode.
    """
    episode = SearchEpisode(cache, trial, Explanation())
    leader = ranked[0] if ranked else Explanation()
    is_read = trial.assessment is not None
    faults = [
        fault
        for fault in leader.without("control_rate", "controller_gains").faults
        if (fault.subject == ACTIONS and (fault.settings or not is_read) and fault.is_certain)
        or (fault.subject not in (ACTIONS, ""))
    ]
    base = Explanation(tuple(faults))
    with suppress(Unreadable, Unverifiable):
        decoded = episode.after(base).decoded
        next_row_columns = {
            f"'{s.origin.column}'" for s in decoded.signals if s.origin and s.origin.lead_rows
        }
        base = Explanation(
            tuple(fault for fault in faults if fault.subject not in next_row_columns)
        )
        setup, rate = decoded.setup, Explanation()
        usual_hz = setup.usual_rate_hz
        if setup.rate_hz < usual_hz / _SUBSAMPLED_FACTOR:
            # The stated rate is that of the kept rows, and not the recorder's.
            settings = {"recorder": {"rate_hz": usual_hz}}
            rate = single(Fault("control_rate", "", "", "", (), settings))
        observed = Explanation(tuple(fault for fault in base.faults if fault.subject != ACTIONS))
        bases = [base]
        if observed != base:
            bases.append(observed)
        if observed.faults:
            bases.append(Explanation())
        return [option + rate for option in bases]
    return []


def _possible_strides(replayer: Replayer) -> Sequence[int]:
    """Return the stride that the logged speeds show, or all strides if none are logged."""
    if not (period_s := period_by_path_s(replayer.log)):
        return _STRIDES
    if (states := replayer.episode.states) is not None:
        clock_s = float(np.median(np.diff(states[:, 0])))  # exact, unless a converter rewrote it
        if 1 / _SUBSAMPLED_FACTOR < clock_s / period_s < _SUBSAMPLED_FACTOR:
            period_s = clock_s
    stride = round(period_s * replayer.episode.setup.rate_hz)
    return [stride] if stride > 1 else []


def _action_options(
    episodes: Sequence[SearchEpisode], ranked: Sequence[Explanation]
) -> list[CorrectedActions]:
    """Return the actions unchanged, and then with each proposed kind of fault undone alone.

    The kinds are tried one at a time, because lost rows add a false shift or scale to any fit.
    """
    done, parts = episodes[0].corrected_by.faults, [Explanation()]
    for explanation in ranked:
        faults = [
            fault
            for fault in explanation.without("time_shift").faults
            if fault.subject == ACTIONS and not fault.settings and fault not in done
        ]
        kinds = dict.fromkeys(fault.kind for fault in faults)
        parts += [Explanation(tuple(f for f in faults if f.kind == kind)) for kind in kinds]
    options: dict[bytes, CorrectedActions] = {}
    for part in parts:
        with suppress(Unreadable, Unverifiable):
            actions = [episode.after(part).decoded.actions for episode in episodes]
            if actions[0].shape == episodes[0].decoded.actions.shape:
                options.setdefault(np.vstack(actions).tobytes(), (part, actions))
    return list(options.values())[: _MOST_OPTIONS + 1]


def _mean_error(
    subsampled: Sequence[SubsampledLog], actions: Sequence[Floats], timing: Timing
) -> RowError:
    errors = [
        episode.error(values, timing) for episode, values in zip(subsampled, actions, strict=True)
    ]
    return RowError(*np.mean(errors, axis=0))


def _is_from_keyboard(actions: Floats) -> bool:
    """Return whether the actions take only a few values, as a keyboard's do.

    A lost key press cannot be interpolated, so a wrong guess may come closer by luck.
    """
    return len(np.unique(actions, axis=0)) < _KEYBOARD_SHARE * len(actions)


def _best_guess(
    subsampled: Sequence[SubsampledLog], options: Sequence[CorrectedActions], strides: Sequence[int]
) -> StrideGuess:
    """Return the best option and timing. Only the first, unchanged option is also shifted."""
    guesses: dict[tuple[int, Timing], StrideGuess] = {}
    kind_cost = _KEYBOARD_KIND_COST if _is_from_keyboard(options[0][1][0]) else _KIND_COST

    def best_of(indices: Iterable[int], timings: Iterable[Timing]) -> tuple[int, Timing]:
        for index, timing in set(product(indices, timings)) - {*guesses}:
            error = _mean_error(subsampled, options[index][1], timing)
            guesses[index, timing] = StrideGuess(*options[index], timing, error, kind_cost)
        return min(sorted(guesses), key=lambda key: guesses[key].cost)

    every = range(len(options))
    key = best_of(every, [Timing(strides[0])])
    if guesses[key].error.tool_mm < _HOPELESS_FACTOR * subsampled[0].motion_mm:
        key = best_of([0, key[0]], map(Timing, strides))
        # If only targets are logged, a shift cannot be told from another stride.
        if not subsampled[0].has_only_targets:
            delays = range(-_MOST_LATE_STEPS, _MOST_LATE_STEPS + 1)
            key = best_of([0], starmap(Timing, product(strides[:2], delays)))
        key = best_of(every, [key[1]._replace(late=0)])
    return guesses[key]


def _evidence(
    subsampled: Sequence[SubsampledLog], guess: StrideGuess, has_speeds: bool
) -> str | None:
    """Return a sentence of evidence for the guessed stride, or None if it is too weak."""
    error_mm, stride = guess.error.tool_mm, guess.timing.stride
    share = error_mm / np.mean([episode.motion_mm for episode in subsampled])
    if not share < 1:
        return None
    held_mm = _mean_error(subsampled, guess.actions, guess.timing._replace(is_held=True)).tool_mm
    if held_mm < _HELD_ERROR_SHARE * error_mm and not (
        has_speeds and _is_from_keyboard(guess.actions[0])
    ):
        return None  # the recorder ran more slowly, and no action was lost
    unstrided_mm = _mean_error(subsampled, guess.actions, Timing(1)).tool_mm
    of_motion = _OF_MOTION_WITH_SPEEDS if has_speeds else _OF_MOTION
    of_unstrided = _OF_UNSTRIDED_WITH_SPEEDS if has_speeds else _OF_UNSTRIDED
    if share < of_motion and error_mm < of_unstrided * unstrided_mm:
        return (
            f"A row's error falls from {unstrided_mm:.2g} mm to {error_mm:.2g} mm when it is "
            f"taken to span {stride} actions"
        )
    # A policy's actions jump, so interpolation is a poor guess at a lost one.
    is_alone = not guess.explanation.faults and not guess.timing.late
    if has_speeds and is_alone and error_mm < _JUMPING_SHARE * held_mm:
        return f"At the logged speeds, a row's motion takes {stride} actions"
    return None


def _shift_faults(replayer: Replayer, timing: Timing) -> list[Fault]:
    """Return time shifts in the recorder's steps, which no shift of the kept rows can undo."""
    signals = {signal.name: signal.origin for signal in replayer.episode.signals}
    delays = {ACTIONS: timing.late}
    for name, late in late_columns(replayer.log.redundant_columns, timing.stride):
        if (origin := signals.get(name)) and not origin.lead_rows:
            delays[f"'{origin.column}'"] = late
    return [
        Fault(
            "time_shift",
            subject,
            f"{describe_shift(late)} at the recorder's rate",
            "",
            remedy=_REMEDY,
        )
        for subject, late in delays.items()
        if late
    ]


def _stride_fault(replayer: Replayer, stride: int, evidence: str) -> Fault:
    rate_hz = replayer.episode.setup.rate_hz
    description = (
        f"Only one row in {stride} was kept, so the data is at {rate_hz / stride:.3g} Hz and its "
        f"actions are for {rate_hz:.3g}. {evidence}"
    )
    return Fault("control_rate", "", description, "", remedy=_REMEDY, also_fits=("dropped_steps",))


def _has_stride(cache: TrialCache, trial: Trial, start: Explanation, timing: Timing) -> bool:
    """Return whether an episode fits this stride better than the others."""
    if (assessment := cache.trial(trial.entry, start).assessment) is None:
        return False
    if (strides := _possible_strides(assessment.replayer)) != _STRIDES:
        return timing.stride in strides
    subsampled = SubsampledLog(cache, assessment.replayer)
    actions = assessment.replayer.episode.actions
    others = (timing._replace(stride=stride) for stride in {1, *strides[:3]} - {timing.stride})
    return subsampled.error(actions, timing).tool_mm < min(
        subsampled.error(actions, other).tool_mm for other in others
    )
