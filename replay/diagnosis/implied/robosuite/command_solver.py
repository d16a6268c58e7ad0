"""What a robosuite controller must have been told, on some steps of an episode."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import mujoco
import numpy as np

from replay.backends.physics.simulator import Trajectory, no_warning_log
from replay.backends.robosuite.build import build_simulator
from replay.backends.robosuite.compiled import CompiledSimulator
from replay.backends.robosuite.log import RobosuiteLog
from replay.backends.robosuite.replayer import ignore_parked_objects
from replay.backends.robosuite.simulator import HiddenState, gripper_actuators, known_gripper
from replay.core.arrays import Flags, Floats, Ints
from replay.core.poses import Poses
from replay.diagnosis.implied.inverse_dynamics import StepSolver
from replay.diagnosis.implied.periods import period_by_speeds_s, periods_by_speeds_s
from replay.diagnosis.implied.robosuite.compiled import as_compiled
from replay.diagnosis.implied.robosuite.map_fit import Fitted, MapFit
from replay.diagnosis.implied.search_episode import SearchEpisode

_METRES_PER_RAD = 0.1
_SPEED_WEIGHT_S = 0.01
_CLOSE_ENOUGH_M = 2e-9
EXACT_M = 2e-6  # the residual below which a step counts as solved
_UNIT = np.repeat([0.05, 0.5], 3)  # the metres and radians of a large action
_NOT_ZERO = 1e-12  # a rotation of exactly zero would keep the goal of another step
_TIMES_TYPICAL = 30.0
_CLEARLY_BETTER = 3.0
_GAP_PERIODS = 1.5
_POSTURE_STEPS, _TRIED_STEPS = 4, 10


class OscProbe:
    """A compiled controller takes moves in the world, unscaled and unclipped. Others are as is."""

    def __init__(self, specimen: SearchEpisode) -> None:
        self.specimen, episode = specimen, specimen.episode
        simulator = self.simulator = build_simulator(episode.setup)[0]
        layout = self.layout = simulator.layout
        log = self.log = RobosuiteLog(episode, simulator)
        ignore_parked_objects(layout.model, log.parked)
        self._compiled = as_compiled(simulator)
        self.is_compiled = self._compiled is not None
        self.declared = self.compiled.take_world_moves() if self.is_compiled else None
        self.width = len(simulator.action_low)
        each = self.width // len(layout.arms)
        self.places = [
            list(range(index * each, (index + 1) * each - (1 if len(arm.fingers) else 0)))
            for index, arm in enumerate(layout.arms)
        ]
        self.closures = [self._closure(index) for index in range(len(layout.arms))]

        self.steps = np.arange(0)
        self._weights = [self._tool_jacobian(arm.name, arm.joints) for arm in layout.arms]
        self._hidden, self._is_restarted = self._guesses()[0], False
        self._unit = self._largest_command()
        start = np.full((len(layout.arms), log.rows, len(self.places[0])), _NOT_ZERO)
        numbers = self._weights[0].shape[1] * (2 if self.has_speeds else 1)
        self._solver = StepSolver(self._misses, start, numbers)
        self._closing = [self.closing(index) for index in range(len(layout.arms))]

    @property
    def compiled(self) -> CompiledSimulator:
        """Return the simulator, for callers that have checked `is_compiled`."""
        assert self._compiled is not None
        return self._compiled

    def _largest_command(self) -> Floats:
        count = len(self.places[0])
        if self.declared is None:
            return np.ones(1)
        first = self.declared[0]
        own = np.abs(first["output_range"][:count]).max(axis=1)
        return own if first["is_delta"] else _UNIT[:count]

    def _closure(self, index: int) -> Floats:
        """By row: -1 for open fingers and 1 for closed ones, as their command counts."""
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
        """By row: roughly the sign of the gripper's action. Fingers at rest go on as they came."""
        closure = np.nan_to_num(self.closures[index], nan=-1)
        change = np.diff(closure, append=closure[-1])
        signs = np.where(np.abs(change) > 0.02, np.sign(change), 0)
        signs[0] = signs[0] or (1 if closure[0] > 0.1 else -1)
        return signs[np.maximum.accumulate(np.where(signs != 0, np.arange(len(signs)), 0))]

    @cached_property
    def is_free(self) -> Flags:
        layout, data = self.layout, self.layout.scratch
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
        """By row: how a miss of the joints moves the tool. The spare joint's posture is hidden."""
        if not self.is_compiled:
            return np.tile(np.eye(len(joints)), (self.log.rows, 1, 1))
        moves, turns = self.log.states.jacobian(f"{arm}_eef", joints)
        both = [moves, _METRES_PER_RAD * turns] if len(self.places[0]) > 3 else [moves]
        return np.concatenate(both, axis=2).transpose(0, 2, 1)

    def _guesses(self) -> list[HiddenState]:
        release = self.specimen.episode.setup.action_releases[0]
        start = self.log.reset_states.qpos[0]
        open_grippers = (-1.0,) * len(self.layout.arms)
        nominal = HiddenState(
            release,
            release.native_collisions,
            self.simulator.nominal_qpos(start),
            False,
            open_grippers,
        )
        guesses = [nominal, replace(nominal, built_at_qpos=start)]
        return guesses[::-1] if self.specimen.episode.states is None else guesses

    def _play(self, commands: Floats, steps: Ints) -> Trajectory:
        actions = np.zeros((len(steps), self.width))
        for arm, places, own, closing in zip(
            self.layout.arms, self.places, commands, self._closing, strict=True
        ):
            actions[:, places] = own * self._unit + _NOT_ZERO
            if len(arm.fingers):
                actions[:, places[-1] + 1] = closing[steps]
        reset_states, states = self.log.reset_states, self.log.states
        # Where the arms' speeds are not logged, an estimate has to do.
        has_qvel = reset_states.has_qvel.copy()
        has_qvel[self.layout.dofs_of(self.layout.arm_joints)] = True
        own = reset_states._replace(
            qpos=reset_states.qpos[steps], qvel=states.qvel[steps], has_qvel=has_qvel
        )
        self.simulator.reset(own.qpos[0], own.qvel[0], self._hidden)
        self.specimen.bench.steps_spent += len(steps) // 2
        return self.simulator.play(actions, own)

    def _joint_misses(self, commands: Floats, steps: Ints) -> Floats:
        """(arms, steps, joints, 1), or with their speeds (arms, steps, joints, 2)."""
        run, layout, reset_states = self._play(commands, steps), self.layout, self.log.reset_states
        joints = np.array([arm.joints for arm in layout.arms])
        misses = [(run.qpos[1:] - reset_states.qpos[steps + 1])[:, layout.qpos_of(joints)]]
        if self.has_speeds:
            off = (run.qvel[1:] - reset_states.qvel[steps + 1])[:, layout.dofs_of(joints)]
            misses.append(_SPEED_WEIGHT_S * off)
        return np.nan_to_num(np.stack(misses, axis=3)).swapaxes(0, 1)

    def _misses(self, commands: Floats, steps: Ints) -> Floats:
        if not len(steps):  # the windows may all lie in other episodes
            return self._solver.left[:, steps]
        misses_m = np.array(self._weights)[:, steps + 1] @ self._joint_misses(commands, steps)
        return misses_m.reshape(*misses_m.shape[:2], -1)

    def solve(self, steps: Ints, iterations: int = 8) -> Floats:
        """Returns what the steps still miss by, (arms, steps, numbers)."""
        self._solver.solve(steps, iterations, _CLOSE_ENOUGH_M, 0.03 if self._is_restarted else 1e-4)
        return self._solver.left[:, steps]

    @staticmethod
    def restart(
        probes: Sequence["OscProbe"], commands: Sequence[Sequence[Floats]], gains: Sequence[Floats]
    ) -> Fitted:
        """From what an explanation makes of the stored actions, by probe, arm and row.

        With kp and the damping ratio as `gains`, it fits the logarithms of their factors too.
        """

        def tune(logs: Floats) -> None:
            if not gains:
                return
            for probe in probes:
                probe.compiled.set_gains(
                    *(f * own for f, own in zip(np.exp(logs), gains, strict=True))
                )

        runs, is_mapped = [], []
        for probe, own in zip(probes, commands, strict=True):
            actions = np.nan_to_num(np.array(own) / probe._unit)
            is_known = np.ones(actions.shape, bool)
            # Up to robosuite 1.4, a zero rotation keeps the previous goal, which is unknown.
            if not probe.specimen.episode.setup.action_releases[0].composite:
                is_known[:, :, 3:] = actions[:, :, 3:].any(axis=2, keepdims=True)
            probe._solver.actions = np.where(is_known, actions, probe._solver.actions)
            probe._is_restarted = True
            runs.append((probe._solver, probe.steps[probe.steps > 0]))
            is_mapped.append(is_known[:, runs[-1][1]])
        return MapFit(runs, np.concatenate(is_mapped, axis=1), tune, len(gains)).run()

    def miss_share(self, commands: Sequence[Floats]) -> float:
        """What those commands, by arm and row, miss on fast steps, over what no command would."""
        steps = self.fast_steps(_TRIED_STEPS)
        own = np.clip(np.nan_to_num(np.array(commands)[:, steps] / self._unit), -1, 1)
        given, none = (np.linalg.norm(self._misses(c, steps), axis=(0, 2)) for c in (own, 0 * own))
        return float(np.quantile(given / (none + 1e-12), 0.3)) if len(steps) else 1.0

    def forget(self, steps: Ints) -> None:
        """What was solved under other dynamics is a poor start."""
        self._solver.forget(steps)

    def fast_steps(self, count: int) -> Ints:
        joints_rad = self.log.reset_states.qpos[:, self.layout.qpos_of(self.layout.arm_joints)]
        steps = self.steps[self.steps > 0]
        speeds = np.abs(joints_rad[steps + 1] - joints_rad[steps]).sum(axis=1)
        speeds[~self.is_free[steps]] = 0
        if period_s := period_by_speeds_s(self.log):  # a step over a lost row only looks fast
            speeds[periods_by_speeds_s(self.log)[steps] > _GAP_PERIODS * period_s] = 0
        return np.sort(steps[np.argsort(-speeds)[: 2 * count : 2]])

    def choose(self, is_chosen: Flags) -> None:
        """The rows to solve, on which the hidden posture is chosen too."""
        self.steps = np.flatnonzero(is_chosen[:-1])
        if not len(steps := self.fast_steps(_POSTURE_STEPS)):
            return
        self.solve(steps, 3)
        (likely, other), misfits = self._guesses(), []
        for hidden in (likely, other):
            self._hidden = hidden
            misses = np.abs(self._joint_misses(self._solver.actions[:, steps], steps))
            misfits.append(np.quantile(misses.max(axis=(0, 2, 3)), 0.3))
        self._hidden = other if _CLEARLY_BETTER * misfits[1] < misfits[0] else likely

    @property
    def has_speeds(self) -> bool:
        return bool(
            self.log.reset_states.has_qvel[self.layout.dofs_of(self.layout.arm_joints)].all()
        )

    @property
    def is_settled(self) -> bool:
        """Whether the steps with large commands have been solved, which saturation prevents."""
        sizes = np.linalg.norm(self._solver.actions[:, self.steps], axis=2)
        left_m = np.abs(self._solver.left[:, self.steps]).max(axis=2)
        by_arm = map(np.compress, sizes > sizes.max(initial=0) / 5, left_m)
        return all(np.quantile(own, 0.3) < EXACT_M for own in by_arm if len(own))

    def commands(self, iterations: int = 8) -> list[Floats]:
        """By arm and row; NaN where none was solved, or the step is not one that any explains."""
        if iterations:
            self.solve(self.steps, iterations)
        left_m = np.abs(self._solver.left[:, self.steps]).max(axis=2)
        moved = np.abs(self._solver.actions[:, self.steps]).max(axis=2) > 0.01
        typical_m = np.quantile(left_m[moved], 0.4) if moved.any() else 0
        is_trusted = left_m < max(_TIMES_TYPICAL * typical_m, EXACT_M)
        commands = np.full_like(self._solver.actions, np.nan)
        solved = self._solver.actions[:, self.steps] * self._unit
        commands[:, self.steps] = np.where(is_trusted[..., None], solved, np.nan)
        commands[:, 0] = np.nan  # the first action may start from a pose that the log does not hold
        return list(commands)

    def tool(self, index: int, frame: str = "eef_site") -> Poses:
        return self.log.states.poses(f"{self.layout.arms[index].name}_{frame}")
