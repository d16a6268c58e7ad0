"""The last digits of a fitted scale and offset, from the replay's own one-step errors."""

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
from replay.diagnosis.trials import Case, TrialCache

_STEPS, _FEWEST_STEPS = 120, 20
_NEAR_RAD = 0.02  # a larger error is another fault
_NUDGE_RAD = 1e-4
_GRIPPER_ROUNDS = 3  # a finger's motor saturates, so one linear step falls short


def polished(bench: TrialCache, trial: Case, explanation: Explanation) -> Iterator[Explanation]:
    """`trial` failed under `explanation`. Solved targets are rough where a motor saturates."""
    fitted = [own for own in explanation.faults if own.is_fitted and own.subject == ACTIONS]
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
    touches = [steps.contact_levels[Channel("eef_position_mm", arm.name)] for arm in layout.arms]
    rows = np.flatnonzero((np.array(touches) == ContactLevel.FREE).all(axis=0)[1 : _STEPS + 1]) + 1
    if len(rows) < _FEWEST_STEPS:
        return
    actions, reset_states = replayer.episode.actions[: rows[-1]], replayer.log.reset_states
    places = np.concatenate([np.arange(own.start, own.stop) for _, own in parts])
    fingers = [arm.fingers[0] for arm in layout.arms if arm.name in {q.of for q, _ in grippers}]
    joints = layout.qpos_of([*layout.arm_joints, *fingers])
    middle, spread = actions[:, places].mean(axis=0), np.ptp(actions[:, places], axis=0) + 0.01

    def misses_rad(change_rad: Floats) -> Floats:
        """`change_rad` is by joint: over the targets' range, and then at their middle."""
        tilt, lift, changed = *change_rad.reshape(2, -1), actions.copy()
        changed[:, places] += tilt * (actions[:, places] - middle) / spread + lift
        replayer.reset()
        bench.steps_spent += len(actions) // 7
        reached = replayer.simulator.play(changed, reset_states).qpos
        return np.ravel((reached[rows] - reset_states.qpos[rows])[:, joints])

    change_rad = np.zeros(2 * len(places))
    for _ in range(_GRIPPER_ROUNDS if grippers else 1):
        before = misses_rad(change_rad)
        if not np.abs(before).max() < _NEAR_RAD:
            return
        nudged = change_rad + _NUDGE_RAD * np.eye(len(change_rad))
        slopes = np.transpose([misses_rad(own) - before for own in nudged])
        change_rad += _NUDGE_RAD * np.linalg.lstsq(slopes, -before, rcond=1e-4)[0]
    tilt, lift = change_rad.reshape(2, -1)
    correction = Rescale(
        columns=names_of(cell for origin in origins for cell in cells_of(origin)),
        scale=tuple((1 + tilt / spread).round(9)),
        offset=tuple((lift - tilt * middle / spread).round(9)),
    )
    yield explanation + single(replace(fitted[0], corrections=(correction,)))


def _fitted_grippers(setup: ServoSetup, fitted: Sequence[Fault]) -> list[tuple[Quantity, slice]]:
    """Those that were given a line of their own. Any other is exact as it is."""
    lines = [own for fault in fitted for own in fault.corrections if isinstance(own, Rescale)]
    changed = {line.columns for line in lines}
    return [
        (quantity, own)
        for quantity, own in action_parts(setup.environment)
        if quantity.kind == "gripper"
        and setup.environment.arms[str(quantity.of)].fingers
        and (signal := setup.commands.get(quantity))
        and signal.origin
        and names_of(cells_of(signal.origin)) in changed
    ]
