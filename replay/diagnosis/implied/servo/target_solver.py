"""The joint targets under which the simulated servos follow a log, on consecutive steps."""

import numpy as np

from replay.backends.servo.commands import action_parts
from replay.backends.servo.log import ServoLog
from replay.backends.servo.simulator import ServoSimulator
from replay.core.arrays import Floats
from replay.core.quantity import Quantity
from replay.diagnosis.implied.inverse_dynamics import solve_run
from replay.diagnosis.implied.search_episode import SearchEpisode

_SOLVED_SHARE = 0.6
_UNRELIABLE_STEPS = 3  # at each end of a run
_MOVING_RAD = 0.02
_UNIT_RAD = 0.05  # the most that one iteration changes a target
_ITERATIONS = 7
_BETWEEN_STOPS = (0.12, 0.93)  # of a gripper's opening


def solved_targets(
    episode: SearchEpisode, logged: dict[Quantity, Floats], count: int
) -> dict[Quantity, Floats]:
    """Return the targets by row, solved on up to `count` steps and NaN elsewhere.

    `logged` holds the measured joints and grippers.
    """
    decoded, environment = episode.decoded, episode.decoded.setup.environment
    simulator = ServoSimulator(decoded.setup)
    log, layout = ServoLog(decoded, simulator), simulator.layout
    parts = {quantity: span for quantity, span in action_parts(environment) if quantity in logged}
    guess = log.commands[1:].copy()
    for quantity, span in parts.items():
        guess[:, span] = logged[quantity][1:]

    qpos, period_s = log.reset_states.qpos, 1 / decoded.setup.rate_hz
    joints_rad = qpos[:, layout.qpos_of(layout.arm_joints)]
    has_moved = np.abs(joints_rad - joints_rad[1]).max(axis=1)[1:] > _MOVING_RAD
    count = min(count, max(int(_SOLVED_SHARE * len(guess)), min(len(guess), 12)))
    first = int(np.clip(has_moved.argmax() - 5, 0, len(guess) - count))
    steps, after = slice(first, first + count), slice(first + 1, first + count + 1)

    # By arm: each dimension of the action, with the joints that it drives and their travel.
    drives = []
    for arm, spec, span in zip(
        layout.arms, environment.arms.values(), environment.action_slices().values(), strict=True
    ):
        drive = [
            (span.start + index, [joint], np.ones(1)) for index, joint in enumerate(arm.joints)
        ]
        if Quantity(kind="gripper", of=arm.name) in logged and spec.fingers:
            drive.append(
                (span.stop - 1, list(arm.fingers), np.diff(list(spec.fingers.values()))[:, 0])
            )
        drives.append(drive)
    width = min(map(len, drives))
    dims = np.array([[dim for dim, _, _ in drive[:width]] for drive in drives])
    has_qpos, has_qvel = log.reset_states.has_qpos.copy(), np.zeros(layout.model.nv, bool)
    for _, joints, _ in (entry for drive in drives for entry in drive[:width]):
        has_qpos[layout.qpos_of(joints)] = has_qvel[layout.dofs_of(joints)] = True

    def simulate(unknowns: Floats) -> Floats:
        """Return each step's position error and final speed. Speeds are in distance per step."""
        actions, qvel = guess[steps].copy(), log.reset_states.qvel[steps].copy()
        for arm, index in np.ndindex(dims.shape):
            dim, joints, travel = drives[arm][index]
            actions[:, dim] = _UNIT_RAD * unknowns[arm, :, index]
            speeds = _UNIT_RAD * unknowns[arm, :, width + index] / period_s
            qvel[:, layout.dofs_of(joints)] = np.outer(speeds, travel)
        reset_states = log.reset_states._replace(
            qpos=qpos[steps], qvel=qvel, has_qpos=has_qpos, has_qvel=has_qvel
        )
        simulator.reset(qpos[first], qvel[0], guess[max(first - 1, 0)])
        episode.cache.steps_spent += count // 7
        run, out = simulator.play(actions, reset_states), np.empty_like(unknowns)
        for arm, index in np.ndindex(dims.shape):
            _, (joint, *_), (travel, *_) = drives[arm][index]
            address, dof = layout.qpos_of(joint), layout.dofs_of(joint)
            out[arm, :, index] = (run.qpos[1:, address] - qpos[after, address]) / travel
            out[arm, :, width + index] = run.qvel[1:, dof] * period_s / travel
        return np.nan_to_num(out) / _UNIT_RAD

    moves = np.gradient(np.vstack([log.commands[:1], guess]), axis=0)
    start = np.concatenate([guess[steps][:, dims], moves[steps][:, dims]], axis=2)
    targets = solve_run(simulate, start.transpose(1, 0, 2) / _UNIT_RAD, _ITERATIONS)
    solved = np.full_like(guess, np.nan)
    solved[steps][:, dims] = _UNIT_RAD * targets.transpose(1, 0, 2)
    solved[: first + _UNRELIABLE_STEPS] = solved[first + count - _UNRELIABLE_STEPS :] = np.nan
    values = {
        quantity: solved[:, span]
        for quantity, span in parts.items()
        if quantity.of in environment.arms
    }
    for quantity in (quantity for quantity in values if quantity.kind == "gripper"):
        low, high = _BETWEEN_STOPS
        opening = guess[:, parts[quantity]]
        is_free = (np.minimum(opening, values[quantity]) > low) & (
            np.maximum(opening, values[quantity]) < high
        )
        values[quantity] = np.where(is_free, values[quantity], np.nan)
    return values
