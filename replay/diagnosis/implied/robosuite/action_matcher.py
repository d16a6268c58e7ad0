"""The matching of robosuite's stored actions with the implied commands, as deltas and as poses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from replay.conventions.columns import split_slice
from replay.conventions.corrections import AnyCorrection, FromTool
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, best, combined, single
from replay.diagnosis.implied.columns import ANGLE_UNITS, LENGTH_UNITS, ColumnMatcher
from replay.diagnosis.implied.robosuite.arm_commands import ArmCommands
from replay.diagnosis.implied.robosuite.command_solver import CommandSolver
from replay.diagnosis.implied.robosuite.euler_angles import euler_encodings
from replay.diagnosis.matching.affine import median_of
from replay.diagnosis.matching.faults import order_faults
from replay.diagnosis.matching.orders import Order, usual_orders
from replay.diagnosis.matching.orientations import RotationProblem, explain_rotations
from replay.diagnosis.matching.problem import (
    Block,
    Cell,
    MatchProblem,
    MisfitMetric,
    StoredForm,
    shifted,
)
from replay.diagnosis.matching.vectors import Match, explain

_FLOOR = np.repeat([1e-5, 5e-5], 3)  # metres, then radians
_STOCK_FLOOR = 1e-4
_GUESS_FLOOR = 0.5  # for values that are only guessed
_FITTED_FLOOR_FACTOR = 2.4  # a factor for commands that come from one map fitted to all steps
_NEAR_GOAL_M, _FOLLOWING_SHARE = 0.06, 0.6

OfArm = Callable[[ArmCommands], Floats]


class ActionMatcher:
    """Explains the stored actions by the commands that were solved from the log."""

    def __init__(self, solvers: Sequence[CommandSolver], is_fitted: bool = False) -> None:
        self._solver, episode = solvers[0], solvers[0].episode
        solved = [solver.commands(0 if is_fitted else 8) for solver in solvers]
        self.arms = [
            ArmCommands(solvers, index, commands)
            for index, commands in enumerate(zip(*solved, strict=True))
        ]
        self._columns = ColumnMatcher([solver.episode for solver in solvers], ACTIONS)
        self.column = episode.convention.columns.actions
        # The stored index of each of the controller's numbers.
        spans = [split_slice(name)[1] for name in episode.convention.columns.action_parts]
        self.indices = [index for span in spans if span for index in range(span.start, span.stop)]
        self.indices = self.indices or list(range(episode.decoded.actions.shape[1]))
        self._arm_width, rest = divmod(episode.decoded.actions.shape[1], len(self.arms))
        self._has_gripper = bool(len(self.arms[0].arm.fingers))
        self._gripper_width = 1 if self._has_gripper else 0
        self.rotation_width = -1 if rest else self._arm_width - 3 - self._gripper_width
        self._floor = _FLOOR[: self.arms[0].count] * (_FITTED_FLOOR_FACTOR if is_fitted else 1)

    def _cell(self, arm: int, dim: int) -> Cell:
        return self.column, self.indices[arm * self._arm_width + dim]

    def _implied(self, of_arm: OfArm) -> Floats:
        return np.hstack([arm.with_gripper(of_arm(arm)) for arm in self.arms])

    def _problem(
        self, blocks_of: Callable[[ArmCommands], list[Block]], of_arm: OfArm, floor: Floats
    ) -> MatchProblem:
        """Return a matching problem for the first `len(floor)` dims of each arm, and its gripper.

        `blocks_of` counts dims from the arm's first. The gripper is always the arm's last dim.
        """
        blocks: list[Block] = []
        cells: list[Cell] = []
        grippers = {}
        for index, arm in enumerate(self.arms):
            blocks += [
                b._replace(dims=[len(cells) + dim for dim in b.dims]) for b in blocks_of(arm)
            ]
            cells += [self._cell(index, dim) for dim in range(len(floor))]
            if self._has_gripper:
                grippers[len(cells)] = arm.gripper
                blocks.append(Block("gripper", arm.arm.name, [len(cells)]))
                cells.append(self._cell(index, self._arm_width - 1))
        floors = np.tile([*floor, *[_GUESS_FLOOR] * self._gripper_width], len(self.arms))
        stored, implied = self._columns.stored(cells), self._implied(of_arm)
        return MatchProblem(
            ACTIONS,
            cells,
            blocks,
            stored,
            implied,
            floors,
            grippers=grippers,
            shifts=self._columns.shifts,
        )

    def as_raw_actions(self) -> list[Explanation]:
        """Explain the actions of a controller that is not compiled."""
        count, simulator = self.arms[0].count, self._solver.simulator
        if self._arm_width != count + self._gripper_width:
            return []
        problem = self._problem(
            lambda arm: [Block("joints", arm.arm.name, list(range(count)), ANGLE_UNITS)],
            lambda arm: arm.solved,
            np.full(count, _STOCK_FLOOR),
        )
        limits = np.array([simulator.action_low, simulator.action_high])
        return explain(
            replace(problem, implied=np.clip(problem.implied, *limits), limits=limits)
        ).explanations

    def _delta_problem(self, count: int) -> MatchProblem:
        first = self.arms[0]
        floor = (self._floor / first.unit)[:count]
        problem = self._problem(
            lambda arm: _delta_blocks(arm)[: count // 3], lambda arm: arm.deltas()[:, :count], floor
        )
        limits = np.pad(
            first.limits[:, :count], ((0, 0), (0, self._gripper_width)), constant_values=np.nan
        )
        return replace(problem, limits=np.tile(limits, len(self.arms)))

    def as_deltas(self) -> list[Explanation]:
        """Explain the actions as deltas of the tool's pose."""
        if self.rotation_width <= 3:
            problem = self._delta_problem(self.arms[0].count)
            forms = [*self._in_tool_axes(problem), *self._as_euler_angles(problem)]
            match = explain(replace(problem, forms=forms))
            return best([*match.explanations, *self._as_rotated_euler_angles(problem, match)])

        def explain_rotation(arm: ArmCommands, problem: RotationProblem) -> list[Explanation]:
            deltas, options = arm.deltas()[:, 3:], []
            for unit in (float(arm.unit[3]), 1.0):
                wxyz = quaternions.from_rotation_vector(unit * deltas)
                options += explain_rotations(
                    replace(problem, implied_wxyz=wxyz, rad_per_unit=unit, is_pose=False)
                )
            return best(options)

        return self._match_separately(self._delta_problem(3), explain_rotation)

    def as_poses(self, is_in_world: bool, are_computed: bool = False) -> list[Explanation]:
        """Explain the actions as absolute poses, in the world or in the controller's frame."""

        def explain_rotation(arm: ArmCommands, problem: RotationProblem) -> list[Explanation]:
            return explain_rotations(
                replace(problem, implied_wxyz=arm.goals(is_in_world, are_computed)[:, 3:])
            )

        problem = self._problem(
            lambda arm: [Block("position", arm.arm.name, [0, 1, 2], LENGTH_UNITS)],
            lambda arm: arm.goals(is_in_world)[:, :3],
            self._floor[:3],
        )
        return self._match_separately(problem, explain_rotation)

    def order_of_poses(self) -> Explanation:
        """Return a reordering if the absolute positions are clearly stored in other dims.

        Positions and rotations are matched separately, so no later fit would find this.
        """
        if self.rotation_width != 3:
            return Explanation()
        problem = self._problem(
            _delta_blocks, lambda arm: arm.goals(False)[:, :6], np.full(6, _GUESS_FLOOR)
        )
        points = [
            dim for block in problem.blocks if block.kind == "position_delta" for dim in block.dims
        ]
        usual, unmoved = usual_orders(problem.blocks), tuple(range(len(problem.cells)))

        def error_m(order: Order) -> float:
            errors_m = (problem.stored[:, order] - problem.implied)[:, points]
            return float(median_of(np.abs(errors_m)).max())

        order = min(usual, key=error_m)
        is_clear = error_m(order) < _NEAR_GOAL_M < error_m(unmoved) / 2
        # Zero deltas and a gripper's 1 can also lie near the tool, but they do not move with it.
        goals_m = problem.implied[:, points]
        errors_m, moved_m = (
            median_of(np.abs(values - median_of(values))).sum()
            for values in (problem.stored[:, order][:, points] - goals_m, goals_m)
        )
        is_clear &= bool(errors_m < _FOLLOWING_SHARE * moved_m)
        return Explanation(order_faults(problem, order, usual) if is_clear else ())

    def _match_separately(
        self,
        positions: MatchProblem,
        explain_rotation: Callable[[ArmCommands, RotationProblem], list[Explanation]],
    ) -> list[Explanation]:
        """Match the positions and the grippers, and then each arm's rotation.

        The last arm comes first, since converting a rotation can change its width.
        """
        match = explain(positions)
        options = [match.explanations]
        if not self.rotation_width:
            return combined(options)
        for index, arm in reversed(list(enumerate(self.arms))):
            cells = [self._cell(index, 3 + offset) for offset in range(self.rotation_width)]
            stored, floor_rad = self._columns.stored(cells), float(self._floor[-1])
            problem = RotationProblem(
                ACTIONS, [cells], "axis_angle", stored, stored, floor_rad, [match.shift]
            )
            options.append(explain_rotation(arm, problem))
        return combined(options)

    def _in_tool_axes(self, problem: MatchProblem) -> Iterator[StoredForm]:
        """Yield the forms in which deltas are given along the axes of the hand or the grip site."""
        for frame, whose in (("eef", "hand"), ("eef_site", "grip site")):
            corrections: list[AnyCorrection] = []
            parts = []
            for arm in self.arms:
                name, axes = arm.arm.name, arm.tool(frame).rotation_wxyz
                parts.append(arm.with_gripper(arm.deltas(axes)))
                vectors = [b for b in problem.blocks if b.owner == name and b.kind != "gripper"]
                names = tuple(problem.names(block.dims)[0] for block in vectors)
                corrections.append(
                    FromTool(do="from_tool_axes", columns=names, tool=f"{name}_{frame}")
                )
                corrections += arm.to_declared_axes(names)
            description, fix = f"along the axes of the {whose}", "brought into the declared frame"
            yield StoredForm.fixed(
                np.hstack(parts), Fault("frame", ACTIONS, description, fix, tuple(corrections))
            )

    def _as_euler_angles(self, problem: MatchProblem) -> Iterator[StoredForm]:
        deltas = self._implied(lambda arm: arm.deltas())
        for angles in euler_encodings(problem, float(self.arms[0].unit[-1])):
            yield angles.as_form(deltas)

    def _as_rotated_euler_angles(self, problem: MatchProblem, match: Match) -> list[Explanation]:
        """Explain the actions as Euler angles in another frame.

        A converter changes the frame before it encodes, so the angles have to be decoded before the
        rotation between the frames is fitted.
        """
        affine, kinds = match.affine, match.explanations[0].kinds
        if affine is None or not affine.rotations or "column_order" in kinds:
            return []
        metric = replace(
            MisfitMetric.on(problem.implied[problem.rows], problem.floor), limits=problem.limits
        )

        def misfit(stored: Floats) -> float:
            return metric.total(affine(shifted(stored, match.shift)[problem.rows]))

        costs = {
            euler: misfit(euler.decoded(problem.stored)) + euler.fault.penalty
            for euler in euler_encodings(problem, float(self.arms[0].unit[-1]))
        }
        if not costs or min(costs.values()) > misfit(problem.stored):
            return []
        angles = min(costs, key=costs.__getitem__)
        decoded = replace(problem, stored=angles.decoded(problem.stored), shifts=[match.shift])
        return [single(angles.fault) + explanation for explanation in explain(decoded).explanations]


def _delta_blocks(arm: ArmCommands) -> list[Block]:
    metres, radians = arm.unit[[0, -1]]
    lengths = {1e-3: "millimetres", 1e-2: "centimetres"}
    lengths |= {factor / metres: name for factor, name in (lengths | {1.0: "metres"}).items()}
    angles = {np.pi / 180: "degrees", np.pi / 180 / radians: "degrees", 1 / radians: "radians"}
    return [
        Block("position_delta", arm.arm.name, [0, 1, 2], lengths),
        Block("rotation_delta", arm.arm.name, [3, 4, 5], angles),
    ]
