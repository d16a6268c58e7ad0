"""The commands that a robosuite controller must have received, on some steps of an episode."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle
from typing import cast

import mujoco
import numpy as np
from scipy.signal import lfilter

from replay.backends.physics.simulator import Trajectory, no_warning_log
from replay.backends.robosuite.binding import bind
from replay.backends.robosuite.compiled import CompiledSimulator
from replay.backends.robosuite.replayer import ignore_parked_objects
from replay.backends.robosuite.simulator import HiddenState, gripper_actuators, known_gripper
from replay.core import quaternions
from replay.core.arrays import Flags, Floats, Ints
from replay.core.poses import Poses
from replay.diagnosis.implied.robosuite.step_solver import StepSolver
from replay.diagnosis.search_episode import SearchEpisode
from replay.diagnosis.steps import StepErrors

_METRES_PER_RAD = 0.1
_SPEED_WEIGHT_S = 0.01
_CLOSE_ENOUGH_M = 2e-9
EXACT_M = 2e-6  # the residual below which a step counts as solved
_UNIT = np.repeat([0.05, 0.5], 3)  # the metres and radians of a large action
_NOT_ZERO = 1e-12  # a rotation of exactly zero would keep the goal of another step
_OUTLIER_FACTOR = 30.0
_BETTER_FACTOR = 3.0
_MOVING_M, _APPROACH_STEPS = 1e-3, 35
_GAP_PERIODS = 1.5
_POSTURE_STEPS = 4
_WINDOW_ROWS, _SOLVED_SHARE, _IN_CONTACT_WEIGHT = 10, 0.7, 0.02


class CommandSolver:
    """Solves for the commands that lead from each chosen row of one episode to the next.

    For the compiled controller, a command is a motion in the world frame, unscaled and unclipped.
    For any other controller, it is the action itself.
    """

    def __init__(self, episode: SearchEpisode) -> None:
        self.episode = episode
        bound, simulator, log = bind(episode.replayed)
        self._has_objects = bound.setup.has_objects
        self.simulator, self.log = simulator, log
        layout = self.layout = simulator.layout
        ignore_parked_objects(layout.model, log.parked)
        self._compiled = (
            cast(CompiledSimulator, simulator) if simulator.name == CompiledSimulator.name else None
        )
        self.is_compiled = self._compiled is not None
        self.declared = self.compiled.take_world_moves() if self.is_compiled else None
        self.width = len(simulator.action_low)
        each = self.width // len(layout.arms)
        self.dims = [
            list(range(index * each, (index + 1) * each - (1 if len(arm.fingers) else 0)))
            for index, arm in enumerate(layout.arms)
        ]
        self.closures = [self._closure(index) for index in range(len(layout.arms))]

        self.steps = np.arange(0)
        self._weights = [self._tool_jacobian(arm.name, arm.joints) for arm in layout.arms]
        self._hidden = self._hidden_state_guesses()[0]
        self._unit = self._largest_command()
        start = np.full((len(layout.arms), log.rows, len(self.dims[0])), _NOT_ZERO)
        numbers = self._weights[0].shape[1] * (2 if self.has_speeds else 1)
        self._step_solver = StepSolver(self._residuals, start, numbers)
        self._closing = [self.closing(index) for index in range(len(layout.arms))]

    @property
    def compiled(self) -> CompiledSimulator:
        """Return the simulator, for callers that have checked `is_compiled`."""
        assert self._compiled is not None
        return self._compiled

    def _largest_command(self) -> Floats:
        count = len(self.dims[0])
        if self.declared is None:
            return np.ones(1)
        first = self.declared[0]
        largest = np.abs(first["output_range"][:count]).max(axis=1)
        return largest if first["is_delta"] else _UNIT[:count]

    def _closure(self, index: int) -> Floats:
        """Return a gripper's closure by row, in the units of its command: -1 open, 1 closed."""
        arm, model = self.layout.arms[index], self.layout.model
        gripper, actuators = known_gripper(model, arm), gripper_actuators(model, arm)
        if gripper is None or model.actuator_trntype[actuators[0]] != int(
            mujoco.mjtTrn.mjTRN_JOINT
        ):
            return np.full(self.log.rows, np.nan)
        low, high = model.actuator_ctrlrange[actuators[0]]
        position = self.log.reset_states.qpos[
            :, model.jnt_qposadr[model.actuator_trnid[actuators[0], 0]]
        ]
        return (2 * position - high - low) / (high - low) * gripper.closing_direction[0]

    def closing(self, index: int) -> Floats:
        """Estimate the sign of a gripper's action by row. Resting fingers keep the last sign."""
        closure = np.nan_to_num(self.closures[index], nan=-1)
        change = np.diff(closure, append=closure[-1])
        signs = np.where(np.abs(change) > 0.02, np.sign(change), 0)
        signs[0] = signs[0] or (1 if closure[0] > 0.1 else -1)
        return signs[np.maximum.accumulate(np.where(signs != 0, np.arange(len(signs)), 0))]

    @cached_property
    def is_moving(self) -> Flags:
        tool_m = self.tool(0).position_m
        return np.linalg.norm(np.diff(tool_m, axis=0, prepend=tool_m[:1]), axis=1) > _MOVING_M

    @cached_property
    def is_free(self) -> Flags:
        """Return, by row, whether the robots touch nothing in it and in the next row."""
        layout, data = self.layout, self.layout.scratch
        if not self._has_objects:  # then only the first approach is known to be free
            return np.cumsum(self.is_moving) < _APPROACH_STEPS
        robots = [group for arm in layout.arms for group in (arm.group, arm.gripper_group)]
        groups, is_free = layout.body_group[layout.model.geom_bodyid], []
        with no_warning_log():
            for qpos in self.log.reset_states.qpos:
                data.qpos[:] = qpos
                mujoco.mj_kinematics(layout.model, data)
                mujoco.mj_collision(layout.model, data)
                pairs = groups[data.contact.geom]
                is_free.append(not np.isin(pairs[pairs[:, 0] != pairs[:, 1]], robots).any())
        return np.array(is_free) & np.roll(is_free, -1)

    def _tool_jacobian(self, arm: str, joints: Ints) -> Floats:
        """Return the weights that convert joint errors into tool errors, by row.

        This leaves out the null-space posture, which depends on hidden state.
        """
        if not self.is_compiled:
            return np.tile(np.eye(len(joints)), (self.log.rows, 1, 1))
        linear_part, angular_part = self.log.states.jacobian(f"{arm}_eef", joints)
        parts = [linear_part]
        if len(self.dims[0]) > 3:
            parts.append(_METRES_PER_RAD * angular_part)
        return np.concatenate(parts, axis=2).transpose(0, 2, 1)

    def _hidden_state_guesses(self) -> list[HiddenState]:
        """Return hidden states with the default and with the starting rest pose, likelier first."""
        release = self.episode.decoded.setup.action_releases[0]
        start = self.log.reset_states.qpos[0]
        open_grippers = (-1.0,) * len(self.layout.arms)
        default = HiddenState(
            release,
            release.native_collisions,
            self.simulator.nominal_qpos(start),
            False,
            open_grippers,
        )
        guesses = [default, replace(default, rest_qpos=start)]
        return guesses[::-1] if self.episode.decoded.states is None else guesses

    @cached_property
    def _speeds(self) -> Floats:
        """Return the logged speeds, or else those at which the controller ends each logged move.

        A critically damped step that starts at a known speed, and covers a known distance, has only
        one possible final speed. An error in it comes back with the other sign in the next step.
        """
        states, joints = self.log.states, self.layout.arm_joints
        speeds = states.qvel.copy()
        if self.has_speeds or not self.is_compiled:
            return speeds
        period_s = self.simulator.physics_steps * self.layout.model.opt.timestep
        phase = np.sqrt(self.compiled.gains[0].mean()) * period_s
        decay = np.exp(-phase)
        per_distance = phase**2 * decay / (1 - decay * (1 + phase))
        per_speed = decay * (1 - phase - per_distance)
        mean_speeds = np.diff(states.qpos[:, self.layout.qpos_of(joints)], axis=0) / period_s
        ends = lfilter([per_distance], [1, -per_speed], mean_speeds, axis=0)
        speeds[1:, self.layout.dofs_of(joints)] = ends
        return speeds

    def _play(self, commands: Floats, steps: Ints) -> Trajectory:
        """Simulate each step from its logged state, with the given commands."""
        actions = np.zeros((len(steps), self.width))
        for arm, dims, values, closing in zip(
            self.layout.arms, self.dims, commands, self._closing, strict=True
        ):
            actions[:, dims] = values * self._unit + _NOT_ZERO
            if len(arm.fingers):
                actions[:, dims[-1] + 1] = closing[steps]
        reset_states = self.log.reset_states
        # Where the arms' speeds are not logged, an estimate has to do.
        has_qvel = reset_states.has_qvel.copy()
        has_qvel[self.layout.dofs_of(self.layout.arm_joints)] = True
        starts = reset_states._replace(
            qpos=reset_states.qpos[steps], qvel=self._speeds[steps], has_qvel=has_qvel
        )
        self.simulator.reset(starts.qpos[0], starts.qvel[0], self._hidden)
        self.episode.cache.spend(len(steps), 1 / 2)
        return self.simulator.play(actions, starts)

    def _joint_residuals(self, commands: Floats, steps: Ints) -> Floats:
        """Return (arms, steps, joints, 1) position errors, or (..., 2) with the speed errors."""
        run, layout, reset_states = self._play(commands, steps), self.layout, self.log.reset_states
        joints = np.array([arm.joints for arm in layout.arms])
        lag_rad = (reset_states.qpos_lag_s * run.qvel[1:])[:, layout.dofs_of(joints)]
        moved_rad = (run.qpos[1:] - reset_states.qpos[steps + 1])[:, layout.qpos_of(joints)]
        residuals = [moved_rad - lag_rad]
        if self.has_speeds:
            speed_errors = (run.qvel[1:] - reset_states.qvel[steps + 1])[:, layout.dofs_of(joints)]
            residuals.append(_SPEED_WEIGHT_S * speed_errors)
        return np.nan_to_num(np.stack(residuals, axis=3)).swapaxes(0, 1)

    def _residuals(self, commands: Floats, steps: Ints) -> Floats:
        if not len(steps):  # the windows may all lie in other episodes
            return self._step_solver.remaining[:, steps]
        residuals_m = np.array(self._weights)[:, steps + 1] @ self._joint_residuals(commands, steps)
        return residuals_m.reshape(*residuals_m.shape[:2], -1)

    def solve(self, steps: Ints, iterations: int = 8) -> Floats:
        """Solve some steps, and return their residuals as (arms, steps, numbers)."""
        self._step_solver.solve(steps, iterations, _CLOSE_ENOUGH_M)
        return self._step_solver.remaining[:, steps]

    def forget(self, steps: Ints) -> None:
        """Reset some steps, since a solution under other dynamics is a poor start."""
        self._step_solver.forget(steps)

    def fast_steps(self, count: int) -> Ints:
        """Return up to `count` chosen steps, preferring fast ones without contact."""
        joints_rad = self.log.reset_states.qpos[:, self.layout.qpos_of(self.layout.arm_joints)]
        steps = self.steps[self.steps > 0]
        speeds = np.abs(joints_rad[steps + 1] - joints_rad[steps]).sum(axis=1)
        speeds[~self.is_free[steps]] = 0
        if self.period_s:  # a step over a lost row only looks fast
            speeds[self._periods_s[steps] > _GAP_PERIODS * self.period_s] = 0
        return np.sort(steps[np.argsort(-speeds)[: 2 * count : 2]])

    @cached_property
    def _periods_s(self) -> Floats:
        """Return each fast step's duration as distance over speed, which is good to a tenth."""
        states, joints = self.log.reset_states, self.layout.arm_joints
        moved = np.diff(states.qpos[:, self.layout.qpos_of(joints)], axis=0)
        mean = (states.qvel[1:] + states.qvel[:-1])[:, self.layout.dofs_of(joints)] / 2
        sizes = np.linalg.norm(mean, axis=1)
        periods_s = np.sum(moved * mean, axis=1) / (sizes**2 + 1e-12)
        return np.where(sizes >= sizes.max() / 3, periods_s, np.nan)

    @cached_property
    def period_s(self) -> float | None:
        return float(np.nanmedian(self._periods_s)) if self.has_speeds else None

    def row_scores(self) -> Floats:
        """Return scores, as (scores, rows), that peak at unusual actions and at fast motion."""
        tools = [self.tool(index) for index in range(len(self.layout.arms))]
        moves = [np.diff(tool.position_m, axis=0) for tool in tools]
        moves += [quaternions.turn_between_rad(wxyz[:-1], wxyz[1:]) for _, wxyz in tools]
        motion, actions = np.hstack(moves), self.episode.decoded.actions[: self.log.rows - 1]
        unusual = np.abs(actions - np.median(actions, axis=0))
        scores = np.hstack([np.abs(motion), unusual, np.abs(np.diff(motion, axis=0, prepend=0))])
        return np.pad(scores, ((0, 1), (0, 0))).T * np.where(self.is_free, 1, _IN_CONTACT_WEIGHT)

    def choose(self, is_chosen: Flags) -> None:
        """Set the rows to solve, and choose the controller's rest pose that fits them better."""
        self.steps = np.flatnonzero(is_chosen[:-1])
        if not len(steps := self.fast_steps(_POSTURE_STEPS)):
            return
        self.solve(steps, 3)
        (likely, other), misfits = self._hidden_state_guesses(), []
        for hidden in (likely, other):
            self._hidden = hidden
            errors = np.abs(self._joint_residuals(self._step_solver.actions[:, steps], steps))
            misfits.append(np.quantile(errors.max(axis=(0, 2, 3)), 0.3))
        self._hidden = other if _BETTER_FACTOR * misfits[1] < misfits[0] else likely

    @property
    def has_speeds(self) -> bool:
        return bool(
            self.log.reset_states.has_qvel[self.layout.dofs_of(self.layout.arm_joints)].all()
        )

    def commands(self) -> list[Floats]:
        """Return the commands by arm and row, with NaN where a step has no trusted solution."""
        self.solve(self.steps)
        residuals_m = np.abs(self._step_solver.remaining[:, self.steps]).max(axis=2)
        moved = np.abs(self._step_solver.actions[:, self.steps]).max(axis=2) > 0.01
        typical_m = np.quantile(residuals_m[moved], 0.4) if moved.any() else 0
        is_trusted = residuals_m < max(_OUTLIER_FACTOR * typical_m, EXACT_M)
        commands = np.full_like(self._step_solver.actions, np.nan)
        solved = self._step_solver.actions[:, self.steps] * self._unit
        commands[:, self.steps] = np.where(is_trusted[..., None], solved, np.nan)
        commands[:, 0] = np.nan  # the first action may start from a pose that the log does not hold
        return list(commands)

    def tool(self, index: int, frame: str = "eef_site") -> Poses:
        return self.log.states.poses(f"{self.layout.arms[index].name}_{frame}")


def _misses(solver: CommandSolver) -> Floats:
    """Score each free row by how far its step misses, if the fault shows on few rows."""
    steps, scores = StepErrors.of(solver.episode.declared), np.zeros(solver.log.rows)
    if steps and len(steps.is_failing) == len(scores) and steps.mostly_agrees:
        scores[:-1] = np.nan_to_num(steps.error_ratios).max(axis=0)[1:]
    return np.asarray(scores * np.where(solver.is_free, 1, 1e-3))


def choose_rows(solvers: Sequence[CommandSolver], count: int) -> None:
    """Choose about `count` rows in all, in short windows at the peaks of each score in turn."""
    if not solvers[0].has_speeds:  # then only rows in sequence are of use
        for solver in solvers:
            first = max(int(solver.is_moving.argmax()) - 2, 0)
            rows = np.arange(solver.log.rows) - first
            solver.choose((rows >= 0) & (rows < max(count // len(solvers), _APPROACH_STEPS)))
        return
    each = [np.vstack([_misses(solver), solver.row_scores()]) for solver in solvers]
    misses, *others = np.nan_to_num(np.hstack(each))
    turns, half = [misses] if misses.any() else [], len(others) // 2
    scores = np.array([*turns, *others[:half], *turns, *others[half:]]) + 1e-12
    is_chosen = np.zeros(scores.shape[1], bool)
    for score in cycle(scores):
        if is_chosen.sum() >= min(count, _SOLVED_SHARE * len(is_chosen)):
            break
        first = max(int(np.where(is_chosen, 0, score).argmax()) - _WINDOW_ROWS // 2, 0)
        is_chosen[first : first + _WINDOW_ROWS] = True
    ends = np.cumsum([solver.log.rows for solver in solvers])[:-1]
    for solver, rows in zip(solvers, np.split(is_chosen, ends), strict=True):
        solver.choose(rows)
