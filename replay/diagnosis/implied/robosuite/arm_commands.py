"""The commands that a log implies for one arm, in each of the forms that actions are stored in."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from replay.backends.robosuite.simulator import known_gripper
from replay.conventions import rotations
from replay.conventions.corrections import Turn
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.poses import Poses
from replay.diagnosis.implied.robosuite.command_solver import CommandSolver
from replay.diagnosis.implied.robosuite.finger_model import FingerModel
from replay.diagnosis.parts import GripperRange
from replay.diagnosis.search_episode import joined_rows

_SAME_GOAL_RAD = 4e-5
_SAME_GOAL_SHARE = 0.05  # of the rotation to the goal, of which a step covers a quarter
_SURELY_NEW_RAD = 3e-3
_OFTEN_KEPT_SHARE = 0.2
_USUAL_CHANGE = 0.2  # of a gripper's command, in one action


def _rotate_vectors(wxyz: Floats, values: Floats) -> Floats:
    vectors = np.split(values, values.shape[1] // 3, axis=1)
    return np.hstack([quaternions.rotate(wxyz, vector) for vector in vectors])


class ArmCommands:
    """One arm's solved commands. Every array is `joined` over the episodes."""

    def __init__(
        self, solvers: Sequence[CommandSolver], index: int, solved: Sequence[Floats]
    ) -> None:
        self._solvers, self._index, first = solvers, index, solvers[0]
        self._episodes = [solver.episode for solver in solvers]
        self.arm, self.count = first.layout.arms[index], len(first.dims[index])
        self.solved = joined_rows(
            self._episodes, solved
        )  # metres and radians in the world, if compiled
        self._is_before_1_5 = not first.episode.decoded.setup.action_releases[0].composite

    def _joined(self, of: Callable[[CommandSolver], Floats]) -> Floats:
        return joined_rows(self._episodes, [of(solver) for solver in self._solvers])

    @cached_property
    def gripper(self) -> GripperRange:
        """Return the gripper's declared range, with a model of its fingers to score actions by."""
        solver, change = self._solvers[0], _USUAL_CHANGE
        if known := known_gripper(solver.layout.model, self.arm):
            per_action = known.change_per_physics_step * solver.simulator.physics_steps
            change = per_action if self._is_before_1_5 else known.change_per_action
        model = FingerModel(
            self._joined(lambda each: each.closures[self._index][:, None])[:, 0], change
        )
        if solver.episode.convention.columns.gripper_is_opening:
            return GripperRange(0, 1, lambda openings: model(1 - 2 * openings), only_sign_acts=True)
        return GripperRange(1, -1, model, only_sign_acts=True)

    def gripper_levels(self) -> Floats:
        """Return the gripper's actions as the fingers' motion suggests them."""
        signs = self._joined(lambda solver: solver.closing(self._index)[:, None])
        levels = np.where(signs > 0, self.gripper.closed, self.gripper.open)
        return np.where(np.isfinite(self.solved[:, :1]), levels, np.nan)

    # The rest is for compiled controllers.

    @property
    def declared(self) -> Any:
        """Return the declared parameters of this arm's controller."""
        assert self._solvers[0].declared is not None
        return self._solvers[0].declared[self._index]

    @cached_property
    def frame_wxyz(self) -> Floats:
        return quaternions.from_matrix(self.declared["frame_to_world"][None])[0]

    @cached_property
    def limits(self) -> Floats:
        """Return the lowest and the highest delta action, as (2, dims)."""
        if self.declared["is_delta"]:
            return np.array(self.declared["input_range"][: self.count].T)
        return np.outer([-1.0, 1.0], np.ones(self.count))

    @cached_property
    def unit(self) -> Floats:
        """Return the metres or radians that a delta action of 1 commands."""
        return np.ptp(self.declared["output_range"][: self.count], axis=1) / np.ptp(
            self.limits, axis=0
        )

    def tool(self, frame: str = "eef_site") -> Poses:
        both = self._joined(lambda solver: np.hstack(solver.tool(self._index, frame)))
        return Poses(both[:, :3], both[:, 3:])

    def goals(self, is_in_world: bool) -> Floats:
        """Return the controller's goals, each as a position and a quaternion."""
        goal_m, goal_wxyz = self.tool()
        goal_m = goal_m + self.solved[:, :3]
        if self.count == 6:
            turns = quaternions.from_rotation_vector(self.solved[:, 3:])
            goal_wxyz = quaternions.multiply(turns, goal_wxyz)
        frame = Poses(self.declared["frame_position_m"], self.frame_wxyz)
        goals = Poses(goal_m, goal_wxyz)
        return np.hstack(goals if is_in_world else frame.inverse().then(goals))

    @cached_property
    def _world_moves(self) -> Floats:
        """Return the deltas in the world. Up to robosuite 1.4, a kept goal means zero rotation."""
        moves = self.solved.copy()
        if self.count == 6 and self._is_before_1_5:
            goals = self.goals(is_in_world=True)[:, 3:]
            changes_rad = quaternions.angle_between_rad(goals, np.roll(goals, 1, axis=0))
            stays = changes_rad < _SAME_GOAL_RAD + _SAME_GOAL_SHARE * np.linalg.norm(
                moves[:, 3:], axis=1
            )
            moves[stays, 3:] = 0
            # If the goal is often kept, a small change of it may be noise, and so is unknown.
            if stays.sum() > _OFTEN_KEPT_SHARE * np.isfinite(changes_rad).sum():
                moves[~stays & ~(changes_rad > _SURELY_NEW_RAD), 3:] = np.nan
        return moves

    def deltas(self, axes_wxyz: Floats | None = None) -> Floats:
        """Return the commands as delta actions, along the given axes or else the declared ones."""
        to_axes = quaternions.inverse(self.frame_wxyz if axes_wxyz is None else axes_wxyz)
        moves = _rotate_vectors(to_axes, self._world_moves)
        middle = self.declared["output_range"][: self.count].mean(axis=1)
        return (moves - middle) / self.unit + self.limits.mean(axis=0)

    def to_declared_axes(self, names: tuple[str, ...]) -> list[Turn]:
        """Return the correction that rotates vectors from the world's axes to the declared ones."""
        back = quaternions.inverse(self.frame_wxyz)
        by_deg = np.degrees(rotations.encode(back[None], "axis_angle")[0]).round(7)
        return [Turn(columns=names, by_deg=tuple(by_deg.tolist()))] if by_deg.any() else []
