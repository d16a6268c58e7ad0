"""From the columns of a recording of joint targets to signals of one plain kind each."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from replay import quaternions
from replay.arrays import Floats
from replay.compare.finding import Finding
from replay.conventions.columns import precision_of, required
from replay.conventions.schema import Convention
from replay.environments.servo_schema import ServoEnvironment
from replay.episode import Signal
from replay.errors import Unreadable
from replay.quantity import Quantity
from replay.readers.base import Record

_SLICED = re.compile(r"(.*)\[\s*(\d+)\s*:\s*(\d+)\s*\]")
_WIDTHS = {
    "position": (3,),
    "rotation": (4,),
    "pose": (7,),
    "pose_euler": (6,),
    "gripper": (1,),
    "gripper_velocity": (1,),
    "gripper_target": (1,),
    "camera_to_world_gl": (12, 16),
    "world_to_camera_cv": (12, 16),
    "camera_matrix": (12, 16),
    "intrinsics": (9,),
}
_ARM_PARTS = {
    "arms": ("joints", "gripper"),
    "arm_velocities": ("joint_velocities", "gripper_velocity"),
    "arm_targets": ("joint_targets", "gripper_target"),
}
_OPENCV_TO_OPENGL = np.diag([1.0, -1.0, -1.0])
_RIGID_WITHIN = 1e-3


def name_regex(pattern: str, arms: list[str]) -> re.Pattern[str]:
    regex = re.escape(pattern)
    for key, stands_for in (("arm", "|".join(map(re.escape, arms))), ("camera", "[^/]+")):
        regex = regex.replace(re.escape(f"{{{key}}}"), f"(?P<{key}>{stands_for})", 1)
    return re.compile(regex)


class Unpacker:
    def __init__(
        self, record: Record, convention: Convention, environment: ServoEnvironment
    ) -> None:
        self._record, self._convention, self._environment = record, convention, environment
        self.used_columns: set[str] = set()
        self.signals: list[Signal] = []
        self.flaws: list[Finding] = []
        self.assumed: list[str] = []
        self.unchecked: list[str] = []
        for signal in self._stored():
            self._unpack(signal)

    def _stored(self) -> Iterator[Signal]:
        group = self._convention.columns.observations
        seen = set()
        for pattern, template in self._convention.observations.items():
            sliced = _SLICED.fullmatch(pattern)
            whole = f"{group}/" * bool(group) + (sliced[1] if sliced else pattern)
            regex = name_regex(whole, list(self._environment.arms))
            for column in self._record.columns:
                name = f"{column}[{sliced[2]}:{sliced[3]}]" if sliced else column
                if name in seen or not (match := regex.fullmatch(column)):
                    continue
                seen.add(name)
                self.used_columns.add(column)
                values = required(self._record, column)
                if sliced:
                    values = values[:, int(sliced[2]) : int(sliced[3])]
                quantity = template.filled(match.groupdict())
                yield Signal(name, quantity, values, precision_of(self._record, column))

    def _part(self, whole: Signal, kind: str, values: Floats, of: str = "", name: str = "") -> None:
        quantity = whole.quantity.model_copy(update={"kind": kind, "of": of or whole.quantity.of})
        self._unpack(replace(whole, name=name or whole.name, quantity=quantity, values=values))

    def _unpack(self, signal: Signal) -> None:
        kind, values = signal.quantity.kind, signal.values
        self._check_width(signal)
        if kind in _ARM_PARTS:
            for arm, columns in self._environment.action_slices().items():
                count = len(self._environment.arms[arm].joints)
                parts = np.split(values[:, columns], [count], axis=1)
                for part_kind, part in zip(_ARM_PARTS[kind], parts, strict=True):
                    if part.shape[1]:
                        self._part(signal, part_kind, part, arm)
        elif kind == "object_poses":
            self._objects(signal)
        elif kind == "pose":
            self._part(signal, "position", values[:, :3])
            self._part(signal, "rotation", values[:, 3:])
        elif kind == "rotation" and self._convention.columns.quaternion_order == "xyzw":
            self.signals.append(replace(signal, values=quaternions.from_xyzw(values)))
        elif kind == "pose_euler":
            self._pose(signal, values[:, :3], quaternions.from_euler_xyz(values[:, 3:]))
        elif kind in ("camera_to_world_gl", "world_to_camera_cv", "camera_matrix"):
            self._camera(signal)
        else:
            self.signals.append(signal)

    def _check_width(self, signal: Signal) -> None:
        quantity, environment = signal.quantity, self._environment
        width, subject = signal.values.shape[1], f"'{signal.name}' is"
        if quantity.kind in _ARM_PARTS:
            environment.check_width(subject, width, environment.action_width)
        elif quantity.kind in ("joints", "joint_targets") and quantity.of in environment.arms:
            environment.check_width(subject, width, len(environment.arms[quantity.of].joints))
        elif width not in (widths := _WIDTHS.get(quantity.kind, (width,))):
            raise Unreadable(
                f"{self._record.file}: {subject} {width} wide; a {quantity.kind} is {widths[-1]}."
            )

    def _objects(self, signal: Signal) -> None:
        count, rest = divmod(signal.values.shape[1], 7)
        tasks = [task for task in self._environment.tasks.values() if len(task.objects) == count]
        if rest or len(tasks) != 1:
            self.unchecked.append(f"{signal.name}: its width fits no task of the environment")
            return
        for name, pose in zip(tasks[0].objects, np.split(signal.values, count, 1), strict=True):
            self._part(signal, "pose", pose, name, f"{signal.name}[{name}]")

    def _pose(self, signal: Signal, position_m: Floats, wxyz: Floats) -> None:
        self._part(signal, "position", position_m)
        rotation = signal.quantity.model_copy(update={"kind": "rotation"})
        self.signals.append(replace(signal, quantity=rotation, values=wxyz))

    def _camera(self, signal: Signal) -> None:
        """As the pose of an OpenGL camera in the world."""
        matrices = signal.values.reshape(-1, signal.values.shape[1] // 4, 4)
        axes, origin_m = matrices[:, :3, :3], matrices[:, :3, 3]
        skew = np.abs(axes @ axes.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2), initial=0)
        skew += np.abs(matrices[:, 3:] - (0, 0, 0, 1)).max(axis=(1, 2), initial=0)
        bad = np.flatnonzero(
            (skew > _RIGID_WITHIN + 4 * signal.precision) | (np.linalg.det(axes) < 0)
        )
        if len(bad):
            reason = f"'{signal.name}' is no rotation and translation at step {bad[0]}."
            self.flaws.append(Finding(int(bad[0]), f"The log contradicts itself: {reason}"))
            return
        inverse_m = -np.einsum("rji,rj->ri", axes, origin_m)
        kind = signal.quantity.kind
        if kind == "world_to_camera_cv" or (
            kind == "camera_matrix" and self._is_inverse(signal, origin_m, inverse_m)
        ):
            axes, origin_m = axes.transpose(0, 2, 1) @ _OPENCV_TO_OPENGL, inverse_m
        self._pose(signal, origin_m, quaternions.from_matrix(axes))

    def _is_inverse(self, signal: Signal, direct_m: Floats, inverse_m: Floats) -> bool:
        """One name serves for both. A wrist camera is where its tool is."""
        tool = Quantity(kind="position", of=signal.quantity.of.removesuffix("_camera") + "_eef")
        for tool_m in (known.values[:1] for known in self.signals if known.quantity == tool):
            if np.linalg.norm(inverse_m[:1] - tool_m) < np.linalg.norm(direct_m[:1] - tool_m):
                self.assumed.append(f"{signal.name} maps the world to an OpenCV camera")
                return True
        return False
