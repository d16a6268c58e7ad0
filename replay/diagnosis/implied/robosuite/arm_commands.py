"""The commands that a log implies for one arm, in each of the forms that actions are stored in."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from replay.backends.robosuite.simulator import known_gripper
from replay.conventions.corrections import Turn
from replay.conventions.schema import Controller
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.poses import Poses
from replay.diagnosis.implied.columns import ColumnMatcher
from replay.diagnosis.implied.robosuite.command_solver import OscProbe
from replay.diagnosis.implied.robosuite.finger_model import FingerModel
from replay.diagnosis.matching.frames import is_a_turn, turn_deg
from replay.diagnosis.matching.problem import GripperRange

_SAME_GOAL_RAD = 4e-5
_SAME_GOAL_SHARE = 0.05  # of the rotation to the goal, of which a step covers a quarter
_SURELY_NEW_RAD = 3e-3
_OFTEN = 0.2
_NO_TURN = np.array([1.0, 0, 0, 0])
_USUAL_CHANGE = 0.2  # of a gripper's command, in one action


def _each_vector(wxyz: Floats, values: Floats) -> Floats:
    vectors = np.split(values, values.shape[1] // 3, axis=1)
    return np.hstack([quaternions.rotate(wxyz, vector) for vector in vectors])


class ArmCommands:
    """Every table is `joined` over the probes' episodes."""

    def __init__(self, probes: Sequence[OscProbe], index: int, solved: Sequence[Floats]) -> None:
        self._probes, self._index, first = probes, index, probes[0]
        self._table = ColumnMatcher([probe.specimen for probe in probes])
        self.arm, self.count = first.layout.arms[index], len(first.places[index])
        self.solved = self._table.join(solved)  # metres and radians in the world, if compiled
        self._is_old = not first.specimen.episode.setup.action_releases[0].composite

    def _joined(self, of: Callable[[OscProbe], Floats]) -> Floats:
        return self._table.join([of(probe) for probe in self._probes])

    @cached_property
    def gripper(self) -> GripperRange:
        probe, change = self._probes[0], _USUAL_CHANGE
        if known := known_gripper(probe.layout.model, self.arm):
            per_action = known.change_per_physics_step * probe.simulator.physics_steps
            change = per_action if self._is_old else known.change_per_action
        closures = [probe.closures[self._index] for probe in self._probes]
        open_rows = [probe.specimen.is_open for probe in self._probes]
        return GripperRange(closed=1, open=-1, judge=FingerModel(closures, open_rows, change))

    def with_gripper(self, values: Floats) -> Floats:
        if not len(self.arm.fingers):
            return values
        signs = self._joined(lambda probe: probe.closing(self._index)[:, None])
        return np.hstack([values, np.where(np.isfinite(self.solved[:, :1]), signs, np.nan)])

    # The rest is for compiled controllers.

    @property
    def declared(self) -> Any:
        assert self._probes[0].declared is not None
        return self._probes[0].declared[self._index]

    @cached_property
    def frame_wxyz(self) -> Floats:
        return quaternions.from_matrix(self.declared["frame_to_world"][None])[0]

    @cached_property
    def limits(self) -> Floats:
        """(2, numbers), of a delta."""
        if self.declared["is_delta"]:
            return np.array(self.declared["input_range"][: self.count].T)
        return np.outer([-1.0, 1.0], np.ones(self.count))

    @cached_property
    def unit(self) -> Floats:
        """The metres or radians of a delta of 1."""
        return np.ptp(self.declared["output_range"][: self.count], axis=1) / np.ptp(
            self.limits, axis=0
        )

    def tool(self, frame: str = "eef_site") -> Poses:
        both = self._joined(lambda probe: np.hstack(probe.tool(self._index, frame)))
        return Poses(both[:, :3], both[:, 3:])

    def goals(self, is_in_world: bool, are_computed: bool = False) -> Floats:
        """A position and a quaternion: the controller's own, or as computed from its deltas."""
        goal_m, goal_wxyz = self.tool()
        goal_m = goal_m + self.solved[:, :3]
        if self.count == 6:
            moves = self._world_moves if are_computed else self.solved
            turns = quaternions.from_rotation_vector(moves[:, 3:])
            goal_wxyz = quaternions.multiply(turns, goal_wxyz)
        frame = Poses(self.declared["frame_position_m"], self.frame_wxyz)
        goals = Poses(goal_m, goal_wxyz)
        return np.hstack(goals if is_in_world else frame.inverse().then(goals))

    @cached_property
    def _world_moves(self) -> Floats:
        """Up to robosuite 1.4, a goal that stays as it was means a rotation of zero."""
        moves = self.solved.copy()
        if self.count == 6 and self._is_old:
            goals = self.goals(is_in_world=True)[:, 3:]
            changes_rad = quaternions.angle_between_rad(goals, np.roll(goals, 1, axis=0))
            stays = changes_rad < _SAME_GOAL_RAD + _SAME_GOAL_SHARE * np.linalg.norm(
                moves[:, 3:], axis=1
            )
            moves[stays, 3:] = 0
            # If the goal is often kept, a small change of it may be noise, and so is unknown.
            if stays.sum() > _OFTEN * np.isfinite(changes_rad).sum():
                moves[~stays & ~(changes_rad > _SURELY_NEW_RAD), 3:] = np.nan
        return moves

    def deltas(self, axes_wxyz: Floats | None = None) -> Floats:
        """As actions, along the declared axes or the given ones."""
        to_axes = quaternions.inverse(self.frame_wxyz if axes_wxyz is None else axes_wxyz)
        moves = _each_vector(to_axes, self._world_moves)
        middle = self.declared["output_range"][: self.count].mean(axis=1)
        return (moves - middle) / self.unit + self.limits.mean(axis=0)

    def to_declared_axes(self, names: tuple[str, ...]) -> list[Turn]:
        """From the world's."""
        back = quaternions.inverse(self.frame_wxyz)
        if not is_a_turn(back):
            return []
        return [Turn(columns=names, by_deg=tuple(turn_deg(back).tolist()))]

    def world_moves_of(self, actions: Floats, stated: Controller, probe: OscProbe) -> Floats:
        """Of one episode's actions, under a convention's controller, and not yet clipped."""
        is_in_world = stated.input_ref_frame == "world"
        axes = _NO_TURN if is_in_world else self.frame_wxyz
        if stated.input_type == "delta" or (self.declared["is_delta"] and not stated.input_type):
            return _each_vector(axes, actions * self.unit)
        tool, goals = probe.tool(self._index), _each_vector(axes, actions)
        origin_m = np.zeros(3) if is_in_world else self.declared["frame_position_m"]
        goals[:, :3] += origin_m - tool.position_m
        if self.count == 6:
            goal = quaternions.multiply(axes, quaternions.from_rotation_vector(actions[:, 3:]))
            goals[:, 3:] = quaternions.turn_between_rad(tool.rotation_wxyz, goal)
        return goals
