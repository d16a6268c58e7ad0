"""Making the estimated numbers of an explanation more exact, from a replay that nearly passes.

Implied values are inexact where a motor saturates, or the controller has state that is not logged.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.checks.contacts import ContactLevel
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.errors import Unreadable, Unverifiable
from replay.diagnosis.explanation import ACTIONS, Explanation
from replay.diagnosis.fitting import combination
from replay.diagnosis.search_episode import SearchEpisode
from replay.diagnosis.steps import StepErrors

_MOST_SECONDS = 5.0
_NUDGE, _LARGEST_CHANGE, _ITERATIONS = 1e-3, 0.3, 4
_METRES_PER_UNIT = {"eef_position_mm": 1.0, "eef_rotation_deg": 0.1, "gripper_mm": 0.3}
_FLOOR_M = 2e-7
_DAMPING = 1e-5  # of the strongest effect, so that a number without any stays as it is


def refined(episode: SearchEpisode) -> Explanation | None:
    """Return a better version of the explanation under which the episode fails, if there is one."""
    explanation, steps = episode.corrected_by, StepErrors.of(episode.trial)
    faults = [fault for fault in explanation.faults if fault.fitted and fault.subject == ACTIONS]
    one_step = steps and steps.assessment.one_step
    if not faults or not steps or not one_step or not one_step.noise.has_same_dynamics:
        return None
    if not steps.is_near:  # so there is another fault
        return None
    numbers = [fault.fitted for fault in faults if fault.fitted]

    def changed(change: Floats) -> Explanation:
        result = explanation
        parts = np.split(change, np.cumsum([len(each.values) for each in numbers])[:-1])
        for fault, each, part in zip(faults, numbers, parts, strict=True):
            result = result.replacing(fault, each.remake(each.values + part * each.sizes))
        return result

    with suppress(Unreadable, Unverifiable):
        residuals = _residuals_of(episode, steps)
        count = sum(len(each.values) for each in numbers)
        change = _descent(lambda change: residuals(changed(change)), count)
        return changed(change) if change.any() else None
    return None


def _residuals_of(episode: SearchEpisode, steps: StepErrors) -> Callable[[Explanation], Floats]:
    """Return a function that gives the one-step errors of free steps, as (steps, numbers)."""
    replayer, one_step = steps.assessment.replayer, steps.assessment.one_step
    assert one_step is not None
    log, channels = replayer.log, [c for c in one_step.contact_levels if c.kind in _METRES_PER_UNIT]
    first = max(np.argmax(steps.motion_mm > steps.motion_mm.max() / 20), steps.is_failing.argmax())
    count = min(int(first + _MOST_SECONDS * replayer.episode.setup.rate_hz), log.rows - 1)
    rows = np.arange(2, count + 1)

    def residuals(explanation: Explanation) -> Floats:
        actions = replace(episode, corrected_by=explanation).decoded.actions[:count]
        replayer.reset()
        episode.cache.spend(count, 1 / 4)
        run = replayer.simulator.play(actions, log.reset_states)
        reached = log.measure(Kinematics(replayer.simulator.layout, run.qpos, run.qvel))
        errors = []
        for channel in channels:
            pair = one_step.logged[channel][rows], reached[channel][rows]
            error = (
                quaternions.turn_between_rad(*pair)
                if "rotation" in channel.kind
                else pair[1] - pair[0]
            )
            weights = np.where(one_step.contact_levels[channel][rows] == ContactLevel.FREE, 1, 0.1)
            errors.append(_METRES_PER_UNIT[channel.kind] * weights[:, None] * error)
        return np.nan_to_num(np.hstack(errors))

    return residuals


def _descent(residuals: Callable[[Floats], Floats], count: int) -> Floats:
    """Take robust Gauss-Newton steps with one Jacobian, for as long as they help."""

    def cost(errors: Floats) -> float:
        return float(np.log(np.abs(errors) + _FLOOR_M).mean())

    change, now = np.zeros(count), residuals(np.zeros(count)).ravel()
    slopes = (
        np.transpose([residuals(nudge).ravel() - now for nudge in _NUDGE * np.eye(count)]) / _NUDGE
    )
    for _ in range(_ITERATIONS):
        floor = max(float(np.median(np.abs(now))) / 10, _FLOOR_M)
        step = combination(slopes, -now, floor, _DAMPING)
        step *= min(_LARGEST_CHANGE / (np.abs(step).max() + 1e-12), 1)
        after = residuals(change + step).ravel()
        if cost(after) >= cost(now):
            break
        change, now = change + step, after
    return change
