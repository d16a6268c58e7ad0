"""The simulator for robots and controllers that are not compiled: robosuite itself."""

from dataclasses import replace
from typing import Any
from unittest.mock import patch

import mujoco
import numpy as np

from replay.backends.physics.libmujoco import bind
from replay.backends.physics.simulator import ResetStates, Trajectory, no_warning_log
from replay.backends.physics.stepping import ContactMonitor, note_events, note_state, set_state
from replay.backends.robosuite.catalog import robosuite_facts
from replay.backends.robosuite.layout import RobosuiteLayout
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import (
    HiddenState,
    choose_collisions,
    gripper_actuators,
    known_gripper,
)
from replay.backends.robosuite.stock_env import require_release, robosuite_errors
from replay.backends.robosuite.stock_xml import xml_for_stock
from replay.core.arrays import Floats
from replay.core.episode import Episode
from replay.core.errors import ReplayError


class StockSimulator:
    """Plays actions through a robosuite environment, and records its contacts."""

    name = "robosuite"

    def __init__(self, env: Any, setup: RobosuiteSetup, is_users: bool = False) -> None:
        """Wrap `env`. A user's own environment keeps its visuals and its action semantics."""
        require_release("Stepping a robosuite environment", 1, 5)
        self._env = env
        self._is_users = is_users
        with robosuite_errors("load the episode's model"):
            env.reset_from_xml_string(xml_for_stock(env, setup, visuals=is_users))
        model, self.data = env.sim.model._model, env.sim.data._data
        self.layout = RobosuiteLayout(model, setup.environment)
        if self.layout.mobile_bases:  # earlier releases read its action in another order
            require_release("Replaying a mobile base", 1, 5, 2)
        default_rad = self.data.qpos[self.layout.qpos_of(self.layout.arm_joints)]
        self._rest_rad = np.array(setup.rest_rad or default_rad)
        self.physics_steps = int(env.control_timestep / env.model_timestep)
        self.action_low, self.action_high = (np.array(bound, float) for bound in env.action_spec)
        self._physics = bind(model, self.data)
        self._monitor = ContactMonitor.of(self.layout)
        self._grippers = [known_gripper(model, arm) for arm in self.layout.arms]
        self._legacy_gripper_commands: list[float] | None = None
        self._starts_with_idle_action = setup.first_state_is_early and not is_users
        self._turns_base_action_with_yaw = setup.turns_base_action_with_yaw
        self.answer: Any = None  # what `env.step` last returned

    def nominal_qpos(self, start_qpos: Floats) -> Floats:
        indices = self.layout.qpos_of(self.layout.arm_joints)
        qpos = start_qpos.copy()
        qpos[indices[-len(self._rest_rad) :]] = self._rest_rad  # a mobile base's joints come first
        return qpos

    def reset(self, qpos: Floats, qvel: Floats, hidden: HiddenState) -> None:
        env, data = self._env, self.data
        choose_collisions(self.layout.model, hidden.native_collisions)
        env.sim.reset()
        data.qpos[:] = hidden.rest_qpos
        with robosuite_errors("reset its robots"), no_warning_log():
            for robot in env.robots:
                rest_rad = hidden.rest_qpos[robot._ref_joint_pos_indexes]
                torso = getattr(robot, "_ref_torso_joint_pos_indexes", [])
                torso_rest = hidden.rest_qpos[torso] if len(torso) else None
                with patch.multiple(robot, init_qpos=rest_rad, init_torso_qpos=torso_rest):
                    robot.reset(deterministic=True)
            data.qpos[:], data.qvel[:] = qpos, qvel
            env.sim.forward()
        for robot in env.robots:
            for controller in robot.part_controllers.values():
                controller.new_update |= not hidden.starts_from_rest_pose
        commands = hidden.gripper_commands
        for arm, gripper, command in zip(self.layout.arms, self._grippers, commands, strict=True):
            if gripper is not None:
                direction = np.array(gripper.closing_direction)
                env.robots[arm.robot].gripper[arm.side].current_action = command * direction
        is_legacy = not hidden.release.composite and not self._is_users
        self._legacy_gripper_commands = list(commands) if is_legacy else None
        env.timestep, env.cur_time, env.done = 0, 0, False
        if self._starts_with_idle_action:  # which sets the controllers' first goals
            self.play(np.zeros((1, len(self.action_low))))
            data.qpos[:], data.qvel[:] = qpos, qvel
        if hidden.goal_offsets_m is not None and hidden.goal_rotations_rad is not None:
            self._move_goals(hidden.goal_offsets_m, hidden.goal_rotations_rad)

    def _move_goals(self, offsets_m: Floats, rotations_rad: Floats) -> None:
        from scipy.spatial.transform import Rotation

        turns = Rotation.from_rotvec(rotations_rad).as_matrix()
        for arm, offset_m, turn in zip(self.layout.arms, offsets_m, turns, strict=True):
            controller = self._env.robots[arm.robot].part_controllers[arm.side]
            controller.goal_pos = controller.goal_pos + offset_m
            controller.goal_ori = turn @ controller.goal_ori

    def play(self, actions: Floats, reset_states: ResetStates | None = None) -> Trajectory:
        env, physics = self._env, self._physics
        out = Trajectory.starting_at(self.layout, self.data, len(actions))
        control = env._pre_action

        def control_and_record(action: Floats, policy_step: bool = False) -> None:
            note_events(physics, self._monitor, out, step)
            control(action, policy_step)
            self._drive_legacy_grippers(action)

        with (
            robosuite_errors("play the actions"),
            no_warning_log(),
            patch.object(env, "_pre_action", control_and_record),
        ):
            for step, action in enumerate(actions):
                if reset_states is not None and step < len(reset_states.qpos):
                    set_state(physics, reset_states, step)
                self.answer = env.step(self._for_installed_base(action))
                note_state(physics, out, step)
        return out

    @property
    def base_action_start(self) -> int | None:
        """Return the index in an action of the first robot's mobile base, if it has one."""
        return self._env.robots[0]._action_split_indexes.get("base", [None])[0]

    def _for_installed_base(self, action: Floats) -> Floats:
        """Return a copy of the action that drives a mobile base as the recorder's release did.

        Before robosuite 1.5.2, the base's first joint slid along y, and took the second number.
        After it, the action is turned the other way by the base's yaw.
        """
        action, first = np.array(action), 0
        for robot in self._env.robots:
            if base := self.layout.mobile_bases.get(robot.idn):
                planar = action[first + robot._action_split_indexes["base"][0] :][:2]
                if self.layout.model.jnt_axis[base[0], 1]:
                    planar[:] = planar[::-1]
                elif self._turns_base_action_with_yaw:
                    yaw_rad = self.data.qpos[self.layout.qpos_of(base)[2]]
                    turned = complex(*planar) * np.exp(2j * yaw_rad)  # 1.5.2 turns it back once
                    planar[:] = turned.real, turned.imag
            first += robot.action_dim
        return action

    def _drive_legacy_grippers(self, action: Floats) -> None:
        """Move the grippers' commands at each physics step, as robosuite did before 1.5."""
        if (commands := self._legacy_gripper_commands) is None:
            return
        model: mujoco.MjModel = self.layout.model
        ends = np.cumsum([robot.action_dim for robot in self._env.robots])
        for index, (arm, gripper) in enumerate(zip(self.layout.arms, self._grippers, strict=True)):
            if gripper is not None:
                change = gripper.change_per_physics_step * np.sign(action[ends[arm.robot] - 1])
                commands[index] = min(max(commands[index] + change, -1), 1)
                actuators = gripper_actuators(model, arm)
                low, high = model.actuator_ctrlrange[actuators].T
                travel = (high - low) / 2 * gripper.closing_direction
                self.data.ctrl[actuators] = (high + low) / 2 + travel * commands[index]


def for_users_env(episode: Episode[Any]) -> Episode[RobosuiteSetup]:
    """Return the episode as a user's own robosuite environment will read its actions."""
    if not isinstance(setup := episode.setup, RobosuiteSetup):
        raise ReplayError(f"{episode.id} was not recorded in robosuite. Use replay.make_env.")
    installed = robosuite_facts().releases[-1:]
    return replace(
        episode, setup=replace(setup, action_releases=installed, controller_is_stated=True)
    )
