"""Forward kinematics: evaluating poses and joint values on a sequence of states."""

from functools import cached_property

import mujoco
import numpy as np

from replay.backends.physics.layout import Layout
from replay.core import quaternions
from replay.core.arrays import Floats, Ints
from replay.core.poses import Poses
from replay.core.quantity import Quantity


def can_evaluate(layout: Layout, quantity: Quantity, width: int) -> bool:
    """Return whether the model has the frames or joints that a quantity refers to."""
    if quantity.is_pose:
        return all(name in layout.frames for name in (quantity.of, quantity.reference) if name)
    return quantity.is_joint_value and len(layout.joint_groups.get(quantity.of, ())) == width


class Kinematics:
    """Rows of qpos and qvel, with their forward kinematics computed when first needed."""

    def __init__(self, layout: Layout, qpos: Floats, qvel: Floats) -> None:
        self.layout = layout
        self.qpos = qpos
        self.qvel = qvel
        self._earlier: dict[int, Kinematics] = {}

    def earlier(self, physics_steps: int) -> "Kinematics":
        """Return the states some physics steps earlier. One step undoes Euler's step exactly."""
        if physics_steps == 0:
            return self
        if physics_steps not in self._earlier:
            model, qpos = self.layout.model, self.qpos.copy()
            for row, velocity in zip(qpos, self.qvel, strict=True):
                mujoco.mj_integratePos(model, row, velocity, -physics_steps * model.opt.timestep)
            self._earlier[physics_steps] = Kinematics(self.layout, qpos, self.qvel)
        return self._earlier[physics_steps]

    @cached_property
    def _bodies(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the bodies' positions and rotations, and the joints' anchors and axes, by row."""
        model, data = self.layout.model, self.layout.scratch
        positions_m = np.empty((len(self.qpos), model.nbody, 3))
        rotations_wxyz = np.empty((len(self.qpos), model.nbody, 4))
        anchors_m, axes = np.empty((2, len(self.qpos), model.njnt, 3))
        for row, qpos in enumerate(self.qpos):
            data.qpos[:] = qpos
            mujoco.mj_kinematics(model, data)
            positions_m[row], rotations_wxyz[row] = data.xpos, data.xquat
            anchors_m[row], axes[row] = data.xanchor, data.xaxis
        return positions_m, rotations_wxyz, anchors_m, axes

    def jacobian(self, frame_name: str, joints: Ints) -> Floats:
        """Return the frame's linear and angular Jacobians, as (2, rows, joints, 3)."""
        anchors_m, axes = (values[:, joints] for values in self._bodies[2:])
        is_slide = np.array([self.layout.is_slide(joint) for joint in joints])[:, None]
        hinge_linear = np.cross(axes, self.position_m(frame_name)[:, None] - anchors_m)
        return np.array([np.where(is_slide, axes, hinge_linear), np.where(is_slide, 0.0, axes)])

    def body_position_m(self, body: int) -> Floats:
        return self._bodies[0][:, body]

    def position_m(self, frame_name: str) -> Floats:
        frame = self.layout.frames[frame_name]
        body_m = self.body_position_m(frame.origin_body)
        if not frame.origin_in_body_m.any():
            return body_m
        body_wxyz = self._bodies[1][:, frame.origin_body]
        return body_m + quaternions.rotate(body_wxyz, frame.origin_in_body_m)

    def rotation_wxyz(self, frame_name: str) -> Floats:
        frame = self.layout.frames[frame_name]
        body_wxyz = self._bodies[1][:, frame.axes_body]
        if not frame.axes_in_body_wxyz[1:].any():
            return body_wxyz
        return quaternions.multiply(body_wxyz, frame.axes_in_body_wxyz)

    def poses(self, frame_name: str) -> Poses:
        return Poses(self.position_m(frame_name), self.rotation_wxyz(frame_name))

    def value(self, quantity: Quantity, is_stale: bool = False) -> Floats:
        """Return a quantity's value on each row.

        With `is_stale`, the frame `of` is taken from the row before, and its reference is not.
        """
        if not quantity.is_pose:
            joints = self.layout.joint_groups[quantity.of]
            if quantity.kind == "twist":
                along_x, along_y, yaw_rate = self.qvel[:, self.layout.dofs_of(joints)].T
                yaw_rad = self.qpos[:, self.layout.qpos_of(joints)[2]]
                in_base = (along_x + 1j * along_y) * np.exp(-1j * yaw_rad)
                return np.column_stack([in_base.real, in_base.imag, yaw_rate])
            if quantity.kind == "joint_velocities":
                return self.qvel[:, self.layout.dofs_of(joints)]
            angles = self.qpos[:, self.layout.qpos_of(joints)]
            if quantity.kind == "joints":
                return angles
            return np.sin(angles) if quantity.kind == "joints_sin" else np.cos(angles)

        is_position = quantity.kind == "position"
        values = self.position_m(quantity.of) if is_position else self.rotation_wxyz(quantity.of)
        if is_stale:
            values = np.concatenate([values[:1], values[:-1]])
        if is_position and quantity.reference:
            values = values - self.position_m(quantity.reference)
        if quantity.in_frame is None:
            return values
        to_frame = quaternions.inverse(self.rotation_wxyz(quantity.in_frame))
        return (quaternions.rotate if is_position else quaternions.multiply)(to_frame, values)
