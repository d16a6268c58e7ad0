"""An arm's kinematics as a product of exponentials: one axis in space for each joint."""

from dataclasses import dataclass

import numpy as np

from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.poses import Poses

METRES_PER_RAD = 0.2  # the weight of a rotation error against a position error
_DERIVATIVE_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Chain:
    """A chain of revolute joints on a lift. An input row holds the angles and then the height."""

    # (2 * joints + 3, 3), at the inputs `reference`: each joint's axis, a point on each axis, the
    # lift's axis, the tool's position, and the tool's rotation vector relative to `tool_wxyz`.
    parameters: Floats
    reference: Floats
    tool_wxyz: Floats
    covariance: Floats | None = None  # of the flattened parameters
    noise_m: float = 0.0  # the median residual on held-out rows
    lag_rows: float = 0.0  # how much earlier the poses were sampled than the joints
    seen: tuple[tuple[float, float], ...] = ()  # the range of each input in the fitted data

    @property
    def joint_count(self) -> int:
        return len(self.reference) - 1

    @property
    def axes(self) -> Floats:
        axes = self.parameters[..., : self.joint_count, :]
        return axes / np.linalg.norm(axes, axis=-1, keepdims=True)

    @property
    def points_m(self) -> Floats:
        return self.parameters[..., self.joint_count : -3, :]

    @property
    def lift_axis(self) -> Floats:
        return self.parameters[..., -3, :]

    def poses(self, inputs: Floats) -> Poses:
        """Return the tool's poses. Leading dimensions of the parameters come before the rows."""
        offsets = inputs - self.reference
        position_m = self.parameters[..., None, -2, :]
        rotation = quaternions.from_rotation_vector(self.parameters[..., None, -1, :])
        wxyz, axes = quaternions.multiply(rotation, self.tool_wxyz), self.axes
        for joint in reversed(range(self.joint_count)):
            rotation = quaternions.from_rotation_vector(
                axes[..., None, joint, :] * offsets[:, joint, None]
            )
            point_m = self.points_m[..., None, joint, :]
            position_m = point_m + quaternions.rotate(rotation, position_m - point_m)
            wxyz = quaternions.multiply(rotation, wxyz)
        return Poses(position_m + self.lift_axis[..., None, :] * offsets[:, -1:], wxyz)

    def misses_m(self, inputs: Floats, logged: Poses) -> Floats:
        """Return the residuals, of shape (rows, 6): position, and then weighted rotation."""
        predicted = self.poses(inputs)
        rotation_rad = quaternions.turn_between_rad(logged.rotation_wxyz, predicted.rotation_wxyz)
        return np.concatenate(
            [predicted.position_m - logged.position_m, METRES_PER_RAD * rotation_rad], -1
        )

    def jacobian(self, inputs: Floats) -> Floats:
        """Return the residuals' derivatives, of shape (rows, 6, parameters)."""
        steps = _DERIVATIVE_STEP * np.eye(self.parameters.size).reshape(-1, *self.parameters.shape)
        perturbed = Chain(self.parameters + steps, self.reference, self.tool_wxyz)
        return np.moveaxis(perturbed.misses_m(inputs, self.poses(inputs)), 0, -1) / _DERIVATIVE_STEP

    def uncertainty_m(self, inputs: Floats) -> Floats:
        """Return each pose's standard error, which is large outside the fitted joint ranges."""
        assert self.covariance is not None
        jacobian = self.jacobian(inputs)
        return np.sqrt(np.abs(np.sum(jacobian @ self.covariance * jacobian, axis=(1, 2))))
