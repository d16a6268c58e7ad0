"""The simulator for OSC and absolute joint targets, which steps MuJoCo from compiled code."""

from typing import Any, Literal

import mujoco
import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from replay.backends.physics.libmujoco import BoundSimulator
from replay.backends.physics.simulator import ResetStates, Trajectory, no_warning_log
from replay.backends.physics.stepping import ContactMonitor
from replay.backends.robosuite import loop, osc
from replay.backends.robosuite.catalog import robosuite_facts
from replay.backends.robosuite.controllers import arm_configs, takes_joint_targets
from replay.backends.robosuite.layout import RobosuiteArm, RobosuiteLayout
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import (
    HiddenState,
    choose_collisions,
    gripper_actuators,
    known_gripper,
    physics_steps_per_action,
)
from replay.core.arrays import Floats
from replay.core.errors import ReplayError, Unreadable
from replay.core.toml_files import validate

_OUTPUT_MAX = (0.05, 0.05, 0.05, 0.5, 0.5, 0.5)  # metres, then radians
_FEWEST_JOINTS = 6
_ABSOLUTE_ACTION_LIMIT = 10.0  # metres or radians; only the gymnasium space needs a bound
_UNCOMPILED_FEATURES = ("interpolation", "position_limits", "orientation_limits", "kd")


class NotCompiled(ReplayError):
    """The robot or controller needs stock robosuite. The message names the missing feature."""


class OscConfig(BaseModel):
    """One arm's controller config, with robosuite's keys and defaults."""

    model_config = ConfigDict(allow_inf_nan=False)

    type: Literal["OSC_POSE", "OSC_POSITION"]
    input_type: Literal["delta", "absolute"] = "delta"
    input_ref_frame: Literal["world", "base"] = "base"
    input_min: float | list[float] = -1
    input_max: float | list[float] = 1
    output_min: float | list[float] = [-limit for limit in _OUTPUT_MAX]
    output_max: float | list[float] = list(_OUTPUT_MAX)
    kp: NonNegativeFloat | list[NonNegativeFloat] = 150
    damping_ratio: NonNegativeFloat | list[NonNegativeFloat] = 1
    uncouple_pos_ori: bool = True

    def per_axis(self, key: str, count: int) -> Floats:
        """Return a setting as one value for each of `count` axes."""
        values = np.atleast_1d(getattr(self, key))
        if len(values) not in (1, count, 6):
            raise Unreadable(f"The controller's {key} has {len(values)} values, not 1 or {count}.")
        return np.broadcast_to(values[:count], count).astype(float)


class JointConfig(BaseModel):
    """The gains of a controller that takes absolute joint targets."""

    model_config = ConfigDict(allow_inf_nan=False)

    kp: NonNegativeFloat = 50
    damping_ratio: NonNegativeFloat = 1


def _arm_config(composite: dict[str, Any], arm: RobosuiteArm) -> OscConfig | JointConfig:
    """Return the arm's config. Raise `NotCompiled` if it uses a feature that `osc.py` lacks."""
    config = arm_configs(composite).get(arm.side, {})
    if composite.get("type", "BASIC") != "BASIC":
        raise NotCompiled(f"the {composite['type']} controller")
    is_plain = config.get("use_torque_compensation", True) and not isinstance(
        config.get("kp"), list
    )
    takes_joints = takes_joint_targets(config) and is_plain
    if config.get("type") not in ("OSC_POSE", "OSC_POSITION") and not takes_joints:
        raise NotCompiled(f"the {config.get('type')} controller")
    if config.get("impedance_mode", "fixed") != "fixed":
        raise NotCompiled("variable impedance")
    for feature in _UNCOMPILED_FEATURES:
        if config.get(feature) is not None:
            raise NotCompiled(f"the controller's {feature}")
    if config["gripper"] not in ({"type": "GRIP"}, {"type": "GRIP", "use_action_scaling": True}):
        raise NotCompiled("this gripper controller")
    if takes_joints:
        return validate(JointConfig, config, "The controller config", Unreadable)
    return validate(OscConfig, config, "The controller config", Unreadable)


def _set_gains(arms: Any, kp: Floats, damping_ratio: Floats) -> None:
    arms["kp"], arms["kd"] = kp, 2 * np.sqrt(kp) * damping_ratio


class CompiledSimulator(BoundSimulator):
    """Holds each arm's controller as an `osc.ARM` record, and plays actions with `loop.play`."""

    name = "compiled"
    layout: RobosuiteLayout

    def __init__(self, layout: RobosuiteLayout, setup: RobosuiteSetup) -> None:
        model = layout.model
        if len(layout.arms) != len(setup.controllers):
            raise NotCompiled("a robot with two arms")
        super().__init__(layout)
        self.physics_steps = physics_steps_per_action(setup.rate_hz, model)
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)  # nothing reads them
        self._monitor = ContactMonitor.of(layout)
        self._no_reset_states = ResetStates.none(model)
        self._grippers = [known_gripper(model, arm) for arm in layout.arms]
        self._arms: Any = np.zeros(len(layout.arms), osc.ARM)
        self._moving_base_sites: list[int] = []
        self._robots, self._rest_rad = setup.robots, setup.rest_rad

        mujoco.mj_kinematics(model, self.data)
        ranges: list[Any] = []
        for record, arm, composite in zip(self._arms, layout.arms, setup.controllers, strict=True):
            config = _arm_config(composite, arm)
            self._store_arm(record, arm)
            self._store_gripper(record, arm)
            record["first_action"] = len(ranges)
            if isinstance(config, JointConfig):
                self._store_joint_controller(record, config)
                ranges += [(-_ABSOLUTE_ACTION_LIMIT, _ABSOLUTE_ACTION_LIMIT)] * len(arm.joints)
            else:
                self._store_controller(record, arm, config)
                ranges += list(record["input_range"][: record["action_count"]])
            ranges += [(-1, 1)] if record["finger_count"] else []
        self.action_low, self.action_high = np.array(ranges, dtype=float).T
        if len(layout.arm_joints) + self._arms["finger_count"].sum() != model.nu:
            raise NotCompiled("a robot with more than arms and grippers")

    def _store_arm(self, record: Any, arm: RobosuiteArm) -> None:
        model, count = self.layout.model, len(arm.joints)
        motors = {
            int(model.actuator_trnid[actuator, 0]): actuator
            for actuator in range(model.nu)
            if model.actuator_trntype[actuator] == int(mujoco.mjtTrn.mjTRN_JOINT)
            and model.actuator_biastype[actuator] == int(mujoco.mjtBias.mjBIAS_NONE)
        }
        is_whole_arm = _FEWEST_JOINTS <= count <= osc.MAX_JOINTS
        if not is_whole_arm or any(joint not in motors for joint in arm.joints):
            raise NotCompiled("this robot")
        actuators = [motors[joint] for joint in arm.joints]
        record["joint_count"], record["site"] = count, arm.site
        record["qpos"][:count] = self.layout.qpos_of(arm.joints)
        record["dofs"][:count] = self.layout.dofs_of(arm.joints)
        record["actuators"][:count] = actuators
        record["torque_range"][:count] = model.actuator_ctrlrange[actuators]

    def _store_joint_controller(self, record: Any, config: JointConfig) -> None:
        self.name = "compiled joints"  # "compiled" stands for OSC, whose goals can be fitted
        record["takes_joints"], record["action_count"] = True, record["joint_count"]
        _set_gains(record, np.full(6, config.kp), np.full(6, config.damping_ratio))
        self._moving_base_sites.append(-1)

    def _store_controller(self, record: Any, arm: RobosuiteArm, config: OscConfig) -> None:
        count = record["action_count"] = 6 if config.type == "OSC_POSE" else 3
        record["is_delta"] = config.input_type == "delta"
        record["is_uncoupled"] = config.uncouple_pos_ori
        for name in ("input", "output"):
            record[f"{name}_range"][:count, 0] = config.per_axis(f"{name}_min", count)
            record[f"{name}_range"][:count, 1] = config.per_axis(f"{name}_max", count)
        if not record["is_delta"]:
            record["input_range"] = (-_ABSOLUTE_ACTION_LIMIT, _ABSOLUTE_ACTION_LIMIT)
        if (np.diff(record["input_range"][:count]) <= 0).any():
            raise Unreadable("The controller's input_max is not above its input_min.")
        _set_gains(record, config.per_axis("kp", 6), config.per_axis("damping_ratio", 6))

        model, data = self.layout.model, self.data
        site = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, f"{arm.name}_{arm.side}_center")
        is_moving = site >= 0 and model.body_weldid[model.site_bodyid[site]] != 0
        self._moving_base_sites.append(site if is_moving else -1)
        record["is_in_base_frame"] = config.input_ref_frame == "base"
        base = data.site(site) if site >= 0 else data.body(model.body_rootid[arm.hand_body])
        frame = base if record["is_in_base_frame"] else data.body("world")
        record["frame_position_m"], record["frame_to_world"] = frame.xpos, frame.xmat.reshape(3, 3)

    def _store_gripper(self, record: Any, arm: RobosuiteArm) -> None:
        model = self.layout.model
        if not (actuators := gripper_actuators(model, arm)):
            return
        if (gripper := known_gripper(model, arm)) is None:
            raise NotCompiled("this gripper")
        low, high = model.actuator_ctrlrange[actuators].T
        count = record["finger_count"] = len(actuators)
        record["finger_actuators"][:count] = actuators
        record["finger_middle"][:count] = (high + low) / 2
        record["finger_closing_travel"][:count] = (high - low) / 2 * gripper.closing_direction

    @property
    def _controller_state(self) -> Any:
        return self._arms

    def goals(self, actions: Floats, states: ResetStates) -> Any:
        """Return the `osc.ARM` records once each action has set its goal from its row's state."""
        physics_steps, self.physics_steps = self.physics_steps, 1
        records = np.zeros((len(actions), len(self._arms)), osc.ARM)
        for row, action in enumerate(actions):
            self.play(action, states._replace(qpos=states.qpos[row:], qvel=states.qvel[row:]))
            records[row] = self._arms
        self.physics_steps = physics_steps
        return records

    @property
    def gains(self) -> tuple[Floats, Floats]:
        """Return kp and the damping ratio, by arm and axis."""
        kp = self._arms["kp"].copy()
        return kp, self._arms["kd"] / np.maximum(2 * np.sqrt(kp), 1e-9)

    def set_gains(self, kp: Floats, damping_ratio: Floats) -> None:
        _set_gains(self._arms, kp, damping_ratio)

    def take_world_moves(self) -> Any:
        """Read actions as unscaled world-frame deltas from now on. Return the old settings."""
        declared, arms = self._arms.copy(), self._arms
        arms["is_delta"], arms["is_in_base_frame"] = True, False
        arms["input_range"] = arms["output_range"] = (
            -_ABSOLUTE_ACTION_LIMIT,
            _ABSOLUTE_ACTION_LIMIT,
        )
        arms["frame_position_m"], arms["frame_to_world"] = 0, np.eye(3)
        return declared

    def _default_poses(self, arm: RobosuiteArm) -> list[Floats]:
        """Return the default pose of each known robot whose joints match the arm's."""
        names = [self.layout.model.joint(joint).name for joint in arm.joints]
        matching = [
            robot
            for robot in robosuite_facts().robots
            if len(robot.nominal_joints_rad) == len(names)
            and names[0] == f"{arm.name}_{robot.first_joint}"
        ]
        named = [robot for robot in matching if robot.name in self._robots]
        return [np.array(robot.nominal_joints_rad) for robot in named or matching]

    def nominal_qpos(self, start_qpos: Floats) -> Floats:
        qpos = start_qpos.copy()
        if self._rest_rad is not None:
            qpos[self.layout.qpos_of(self.layout.arm_joints)] = self._rest_rad
            return qpos
        for arm in self.layout.arms:
            indices = self.layout.qpos_of(arm.joints)
            # Two robots share their joints' names. An unknown one is taken to start at rest.
            poses = np.array(self._default_poses(arm) or [qpos[indices]])
            qpos[indices] = poses[np.abs(poses - qpos[indices]).sum(axis=1).argmin()]
        return qpos

    def reset(self, qpos: Floats, qvel: Floats, hidden: HiddenState) -> None:
        """Rebuild the controllers in their rest pose, and then set the given state."""
        model, data, arms, release = self.layout.model, self.data, self._arms, hidden.release
        choose_collisions(model, hidden.native_collisions)
        arms["moving_base_site"] = self._moving_base_sites if release.composite else -1
        arms["base_velocity"] = 0
        mujoco.mj_resetData(model, data)
        data.qpos[:] = hidden.rest_qpos
        self._read_arm_states()
        arms["rest_rad"] = arms["q"]
        rest_rotations = arms["rotation"].copy()
        data.qpos[:], data.qvel[:] = qpos, qvel
        if not hidden.starts_from_rest_pose:
            self._read_arm_states()
        arms["skips_next_read"] = hidden.starts_from_rest_pose
        goals = rest_rotations if hidden.keeps_rest_goal else arms["rotation"]
        if hidden.goal_rotations_rad is not None:
            from scipy.spatial.transform import Rotation

            goals = Rotation.from_rotvec(hidden.goal_rotations_rad).as_matrix() @ goals
        arms["goal_rotation"] = arms["frame_to_world"].transpose(0, 2, 1) @ goals
        arms["gripper_command"] = hidden.gripper_commands
        arms["keeps_rotation_goal"] = not release.composite
        arms["position_only_rotation"] = release.position_only_rotation or 0
        for record, gripper in zip(arms, self._grippers, strict=True):
            if gripper is not None:
                record["gripper_change_per_action"] = (
                    gripper.change_per_action if release.composite else 0
                )
                record["gripper_change_per_physics_step"] = (
                    0 if release.composite else gripper.change_per_physics_step
                )

    def _read_arm_states(self) -> None:
        with no_warning_log():
            mujoco.mj_fwdPosition(self.layout.model, self.data)
        loop.read_arm_states(self._arms, self._physics)

    def play(self, actions: Floats, reset_states: ResetStates | None = None) -> Trajectory:
        # Compiled code checks no bounds, and would recompile for another dtype or memory order.
        actions = np.array(actions, dtype=np.float64, order="C").reshape(-1, len(self.action_low))
        out = Trajectory.starting_at(self.layout, self.data, len(actions))
        reset_states = reset_states or self._no_reset_states
        with no_warning_log():
            loop.play(
                self._arms,
                self._physics,
                self._monitor,
                self.physics_steps,
                actions,
                reset_states,
                out,
            )
        return out
