"""The log of joint servos: measured joints, or only poses, from which the joints are solved."""

from typing import Literal

import numpy as np

from replay import quaternions
from replay.arrays import Floats, Ints
from replay.compare.channels import Channel
from replay.compare.consistency import Duplicate
from replay.episode import Episode, ServoSetup, Signal
from replay.errors import Unverifiable
from replay.poses import Poses
from replay.quantity import Quantity
from replay.sim.base import Anchors
from replay.sim.inverse import reach
from replay.sim.kinematics import Kinematics, can_evaluate
from replay.sim.layout import Arm, FreeObject
from replay.sim.log import Log, Probe
from replay.sim.servo.simulator import ServoSimulator

_POSE_KINDS: tuple[Literal["position", "rotation"], ...] = ("position", "rotation")
_SAME_MOUNT_M, _SAME_MOUNT_RAD = 5e-5, 1e-3
_FURTHEST_CAMERA_M = 0.3  # from the tool that it is mounted on


class ServoLog(Log):
    def __init__(self, episode: Episode[ServoSetup], simulator: ServoSimulator) -> None:
        super().__init__()
        layout = self._layout = simulator.layout
        self._setup = episode.setup
        self._signals: dict[Quantity, Signal] = {s.quantity: s for s in reversed(episode.signals)}
        self._used: set[Quantity] = set()
        self.precision = max(signal.precision for signal in episode.signals)
        self.objects = layout.objects
        self.tool_frames: dict[str, str] = {}  # of the arms that were measured at all
        self.measured_arms: list[str] = []  # whose joints were

        # By row, the targets that were in force.
        rows = len(episode.signals[0].values)
        self.commands = self._commands(episode.actions[: rows - 1])
        qpos = simulator.qpos_at(self.commands)
        self.anchors = Anchors.none(layout.model)._replace(
            qpos=qpos, qvel=np.zeros((rows, layout.model.nv))
        )
        self.commanded = Kinematics(layout, qpos.copy(), self.anchors.qvel)
        for arm in layout.arms:
            self._fill_arm(arm)
        for item in layout.objects:
            self._fill_object(item)
        for name in layout.articulations:
            self._fill_articulation(name)
        self.start_qpos = qpos[0].copy()
        self._start = Kinematics(layout, qpos[:1].copy(), self.anchors.qvel[:1])
        for arm in layout.arms:
            self._add_tool(arm)
        self.states = Kinematics(layout, qpos, self.anchors.qvel)
        self._account_for_the_rest()

    def _take(self, kind: str, of: str) -> Floats | None:
        quantity = Quantity.model_validate({"kind": kind, "of": of})
        self._used.add(quantity)
        return self._signals[quantity].values if quantity in self._signals else None

    def _poses(self, frame: str) -> Poses | None:
        if not all(Quantity(kind=kind, of=frame) in self._signals for kind in _POSE_KINDS):
            return None
        return Poses(*(self._take(kind, frame) for kind in _POSE_KINDS))  # type: ignore[arg-type]

    def _add(self, channel: Channel, quantity: Quantity, values: Floats, scale: float = 1) -> None:
        self._probes[channel] = Probe(quantity, scale=scale)
        self.measurements[channel] = scale * values

    def _add_poses(self, what: str, part: str, frame: str, poses: Poses) -> None:
        for kind, unit, values in zip(_POSE_KINDS, ("mm", "deg"), poses, strict=True):
            self._add(Channel(f"{what}_{kind}_{unit}", part), Quantity(kind=kind, of=frame), values)

    def _commands(self, actions: Floats) -> Floats:
        """Logged targets where there are any. Else the actions, after the start's own values."""
        environment = self._setup.environment
        commands = np.vstack([actions[:1], actions])
        for name, own in environment.action_slices().items():
            split = own.start + len(environment.arms[name].joints)
            for columns, kinds in (
                (slice(own.start, split), ("joint_targets", "joints")),
                (slice(split, own.stop), ("gripper_target", "gripper")),
            ):
                targets, measured = (self._take(kind, name) for kind in kinds)
                if targets is not None:
                    commands[:, columns] = targets
                elif measured is not None:
                    commands[0, columns] = measured[0]
        return commands

    def _fill_arm(self, arm: Arm) -> None:
        layout, anchors = self._layout, self.anchors
        if (joints_rad := self._take("joints", arm.name)) is not None:
            self.measured_arms.append(arm.name)
            self._anchor(arm.joints, joints_rad, self._take("joint_velocities", arm.name))
            self._add(
                Channel("joint_rad", arm.name), Quantity(kind="joints", of=arm.name), joints_rad
            )
        if not len(arm.fingers):
            return
        if (opening := self._take("gripper", arm.name)) is None:
            self.unchecked.append(f"{arm.name}'s gripper: only its command is logged")
            return
        closed, opened = np.array(list(self._setup.environment.arms[arm.name].fingers.values())).T
        fingers = closed + opening * (opened - closed)
        anchors.qpos[:, layout.qpos_of(arm.fingers)] = fingers
        speed = self._take("gripper_velocity", arm.name)
        if speed is not None:
            anchors.qvel[:, layout.dofs_of(arm.fingers)] = speed = speed * (opened - closed)
        # Only the first is measured. The others start as its mirror, and then go their own way.
        self._anchor(arm.fingers[:1], fingers[:, :1], None if speed is None else speed[:, :1])
        first = Quantity(kind="joints", of=f"{arm.name}_gripper")
        scale = arm.finger_mm_per_unit[0] / 1000
        self._add(Channel("gripper_mm", arm.name), first, fingers[:, :1], scale)

    def _anchor(self, joints: Ints, positions: Floats, speeds: Floats | None = None) -> None:
        anchors, qpos, dofs = (
            self.anchors,
            self._layout.qpos_of(joints),
            self._layout.dofs_of(joints),
        )
        anchors.qpos[:, qpos], anchors.has_qpos[qpos] = positions, True
        # Converters fill in zeros where they have no velocities.
        if speeds is not None and speeds.shape == positions.shape and speeds.any():
            anchors.qvel[:, dofs], anchors.has_qvel[dofs] = speeds, True

    def _fill_object(self, item: FreeObject) -> None:
        start = self._layout.model.jnt_qposadr[item.joint]
        own = slice(start, start + 7)
        if not self._layout.is_free(item.joint):
            self.unchecked.append(f"{item.name}: it hangs on a ball joint")
        elif (poses := self._poses(item.name)) is not None:
            self.anchors.qpos[:, own], self.anchors.has_qpos[own] = np.hstack(poses), True
            self._add_poses("object", item.name, item.name, poses)
        else:
            stated = self._setup.object_starts[item.name]
            self.anchors.qpos[:, own] = (*stated.position_m, *stated.rotation_wxyz)
            self.assumed.append(f"{item.name} starts where the convention says")
            self.unchecked.append(f"the object {item.name}: its pose is not logged")

    def _fill_articulation(self, name: str) -> None:
        joints, values = self._layout.joint_groups[name], self._take("joints", name)
        if values is None or values.shape[1] != 1:
            self.unchecked.append(f"the joint {name}: it is not logged")
            return
        self._anchor(joints, values, self._take("joint_velocities", name))
        unit = "mm" if self._layout.is_slide(joints[0]) else "deg"
        self._add(Channel(f"object_joint_{unit}", name), Quantity(kind="joints", of=name), values)

    def _add_tool(self, arm: Arm) -> None:
        layout, qpos, name = self._layout, self.anchors.qpos, arm.name
        logged = {frame: self._poses(frame) for frame in (f"{name}_eef", f"{name}_grasp")}
        frame, poses = next(((f, p) for f, p in logged.items() if p), (f"{name}_eef", None))
        if name in self.measured_arms:
            of_joints = Kinematics(layout, qpos.copy(), self.anchors.qvel).poses(frame)
            if poses is not None and self._setup.environment.recorded_in == "mujoco":
                self._add_duplicate(frame, poses, of_joints)
            poses = poses or of_joints
        by_camera = self._tool_by_camera(name, frame, poses)
        if poses is None and by_camera is None:
            self.unchecked.append(f"{name}: nothing of it was measured")
            return
        if poses is not None and by_camera is not None:
            self._add_poses("camera", name, frame, by_camera)
            self._add_duplicate(f"{name}_camera", by_camera, poses)
        poses = poses or by_camera
        assert poses is not None
        self.tool_frames[name] = frame
        self._add_poses("eef", name, frame, poses)
        if name not in self.measured_arms:
            solved = reach(layout, qpos, arm.joints, frame, poses)
            self._anchor(arm.joints, solved[:, layout.qpos_of(arm.joints)])

    def _add_duplicate(self, frame: str, logged: Poses, implied: Poses) -> None:
        for kind, own, other in zip(_POSE_KINDS, logged, implied, strict=True):
            name = self._signals[Quantity(kind=kind, of=frame)].name
            self.duplicates.append(Duplicate(name, kind, own, other, self.precision))

    def _tool_by_camera(self, arm: str, frame: str, tool: Poses | None) -> Poses | None:
        """A wrist camera is fixed to the tool, and so measures it a second time."""
        name = f"{arm}_camera"
        if (camera := self._poses(name)) is None:
            return None
        to_camera = camera.first().inverse()
        mount = to_camera.then((tool or self._start.poses(frame)).first())
        is_near = np.linalg.norm(mount.position_m) < _FURTHEST_CAMERA_M
        if name in self._layout.frames:
            modelled = self._start.poses(name).inverse().then(self._start.poses(frame))
            apart_m = np.linalg.norm(mount.position_m - modelled.position_m)
            apart_rad = quaternions.angle_between_rad(mount.rotation_wxyz, modelled.rotation_wxyz)[
                0
            ]
            if not is_near or (apart_m < _SAME_MOUNT_M and apart_rad < _SAME_MOUNT_RAD):
                return camera.then(modelled)
            how = (
                f"{1000 * apart_m:.0f} mm and {np.degrees(apart_rad):.0f} degrees from the model's"
            )
        elif is_near:
            how = "since the model has none"
        else:
            self.unchecked.append(f"{name}: it is not on {arm}'s wrist")
            return None
        self.assumed.append(f"the mount of {name} is taken from the first row, {how}")
        return camera.then(mount)

    def _account_for_the_rest(self) -> None:
        layout = self._layout
        if not self.tool_frames:
            raise Unverifiable(
                "Only commands are logged, and a command is no evidence of what the robot did. "
                "Supply measured joints, tool poses or wrist camera matrices."
            )
        present = [item.name for item in layout.objects]
        for name in (name for name in self._setup.object_starts if name not in present):
            raise Unverifiable(f"The model has no free object '{name}' to start where stated.")
        rest = [
            signal
            for quantity, signal in self._signals.items()
            if quantity not in self._used and not quantity.of_next_row
        ]
        names = set()
        for signal in rest:
            quantity = signal.quantity
            if len(self.measured_arms) == len(layout.arms) and can_evaluate(
                layout, quantity, signal.values.shape[1]
            ):
                implied = self.states.value(quantity)
                self.duplicates.append(
                    Duplicate(signal.name, quantity.kind, signal.values, implied, self.precision)
                )
            elif quantity.kind == "intrinsics":
                names.add("the cameras' intrinsics")
            else:
                names.add(quantity.of)
        if names:
            self.unchecked.append(f"{', '.join(sorted(names))}: not compared with the replay")
