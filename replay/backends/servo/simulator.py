"""The simulator for joint targets: position servos in MuJoCo, stepped from compiled code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numba import njit

from replay.backends.physics.libmujoco import BoundSimulator, Physics, mj_step
from replay.backends.physics.simulator import ResetStates, Trajectory, no_warning_log
from replay.backends.physics.stepping import (
    ContactMonitor,
    note_events,
    note_state,
    set_state,
    source_checksum,
)
from replay.backends.servo.layout import ServoLayout
from replay.backends.servo.scene import build_scene
from replay.backends.servo.setup import ServoSetup
from replay.core.arrays import Floats, Ints
from replay.core.errors import ReplayError

_UNLIMITED, _MAX_TWIST = 4 * np.pi, 2.0  # only the gymnasium space needs bounds


class Drives(NamedTuple):
    """The servos, in the form that compiled code takes. Arrays have one entry for each joint."""

    actuators: Ints
    gears: Floats
    # A servo's force is kp (target - q) - kv dq. Leading the target by kv / kp seconds of its
    # motion adds kv times its speed, which is velocity feed-forward.
    lead_s: Floats
    last_targets: Floats  # where the previous action left them
    # For a mobile base: its velocity servos along x and y and about z, and the index of its yaw.
    base_actuators: Ints
    base_yaw: int
    base_dofs: Ints
    base_response_s: float


def _entry_point(checksum: int) -> Callable[..., Any]:
    """Define the compiled loop. Using `checksum` makes it part of numba's cache key."""

    @njit(cache=True, nogil=True)
    def play(
        drives: Drives,
        physics: Physics,
        monitor: ContactMonitor,
        progress: Floats,
        period_s: float,
        targets: Floats,
        twists: Floats,
        reset_states: ResetStates,
        out: Trajectory,
    ) -> int:
        for step in range(len(targets)):
            if step < len(reset_states.qpos):
                set_state(physics, reset_states, step)
            for share in progress:
                for joint, actuator in enumerate(drives.actuators):
                    last = drives.last_targets[joint]
                    ahead = share + drives.lead_s[joint] / period_s
                    target = last + ahead * (targets[step, joint] - last)
                    physics.ctrl[actuator] = drives.gears[joint] * target
                if len(drives.base_actuators):
                    yaw_rad = physics.qpos[drives.base_yaw]
                    along = complex(twists[step, 0], twists[step, 1]) * np.exp(1j * yaw_rad)
                    # Wheels rotate the velocity with the base. A world-frame servo would lag that.
                    along_x, along_y, yaw_rate = physics.qvel[drives.base_dofs]
                    along += drives.base_response_s * 1j * yaw_rate * complex(along_x, along_y)
                    physics.ctrl[drives.base_actuators[0]] = along.real
                    physics.ctrl[drives.base_actuators[1]] = along.imag
                    physics.ctrl[drives.base_actuators[2]] = twists[step, 2]
                mj_step(physics.model, physics.data)
                note_events(physics, monitor, out, step)
            for joint in range(len(drives.actuators)):
                drives.last_targets[joint] = targets[step, joint]
            note_state(physics, out, step)
        return checksum

    return play


_play = _entry_point(source_checksum())


class ServoSimulator(BoundSimulator):
    """Plays joint targets, gripper openings and base twists on an environment's model."""

    name = "servo"
    layout: ServoLayout

    def __init__(self, setup: ServoSetup) -> None:
        model, self.lacks_objects = build_scene(setup)
        super().__init__(ServoLayout(model, setup))
        layout, servo = self.layout, setup.environment.servo
        self._period_s = 1 / setup.rate_hz
        self.physics_steps = steps = round(self._period_s / model.opt.timestep)
        self._monitor = ContactMonitor.of(layout)
        self._no_reset_states = ResetStates.none(model)
        self._map_actions()

        actuators = np.array([self._actuator(joint) for joint in self.joints], np.int64)
        arms = actuators[np.isin(self.joints, layout.arm_joints)]
        model.actuator_gainprm[arms, 0] *= setup.stiffness
        model.actuator_biasprm[arms, 1] *= setup.stiffness
        kp, gears = model.actuator_gainprm[actuators, 0], model.actuator_gear[actuators, 0]
        kv = model.dof_damping[layout.dofs_of(self.joints)] / gears**2
        kv -= model.actuator_biasprm[actuators, 2]
        lead_s = np.where(servo.velocity_feedforward & ~self._is_finger, kv / kp, 0.0)
        names = [f"{model.joint(joint).name} speed" for joint in layout.base]
        base = np.array([model.actuator(name).id for name in names], np.int64)
        yaw = int(layout.qpos_of(layout.base)[2]) if len(base) else 0
        mobile = setup.environment.mobile_base
        base_fields = base, yaw, layout.dofs_of(layout.base), mobile.response_s if mobile else 0.0
        self._drives = Drives(actuators, gears, lead_s, np.zeros(len(actuators)), *base_fields)
        # The share of an action's change that has been commanded, in each physics step. With
        # feed-forward the step itself covers its part, so the target is that of its start.
        linear = (np.arange(steps) + (0 if servo.velocity_feedforward else 1)) / steps
        self._progress = linear if servo.interpolation == "linear" else np.ones(steps)

    def _map_actions(self) -> None:
        """Set up the map from actions to joint targets: `offset + scale * action[column]`."""
        environment = self.layout.environment
        entries: list[tuple[int, int, float, float]] = []
        ranges: list[Any] = []
        for arm, spec in zip(self.layout.arms, environment.arms.values(), strict=True):
            for joint in arm.joints:
                entries.append((joint, len(ranges), 0, 1))
                ranges.append(self._range(joint))
            for joint, (closed, opened) in zip(arm.fingers, spec.fingers.values(), strict=True):
                entries.append((joint, len(ranges), closed, opened - closed))
            ranges += [(0, 1)] if spec.fingers else []
        ranges += [(-_MAX_TWIST, _MAX_TWIST)] * len(self.layout.base)
        if environment.lift:
            for joint in self.layout.joint_groups.get("lift", ()):
                entries.append((joint, len(ranges), 0, 1))
                ranges.append(self._range(joint))
        self.joints, self._columns, self._offsets, self._scales = map(
            np.array, zip(*entries, strict=True)
        )
        self.action_low, self.action_high = np.array(ranges, dtype=float).T
        self._is_finger = np.isin(
            self.joints, np.concatenate([a.fingers for a in self.layout.arms])
        )

    @property
    def _controller_state(self) -> Floats:
        return self._drives.last_targets

    def _range(self, joint: int) -> Any:
        model = self.layout.model
        return model.jnt_range[joint] if model.jnt_limited[joint] else (-_UNLIMITED, _UNLIMITED)

    def _actuator(self, joint: int) -> int:
        """Return the joint's position actuator. Raise if it has none."""
        model = self.layout.model
        is_servo = (
            (model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT))
            & (model.actuator_trnid[:, 0] == joint)
            & (model.actuator_biasprm[:, 1] < 0)
            & (model.actuator_biasprm[:, 1] == -model.actuator_gainprm[:, 0])
        )
        if not is_servo.any():
            raise ReplayError(
                f"The joint '{model.joint(joint).name}' has no position actuator. State kp and "
                "kv, or gripper_kp and gripper_kv, under [servo] in the environment "
                f"{self.layout.environment.name}."
            )
        return int(is_servo.argmax())

    def stiffness(self, joints: Ints) -> Floats:
        """Return each joint's servo stiffness, in N m/rad or N/m."""
        model, actuators = self.layout.model, [self._actuator(joint) for joint in joints]
        return np.array(
            model.actuator_gainprm[actuators, 0] * model.actuator_gear[actuators, 0] ** 2
        )

    def targets(self, actions: Floats) -> Floats:
        """Return the targets as (steps, driven joints). Gripper values are clipped to [0, 1]."""
        values = actions[:, self._columns]
        values = np.where(self._is_finger, np.clip(values, 0, 1), values)
        return np.ascontiguousarray(self._offsets + self._scales * values)

    def qpos_at(self, actions: Floats) -> Floats:
        """Return qpos with the robot at rest on each action, and objects at their defaults."""
        model, targets = self.layout.model, self.targets(actions)
        stops = self._is_finger & model.jnt_limited[self.joints].astype(bool)
        qpos = np.tile(model.qpos0, (len(actions), 1))
        qpos[:, self.layout.qpos_of(self.joints)] = np.where(
            stops, np.clip(targets, *model.jnt_range[self.joints].T), targets
        )
        return qpos

    def reset(self, qpos: Floats, qvel: Floats, last_action: Floats) -> None:
        mujoco.mj_resetData(self.layout.model, self.data)
        self.data.qpos[:], self.data.qvel[:] = qpos, qvel
        self._drives.last_targets[:] = self.targets(last_action[None])[0]

    def play(self, actions: Floats, reset_states: ResetStates | None = None) -> Trajectory:
        actions = np.asarray(actions, np.float64).reshape(-1, len(self.action_low))
        targets = self.targets(actions)
        twists = np.array(actions[:, self.layout.environment.twist_slice], order="C")
        out = Trajectory.starting_at(self.layout, self.data, len(targets))
        timing = self._progress, self._period_s
        reset_states = reset_states or self._no_reset_states
        with no_warning_log():
            _play(
                self._drives,
                self._physics,
                self._monitor,
                *timing,
                targets,
                twists,
                reset_states,
                out,
            )
        return out
