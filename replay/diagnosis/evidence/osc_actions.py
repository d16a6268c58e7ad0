"""Faults in robosuite's actions, by the commands that the log implies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from replay import quaternions
from replay.arrays import Floats
from replay.conventions import rotations
from replay.conventions.corrections import AnyCorrection, FromTool, Reencode, Rescale, Turn
from replay.diagnosis.evidence.columns import ANGLE_UNITS, LENGTH_UNITS, Columns
from replay.diagnosis.evidence.finger_model import FingerModel
from replay.diagnosis.evidence.osc_dynamics import fit_dynamics
from replay.diagnosis.evidence.osc_probe import OscProbe
from replay.diagnosis.evidence.specimen import Specimen
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, best, combined, single
from replay.diagnosis.matching.frames import is_a_turn, turn_deg
from replay.diagnosis.matching.numbers import explain
from replay.diagnosis.matching.turns import (
    RotationView,
    encoding_price,
    encoding_words,
    explain_rotations,
)
from replay.diagnosis.matching.view import Block, Form, Gripper, View, names_of
from replay.sim.robosuite.base import known_gripper

_STEPS = 84  # in all, of which the commands are solved
_FLOOR_M, _FLOOR_RAD = 2e-6, 2e-5
_SAME_GOAL_RAD = 4e-5
_ROUGH = 0.5  # the floor of what is only a guess
_EXPLAINED = 0.25  # misfit for each row, under which no other layout is tried


def action_explanations(specimens: Sequence[Specimen]) -> list[Explanation]:
    probes = [OscProbe(specimen, _STEPS // len(specimens)) for specimen in specimens]
    dynamics = fit_dynamics(probes)
    actions = _Actions(probes)
    explanations = actions.explanations()
    if explanations and probes[0].is_compiled and actions.is_roughly_explained(explanations[0]):
        # Saturated motors hide part of each action. From a rough answer, all steps together tell.
        for probe in probes:
            probe.restart(actions.world_moves_under(explanations[0], probe))
        explanations = _Actions(probes, iterations=2).explanations()
    return [dynamics + explanation for explanation in explanations]


class _Actions:
    def __init__(self, probes: Sequence[OscProbe], iterations: int = 8) -> None:
        first = self._probe = probes[0]
        self._probes, self._table = probes, Columns([probe.specimen for probe in probes], ACTIONS)
        self._column = first.specimen.convention.columns.actions
        self._arms = range(len(first.layout.arms))
        self._names = [arm.name for arm in first.layout.arms]
        self._stored_width = first.specimen.episode.actions.shape[1]
        commands = [probe.commands(iterations) for probe in probes]
        self._commands = [self._table.join([own[arm] for own in commands]) for arm in self._arms]
        self._has_gripper = bool(len(first.layout.arms[0].fingers))
        self._grippers = [self._gripper(arm) for arm in self._arms]

    def _joined(self, of: Callable[[OscProbe], Floats]) -> Floats:
        return self._table.join([of(probe) for probe in self._probes])

    def _gripper(self, arm: int) -> Gripper:
        probe = self._probe
        known = known_gripper(probe.layout.model, probe.layout.arms[arm])
        change = 0.2
        if known is not None:
            is_new = probe.specimen.episode.setup.action_eras[0].composite
            per_action = known.change_per_physics_step * probe.simulator.physics_steps
            change = known.change_per_action if is_new else per_action
        closures, rows = zip(
            *((p.closures[arm], p.specimen.is_open) for p in self._probes), strict=True
        )
        return Gripper(closed=1, open=-1, judge=FingerModel(closures, rows, change))

    def explanations(self) -> list[Explanation]:
        probe = self._probe
        if probe.declared is None:
            return (
                explain(self._stock_view()).explanations
                if self._stored_width == probe.width
                else []
            )
        each, rest = divmod(self._stored_width, len(self._arms))
        turn_width = each - 3 - self._has_gripper
        if rest or (turn_width not in (3, 4, 6, 9) if len(probe.places[0]) == 6 else turn_width):
            return []
        was_delta = bool(probe.declared["is_delta"][0])
        options = self._whole() if turn_width <= 3 else self._apart(turn_width, self._deltas, False)
        if not was_delta:
            options = [
                own + single(_mode("deltas", "absolute poses", input_type="delta"))
                for own in options
            ]
        options += [twin for own in options[:1] if (twin := self._as_output_limits(own))]
        known_rows = sum(np.isfinite(own[:, 0]).sum() for own in self._commands)
        if not was_delta or min(own.misfit for own in options) > _EXPLAINED * known_rows:
            options += self._absolute(turn_width, was_delta)
        return best(options)

    def is_roughly_explained(self, explanation: Explanation) -> bool:
        """Whether its actions are near the implied ones, and not on them."""
        implied, own = [], []
        for arm in self._arms:
            implied.append(self._commands[arm] / self._unit(arm)[: self._commands[arm].shape[1]])
            moves = self._joined(lambda probe, arm=arm: self.world_moves_under(explanation, probe)[arm])  # type: ignore[misc]
            own.append(moves / self._unit(arm)[: moves.shape[1]])
        sizes = np.linalg.norm(np.vstack(implied), axis=1)
        misses = np.linalg.norm(np.vstack(own) - np.vstack(implied), axis=1)
        shares = (misses / (sizes + 1e-9))[(sizes > 0.2) & np.isfinite(misses)]
        return bool(len(shares) and 1e-3 < np.quantile(shares, 0.3) < 0.7)

    def world_moves_under(self, explanation: Explanation, probe: OscProbe) -> list[Floats]:
        """By arm and row, in metres and radians."""
        specimen, rows = probe.specimen, probe.log.rows
        reading, entry = specimen.bench.reading_for(specimen.corrected_by + explanation), specimen.case.entry
        sheet = reading.sheet(entry, entry.source.read(entry.index))
        actions = sheet.read([self._column])[specimen.first_row :][:rows]
        actions, controller = np.pad(actions, ((0, rows - len(actions)), (0, 0))), reading.changes.controller
        moves = []
        for arm, places in enumerate(probe.places):
            record, own, count = self._record(arm), actions[:, places], len(places)
            is_in_world = controller.input_ref_frame == "world"
            axes = np.array([1.0, 0, 0, 0]) if is_in_world else self._frame_wxyz(arm)
            if controller.input_type == "delta" or (record["is_delta"] and not controller.input_type):
                own = np.clip(own, *(1.3 * self._input_range(arm)[:count].T)) * self._unit(arm)[:count]
                moves.append(np.hstack([quaternions.rotate(axes, v) for v in np.split(own, count // 3, 1)]))
                continue
            tool, origin_m = probe.tool(arm), record["frame_position_m"] * (not is_in_world)
            parts = [origin_m + quaternions.rotate(axes, own[:, :3]) - tool.position_m]
            if count == 6:
                goal = quaternions.multiply(axes, quaternions.from_rotation_vector(own[:, 3:]))
                parts.append(quaternions.turn_between_rad(tool.rotation_wxyz, goal))
            moves.append(np.hstack(parts))
        return moves

    # What the log implies, by arm.

    def _record(self, arm: int) -> Any:
        assert self._probe.declared is not None
        return self._probe.declared[arm]

    def _frame_wxyz(self, arm: int) -> Floats:
        return quaternions.from_matrix(self._record(arm)["frame_to_world"][None])[0]

    def _tool_wxyz(self, arm: int, frame: str = "eef_site") -> Floats:
        return self._joined(lambda probe: probe.tool(arm, frame).rotation_wxyz)

    def _input_range(self, arm: int) -> Floats:
        record = self._record(arm)
        return record["input_range"] if record["is_delta"] else np.tile([-1.0, 1.0], (6, 1))

    def _unit(self, arm: int) -> Floats:
        """The metres or radians of an action of 1, for each of its six numbers."""
        ranges = self._record(arm)["output_range"], self._input_range(arm)
        return np.diff(ranges[0])[:, 0] / np.maximum(np.diff(ranges[1])[:, 0], 1e-9)

    def _goals_wxyz(self, arm: int) -> Floats:
        turns = quaternions.from_rotation_vector(self._commands[arm][:, 3:])
        return quaternions.multiply(turns, self._tool_wxyz(arm))

    def _world_moves(self, arm: int) -> Floats:
        """Up to robosuite 1.4, a goal that stays as it was means a rotation of zero."""
        moves = self._commands[arm].copy()
        if moves.shape[1] == 6 and not self._probe.specimen.episode.setup.action_eras[0].composite:
            goals = self._goals_wxyz(arm)
            changes_rad = quaternions.angle_between_rad(goals, np.roll(goals, 1, axis=0))
            stays = changes_rad < _SAME_GOAL_RAD
            moves[stays, 3:] = 0
            if stays.sum() > 0.2 * np.isfinite(changes_rad).sum():  # so may any first in a window
                moves[np.isnan(changes_rad), 3:] = np.nan
        return moves

    def _deltas(self, arm: int, axes_wxyz: Floats | None = None) -> Floats:
        """As actions, along the declared axes or the given ones."""
        to_axes = quaternions.inverse(self._frame_wxyz(arm) if axes_wxyz is None else axes_wxyz)
        moves = self._world_moves(arm)
        count = moves.shape[1]
        turned = np.hstack([quaternions.rotate(to_axes, v) for v in np.split(moves, count // 3, 1)])
        middles = (
            self._record(arm)["output_range"].mean(axis=1),
            self._input_range(arm).mean(axis=1),
        )
        return (turned - middles[0][:count]) / self._unit(arm)[:count] + middles[1][:count]

    def _is_clipped(self, arm: int) -> Any:
        deltas = self._deltas(arm)
        limits = self._input_range(arm)[: deltas.shape[1]]
        return (np.abs(deltas[..., None] - limits) < 1e-3).any(axis=2)

    def _unclipped(self, arm: int, values: Floats) -> Floats:
        """A vector with one clipped number is not known in any other form."""
        is_clipped = self._is_clipped(arm).reshape(len(values), -1, 3).any(axis=2)
        return np.where(np.repeat(is_clipped, 3, axis=1), np.nan, values)

    def _with_grippers(self, of_arm: Callable[[int], Floats]) -> Floats:
        parts = []
        for arm in self._arms:
            parts.append(of_arm(arm))
            if self._has_gripper:
                signs = self._joined(lambda probe, arm=arm: probe.closing(arm)[:, None])  # type: ignore[misc]
                parts.append(np.where(np.isfinite(self._commands[arm][:, :1]), signs, np.nan))
        return np.hstack(parts)

    # The views.

    def _view(
        self, vectors: list[list[Block]], implied: Floats, floors: list[Floats], skipped: int = 0
    ) -> View:
        """`vectors` has each arm's blocks, from its place 0. `skipped` places follow them."""
        blocks, cells, grippers, floor = [], [], {}, []
        each = self._stored_width // len(self._arms)
        for arm, own in zip(self._arms, vectors, strict=True):
            count, first = sum(len(block.places) for block in own), len(cells)
            blocks += [block._replace(places=[first + p for p in block.places]) for block in own]
            cells += [(self._column, arm * each + place) for place in range(count)]
            floor += list(floors[arm])
            if self._has_gripper:
                grippers[len(cells)] = self._grippers[arm]
                blocks.append(Block("gripper", self._names[arm], [len(cells)]))
                cells.append((self._column, arm * each + count + skipped))
                floor.append(_ROUGH)
        stored = self._table.stored(cells)
        return View(ACTIONS, cells, blocks, stored, implied, np.array(floor), grippers=grippers)

    def _stock_view(self) -> View:
        count, simulator = len(self._probe.places[0]), self._probe.simulator
        vectors = [[Block("joints", name, list(range(count)), ANGLE_UNITS)] for name in self._names]
        implied = self._with_grippers(self._commands.__getitem__)
        limits = np.array([simulator.action_low, simulator.action_high])
        view = self._view(vectors, np.clip(implied, *limits), [np.full(count, 1e-4)] * len(vectors))
        return replace(view, limits=limits)

    def _delta_blocks(self, arm: int) -> list[Block]:
        metres, radians = self._unit(arm)[[0, 3]]
        lengths = {f: name for f, name in LENGTH_UNITS.items() if f < 1 and name != "inches"}
        lengths |= {f / metres: name for f, name in (lengths | {1.0: "metres"}).items()}
        blocks = [Block("move", self._names[arm], [0, 1, 2], lengths)]
        if len(self._probe.places[0]) == 6:
            angles = {
                np.pi / 180: "degrees",
                np.pi / 180 / radians: "degrees",
                1 / radians: "radians",
            }
            blocks.append(Block("turn", self._names[arm], [3, 4, 5], angles))
        return blocks

    def _floor(self, arm: int) -> Floats:
        count = len(self._probe.places[0])
        return np.repeat([_FLOOR_M, _FLOOR_RAD], 3)[:count] / self._unit(arm)[:count]

    def _limits(self, count: int) -> Floats:
        ends = [[(-np.inf, np.inf)]] * self._has_gripper
        return np.vstack(
            [own for arm in self._arms for own in (self._input_range(arm)[:count], *ends)]
        ).T

    def _whole(self) -> list[Explanation]:
        vectors, floors = zip(
            *((self._delta_blocks(a), self._floor(a)) for a in self._arms), strict=True
        )
        view = self._view(list(vectors), self._with_grippers(self._deltas), list(floors))
        forms = [*self._in_tool_axes(view), *self._as_euler_angles(view)]
        limits = self._limits(len(self._probe.places[0]))
        return explain(replace(view, limits=limits, forms=forms)).explanations

    def _to_declared_axes(self, arm: int, names: tuple[str, ...]) -> list[AnyCorrection]:
        back = quaternions.inverse(self._frame_wxyz(arm))
        by_deg = tuple(turn_deg(back).tolist())
        return [Turn(columns=names, by_deg=by_deg)] if is_a_turn(back) else []

    def _in_tool_axes(self, view: View) -> Iterator[Form]:
        for frame, whose in (("eef", "hand"), ("eef_site", "grip site")):
            implied = self._with_grippers(
                lambda arm, frame=frame: self._unclipped(
                    arm, self._deltas(arm, self._tool_wxyz(arm, frame))
                )  # type: ignore[misc]
            )
            corrections: list[AnyCorrection] = []
            for arm, name in enumerate(self._names):
                own = [b for b in view.blocks if b.owner == name and b.kind != "gripper"]
                names = tuple(view.names(block.places)[0] for block in own)
                corrections.append(
                    FromTool(do="from_tool_axes", columns=names, tool=f"{name}_{frame}")
                )
                corrections += self._to_declared_axes(arm, names)
            words, cure = f"along the axes of the {whose}", "brought into the declared frame"
            yield Form.fixed(implied, Fault("frame", ACTIONS, words, cure, tuple(corrections)))

    def _as_euler_angles(self, view: View) -> Iterator[Form]:
        turns = [block.places for block in view.blocks if block.kind == "turn"]
        names, radians = tuple(view.names(places)[0] for places in turns), float(self._unit(0)[3])
        eulers = [name for name in rotations.ENCODINGS if name.startswith("euler")] if turns else []
        deltas = self._with_grippers(lambda arm: self._unclipped(arm, self._deltas(arm)))
        # Converted as radians and scaled back, as they stand, or left in radians.
        for encoding, (before, after) in product(
            eulers, ((radians, radians), (1, 1), (1, radians))
        ):
            implied = deltas.copy()
            for places in turns:
                rows = np.isfinite(deltas[:, places]).all(axis=1)
                wxyz = quaternions.from_rotation_vector(after * deltas[rows][:, places])
                implied[np.ix_(rows, places)] = rotations.encode(wxyz, encoding) / before
            corrections: list[AnyCorrection] = [
                Reencode(columns=names, stored_as=encoding, to="axis_angle")
            ]
            corrections[:0] = [Rescale(columns=names, scale=before)] * (before != 1)
            corrections += [Rescale(columns=names, scale=1 / after)] * (after != 1)
            words = f"{encoding_words(encoding)} in their rotation, where axis-angle vectors are declared"
            price = encoding_price(encoding)
            fault = Fault(
                "rotation_encoding", ACTIONS, words, "converted", tuple(corrections), price=price
            )
            yield replace(Form.fixed(implied, fault), is_slight=True)

    def _turn_view(self, arm: int, width: int, implied_wxyz: Floats, shift: int) -> RotationView:
        first = arm * (self._stored_width // len(self._arms)) + 3
        cells = [(self._column, first + place) for place in range(width)]
        stored = self._table.stored(cells)
        return RotationView(ACTIONS, [cells], "axis_angle", stored, implied_wxyz, _FLOOR_RAD, [shift])

    def _apart(
        self, turn_width: int, of_arm: Callable[[int], Floats], is_pose: bool
    ) -> list[Explanation]:
        """Positions and grippers, and then each rotation. `of_arm` gives metres and wxyz if a pose."""
        if is_pose:
            vectors = [[Block("position", name, [0, 1, 2], LENGTH_UNITS)] for name in self._names]
            floors = [np.full(3, _FLOOR_M)] * len(vectors)
        else:
            vectors = [self._delta_blocks(arm)[:1] for arm in self._arms]
            floors = [self._floor(arm)[:3] for arm in self._arms]
        view = self._view(
            vectors, self._with_grippers(lambda arm: of_arm(arm)[:, :3]), floors, turn_width
        )
        match = explain(replace(view, limits=None if is_pose else self._limits(3)))
        turns = []
        for arm in reversed(self._arms) if turn_width else ():  # a width may change
            make = partial(self._turn_view, arm, turn_width, shift=match.shift)
            if is_pose:
                turns.append(explain_rotations(make(of_arm(arm)[:, 3:])))
                continue
            deltas = self._unclipped(arm, of_arm(arm))[:, 3:]
            views = [
                replace(
                    make(quaternions.from_rotation_vector(unit * deltas)),
                    rad_per_unit=unit,
                    is_pose=False,
                )
                for unit in (float(self._unit(arm)[3]), 1.0)
            ]
            turns.append(best(own for view in views for own in explain_rotations(view)))
        return combined([match.explanations, *turns])

    def _goals(self, arm: int, is_in_world: bool) -> Floats:
        record = self._record(arm)
        goal_m = self._commands[arm][:, :3] + self._joined(lambda probe: probe.tool(arm).position_m)
        goal_wxyz = (
            self._goals_wxyz(arm) if len(self._probe.places[0]) == 6 else self._tool_wxyz(arm)
        )
        if is_in_world:
            return np.hstack([goal_m, goal_wxyz])
        back = quaternions.inverse(self._frame_wxyz(arm))
        goal_m = quaternions.rotate(back, goal_m - record["frame_position_m"])
        return np.hstack([goal_m, quaternions.multiply(back, goal_wxyz)])

    def _absolute(self, turn_width: int, was_delta: bool) -> list[Explanation]:
        declared = self._apart(turn_width, partial(self._goals, is_in_world=False), True)
        if not was_delta:
            return declared
        options = [
            own + single(_mode("absolute poses", "deltas", input_type="absolute"))
            for own in declared
        ]
        in_world = declared
        if self._record(0)["is_in_base_frame"]:
            in_world = self._apart(turn_width, partial(self._goals, is_in_world=True), True)
            mode = _mode(
                "absolute poses in the world",
                "deltas",
                input_type="absolute",
                input_ref_frame="world",
            )
            options += [own + single(mode) for own in in_world]
        return [*options, in_world[0] + single(self._made_deltas())]

    def _made_deltas(self) -> Fault:
        """For poses that were computed from deltas, and that no controller was ever given."""
        corrections: list[AnyCorrection] = []
        for arm, places in enumerate(self._probe.places):
            tool, unit = f"{self._names[arm]}_eef_site", self._unit(arm)
            names = tuple(
                names_of((self._column, p) for p in places[i : i + 3])[0]
                for i in range(0, len(places), 3)
            )
            for name, what, own in zip(names, ("position", "rotation"), unit[::3], strict=False):
                stated = {
                    "do": f"subtract_tool_{what}",
                    "columns": [name],
                    "tool": tool,
                    "unit": own,
                }
                corrections.append(FromTool.model_validate(stated))
            corrections += self._to_declared_axes(arm, names)
        words = "absolute poses, where deltas are declared"
        return Fault(
            "absolute_vs_delta", ACTIONS, words, "made deltas", tuple(corrections), price=1.1
        )

    def _as_output_limits(self, explanation: Explanation) -> Explanation | None:
        """The same scale in the controller, which clips before it scales."""
        scale, count = np.ones(self._probe.width), len(self._probe.places[0])
        fault = next((fault for fault in explanation.faults if fault.kind == "scale"), None)
        if fault is None or not isinstance(own := fault.corrections[0], Rescale):
            return None
        spans = [name.rpartition("[")[2].rstrip("]").split(":") for name in own.columns]
        scale[[place for first, end in spans for place in range(int(first), int(end))]] = own.scale
        low, high = (self._record(0)["output_range"][:count].T * scale[:count]).round(9).tolist()
        words = f"The controller's output_max is {high}, and not as declared"
        settings = {"controller": {"output_min": low, "output_max": high}}
        limits = Fault(
            "scale", "", words, "with those limits", settings=settings, price=fault.price + 0.2
        )
        return explanation.without("scale") + single(limits)


def _mode(actual: str, declared: str, **settings: str) -> Fault:
    words = f"{actual}, where {declared} are declared"
    return Fault(
        "absolute_vs_delta", ACTIONS, words, "played as such", settings={"controller": settings}
    )
