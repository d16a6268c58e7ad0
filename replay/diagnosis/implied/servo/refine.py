"""The refinement of a fitted scale and offset, from the replay's one-step errors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from replay.backends.servo.commands import action_parts
from replay.backends.servo.setup import ServoSetup
from replay.checks.contacts import ContactLevel
from replay.conventions.corrections import Rescale
from replay.core.arrays import Floats
from replay.core.channels import Channel
from replay.core.quantity import Quantity
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, single
from replay.diagnosis.matching.problem import cells_of, names_of
from replay.diagnosis.trials import Trial, TrialCache

_MOST_STEPS, _FEWEST_STEPS = 120, 20
_NEAR_RAD = 0.02  # a larger error is another fault
_NUDGE_RAD = 1e-4
_GRIPPER_ROUNDS = 3  # a finger's motor saturates, so one linear step falls short


def refined(cache: TrialCache, trial: Trial, explanation: Explanation) -> Iterator[Explanation]:
    """Yield a more exact version of the explanation under which `trial` failed.

    The first estimate is inexact, since targets are solved poorly where a motor saturates.
    """
    fitted = [fault for fault in explanation.faults if fault.is_fitted and fault.subject == ACTIONS]
    if not fitted or trial.assessment is None or (steps := trial.assessment.one_step) is None:
        return
    replayer = trial.assessment.replayer
    if not replayer.has_dynamics or not steps.noise.has_same_dynamics:
        return
    setup, layout = replayer.episode.setup, replayer.simulator.layout
    parts = [part for part in action_parts(setup.environment) if part[0].kind == "joints"]
    grippers = _fitted_grippers(setup, fitted)
    parts += grippers
    signals = [setup.commands.get(quantity) for quantity, _ in parts]
    origins = [s.origin for s in signals if s and s.origin and not s.was_delta]
    scales = [origin.scale for origin in origins]
    if scales != [1] * (len(layout.arms) + len(grippers)) or len(parts) > len(origins):
        return
    contact_levels = [
        steps.contact_levels[Channel("eef_position_mm", arm.name)] for arm in layout.arms
    ]
    rows = (
        np.flatnonzero(
            (np.array(contact_levels) == ContactLevel.FREE).all(axis=0)[1 : _MOST_STEPS + 1]
        )
        + 1
    )
    if len(rows) < _FEWEST_STEPS:
        return
    actions, reset_states = replayer.episode.actions[: rows[-1]], replayer.log.reset_states
    dims = np.concatenate([np.arange(part.start, part.stop) for _, part in parts])
    fingers = [arm.fingers[0] for arm in layout.arms if arm.name in {q.of for q, _ in grippers}]
    joints = layout.qpos_of([*layout.arm_joints, *fingers])
    middle, spread = actions[:, dims].mean(axis=0), np.ptp(actions[:, dims], axis=0) + 0.01

    def residuals_rad(change_rad: Floats) -> Floats:
        """Return the errors after a change of each joint's slope, and then of each offset."""
        slope, offset, changed = *change_rad.reshape(2, -1), actions.copy()
        changed[:, dims] += slope * (actions[:, dims] - middle) / spread + offset
        replayer.reset()
        cache.steps_spent += len(actions) // 7
        reached = replayer.simulator.play(changed, reset_states).qpos
        return np.ravel((reached[rows] - reset_states.qpos[rows])[:, joints])

    change_rad = np.zeros(2 * len(dims))
    for _ in range(_GRIPPER_ROUNDS if grippers else 1):
        before = residuals_rad(change_rad)
        if not np.abs(before).max() < _NEAR_RAD:
            return
        nudged = change_rad + _NUDGE_RAD * np.eye(len(change_rad))
        slopes = np.transpose([residuals_rad(nudge) - before for nudge in nudged])
        change_rad += _NUDGE_RAD * np.linalg.lstsq(slopes, -before, rcond=1e-4)[0]
    slope, offset = change_rad.reshape(2, -1)
    correction = Rescale(
        columns=names_of(cell for origin in origins for cell in cells_of(origin)),
        scale=tuple((1 + slope / spread).round(9)),
        offset=tuple((offset - slope * middle / spread).round(9)),
    )
    yield explanation + single(replace(fitted[0], corrections=(correction,)))


def _fitted_grippers(setup: ServoSetup, fitted: Sequence[Fault]) -> list[tuple[Quantity, slice]]:
    """Return the grippers that have a fitted scale and offset. The others are exact already."""
    rescales = [
        correction
        for fault in fitted
        for correction in fault.corrections
        if isinstance(correction, Rescale)
    ]
    changed = {rescale.columns for rescale in rescales}
    return [
        (quantity, dims)
        for quantity, dims in action_parts(setup.environment)
        if quantity.kind == "gripper"
        and setup.environment.arms[str(quantity.of)].fingers
        and (signal := setup.commands.get(quantity))
        and signal.origin
        and names_of(cells_of(signal.origin)) in changed
    ]
