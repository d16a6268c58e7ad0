"""An arm's kinematics as a product of exponentials: a line in space for each joint."""

from dataclasses import dataclass

import numpy as np

from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.poses import Poses

METRES_PER_RAD = 0.2  # how a rotation weighs against a position
_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Chain:
    """Inputs are rows of the joints and then the lift's height."""

    # A vector to a row: each joint's axis, a point on each, the tool's move for a metre of lift,
    # and the tool's position and its turn from `tool_wxyz`; all with the inputs at `reference`.
    parameters: Floats
    reference: Floats
    tool_wxyz: Floats
    covariance: Floats | None = None  # of the flat parameters
    noise_m: float = 0.0  # the median miss on rows that the fit did not see
    lag_rows: float = 0.0  # by which the poses were sampled before the joints
    seen: tuple[tuple[float, float], ...] = ()  # the range of each input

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
        """Parameters may have leading dimensions, which then come before the rows."""
        moved = inputs - self.reference
        position_m = self.parameters[..., None, -2, :]
        turn = quaternions.from_rotation_vector(self.parameters[..., None, -1, :])
        wxyz, axes = quaternions.multiply(turn, self.tool_wxyz), self.axes
        for joint in reversed(range(self.joint_count)):
            turn = quaternions.from_rotation_vector(
                axes[..., None, joint, :] * moved[:, joint, None]
            )
            point_m = self.points_m[..., None, joint, :]
            position_m = point_m + quaternions.rotate(turn, position_m - point_m)
            wxyz = quaternions.multiply(turn, wxyz)
        return Poses(position_m + self.lift_axis[..., None, :] * moved[:, -1:], wxyz)

    def misses_m(self, inputs: Floats, logged: Poses) -> Floats:
        """(rows, 6): in position, and then in rotation."""
        own = self.poses(inputs)
        turn_rad = quaternions.turn_between_rad(logged.rotation_wxyz, own.rotation_wxyz)
        return np.concatenate([own.position_m - logged.position_m, METRES_PER_RAD * turn_rad], -1)

    def jacobian(self, inputs: Floats) -> Floats:
        """(rows, 6, parameters)."""
        steps = _STEP * np.eye(self.parameters.size).reshape(-1, *self.parameters.shape)
        nudged = Chain(self.parameters + steps, self.reference, self.tool_wxyz)
        return np.moveaxis(nudged.misses_m(inputs, self.poses(inputs)), 0, -1) / _STEP

    def uncertainty_m(self, inputs: Floats) -> Floats:
        """By row. It is large where the joints go beyond what the fit has seen."""
        assert self.covariance is not None
        jacobian = self.jacobian(inputs)
        return np.sqrt(np.abs(np.sum(jacobian @ self.covariance * jacobian, axis=(1, 2))))
