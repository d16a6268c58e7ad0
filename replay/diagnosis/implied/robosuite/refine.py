"""The refinement of fitted gains, rotations and scales, from the replay's one-step errors.

The first estimates are inexact, because commands are solved without the controller's hidden goal,
and poorly where a motor saturates.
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
from replay.diagnosis.trials import Trial, TrialCache

_MOST_STEPS, _FEWEST_STEPS = 100, 6
_NEAR_SHARE = 0.2  # of a step's motion. A larger error is another fault.
_NUDGE, _LARGEST_CHANGE = 1e-3, 0.2
_METRES_PER_RAD = 0.1
_ARM_WIDTH = 7


class Adjustment(NamedTuple):
    """A small change to a fault's numbers, with `size` parameters that are 0 for no change."""

    fault: Fault
    size: int
    corrections: Callable[[Floats], tuple[AnyCorrection, ...]]


def refined(cache: TrialCache, trial: Trial, explanation: Explanation) -> Iterator[Explanation]:
    """Yield a more exact version of the explanation under which `trial` failed."""
    if trial.assessment is None or (steps := trial.assessment.one_step) is None:
        return
    replayer = trial.assessment.replayer
    simulator = as_compiled(replayer.simulator)
    log, actions = replayer.log, replayer.episode.actions
    if simulator is None:
        return
    column = SearchEpisode(cache, trial, explanation).convention.columns.actions
    stored = SearchEpisode(cache, trial, Explanation()).corrected_record.read([column])
    is_as_wide = stored.shape[1] == actions.shape[1]
    adjustments = list(_adjustments(explanation, column, actions, len(simulator.layout.arms)))
    declared = _declared_gains(cache, trial) if "controller_gains" in explanation.kinds else None
    tools = [Channel("eef_position_mm", arm.name) for arm in simulator.layout.arms]
    is_free = np.all([steps.contact_levels[tool] == ContactLevel.FREE for tool in tools], axis=0)
    moved_mm = np.sum([motion(tool, steps.logged[tool]) for tool in tools], axis=0)
    rows = np.flatnonzero(is_free & (moved_mm > moved_mm.max() / 20))
    rows = rows[(rows > 1) & (rows < rows.min(initial=log.rows) + _MOST_STEPS)]
    if not (adjustments or declared) or len(rows) < _FEWEST_STEPS:
        return
    shares = np.sum([steps.errors[tool] for tool in tools], axis=0)[rows] / moved_mm[rows]
    if not np.median(shares) < _NEAR_SHARE:
        return
    gains = simulator.gains
    ends = np.cumsum([adjustment.size for adjustment in adjustments], dtype=int)

    def adjusted(parts: list[Floats]) -> Explanation:
        """Insert each adjustment right after its fault, as a later one may mix the columns."""
        faults = list(explanation.faults)
        for adjustment, values in zip(adjustments, parts, strict=True):
            position = faults.index(adjustment.fault) + 1 if is_as_wide else len(faults)
            faults.insert(
                position, replace(adjustment.fault, corrections=adjustment.corrections(values))
            )
        return replace(explanation, faults=tuple(faults))

    def residuals_m(change: Floats) -> Floats:
        *parts, logs = np.split(change, ends)
        changed = SearchEpisode(cache, trial, adjusted(parts)).decoded.actions[: rows[-1]]
        kp_factor, damping_factor = np.exp(logs) if declared else (1, 1)
        simulator.set_gains(kp_factor * gains[0], damping_factor * gains[1])
        replayer.reset()
        cache.steps_spent += len(changed) // 3
        run = simulator.play(changed, log.reset_states)
        simulator.set_gains(*gains)
        reached = log.measure(Kinematics(simulator.layout, run.qpos, run.qvel))
        residuals = [reached[tool][rows] - steps.logged[tool][rows] for tool in tools]
        for channel in (tool._replace(kind="eef_rotation_deg") for tool in tools):
            error_rad = quaternions.turn_between_rad(
                steps.logged[channel][rows], reached[channel][rows]
            )
            residuals.append(_METRES_PER_RAD * error_rad)
        return np.nan_to_num(residuals).ravel()

    change = _gauss_newton_step(
        residuals_m, sum(adjustment.size for adjustment in adjustments) + (2 if declared else 0)
    )
    *parts, logs = np.split(change, ends)
    faults: list[Fault] = []
    if declared:
        factors = np.exp(logs) * [
            new.flat[0] / old.flat[0] for new, old in zip(gains, declared, strict=True)
        ]
        faults += gain_faults(round_factors(factors, declared), declared)
    yield adjusted(parts).without("controller_gains") + Explanation(tuple(faults))


def _declared_gains(cache: TrialCache, trial: Trial) -> tuple[Floats, Floats] | None:
    assessment = cache.trial(trial.entry, Explanation()).assessment
    simulator = as_compiled(assessment.replayer.simulator) if assessment else None
    return simulator.gains if simulator is not None else None


def _gauss_newton_step(residuals: Callable[[Floats], Floats], count: int) -> Floats:
    """Return one robust Gauss-Newton step, in which rows with another fault count little."""
    before = residuals(np.zeros(count))
    slopes = np.transpose([residuals(nudge) - before for nudge in _NUDGE * np.eye(count)]) / _NUDGE
    typical = np.median(np.abs(before)) + 1e-12
    fit = least_squares(
        lambda change: np.r_[(slopes @ change + before) / typical, change],
        np.zeros(count),
        lambda _: np.vstack([slopes / typical, np.eye(count)]),
        loss="cauchy",
        f_scale=0.3,
    )
    return np.array(np.clip(fit.x, -_LARGEST_CHANGE, _LARGEST_CHANGE))


def _adjustments(
    explanation: Explanation, column: str, actions: Floats, arms: int
) -> Iterator[Adjustment]:
    """Yield an adjustment for each kind of fitted fault in the actions."""
    if actions.shape[1] != _ARM_WIDTH * arms or "absolute_vs_delta" in explanation.kinds:
        return
    firsts = [_ARM_WIDTH * arm + offset for arm in range(arms) for offset in (0, 3)]
    names = tuple(f"{column}[{first}:{first + 3}]" for first in firsts)
    dims = np.add.outer(firsts, range(3)).ravel()
    # Up to robosuite 1.4, a rotation of exactly zero keeps the last goal, and has to stay zero.
    may_offset = (actions[:, dims] == 0).mean(axis=0) < 0.1

    def scale_and_offset(kind: str, change: Floats) -> tuple[Floats, Floats]:
        if kind == "scale":
            return 1 + np.tile(change.repeat(3), arms), np.zeros(len(dims))
        return 1 + change[: len(dims)], np.where(may_offset, change[len(dims) :], 0.0)

    def scale_adjustment(fault: Fault) -> Adjustment:
        def corrections(change: Floats) -> tuple[AnyCorrection, ...]:
            scale, offset = (
                tuple(values.round(9)) for values in scale_and_offset(fault.kind, change)
            )
            return (Rescale(columns=names, scale=scale, offset=offset),)

        return Adjustment(fault, 2 if fault.kind == "scale" else 2 * len(dims), corrections)

    def rotation(rotation_rad: Floats) -> tuple[AnyCorrection, ...]:
        return (Turn(columns=names, by_deg=tuple(np.degrees(rotation_rad).round(6))),)

    fitted = {
        f.kind: f for f in reversed(explanation.faults) if f.is_fitted and f.subject == ACTIONS
    }
    for fault in fitted.values():
        yield Adjustment(fault, 3, rotation) if fault.kind == "frame" else scale_adjustment(fault)
