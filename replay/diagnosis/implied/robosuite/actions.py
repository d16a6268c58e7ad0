"""robosuite's actions beside the commands that are solved from the log, as deltas and as poses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from replay.conventions.columns import split_slice
from replay.conventions.corrections import AnyCorrection, FromTool, Reencode, Rescale
from replay.core.quantity import Quantity
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault
from replay.diagnosis.hypotheses.rotation_encoding import describe_encoding, encodings_of_width
from replay.diagnosis.implied.robosuite.arm_commands import ArmCommands
from replay.diagnosis.implied.robosuite.command_solver import CommandSolver, choose_rows
from replay.diagnosis.implied.robosuite.dynamics import DynamicsFit
from replay.diagnosis.parts import ANGLE_UNITS, LENGTH_UNITS, Part, blurred, names_of
from replay.diagnosis.search_episode import SearchEpisode, comparison_of

_NO_SPEEDS_FLOORS = 25
_SOLVED_STEPS = 80  # in all episodes together
_FLOOR_M, _FLOOR_RAD, _STOCK_FLOOR, _GUESS_FLOOR = 1e-5, 5e-5, 1e-4, 0.5
_TOOL_AXES = {"eef": "the hand", "eef_site": "the grip site"}


def against_commands(episodes: Sequence[SearchEpisode]) -> list[Comparison]:
    solvers = [CommandSolver(episode) for episode in episodes]
    first = solvers[0]
    if not first.is_compiled and (
        first.layout.mobile_bases or first.width != episodes[0].decoded.actions.shape[1]
    ):
        return []
    choose_rows(solvers, _SOLVED_STEPS * (1 + len(first.dims)) // 2)
    presumed = Explanation()
    if first.is_compiled:
        dynamics = DynamicsFit(sorted(solvers, key=lambda solver: -len(solver.steps)))
        presumed = dynamics.explanation()
        if dynamics.spans_actions:  # several actions lie between two rows, so none can be solved
            return [comparison_of(episodes, presumed=presumed)]
    solved = zip(*(solver.commands() for solver in solvers), strict=True)
    arms = [ArmCommands(solvers, index, commands) for index, commands in enumerate(solved)]
    return list(_ActionLayout(episodes, arms).comparisons(presumed, first))


class _ActionLayout:
    """Says where each arm's numbers are stored, and lays the implied ones beside them."""

    def __init__(self, episodes: Sequence[SearchEpisode], arms: list[ArmCommands]) -> None:
        self._episodes, self._arms, columns = episodes, arms, episodes[0].convention.columns
        self._column, self._count = columns.actions, arms[0].count
        self._width = self._count + (1 if len(arms[0].arm.fingers) else 0)
        spans = [split_slice(name)[1] for name in columns.action_parts]
        stated = [index for span in spans if span for index in range(span.start, span.stop)]
        self._indices = stated or list(range(self._width * len(arms)))

    def _cells(self, arm: int, start: int, stop: int) -> tuple[tuple[str, int], ...]:
        return tuple(
            (self._column, self._indices[arm * self._width + i]) for i in range(start, stop)
        )

    def comparisons(self, presumed: Explanation, solver: CommandSolver) -> Iterator[Comparison]:
        if not solver.is_compiled:
            parts = [part for index in range(len(self._arms)) for part in self._raw(index, solver)]
            yield comparison_of(self._episodes, parts, subject=ACTIONS)
            return
        declared = self._arms[0].declared
        forms = ["delta", "absolute", *(["world"] if declared["is_in_base_frame"] else [])]
        for form in forms if declared["is_delta"] else forms[::-1]:
            is_declared = form == ("delta" if declared["is_delta"] else "absolute")
            mode = Explanation() if is_declared else self._other_mode(form)
            parts = [part for index in range(len(self._arms)) for part in self._parts(index, form)]
            parts = parts if solver.has_speeds else list(map(_without_speeds, parts))
            for encoding in self._other_widths(form):
                episodes = [episode.after(encoding) for episode in self._episodes]
                whole = replace(presumed + encoding + mode, variants=partial(self._variants, form))
                yield comparison_of(episodes, parts, subject=ACTIONS, presumed=whole)

    def _gripper(self, index: int) -> list[Part]:
        arm, cells = self._arms[index], self._cells(index, self._count, self._width)
        return (
            [
                Part(
                    "gripper",
                    arm.arm.name,
                    cells,
                    arm.gripper_levels(),
                    _GUESS_FLOOR,
                    gripper=arm.gripper,
                )
            ]
            if cells
            else []
        )

    def _raw(self, index: int, solver: CommandSolver) -> list[Part]:
        """Return the parts of a controller that is not compiled, whose commands are its actions."""
        arm, cells = self._arms[index], self._cells(index, 0, self._count)
        limits = float(solver.simulator.action_low[0]), float(solver.simulator.action_high[0])
        joints = Part(
            "joints",
            arm.arm.name,
            cells,
            arm.solved.clip(*limits),
            _STOCK_FLOOR,
            units=ANGLE_UNITS,
            limits=limits,
            is_delta=True,
        )
        return [joints, *self._gripper(index)]

    def _parts(self, index: int, form: str) -> list[Part]:
        arm, name = self._arms[index], self._arms[index].arm.name
        move, turn = self._cells(index, 0, 3), self._cells(index, 3, self._count)
        if form != "delta":
            goals = arm.goals(is_in_world=form == "world")
            position = Part("position", name, move, goals[:, :3], _FLOOR_M, units=LENGTH_UNITS)
            rotation = Part("rotation", name, turn, goals[:, 3:], _FLOOR_RAD, "axis_angle")
            return [position, *([rotation] if turn else []), *self._gripper(index)]
        metres, radians = float(arm.unit[0]), float(arm.unit[-1])
        lengths = {1e-3: "millimetres", 1e-2: "centimetres"}
        lengths |= {factor / metres: unit for factor, unit in (lengths | {1.0: "metres"}).items()}
        angles = {np.pi / 180: "degrees", np.pi / 180 / radians: "degrees", 1 / radians: "radians"}
        signals = {
            signal.quantity: signal for signal in reversed(self._episodes[0].decoded.signals)
        }
        parts = []
        kind: Any
        for kind, cells, span, floor, units, measured in (
            ("move", move, slice(0, 3), _FLOOR_M / metres, lengths, "position"),
            ("turn", turn, slice(3, 6), _FLOOR_RAD / radians, angles, "rotation"),
        )[: self._count // 3]:
            other_axes = {
                whose: (
                    arm.deltas(arm.tool(frame).rotation_wxyz)[:, span],
                    (
                        FromTool(
                            do="from_tool_axes", columns=names_of(cells), tool=f"{name}_{frame}"
                        ),
                        *arm.to_declared_axes(names_of(cells)),
                    ),
                )
                for frame, whose in _TOOL_AXES.items()
            }
            state = signals.get(Quantity.model_validate({"kind": measured, "of": f"{name}_eef"}))
            limits = float(arm.limits[0, 0]), float(arm.limits[1, 0])
            fields: dict[str, Any] = {
                "units": units,
                "limits": limits,
                "other_axes": other_axes,
                "state": state and state.origin,
            }
            parts.append(
                Part(
                    kind, name, cells, arm.deltas()[:, span], floor, rad_per_unit=radians, **fields
                )
            )
        return [*parts, *self._gripper(index)]

    def _other_widths(self, form: str) -> Iterator[Explanation]:
        """Yield each way to bring rotations of another width to three numbers."""
        each, rest = divmod(self._episodes[0].decoded.actions.shape[1], len(self._arms))
        if each == self._width and not rest:
            yield Explanation()
            return
        width, arms = each - self._width + 3, range(len(self._arms))
        stored = tuple(f"{self._column}[{each * i + 3}:{each * i + 3 + width}]" for i in arms)
        turns = tuple(names_of(self._cells(i, 3, 6))[0] for i in arms if self._count == 6)
        for encoding in encodings_of_width(width) if turns and not rest else ():
            for unit in dict.fromkeys([float(self._arms[0].unit[-1]) if form == "delta" else 1, 1]):
                corrections: list[AnyCorrection] = [
                    Reencode(columns=stored, stored_as=encoding, to="axis_angle")
                ]
                corrections += [Rescale(columns=turns, scale=1 / unit)] if unit != 1 else []
                description = (
                    f"{describe_encoding(encoding)}, where axis-angle vectors are declared"
                )
                yield Explanation(
                    (
                        Fault(
                            "rotation_encoding", ACTIONS, description, "converted", (*corrections,)
                        ),
                    )
                )

    def _other_mode(self, form: str) -> Explanation:
        settings = {"input_type": "delta" if form == "delta" else "absolute"}
        settings |= {"input_ref_frame": "world"} if form == "world" else {}
        actual = {
            "delta": "deltas",
            "absolute": "absolute poses",
            "world": "absolute poses in the world",
        }
        declared = "deltas" if self._arms[0].declared["is_delta"] else "absolute poses"
        description = f"{actual[form]}, where {declared} are declared"
        fault = Fault(
            "absolute_vs_delta",
            ACTIONS,
            description,
            "replayed as such",
            settings={"controller": settings},
        )
        return Explanation((fault,))

    def _variants(self, form: str, explanation: Explanation) -> list[Explanation]:
        """Return the same faults as a converter would have made them, or as the controller's."""
        variants = []
        for fault in (fault for fault in explanation.faults if fault.subject == ACTIONS):
            is_in_world = form == "world" or not self._arms[0].declared["is_in_base_frame"]
            if (
                fault.settings
                and form != "delta"
                and is_in_world
                and self._arms[0].declared["is_delta"]
            ):
                converted = replace(
                    fault,
                    settings={},
                    last_corrections=tuple(self._to_deltas()),
                    fix="converted to deltas",
                )
                variants.append(explanation.replacing(fault, converted))
            elif fault.kind == "scale" and form == "delta":
                variants.append(explanation.replacing(fault, self._as_output_limits(fault)))
        uses_tool = (
            v
            for v in (explanation, *variants)
            if any(isinstance(c, FromTool) for f in v.faults for c in f.last_corrections)
        )
        return [
            replace(each, variants=None)
            for each in (*variants, *map(_from_observed_tools, list(uses_tool)))
        ]

    def _to_deltas(self) -> Iterator[AnyCorrection]:
        for index, arm in enumerate(self._arms):
            names = tuple(
                names_of(self._cells(index, at, at + 3))[0] for at in range(0, self._count, 3)
            )
            for name, what, unit in zip(
                names, ("position", "rotation"), arm.unit[::3], strict=False
            ):
                stated = {"do": f"subtract_tool_{what}", "columns": [name], "unit": unit}
                yield FromTool.model_validate(stated | {"tool": f"{arm.arm.name}_eef_site"})
            yield from arm.to_declared_axes(names)

    def _as_output_limits(self, fault: Fault) -> Fault:
        """Restate a scale as the controller's output limits, which apply after it has clipped."""
        scales = np.ones(max(self._indices) + 1)
        for correction in fault.corrections:
            assert isinstance(correction, Rescale)
            for name in correction.columns:
                scales[split_slice(name)[1]] = correction.scale
        limits = (
            self._arms[0].declared["output_range"][: self._count].T
            * scales[self._indices[: self._count]]
        )
        low, high = limits.round(9).tolist()
        description = (
            f"The controller's output_max is {', '.join(f'{limit:.4g}' for limit in high)}"
        )
        settings = {"controller": {"output_min": low, "output_max": high}}
        return Fault(
            "scale",
            "",
            description,
            "with those limits",
            settings=settings,
            penalty=fault.penalty + 0.2,
        )


def _without_speeds(part: Part) -> Part:
    """Allow for the error that estimated speeds leave in the solved commands."""
    if part.kind == "gripper":
        return part
    part = replace(part, floor=_NO_SPEEDS_FLOORS * part.floor)
    axes = {name: (blurred(values), undo) for name, (values, undo) in part.other_axes.items()}
    blurred_part = replace(part, implied=blurred(part.implied), other_axes=axes, is_blurred=True)
    return part if part.kind == "rotation" else blurred_part


def _from_observed_tools(explanation: Explanation) -> Explanation:
    """Use the observed pose, which a converter may have used, and which trails the states."""

    def observed(each: AnyCorrection) -> AnyCorrection:
        return each.model_copy(update={"observed": True}) if isinstance(each, FromTool) else each

    faults = (
        replace(f, last_corrections=tuple(map(observed, f.last_corrections)))
        if f.last_corrections
        else f
        for f in explanation.faults
    )
    return replace(explanation, faults=tuple(faults))
