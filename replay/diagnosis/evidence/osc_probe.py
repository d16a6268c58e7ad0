"""What a robosuite controller must have been told, on some steps of an episode."""

from dataclasses import replace

import mujoco
import numpy as np

from replay.arrays import Flags, Floats, Ints
from replay.diagnosis.evidence.inverse_dynamics import StepSolver
from replay.diagnosis.evidence.specimen import Specimen
from replay.poses import Poses
from replay.sim.base import Trajectory, no_warning_log
from replay.sim.robosuite.base import HiddenState, gripper_actuators, known_gripper
from replay.sim.robosuite.build import build_simulator
from replay.sim.robosuite.compiled import CompiledSimulator
from replay.sim.robosuite.log import RobosuiteLog
from replay.sim.robosuite.replayer import ignore_parked_objects

_METRES_PER_RAD = 0.1
_CLOSE_ENOUGH_M, _TRUSTED_M = 3e-8, 3e-6
_LARGEST_CHANGE = np.array([0.06] * 3 + [0.6] * 3)  # metres, then radians
_NOT_ZERO_RAD = 1e-12  # a rotation of exactly zero would keep the goal of another step
_TIMES_TYPICAL = 30.0
EXACT_RAD_S = 2e-3


class OscProbe:
    """A compiled controller takes moves in the world, unscaled and unclipped. Others are as is."""

    def __init__(self, specimen: Specimen, step_count: int) -> None:
        self.specimen, episode = specimen, specimen.episode
        simulator = self.simulator = build_simulator(episode.setup)[0]
        layout = self.layout = simulator.layout
        log = self.log = RobosuiteLog(episode, simulator)
        ignore_parked_objects(layout.model, log.parked)
        self.is_compiled = isinstance(simulator, CompiledSimulator)
        self.declared = None
        if isinstance(simulator, CompiledSimulator):
            self.declared = simulator.take_world_moves()
        self.width = len(simulator.action_low)
        each = self.width // len(layout.arms)
        self.places = [
            list(range(index * each, (index + 1) * each - bool(len(arm.fingers))))
            for index, arm in enumerate(layout.arms)
        ]
        self.closures = [self._closure(index) for index in range(len(layout.arms))]

        is_chosen = specimen.windows(min(step_count, int(specimen.is_open.sum())), self._is_free())
        self.steps = np.flatnonzero(is_chosen[:-1])
        self._weights = [self._tool_jacobian(arm.name, arm.joints) for arm in layout.arms]
        self._hidden = self._guesses()[0]
        self._solver = StepSolver(self._misses, self.places, self._first_guess())

    def _closure(self, index: int) -> Floats:
        """By row: -1 for open fingers and 1 for closed ones, as their command counts."""
        arm, model = self.layout.arms[index], self.layout.model
        gripper, actuators = known_gripper(model, arm), gripper_actuators(model, arm)
        if gripper is None or model.actuator_trntype[actuators[0]] != int(
            mujoco.mjtTrn.mjTRN_JOINT
        ):
            return np.full(self.log.rows, np.nan)
        low, high = model.actuator_ctrlrange[actuators[0]]
        position = self.log.anchors.qpos[
            :, model.jnt_qposadr[model.actuator_trnid[actuators[0], 0]]
        ]
        return (2 * position - high - low) / (high - low) * gripper.closing_direction[0]

    def closing(self, index: int) -> Floats:
        """By row: roughly the sign of the gripper's action. Fingers at rest go on as they came."""
        closure = np.nan_to_num(self.closures[index], nan=-1)
        change = np.diff(closure, append=closure[-1])
        signs = np.where(np.abs(change) > 0.02, np.sign(change), 0)
        signs[0] = signs[0] or (1 if closure[0] > 0.1 else -1)
        return signs[np.maximum.accumulate(np.arange(len(signs)) * (signs != 0))]

    def _is_free(self) -> Flags:
        layout, data = self.layout, self.layout.scratch
        robots = [group for arm in layout.arms for group in (arm.group, arm.gripper_group)]
        groups, is_free = layout.body_group[layout.model.geom_bodyid], []
        with no_warning_log():
            for qpos in self.log.anchors.qpos:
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
        era, start = self.specimen.episode.setup.action_eras[0], self.log.anchors.qpos[0]
        open_grippers = (-1.0,) * len(self.layout.arms)
        nominal = HiddenState(
            era, era.native_collisions, self.simulator.nominal_qpos(start), False, open_grippers
        )
        return [nominal, replace(nominal, built_at_qpos=start)]

    def _first_guess(self) -> Floats:
        actions = np.zeros((self.log.rows, self.width))
        for index, places in enumerate(self.places):
            actions[:, places[3:]] = _NOT_ZERO_RAD
            if len(self.layout.arms[index].fingers):
                actions[:, places[-1] + 1] = self.closing(index)
        return actions

    def _play(self, actions: Floats, steps: Ints) -> Trajectory:
        anchors, states = self.log.anchors, self.log.states
        # Where the arms' speeds are not logged, an estimate has to do.
        has_qvel = anchors.has_qvel.copy()
        has_qvel[self.layout.dofs_of(self.layout.arm_joints)] = True
        own = anchors._replace(qpos=anchors.qpos[steps], qvel=states.qvel[steps], has_qvel=has_qvel)
        self.simulator.reset(own.qpos[0], own.qvel[0], self._hidden)
        self.specimen.bench.steps_spent += len(steps) // 2
        return self.simulator.play(actions, own)

    def _misses(self, actions: Floats, steps: Ints) -> list[Floats]:
        off = self._play(actions, steps).qpos[1:] - self.log.anchors.qpos[steps + 1]
        return [
            (weights[steps + 1] @ off[:, self.layout.qpos_of(arm.joints), None])[..., 0]
            for arm, weights in zip(self.layout.arms, self._weights, strict=True)
        ]

    def solve(self, steps: Ints, iterations: int = 8) -> None:
        width = len(self.places[0])
        largest = _LARGEST_CHANGE[:width] if self.is_compiled else np.full(width, 0.7)
        self._solver.solve(steps, iterations, _CLOSE_ENOUGH_M, largest)

    def choose_posture(self, steps: Ints) -> None:
        self.solve(steps, 2)
        misfits = []
        for self._hidden in self._guesses():
            misfits.append(np.median(np.abs(self.speed_misses(steps, along_tool=False))))
        self._hidden = self._guesses()[int(np.argmin(misfits))]

    @property
    def has_speeds(self) -> bool:
        return bool(self.log.anchors.has_qvel[self.layout.dofs_of(self.layout.arm_joints)].all())

    def speed_misses(self, steps: Ints, along_tool: bool = True) -> Floats:
        """(arms, steps, numbers), in rad/s. The actions were fitted to the positions alone."""
        off = (
            self._play(self._solver.actions[steps], steps).qvel[1:]
            - self.log.states.qvel[steps + 1]
        )
        misses = []
        for arm, weights in zip(self.layout.arms, self._weights, strict=True):
            own = off[:, self.layout.dofs_of(arm.joints), None]
            misses.append(
                (weights[steps + 1] @ own / _METRES_PER_RAD if along_tool else own)[..., 0]
            )
        return np.array(misses)

    def commands(self) -> list[Floats]:
        """By arm and row; NaN where none was solved, or the step is not one that any explains."""
        self.solve(self.steps)
        is_trusted = self._solver.left[:, self.steps] < _TRUSTED_M * (
            1 if self.is_compiled else 100
        )
        if self.has_speeds:
            misses = np.abs(self.speed_misses(self.steps)).max(axis=2)
            bar = max(_TIMES_TYPICAL * np.quantile(misses, 0.4), EXACT_RAD_S)
            is_trusted &= misses < bar
        commands = []
        for places, trusted in zip(self.places, is_trusted, strict=True):
            own, steps = np.full((self.log.rows, len(places)), np.nan), self.steps[trusted]
            own[steps] = self._solver.actions[np.ix_(steps, places)]
            own[0] = np.nan  # the first action may start from a pose that the log does not hold
            commands.append(own)
        return commands

    def tool(self, index: int, frame: str = "eef_site") -> Poses:
        return self.log.states.poses(f"{self.layout.arms[index].name}_{frame}")
