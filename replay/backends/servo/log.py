"""The log of a servo robot: measured joints, or poses from which the joints are solved."""

from dataclasses import replace

import numpy as np

from replay.backends.log import ChannelReader, Log, SignalReader
from replay.backends.physics.inverse_kinematics import reach
from replay.backends.physics.kinematics import Kinematics, can_evaluate
from replay.backends.physics.layout import Arm, FreeObject
from replay.backends.physics.simulator import ResetStates
from replay.backends.servo.commands import action_parts
from replay.backends.servo.copies import COPY_ADVICE, describe_copies
from replay.backends.servo.setup import ServoSetup
from replay.backends.servo.simulator import ServoSimulator
from replay.backends.servo.tools import POSE_KINDS, Tool, camera_mount, poses_in
from replay.core.arrays import Floats, Ints
from replay.core.channels import Channel, pose_channels
from replay.core.check_inputs import RedundantColumn
from replay.core.episode import Episode, Signal
from replay.core.errors import Unverifiable
from replay.core.poses import Poses, odometry
from replay.core.quantity import Quantity

_IDLE_RAD = 0.005
_ALL_ROWS = slice(None)
_TWIST = Quantity(kind="twist", of="base")


class ServoLog(Log):
    """The channels of an episode of joint targets, and the states that they imply."""

    commands: Floats

    def __init__(self, episode: Episode[ServoSetup], simulator: ServoSimulator) -> None:
        super().__init__()
        layout = self._layout = simulator.layout
        self._setup, self._simulator = episode.setup, simulator
        self._signals: dict[Quantity, Signal] = {s.quantity: s for s in reversed(episode.signals)}
        self._used: set[Quantity] = set()
        self.precision = max(episode.actions_precision, *(s.precision for s in episode.signals))
        self.objects, self.base = layout.objects, layout.base
        self.tools: dict[str, Tool] = {}  # for each arm that has any measurement
        self.measured_arms = []
        self.posed_arms: list[str] = []  # the arms whose tool pose is logged

        # `commands` holds the targets that were in force on each row.
        rows = len(episode.signals[0].values)
        self.commands = self._commands(episode.actions[: rows - 1])
        qpos = simulator.qpos_at(self.commands)
        self.reset_states = ResetStates.none(layout.model)._replace(
            qpos=qpos, qvel=np.zeros((rows, layout.model.nv))
        )
        for arm in layout.arms:
            self._fill_arm(arm)
        for item in layout.objects:
            self._fill_object(item)
        for name in layout.articulations:
            self._fill_articulation(name)
        self._fill_lift()
        self._fill_base()
        # The states that the logged joints give, whether those are measured or commanded.
        self.by_joints = Kinematics(layout, qpos.copy(), self.reset_states.qvel)
        self.commanded = self.at_rest_on(self.commands, slice(None))
        for arm in layout.arms:
            self._add_tool(arm)
        self.states = Kinematics(layout, qpos, self.reset_states.qvel)
        self._add_remaining_signals()

    def at_rest_on(self, actions: Floats, base_rows: slice) -> Kinematics:
        """Return the states at rest on each action, with a mobile base as on `base_rows`."""
        qpos, base = self._simulator.qpos_at(actions), self._layout.qpos_of(self._layout.base)
        qpos[:, base] = self.reset_states.qpos[base_rows, base]
        return Kinematics(self._layout, qpos, np.zeros((len(qpos), self._layout.model.nv)))

    def commanded_states(self, actions: Floats) -> list[Kinematics]:
        """Return the commanded states, with the base as it was before each action and after it."""
        actions = actions[: self.rows - 1]
        return [self.at_rest_on(actions, rows) for rows in (slice(0, -1), slice(1, None))]

    def tool_poses(self, arm: str, frame: str) -> Poses:
        """Return the poses as measured, even where no joints of the model can reach them."""
        tool, states = self.tools[arm], self.states
        measured = Poses(*(self.measurements[channel] for channel in pose_channels("eef", arm)))
        to_frame = states.poses(tool.frame).first().inverse().then(states.poses(frame).first())
        return tool.in_world(measured, states).then(to_frame)

    def reader_of(self, signal: Signal) -> SignalReader | None:
        quantity, environment = signal.quantity, self._setup.environment
        targets = {own.as_target(): span for own, span in action_parts(environment)}
        if quantity.of_next_row:
            return None
        if quantity in targets and quantity != _TWIST:
            return lambda _, commands: commands[:, targets[signal.quantity]]
        if quantity.kind in ("gripper", "gripper_velocity"):
            finger = self._layout.joint_groups[f"{quantity.of}_gripper"][:1]
            closed, opened = next(iter(environment.arms[quantity.of].fingers.values()))
            qpos, dof = self._layout.qpos_of(finger), self._layout.dofs_of(finger)
            if quantity.kind == "gripper":
                return lambda states, _: (states.qpos[:, qpos] - closed) / (opened - closed)
            return lambda states, _: states.qvel[:, dof] / (opened - closed)
        arm, _, frame = quantity.of.rpartition("_")
        if quantity.is_pose and arm in environment.arms and frame in ("eef", "grasp"):
            quantity = quantity.model_copy(
                update={"in_frame": Tool.of(arm, "", self._setup).in_frame}
            )
        return super().reader_of(replace(signal, quantity=quantity))

    def is_idle(self, arm: str) -> bool:
        joints_rad = self.states.value(Quantity(kind="joints", of=arm))
        return bool(np.ptp(joints_rad, axis=0).max() < _IDLE_RAD)

    def _use_signal(self, kind: str, of: str) -> Floats | None:
        """Return a signal's values if it is logged, and mark it as used."""
        quantity = Quantity.model_validate({"kind": kind, "of": of})
        self._used.add(quantity)
        return self._signals[quantity].values if quantity in self._signals else None

    def _use_poses(self, frame: str) -> Poses | None:
        """Return a frame's poses if they are logged, and mark their signals as used."""
        if poses := poses_in(self._signals, frame):
            self._used |= set(Tool(frame).quantities())
        return poses

    def _add(
        self, channel: Channel, quantity: Quantity, values: Floats, scale: Floats | float = 1
    ) -> None:
        self._readers[channel] = ChannelReader(quantity, scale=scale)
        self.measurements[channel] = scale * values

    def _add_poses(self, what: str, part: str, tool: Tool, poses: Poses) -> None:
        for entry in zip(pose_channels(what, part), tool.quantities(), poses, strict=True):
            self._add(*entry)

    def _commands(self, actions: Floats) -> Floats:
        """Return the targets on each row: those logged, or else the start and then the actions."""
        commands = np.vstack([actions[:1], actions])
        for quantity, columns in action_parts(self._setup.environment):
            if quantity == _TWIST:
                continue
            targets = self._use_signal(quantity.as_target().kind, quantity.of)
            if targets is not None:
                commands[:, columns] = targets
            elif quantity in self._signals:
                commands[0, columns] = self._signals[quantity].values[0]
        return commands

    def _fill_arm(self, arm: Arm) -> None:
        layout, reset_states = self._layout, self.reset_states
        if (joints_rad := self._use_signal("joints", arm.name)) is not None:
            self.measured_arms.append(arm.name)
            self._set_logged(arm.joints, joints_rad, self._use_signal("joint_velocities", arm.name))
            joints = Quantity(kind="joints", of=arm.name)
            self._add(Channel("joint_rad", arm.name), joints, joints_rad)
        if not len(arm.fingers):
            return
        if (opening := self._use_signal("gripper", arm.name)) is None:
            self.unchecked.append(f"{arm.name}'s gripper: only its command is logged")
            return
        closed, opened = np.array(list(self._setup.environment.arms[arm.name].fingers.values())).T
        fingers = closed + opening * (opened - closed)
        reset_states.qpos[:, layout.qpos_of(arm.fingers)] = fingers
        speed = self._use_signal("gripper_velocity", arm.name)
        if speed is not None:
            reset_states.qvel[:, layout.dofs_of(arm.fingers)] = speed = speed * (opened - closed)
        # Only the first finger is measured. The others start as its mirror and are then simulated.
        self._set_logged(arm.fingers[:1], fingers[:, :1], None if speed is None else speed[:, :1])
        first = Quantity(kind="joints", of=f"{arm.name}_gripper")
        opening_m_per_unit = np.copysign(arm.finger_mm_per_unit[0] / 1000, opened[0] - closed[0])
        self._add(Channel("gripper_mm", arm.name), first, fingers[:, :1], opening_m_per_unit)

    def _set_logged(self, joints: Ints, positions: Floats, speeds: Floats | None = None) -> None:
        qpos, dofs = self._layout.qpos_of(joints), self._layout.dofs_of(joints)
        self.reset_states.qpos[:, qpos], self.reset_states.has_qpos[qpos] = positions, True
        # Converters fill in zeros where they have no velocities.
        if speeds is not None and speeds.shape == positions.shape and speeds.any():
            self.reset_states.qvel[:, dofs], self.reset_states.has_qvel[dofs] = speeds, True

    def _fill_object(self, item: FreeObject) -> None:
        start = self._layout.model.jnt_qposadr[item.joint]
        indices = slice(start, start + 7)
        if not self._layout.is_free(item.joint):
            self.unchecked.append(f"{item.name}: it hangs on a ball joint")
        elif (poses := self._use_poses(item.name)) is not None:
            self.reset_states.qpos[:, indices], self.reset_states.has_qpos[indices] = (
                np.hstack(poses),
                True,
            )
            self._add_poses("object", item.name, Tool(item.name), poses)
        else:
            stated = self._setup.object_starts[item.name]
            self.reset_states.qpos[:, indices] = (*stated.position_m, *stated.rotation_wxyz)
            estimated = "at ({:.3f}, {:.3f}) m, judging by its grasp".format(*stated.position_m)
            where = estimated if self._setup.starts_are_estimated else "where the convention says"
            self.assumed.append(f"{item.name} starts {where}")
            self.unchecked.append(f"the object {item.name}: its pose is not logged")

    def _fill_articulation(self, name: str) -> None:
        joints, values = self._layout.joint_groups[name], self._use_signal("joints", name)
        if values is None or values.shape[1] != 1:
            self.unchecked.append(f"the joint {name}: it is not logged")
            return
        self._set_logged(joints, values, self._use_signal("joint_velocities", name))
        unit = "mm" if self._layout.is_slide(joints[0]) else "deg"
        self._add(Channel(f"object_joint_{unit}", name), Quantity(kind="joints", of=name), values)

    def _fill_lift(self) -> None:
        if not self._setup.environment.lift:
            return
        if (height_m := self._use_signal("joints", "lift")) is None:
            self.unchecked.append("the lift: only its command is logged")
            return
        self._set_logged(self._layout.joint_groups["lift"], height_m)
        self._add(Channel("lift_mm", "lift"), Quantity(kind="joints", of="lift"), height_m)

    def _fill_base(self) -> None:
        """Fill in the base's unlogged pose, from its twist or from a tool's world pose."""
        layout, setup, reset_states = self._layout, self._setup, self.reset_states
        if not len(layout.base):
            return
        twist, indices = self._use_signal("twist", "base"), layout.qpos_of(layout.base)
        if twist is None or _TWIST in setup.copies:
            self.unchecked.append("the base's twist: only its command is logged")
            twist = self.commands[:, setup.environment.twist_slice]
        else:
            self._add(Channel("base_speed_mm_s", "base"), _TWIST, twist, np.array([1.0, 1, 0]))
            self._add(Channel("base_turn_deg_s", "base"), _TWIST, twist, np.array([0.0, 0, 1]))
        reset_states.qpos[:, indices] = odometry(twist, 1 / setup.rate_hz)

        if setup.pose_frame == "world":
            self._locate_base(twist)
        cosine, sine = (
            np.cos(reset_states.qpos[:, indices[2]]),
            np.sin(reset_states.qpos[:, indices[2]]),
        )
        forward, left, yaw_rate = twist.T
        in_world = (cosine * forward - sine * left, sine * forward + cosine * left, yaw_rate)
        reset_states.qvel[:, layout.dofs_of(layout.base)] = np.column_stack(in_world)

    def _locate_base(self, twist: Floats) -> None:
        """Solve the base's pose from the first tool whose world pose is logged."""
        layout, qpos = self._layout, self.reset_states.qpos
        indices = layout.qpos_of(layout.base)
        for arm in layout.arms:
            if poses := self._use_poses(frame := f"{arm.name}_eef"):
                first = reach(layout, qpos[:1], layout.base, frame, poses.first(), 60)
                qpos[:, indices] = odometry(twist, 1 / self._setup.rate_hz, first[0, indices])
                if arm.name in self.measured_arms:
                    path = reach(layout, qpos, layout.base, frame, poses, 60)[:, indices]
                    self._set_logged(layout.base, path)
                return

    def _add_tool(self, arm: Arm) -> None:
        """Add the tool's pose as channels, from logged poses, joints or a wrist camera."""
        name = arm.name
        logged = {frame: self._use_poses(frame) for frame in (f"{name}_eef", f"{name}_grasp")}
        frame, poses = next(((f, p) for f, p in logged.items() if p), (f"{name}_eef", None))
        tool = Tool.of(name, frame, self._setup)
        self.posed_arms += [name] if poses else []
        if name in self.measured_arms:
            if poses is not None and self._setup.environment.recorded_in == "mujoco":
                self._add_redundant_poses(frame, poses, tool.read(self.by_joints))
            poses = poses or tool.read(self.by_joints)
        by_camera = None if tool.in_frame else self._tool_by_camera(name, frame, poses)
        if poses is not None and by_camera is not None:
            self._add_poses("camera", name, tool, by_camera)
            self._add_redundant_poses(f"{name}_camera", by_camera, poses)
        if (poses := poses or by_camera) is None:
            self.unchecked.append(f"{name}: nothing of it was measured")
            return
        self.tools[name] = tool
        self._add_poses("eef", name, tool, poses)
        if name not in self.measured_arms:
            self._set_logged(arm.joints, self.solved_joints(name))

    def solved_joints(self, arm: str, rows: Ints | slice = _ALL_ROWS) -> Floats:
        """Return the joints that give the tool its measured pose, nearest to the logged ones."""
        layout, tool, joints = self._layout, self.tools[arm], self._layout.joint_groups[arm]
        poses = Poses(*(self.measurements[channel] for channel in pose_channels("eef", arm)))
        goals = Poses(*(values[rows] for values in tool.in_world(poses, self.by_joints)))
        solved = reach(layout, self.by_joints.qpos[rows], joints, tool.frame, goals)
        return solved[:, layout.qpos_of(joints)]

    def _add_redundant_poses(self, frame: str, logged: Poses, implied: Poses) -> None:
        for kind, logged_values, implied_values in zip(POSE_KINDS, logged, implied, strict=True):
            name = self._signals[Quantity(kind=kind, of=frame)].name
            self.redundant_columns.append(
                RedundantColumn(name, kind, logged_values, implied_values, self.precision)
            )

    def _tool_by_camera(self, arm: str, frame: str, tool: Poses | None) -> Poses | None:
        """Return the tool's poses as its wrist camera measures them, or None without one."""
        name, expected, modelled = f"{arm}_camera", self.by_joints.poses(frame).first(), None
        if (camera := self._use_poses(name)) is None:
            return None
        if name in self._layout.frames:
            modelled = self.by_joints.poses(name).first().inverse().then(expected)
        if mount := camera_mount(name, camera, tool or expected, modelled, self.assumed):
            return camera.then(mount)
        self.unchecked.append(f"{name}: it is not on {arm}'s wrist")
        return None

    def _add_remaining_signals(self) -> None:
        """Add each unused signal as a redundant column, or else list it as unchecked."""
        layout = self._layout
        if not self.tools:
            raise Unverifiable(no_evidence_reason(self._setup))
        present = [item.name for item in layout.objects]
        for name in self._setup.object_starts:
            if name not in present:
                raise Unverifiable(f"The model has no free object '{name}' to start where stated.")
        names, all_arms_measured = set(), len(self.measured_arms) == len(layout.arms)
        for quantity, signal in self._signals.items():
            if quantity in self._used or quantity.of_next_row:
                continue
            if all_arms_measured and can_evaluate(layout, quantity, signal.values.shape[1]):
                implied = self.states.value(quantity)
                self.redundant_columns.append(
                    RedundantColumn(
                        signal.name, quantity.kind, signal.values, implied, self.precision
                    )
                )
            else:
                is_gripper = quantity.kind.startswith("gripper")
                names.add(f"{quantity.of}'s gripper" if is_gripper else quantity.of)
        if names:
            self.unchecked.append(f"{', '.join(sorted(names))}: not compared with the replay")


def no_evidence_reason(setup: ServoSetup) -> str:
    """Return the reason why a log that measures nothing cannot be verified."""
    if copies := [(c, 1.0) for quantity, c in setup.commands.items() if quantity in setup.copies]:
        cause = f"Nothing was measured: {describe_copies(copies)}"
        return f"{cause}, so there is no evidence. {COPY_ADVICE}"
    return (
        "Only commands are logged, and a command is no evidence of what the robot did. Supply "
        "measured joints, tool poses or wrist camera matrices."
    )
