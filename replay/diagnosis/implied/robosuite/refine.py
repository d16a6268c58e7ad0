"""The last digits of fitted gains, turns and scales, from the replay's own one-step errors.

Commands are solved without the controller's hidden goal, and roughly where a motor saturates.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from replay.backends.physics.kinematics import Kinematics
from replay.checks.contacts import ContactLevel
from replay.conventions.corrections import AnyCorrection, Rescale, Turn
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.channels import Channel, motion
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault
from replay.diagnosis.implied.robosuite.compiled import as_compiled
from replay.diagnosis.implied.robosuite.dynamics import gain_faults, round_factors
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.trials import Case, TrialCache

_STEPS, _FEWEST_STEPS = 100, 6
_NEAR_SHARE = 0.2  # of a step's motion. A larger error is another fault.
_NUDGE, _LARGEST_CHANGE = 1e-3, 0.2
_METRES_PER_RAD = 0.1
_ARM_WIDTH = 7


class Knob(NamedTuple):
    """A small change of a fault's numbers, which are all 0 as it stands."""

    fault: Fault
    size: int
    corrections: Callable[[Floats], tuple[AnyCorrection, ...]]


def polished(bench: TrialCache, trial: Case, explanation: Explanation) -> Iterator[Explanation]:
    """`trial` failed under `explanation`."""
    if trial.assessment is None or (steps := trial.assessment.one_step) is None:
        return
    replayer = trial.assessment.replayer
    simulator, log, actions = (
        as_compiled(replayer.simulator),
        replayer.log,
        replayer.episode.actions,
    )
    if simulator is None:
        return
    column = SearchEpisode(bench, trial, explanation).convention.columns.actions
    stored = SearchEpisode(bench, trial, Explanation()).sheet.read([column])
    is_as_wide = stored.shape[1] == actions.shape[1]
    knobs = list(_knobs(explanation, column, actions, len(simulator.layout.arms)))
    declared = _declared_gains(bench, trial) if "controller_gains" in explanation.kinds else None
    tools = [Channel("eef_position_mm", arm.name) for arm in simulator.layout.arms]
    is_free = np.all([steps.contact_levels[tool] == ContactLevel.FREE for tool in tools], axis=0)
    moved_mm = np.sum([motion(tool, steps.logged[tool]) for tool in tools], axis=0)
    rows = np.flatnonzero(is_free & (moved_mm > moved_mm.max() / 20))
    rows = rows[(rows > 1) & (rows < rows.min(initial=log.rows) + _STEPS)]
    if not (knobs or declared) or len(rows) < _FEWEST_STEPS:
        return
    shares = np.sum([steps.errors[tool] for tool in tools], axis=0)[rows] / moved_mm[rows]
    if not np.median(shares) < _NEAR_SHARE:
        return
    gains, ends = simulator.gains, np.cumsum([knob.size for knob in knobs], dtype=int)

    def refined(parts: list[Floats]) -> Explanation:
        """Each change follows its fault: what comes later, a turn say, may mix the columns."""
        faults = list(explanation.faults)
        for knob, own in zip(knobs, parts, strict=True):
            place = faults.index(knob.fault) + 1 if is_as_wide else len(faults)
            faults.insert(place, replace(knob.fault, corrections=knob.corrections(own)))
        return replace(explanation, faults=tuple(faults))

    def misses_m(change: Floats) -> Floats:
        *parts, logs = np.split(change, ends)
        changed = SearchEpisode(bench, trial, refined(parts)).episode.actions[: rows[-1]]
        kp_factor, damping_factor = np.exp(logs) if declared else (1, 1)
        simulator.set_gains(kp_factor * gains[0], damping_factor * gains[1])
        replayer.reset()
        bench.steps_spent += len(changed) // 3
        run = simulator.play(changed, log.reset_states)
        simulator.set_gains(*gains)
        reached = log.measure(Kinematics(simulator.layout, run.qpos, run.qvel))
        misses = [reached[tool][rows] - steps.logged[tool][rows] for tool in tools]
        for turn in (tool._replace(kind="eef_rotation_deg") for tool in tools):
            turn_rad = quaternions.turn_between_rad(steps.logged[turn][rows], reached[turn][rows])
            misses.append(_METRES_PER_RAD * turn_rad)
        return np.nan_to_num(misses).ravel()

    change = _fitted(misses_m, sum(knob.size for knob in knobs) + (2 if declared else 0))
    *parts, logs = np.split(change, ends)
    faults: list[Fault] = []
    if declared:
        factors = np.exp(logs) * [
            new.flat[0] / old.flat[0] for new, old in zip(gains, declared, strict=True)
        ]
        faults += gain_faults(round_factors(factors, declared), declared)
    yield refined(parts).without("controller_gains") + Explanation(tuple(faults))


def _declared_gains(bench: TrialCache, trial: Case) -> tuple[Floats, Floats] | None:
    assessment = bench.trial(trial.entry, Explanation()).assessment
    simulator = as_compiled(assessment.replayer.simulator) if assessment else None
    return simulator.gains if simulator is not None else None


def _fitted(misses: Callable[[Floats], Floats], count: int) -> Floats:
    """One Gauss-Newton step, in which the rows that miss for another reason count little."""
    before = misses(np.zeros(count))
    slopes = np.transpose([misses(own) - before for own in _NUDGE * np.eye(count)]) / _NUDGE
    typical = np.median(np.abs(before)) + 1e-12
    fit = least_squares(
        lambda change: np.r_[(slopes @ change + before) / typical, change],
        np.zeros(count),
        lambda _: np.vstack([slopes / typical, np.eye(count)]),
        loss="cauchy",
        f_scale=0.3,
    )
    return np.array(np.clip(fit.x, -_LARGEST_CHANGE, _LARGEST_CHANGE))


def _knobs(explanation: Explanation, column: str, actions: Floats, arms: int) -> Iterator[Knob]:
    if actions.shape[1] != _ARM_WIDTH * arms or "absolute_vs_delta" in explanation.kinds:
        return
    firsts = [_ARM_WIDTH * arm + own for arm in range(arms) for own in (0, 3)]
    names = tuple(f"{column}[{first}:{first + 3}]" for first in firsts)
    places = np.add.outer(firsts, range(3)).ravel()
    # Up to robosuite 1.4, a rotation of exactly zero keeps the last goal, and has to stay zero.
    may_lift = (actions[:, places] == 0).mean(axis=0) < 0.1

    def lines(kind: str, change: Floats) -> tuple[Floats, Floats]:
        if kind == "scale":
            return 1 + np.tile(change.repeat(3), arms), np.zeros(len(places))
        return 1 + change[: len(places)], np.where(may_lift, change[len(places) :], 0.0)

    def line_knob(fault: Fault) -> Knob:
        def corrections(change: Floats) -> tuple[AnyCorrection, ...]:
            scale, offset = (tuple(own.round(9)) for own in lines(fault.kind, change))
            return (Rescale(columns=names, scale=scale, offset=offset),)

        return Knob(fault, 2 if fault.kind == "scale" else 2 * len(places), corrections)

    def turn(turn_rad: Floats) -> tuple[AnyCorrection, ...]:
        return (Turn(columns=names, by_deg=tuple(np.degrees(turn_rad).round(6))),)

    fitted = {
        f.kind: f for f in reversed(explanation.faults) if f.is_fitted and f.subject == ACTIONS
    }
    for fault in fitted.values():
        yield Knob(fault, 3, turn) if fault.kind == "frame" else line_knob(fault)
