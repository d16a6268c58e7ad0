"""robosuite's stored actions beside the implied commands: as deltas, and as absolute poses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from replay.conventions.corrections import AnyCorrection, FromTool
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, best, combined, single
from replay.diagnosis.implied.columns import ANGLE_UNITS, LENGTH_UNITS, ColumnMatcher
from replay.diagnosis.implied.robosuite.arm_commands import ArmCommands
from replay.diagnosis.implied.robosuite.command_solver import OscProbe
from replay.diagnosis.implied.robosuite.euler_angles import euler_readings
from replay.diagnosis.matching.affine import median_of
from replay.diagnosis.matching.faults import order_faults
from replay.diagnosis.matching.orders import Order, usual_orders
from replay.diagnosis.matching.orientations import RotationView, explain_rotations
from replay.diagnosis.matching.problem import Block, Cell, Form, Ruler, View, shifted
from replay.diagnosis.matching.vectors import Match, explain

_FLOOR = np.repeat([1e-5, 5e-5], 3)  # metres, then radians
_STOCK_FLOOR = 1e-4
_ROUGH_FLOOR = 0.5  # for values that are only guessed
_FITTED_FLOORS = 2.4  # a factor for commands that come from one map fitted to all steps
_NEAR_GOAL_M, _FOLLOWING = 0.06, 0.6

OfArm = Callable[[ArmCommands], Floats]


class ActionViews:
    def __init__(self, probes: Sequence[OscProbe], is_fitted: bool = False) -> None:
        self._probe, specimen = probes[0], probes[0].specimen
        solved = [probe.commands(0 if is_fitted else 8) for probe in probes]
        self.arms = [
            ArmCommands(probes, index, own) for index, own in enumerate(zip(*solved, strict=True))
        ]
        self._table = ColumnMatcher([probe.specimen for probe in probes], ACTIONS)
        self.column = specimen.convention.columns.actions
        self._each, rest = divmod(specimen.episode.actions.shape[1], len(self.arms))
        self._has_gripper = bool(len(self.arms[0].arm.fingers))
        self._gripper_width = 1 if self._has_gripper else 0
        self.turn_width = -1 if rest else self._each - 3 - self._gripper_width
        self._floor = _FLOOR[: self.arms[0].count] * (_FITTED_FLOORS if is_fitted else 1)

    def _implied(self, of_arm: OfArm) -> Floats:
        return np.hstack([arm.with_gripper(of_arm(arm)) for arm in self.arms])

    def _view(
        self, blocks_of: Callable[[ArmCommands], list[Block]], of_arm: OfArm, floor: Floats
    ) -> View:
        """Each arm's blocks count from its place 0. Its gripper is last, whatever is between."""
        blocks: list[Block] = []
        cells: list[Cell] = []
        grippers = {}
        for index, arm in enumerate(self.arms):
            blocks += [
                b._replace(places=[len(cells) + p for p in b.places]) for b in blocks_of(arm)
            ]
            cells += [(self.column, index * self._each + place) for place in range(len(floor))]
            if self._has_gripper:
                grippers[len(cells)] = arm.gripper
                blocks.append(Block("gripper", arm.arm.name, [len(cells)]))
                cells.append((self.column, (index + 1) * self._each - 1))
        floors = np.tile([*floor, *[_ROUGH_FLOOR] * self._gripper_width], len(self.arms))
        stored, implied = self._table.stored(cells), self._implied(of_arm)
        return View(
            ACTIONS,
            cells,
            blocks,
            stored,
            implied,
            floors,
            grippers=grippers,
            shifts=self._table.shifts,
        )

    def as_they_are(self) -> list[Explanation]:
        """For a controller that is not compiled."""
        count, simulator = self.arms[0].count, self._probe.simulator
        if self._each != count + self._gripper_width:
            return []
        view = self._view(
            lambda arm: [Block("joints", arm.arm.name, list(range(count)), ANGLE_UNITS)],
            lambda arm: arm.solved,
            np.full(count, _STOCK_FLOOR),
        )
        limits = np.array([simulator.action_low, simulator.action_high])
        return explain(
            replace(view, implied=np.clip(view.implied, *limits), limits=limits)
        ).explanations

    def _delta_view(self, count: int) -> View:
        first = self.arms[0]
        floor = (self._floor / first.unit)[:count]
        view = self._view(
            lambda arm: _delta_blocks(arm)[: count // 3], lambda arm: arm.deltas()[:, :count], floor
        )
        limits = np.pad(
            first.limits[:, :count], ((0, 0), (0, self._gripper_width)), constant_values=np.nan
        )
        return replace(view, limits=np.tile(limits, len(self.arms)))

    def as_deltas(self) -> list[Explanation]:
        if self.turn_width <= 3:
            view = self._delta_view(self.arms[0].count)
            forms = [*self._in_tool_axes(view), *self._as_euler_angles(view)]
            match = explain(replace(view, forms=forms))
            return best([*match.explanations, *self._as_turned_euler_angles(view, match)])

        def turns(arm: ArmCommands, view: RotationView) -> list[Explanation]:
            deltas, options = arm.deltas()[:, 3:], []
            for unit in (float(arm.unit[3]), 1.0):
                wxyz = quaternions.from_rotation_vector(unit * deltas)
                options += explain_rotations(
                    replace(view, implied_wxyz=wxyz, rad_per_unit=unit, is_pose=False)
                )
            return best(options)

        return self._apart(self._delta_view(3), turns)

    def as_poses(self, is_in_world: bool, are_computed: bool = False) -> list[Explanation]:
        def turns(arm: ArmCommands, view: RotationView) -> list[Explanation]:
            return explain_rotations(
                replace(view, implied_wxyz=arm.goals(is_in_world, are_computed)[:, 3:])
            )

        view = self._view(
            lambda arm: [Block("position", arm.arm.name, [0, 1, 2], LENGTH_UNITS)],
            lambda arm: arm.goals(is_in_world)[:, :3],
            self._floor[:3],
        )
        return self._apart(view, turns)

    def order_of_poses(self) -> Explanation:
        """Positions and rotations are matched apart, so no fit finds one in the other's places."""
        if self.turn_width != 3:
            return Explanation()
        view = self._view(
            _delta_blocks, lambda arm: arm.goals(False)[:, :6], np.full(6, _ROUGH_FLOOR)
        )
        points = [
            place
            for block in view.blocks
            if block.kind == "position_delta"
            for place in block.places
        ]
        usual, unmoved = usual_orders(view.blocks), tuple(range(len(view.cells)))

        def miss_m(order: Order) -> float:
            misses_m = (view.stored[:, order] - view.implied)[:, points]
            return float(median_of(np.abs(misses_m)).max())

        order = min(usual, key=miss_m)
        is_clear = miss_m(order) < _NEAR_GOAL_M < miss_m(unmoved) / 2
        # Zero deltas and a gripper's 1 can also lie near the tool, but they do not move with it.
        goals_m = view.implied[:, points]
        misses_m, moved_m = (
            median_of(np.abs(own - median_of(own))).sum()
            for own in (view.stored[:, order][:, points] - goals_m, goals_m)
        )
        is_clear &= bool(misses_m < _FOLLOWING * moved_m)
        return Explanation(order_faults(view, order, usual) if is_clear else ())

    def _apart(
        self, positions: View, turns: Callable[[ArmCommands, RotationView], list[Explanation]]
    ) -> list[Explanation]:
        """Positions and grippers, and then each rotation, from the right: its width may change."""
        match = explain(positions)
        options = [match.explanations]
        if not self.turn_width:
            return combined(options)
        for index, arm in reversed(list(enumerate(self.arms))):
            cells = [(self.column, index * self._each + 3 + own) for own in range(self.turn_width)]
            stored, floor_rad = self._table.stored(cells), float(self._floor[-1])
            view = RotationView(
                ACTIONS, [cells], "axis_angle", stored, stored, floor_rad, [match.shift]
            )
            options.append(turns(arm, view))
        return combined(options)

    def _in_tool_axes(self, view: View) -> Iterator[Form]:
        for frame, whose in (("eef", "hand"), ("eef_site", "grip site")):
            corrections: list[AnyCorrection] = []
            parts = []
            for arm in self.arms:
                name, axes = arm.arm.name, arm.tool(frame).rotation_wxyz
                parts.append(arm.with_gripper(arm.deltas(axes)))
                vectors = [b for b in view.blocks if b.owner == name and b.kind != "gripper"]
                names = tuple(view.names(block.places)[0] for block in vectors)
                corrections.append(
                    FromTool(do="from_tool_axes", columns=names, tool=f"{name}_{frame}")
                )
                corrections += arm.to_declared_axes(names)
            words, cure = f"along the axes of the {whose}", "brought into the declared frame"
            yield Form.fixed(
                np.hstack(parts), Fault("frame", ACTIONS, words, cure, tuple(corrections))
            )

    def _as_euler_angles(self, view: View) -> Iterator[Form]:
        deltas = self._implied(lambda arm: arm.deltas())
        for angles in euler_readings(view, float(self.arms[0].unit[-1])):
            yield angles.as_form(deltas)

    def _as_turned_euler_angles(self, view: View, match: Match) -> list[Explanation]:
        """A converter changes the frame first, and a turn of Euler angles does not undo that."""
        linear, kinds = match.linear, match.explanations[0].kinds
        if linear is None or not linear.turns or "column_order" in kinds:
            return []
        ruler = replace(Ruler.on(view.implied[view.rows], view.floor), limits=view.limits)

        def misfit(stored: Floats) -> float:
            return ruler.total(linear(shifted(stored, match.shift)[view.rows]))

        costs = {
            own: misfit(own.decoded(view.stored)) + own.fault.price
            for own in euler_readings(view, float(self.arms[0].unit[-1]))
        }
        if not costs or min(costs.values()) > misfit(view.stored):
            return []
        angles = min(costs, key=costs.__getitem__)
        decoded = replace(view, stored=angles.decoded(view.stored), shifts=[match.shift])
        return [single(angles.fault) + own for own in explain(decoded).explanations]


def _delta_blocks(arm: ArmCommands) -> list[Block]:
    metres, radians = arm.unit[[0, -1]]
    lengths = {1e-3: "millimetres", 1e-2: "centimetres"}
    lengths |= {factor / metres: name for factor, name in (lengths | {1.0: "metres"}).items()}
    angles = {np.pi / 180: "degrees", np.pi / 180 / radians: "degrees", 1 / radians: "radians"}
    return [
        Block("position_delta", arm.arm.name, [0, 1, 2], lengths),
        Block("rotation_delta", arm.arm.name, [3, 4, 5], angles),
    ]
