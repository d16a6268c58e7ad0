"""Unpacking the columns of a recording of joint targets into signals of one kind each."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.pieces import joined_pieces
from replay.conventions import rotations
from replay.conventions.chunks import unpadded_width
from replay.conventions.columns import as_table, finite, split_slice
from replay.conventions.patterns import name_regex
from replay.conventions.precision import precisions_of, type_precision
from replay.conventions.schema import Convention
from replay.core import quaternions
from replay.core.arrays import BINARY_STEPS, Floats
from replay.core.episode import InvalidColumn, Origin, Signal
from replay.core.errors import Unreadable, WrongWidth
from replay.core.quantity import Quantity
from replay.formats.base import Record

_WIDTHS = {
    "position": (3,),
    "twist": (3,),
    "gripper": (1,),
    "gripper_velocity": (1,),
    "gripper_target": (1,),
    "camera_to_world_gl": (12, 16),
    "world_to_camera_cv": (12, 16),
    "camera_matrix": (12, 16),
}
_ARM_PARTS = {
    "arms": ("joints", "gripper"),
    "arm_velocities": ("joint_velocities", "gripper_velocity"),
    "arm_targets": ("joint_targets", "gripper_target"),
}
_OPENCV_TO_OPENGL = np.diag([1.0, -1.0, -1.0])
_RIGID_TOLERANCE = 1e-3
_ROTATION_TOLERANCE = 0.1  # a policy's rotation_6d is only roughly orthonormal


class Unpacker:
    """Decodes the columns that one table of a convention names into `signals`."""

    def __init__(
        self,
        record: Record,
        convention: Convention,
        table: Mapping[str, Quantity],
        environment: ServoEnvironment | None,
    ) -> None:
        """Unpack the record. `table` is the convention's observations, or its actions."""
        self._record, self._convention, self._environment = record, convention, environment
        self.used: list[Origin] = []  # compared, or named in `unchecked`
        self.signals: list[Signal] = []
        self.invalid_columns: list[InvalidColumn] = []
        self.assumed: list[str] = []
        self.unchecked: list[str] = []
        stored = joined_pieces(record, self._with_precisions(list(self._stored_signals(table))))
        # All zeros is not a rotation, so that arm's slots are not in use.
        unused = {
            s.quantity.of.removesuffix("_eef")
            for s in stored
            if s.quantity.kind == "rotation" and s.values.shape[1] > 3 and not s.values.any()
        }
        filled = {s.quantity.of for s in stored if s.quantity.kind == "joints" and s.values.any()}
        for signal in stored:
            arm = signal.quantity.of.removesuffix("_eef")
            if signal.values.any() or arm not in unused:
                self._unpack(signal)
            elif arm in filled:
                self.unchecked.append(f"{signal.name}: it is all zeros, so it counts as unused")

    def _stored_signals(self, table: Mapping[str, Quantity]) -> Iterator[Signal]:
        """Yield each column or slice that matches one of the table's patterns, still encoded."""
        group = self._convention.columns.observations
        prefix = f"{group}/" if group else ""
        arms = list(self._environment.arms) if self._environment else ["left", "right"]
        seen = set()
        for pattern, template in table.items():
            whole, span = split_slice(pattern)
            regex = name_regex(prefix + whole, arms)
            for column in self._record.columns:
                name = f"{column}[{span.start}:{span.stop}]" if span else column
                if name in seen or not (match := regex.fullmatch(column)):
                    continue
                seen.add(name)
                if template.kind == "intrinsics":
                    continue
                values = finite(
                    self._record, name, as_table(self._record, column)[:, span or slice(None)]
                )
                quantity = template.filled(match.groupdict())
                precision = type_precision(self._record.columns[column])
                start = span.start if span else 0
                origin = Origin(column, start, start + values.shape[1])
                self.used.append(origin)
                yield Signal(name, quantity, values, precision, origin=origin)

    def _with_precisions(self, signals: list[Signal]) -> list[Signal]:
        """Add the precision that the values show. That of degrees is finer in radians."""
        measured = {s.name for s in signals if s.quantity.kind in ("pose", "position", "arms")}
        found = precisions_of({signal.name: signal.values for signal in signals}, measured)
        scales = [
            1 if found[s.name] in BINARY_STEPS else min(abs(s.quantity.scale), 1) for s in signals
        ]
        return [
            replace(signal, precision=max(signal.precision, scale * found[signal.name]))
            for signal, scale in zip(signals, scales, strict=True)
        ]

    def _unpack_part(
        self, whole: Signal, kind: str, span: slice, of: str = "", name: str = ""
    ) -> None:
        quantity = whole.quantity.model_copy(update={"kind": kind, "of": of or whole.quantity.of})
        self._unpack(replace(whole.part(span), name=name or whole.name, quantity=quantity))

    def _unpack(self, signal: Signal) -> None:
        """Check a signal's width, convert its units, and add it or the parts that it packs."""
        quantity, values, environment = signal.quantity, signal.values, self._environment
        stated = quantity.encoding or self._convention.columns.quaternion_order
        encoding = rotations.full_name(stated, self._convention.poses)
        rotation_width, origin = rotations.width_of(encoding), signal.origin
        widths = (_WIDTHS | {"rotation": (rotation_width,), "pose": (3 + rotation_width,)}).get(
            quantity.kind
        )
        if widths and values.shape[1] not in widths:
            cause = (
                f"{self._record.file}: '{signal.name}' is {values.shape[1]} wide; a "
                f"{quantity.kind} is {widths[-1]}."
            )
            if quantity.kind not in ("pose", "rotation") or origin is None:
                raise Unreadable(cause)
            start = origin.start + 3 if quantity.kind == "pose" else origin.start
            span = slice(start, origin.stop)
            raise WrongWidth(cause, origin.column, span, encoding)
        if quantity.kind == "pose":  # its scale applies to the position only
            self._unpack_part(signal, "position", slice(0, 3))
            unscaled = replace(signal, quantity=quantity.model_copy(update={"scale": 1.0}))
            self._unpack_part(unscaled, "rotation", slice(3, None))
            return
        origin = origin and replace(
            origin,
            scale=origin.scale * quantity.scale,
            encoding=encoding if quantity.kind == "rotation" else None,
        )
        values = quantity.scale * values
        if quantity.kind == "rotation" and quantity.is_velocity:  # a quaternion holds only a turn
            values = values / (self._convention.recorder.rate_hz or self._record.rate_hz or 1)
        signal = replace(signal, quantity=quantity.decoded(), values=values, origin=origin)
        if quantity.kind == "rotation":
            self._add_rotation(signal, encoding)
        elif quantity.kind in ("camera_to_world_gl", "world_to_camera_cv", "camera_matrix"):
            self._add_camera(signal)
        elif environment is None:
            self.signals.append(signal)
        elif quantity.kind in _ARM_PARTS:
            self._unpack_arms(signal, environment)
        elif quantity.kind == "object_poses":
            self._unpack_objects(signal, environment)
        else:
            self._add_for_robot(signal, environment)

    def _add_rotation(self, signal: Signal, encoding: str) -> None:
        plain = encoding.removesuffix("_rows").removesuffix("_columns")
        wxyz, misfits = rotations.to_wxyz(signal.values, encoding)
        if len(bad_rows := np.flatnonzero(misfits > _ROTATION_TOLERANCE)):
            self.invalid_columns.append(InvalidColumn(signal.name, plain, int(bad_rows[0])))
        self.signals.append(replace(signal, values=wxyz))

    def _unpack_arms(self, signal: Signal, environment: ServoEnvironment) -> None:
        width = signal.values.shape[1]
        if width > environment.action_width >= unpadded_width(signal.values):
            self.assumed.append(f"{signal.name} is padded with zeros")
        elif width != environment.action_width:
            environment.check_width(f"'{signal.name}' is", width, environment.arms_width)
        for arm, columns in environment.action_slices().items():
            split = columns.start + len(environment.arms[arm].joints)
            parts = slice(columns.start, split), slice(split, columns.stop)
            for kind, span in zip(_ARM_PARTS[signal.quantity.kind], parts, strict=True):
                if span.start < span.stop:
                    self._unpack_part(signal, kind, span, arm)

    def _add_for_robot(self, signal: Signal, environment: ServoEnvironment) -> None:
        """Add a signal without its slots for joints that the robot lacks, which must be zero."""
        quantity, values = signal.quantity, signal.values
        counts = {name: len(arm.joints) for name, arm in environment.arms.items()}
        counts |= {"lift": 1 if environment.lift else 0, "base": environment.twist_width}
        is_partial = bool(signal.origins) and not environment.has_dynamics
        is_counted = quantity.kind in ("joints", "joint_targets", "twist") and quantity.of in counts
        if is_counted and not is_partial:
            count = counts[quantity.of]
            if not count and not environment.has_dynamics:
                count = values.shape[1]  # such a robot is only asked to follow its commands
            if not values[:, count:].any():
                values = values[:, :count]
            subject = f"'{signal.name}', for {quantity.of}, is"
            environment.check_width(subject, values.shape[1], count)
        if values.shape[1]:
            self.signals.append(signal.part(slice(0, values.shape[1])))

    def _unpack_objects(self, signal: Signal, environment: ServoEnvironment) -> None:
        count, rest = divmod(signal.values.shape[1], 7)
        tasks = [task for task in environment.tasks.values() if len(task.objects) == count]
        if rest or len(tasks) != 1:
            self.unchecked.append(f"{signal.name}: its width fits no task of the environment")
            return
        for index, name in enumerate(tasks[0].objects):
            span = slice(7 * index, 7 * index + 7)
            self._unpack_part(signal, "pose", span, name, f"{signal.name}[{name}]")

    def _add_pose(self, signal: Signal, position_m: Floats, wxyz: Floats) -> None:
        for kind, values in (("position", position_m), ("rotation", wxyz)):
            quantity = signal.quantity.model_copy(update={"kind": kind})
            self.signals.append(replace(signal, quantity=quantity, values=values, origin=None))

    def _add_camera(self, signal: Signal) -> None:
        """Add a camera matrix as the pose of an OpenGL camera in the world."""
        matrices = signal.values.reshape(-1, signal.values.shape[1] // 4, 4)
        axes, origin_m = matrices[:, :3, :3], matrices[:, :3, 3]
        skew = np.abs(axes @ axes.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2), initial=0)
        skew += np.abs(matrices[:, 3:] - (0, 0, 0, 1)).max(axis=(1, 2), initial=0)
        bad = np.flatnonzero(
            (skew > _RIGID_TOLERANCE + 4 * signal.precision) | (np.linalg.det(axes) < 0)
        )
        if len(bad):
            expected = "rotation and translation"
            self.invalid_columns.append(InvalidColumn(signal.name, expected, int(bad[0])))
            return
        inverse_m = -np.einsum("rji,rj->ri", axes, origin_m)
        kind = signal.quantity.kind
        if kind == "world_to_camera_cv" or (
            kind == "camera_matrix" and self._is_inverse(signal, origin_m, inverse_m)
        ):
            axes, origin_m = axes.transpose(0, 2, 1) @ _OPENCV_TO_OPENGL, inverse_m
        self._add_pose(signal, origin_m, quaternions.from_matrix(axes))

    def _is_inverse(self, signal: Signal, direct_m: Floats, inverse_m: Floats) -> bool:
        """Return whether a `camera_matrix` is world-to-camera, as files use one name for both.

        The reading that puts a wrist camera nearer to its tool wins.
        """
        tool = Quantity(kind="position", of=signal.quantity.of.removesuffix("_camera") + "_eef")
        for tool_m in (known.values[:1] for known in self.signals if known.quantity == tool):
            if np.linalg.norm(inverse_m[:1] - tool_m) < np.linalg.norm(direct_m[:1] - tool_m):
                self.assumed.append(f"{signal.name} maps the world to an OpenCV camera")
                return True
        return False
