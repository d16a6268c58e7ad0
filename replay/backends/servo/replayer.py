"""Replaying an episode of joint targets."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.simulator import Trajectory
from replay.backends.replayer import Replayer
from replay.backends.servo.commands import action_parts
from replay.backends.servo.hidden_state import COLLISION_ROUTINES, FittedEpisode, use_collisions
from replay.backends.servo.log import ServoLog
from replay.backends.servo.setup import ServoSetup, starts_at_home_but_for_signs
from replay.backends.servo.simulator import ServoSimulator
from replay.backends.servo.task_simulation import home_action
from replay.backends.servo.tools import commanded_poses
from replay.core import quaternions
from replay.core.arrays import Flags, Floats, Ints
from replay.core.channels import Channel, pose_channels
from replay.core.check_inputs import (
    ActionLimits,
    CheckInputs,
    Conclusion,
    JointLimits,
    Limitation,
    Noise,
    ServoArm,
)
from replay.core.episode import FLOAT32_PRECISION, Episode
from replay.core.findings import Evidence
from replay.core.quantity import Quantity

_HANDOVER_M = 0.2  # grasp points this near each other can touch the same object
_SETTLING_ROWS = 5
_EXACT_STEP_MM = 0.05
# a gripper this much wider than commanded, as a share of its travel, holds something
_HELD_OPEN = 0.15
_SAME_ROBOT_M, _SAME_ROBOT_RAD = 0.002, 0.002


class ServoReplayer(Replayer):
    """Replays joint targets, with the hidden settings that fit the log best."""

    episode: Episode[ServoSetup]
    simulator: ServoSimulator
    log: ServoLog

    def __init__(self, episode: Episode[ServoSetup]) -> None:
        fit = self._fit = FittedEpisode(episode)
        self.episode, self.simulator, self.log = fit.episode, fit.simulator, fit.log
        self.assumed = [*episode.assumed, *fit.assumed, *self.log.assumed]
        self.unchecked = [
            *self._unlogged_objects(),
            *self.log.unchecked,
            *fit.unchecked,
            *episode.unchecked,
        ]
        if self._starts_in_motion:
            self.unchecked.append(
                "small faults in the first steps: the start's speed is not logged"
            )
        if self.log.precision > FLOAT32_PRECISION:
            self.unchecked.append("small faults: the log is rounded")

    @property
    def evidence(self) -> Evidence:
        return "arm" if self.episode.setup.starts_are_estimated else super().evidence

    @property
    def _lacks_objects(self) -> bool:
        """Return whether the recorded scene may hold objects that the replay's does not."""
        is_mujoco = self.episode.setup.environment.recorded_in == "mujoco"
        return self.simulator.lacks_objects or not is_mujoco

    def _unlogged_objects(self) -> list[str]:
        if not self._lacks_objects:
            return []
        others = "other objects" if self.log.objects else "objects"
        return [f"{others}: their poses are not logged, so the replay has none of them"]

    def reset(self) -> None:
        self._fit.reset()

    def perturbed_one_steps(self) -> Iterator[Trajectory]:
        model = self.simulator.layout.model
        flags = model.opt.disableflags, model.opt.enableflags
        for routine in COLLISION_ROUTINES:
            use_collisions(model, routine)
            variant = self.one_step()
            model.opt.disableflags, model.opt.enableflags = flags
            yield variant
        yield from super().perturbed_one_steps()

    @property
    def starts_at_home(self) -> bool:
        return all(self._fit.is_home)

    @property
    def _starts_in_motion(self) -> bool:
        return not self.starts_at_home and not self.log.reset_states.has_qvel.any()

    def check_inputs(self, open_loop: Kinematics) -> CheckInputs:
        setup, log = self.episode.setup, self.log
        is_mujoco = setup.environment.recorded_in == "mujoco"
        is_exact = is_mujoco and log.measured_arms == list(log.tools)
        start_rows = _SETTLING_ROWS if self._starts_in_motion else 0
        commanded = log.commanded_states(self.episode.actions)
        return CheckInputs(
            Noise(log.precision, has_same_dynamics=is_exact, unknown_start_speed_rows=start_rows),
            limitations=tuple(self._limitations()),
            redundant_columns=tuple(log.redundant_columns),
            joint_limits=tuple(map(self._joint_limits, log.measured_arms)),
            action_limits=self._action_limits(),
            commanded_poses=tuple(
                pose
                for arm in setup.environment.arms
                for pose in commanded_poses(setup, arm, commanded)
            ),
            near_unlogged_objects=self._near_unlogged_objects(),
            servo_arms=() if is_exact else tuple(self._servo_arm(a, open_loop) for a in log.tools),
            idle_arms=tuple(filter(log.is_idle, log.tools)),
            openings_at_home=self._openings_at_home(),
        )

    def _openings_at_home(self) -> dict[str, float]:
        if not (self.episode.setup.environment.starts_open and self.starts_at_home):
            return {}
        grippers = self._action_limits().opening_grippers
        return {arm: float(self.log.commands[0, index]) for arm, index in grippers.items()}

    def _action_limits(self) -> ActionLimits:
        parts = action_parts(self.episode.setup.environment)
        grippers = {quantity.of: at.start for quantity, at in parts if quantity.kind == "gripper"}
        low, high = self.simulator.action_low, self.simulator.action_high
        return ActionLimits(self.episode.actions, low, high, opening_grippers=grippers)

    def _joint_limits(self, arm: str) -> JointLimits:
        model, joints = self.simulator.layout.model, self.simulator.layout.joint_groups[arm]
        ranges = np.where(
            model.jnt_limited[joints, None], model.jnt_range[joints], (-np.inf, np.inf)
        )
        names = [model.joint(joint).name for joint in joints]
        return JointLimits(names, self.log.measurements[Channel("joint_rad", arm)], *ranges.T)

    def _near_unlogged_objects(self) -> dict[str, Flags]:
        """Return each arm's rows from its first approach to an unlogged object or its holder."""
        setup, log = self.episode.setup, self.log
        grasps_m = {arm: log.states.position_m(f"{arm}_grasp") for arm in setup.environment.arms}
        if not self._lacks_objects and not setup.object_starts:
            return {arm: np.zeros(log.rows, bool) for arm in grasps_m}
        ceiling_m = setup.environment.unlogged_below_m
        ceiling_m = np.inf if ceiling_m is None else ceiling_m
        has_been_low = {
            arm: np.logical_or.accumulate(m[:, 2] < ceiling_m) for arm, m in grasps_m.items()
        }
        if not self.starts_at_home:  # cut from a longer episode, so it may hold an object already
            for arm in log.measured_arms:
                if Channel("gripper_mm", arm) in log.measurements:
                    opening = log.commands[:, setup.environment.action_slices()[arm].stop - 1]
                    has_been_low[arm] |= opening[0] > opening[1] + _HELD_OPEN
        may_touch = dict(has_been_low)
        for arm, holder in product(grasps_m, repeat=2):
            is_near = np.linalg.norm(grasps_m[arm] - grasps_m[holder], axis=1) < _HANDOVER_M
            may_touch[arm] = may_touch[arm] | np.logical_or.accumulate(
                is_near & has_been_low[holder]
            )
        return may_touch

    def _friction_rad(self, joints: Ints) -> Floats:
        """Return how far friction, which grows with the load, can keep each joint off target."""
        model, friction = self.simulator.layout.model, self.episode.setup.environment.friction
        weight_n = model.body_subtreemass[model.jnt_bodyid[joints]] * np.linalg.norm(
            model.opt.gravity
        )
        return (friction.nm + friction.nm_per_n * weight_n) / self.simulator.stiffness(joints)

    def _servo_arm(self, arm: str, open_loop: Kinematics) -> ServoArm:
        """Collect what the checks need to judge an arm that was recorded with other dynamics."""
        environment, log, layout = self.episode.setup.environment, self.log, self.simulator.layout
        joints, angles = layout.joint_groups[arm], Quantity(kind="joints", of=arm)
        opening = np.zeros(log.rows)
        if environment.arms[arm].fingers:
            opening = np.clip(log.commands[:, environment.action_slices()[arm].stop - 1], 0, 1)
        friction_rad = self._friction_rad(joints)
        jacobian = log.commanded.jacobian(log.tools[arm].frame, joints)
        tool_m, tool_rad = np.linalg.norm(jacobian, axis=3) @ friction_rad
        return ServoArm(
            name=arm,
            joint_names=[layout.model.joint(joint).name for joint in joints],
            logged_rad=log.states.value(angles),
            replayed_rad=open_loop.value(angles)[: log.rows],
            at_targets=log.measure(log.commanded),
            gripper_opening=opening,
            friction_rad=friction_rad,
            tool_friction={
                "eef_position_mm": 1000 * tool_m,
                "eef_rotation_deg": np.degrees(tool_rad),
            },
        )

    def _limitations(self) -> Iterator[Limitation]:
        setup, log = self.episode.setup, self.log
        name = setup.environment.name
        for arm in setup.environment.arms:
            if arm not in log.tools and not log.is_idle(arm):
                reason = f"Supply a measurement of {arm}: it is commanded to move."
                yield Limitation(Conclusion.PASS, reason)
        if setup.environment.recorded_in != "mujoco" and all(map(log.is_idle, log.tools)):
            yield Limitation(Conclusion.PASS, "No arm moves, so nothing shows whether it follows.")
        if setup.is_real_robot and setup.environment.recorded_in == "mujoco":
            yield Limitation(
                Conclusion.MISMATCH,
                f"A real robot made this recording, and {name} has a simulated one's servos. "
                "Supply an environment with the real gains and tolerances.",
            )
        if setup.robot_is_assumed and not self.is_recognised:
            yield Limitation(
                Conclusion.MISMATCH,
                f"The first row does not look like {name} in simulation. If it is another robot or "
                f"a real one, supply it with --env; --env {name} confirms this one.",
            )

    @property
    def steps_exactly(self) -> bool:
        """Return whether most single steps agree as closely as only this very model can."""
        return self._fit.typical_error("eef_position_mm") < _EXACT_STEP_MM

    @property
    def is_recognised(self) -> bool:
        """Return whether the log starts at home, or with a tool pose that matches this robot's."""
        log, environment = self.log, self.episode.setup.environment
        if any(self._fit.is_home) or starts_at_home_but_for_signs(self.episode):
            return True
        arms = [arm for arm in log.tools if arm not in log.measured_arms]
        arms += log.posed_arms if environment.recorded_in == "mujoco" else []
        home = log.at_rest_on(home_action(environment)[None], slice(0, 1))
        for arm, tool, states in product(arms, log.tools.values(), (home, log.by_joints)):
            position_m, wxyz = (log.measurements[c][0] for c in pose_channels("eef", arm))
            model_m, model_wxyz = (values[0] for values in tool.read(states))
            if np.linalg.norm(model_m - position_m) < _SAME_ROBOT_M:
                return True
            if quaternions.angle_between_rad(model_wxyz, wxyz) < _SAME_ROBOT_RAD:
                return True
        return False
