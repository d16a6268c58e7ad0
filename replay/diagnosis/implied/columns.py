"""Explaining logged signals by the values that something else implies for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from replay.conventions.corrections import MoveAlong, Reorder
from replay.core.arrays import Floats
from replay.core.episode import Origin, Signal
from replay.core.quaternions import inverse, rotate
from replay.diagnosis.explanation import Explanation, Fault, best, combined, single
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.matching.affine import Linear, median_of
from replay.diagnosis.matching.orientations import RotationView, explain_rotations
from replay.diagnosis.matching.problem import (
    ALL_SHIFTS,
    Block,
    Cell,
    Form,
    GripperRange,
    Ruler,
    View,
    cells_of,
    joined,
    names_of,
)
from replay.diagnosis.matching.vectors import Match, explain

LENGTH_UNITS = {1e-3: "millimetres", 1e-2: "centimetres", 0.0254: "inches", 1e3: "kilometres"}
ANGLE_UNITS = {np.pi / 180: "degrees", 2 * np.pi: "turns", 180 / np.pi: "radians, converted twice"}
_RAD_PER_M = 2.0
_FLOOR = 1e-5  # metres or radians


class Implied(NamedTuple):
    """A signal of the first specimen, and by specimen what it should hold."""

    signal: Signal
    values: Sequence[Floats]

    @property
    def origin(self) -> Origin:
        assert self.signal.origin is not None
        return self.signal.origin


@dataclass(frozen=True)
class ColumnMatcher:
    specimens: Sequence[SearchEpisode]
    subject: str | None = None  # of the faults. The default is the columns' names.
    # How far the implied values are from the true ones, if they come from another engine.
    noise_m: float = 0.0
    moved: Mapping[Cell, Cell] = field(default_factory=dict)  # each cell's source in a reordering

    def stored(self, cells: Sequence[Cell]) -> Floats:
        own = [self.moved.get(cell, cell) for cell in cells]
        return self.join([specimen.stored(own) for specimen in self.specimens])

    @property
    def shifts(self) -> list[int]:
        """Those that leave most of an episode."""
        most = max(min(specimen.rows for specimen in self.specimens) // 6, 1)
        return [shift for shift in ALL_SHIFTS if abs(shift) <= most]

    def join(self, tables: Sequence[Floats]) -> Floats:
        return joined(tables, [specimen.rows for specimen in self.specimens])

    def implied(self, part: Implied, is_masked: bool = True) -> Floats:
        """As it would be stored, and on the stored rows."""
        tables = []
        for specimen, values in zip(self.specimens, part.values, strict=True):
            is_open = specimen.is_open[: len(values), None] | (not is_masked)
            tables.append(
                np.where(is_open, values[: specimen.rows], np.nan)[part.origin.lead_rows :]
            )
        return self.join(tables) / part.origin.scale

    def _floor(self, part: Implied) -> float:
        is_length = part.signal.quantity.kind == "position"
        noise = self.noise_m * (1 if is_length else _RAD_PER_M)
        return max(_FLOOR, 8 * part.signal.precision, noise) / abs(part.origin.scale)

    def subject_of(self, parts: Sequence[Implied]) -> str:
        columns = dict.fromkeys(part.origin.column for part in parts)
        return self.subject or ", ".join(f"'{column}'" for column in columns)

    def view(self, parts: Sequence[Implied], is_masked: bool = True) -> View:
        cells: list[Cell] = []
        blocks = []
        for part in parts:
            places = list(range(len(cells), len(cells) + len(cells_of(part.origin))))
            blocks.append(_block(part.signal, places))
            cells += cells_of(part.origin)
        implied = np.hstack([self.implied(part, is_masked) for part in parts])
        floor = np.concatenate([np.full(len(cells_of(p.origin)), self._floor(p)) for p in parts])
        grippers = {
            block.places[0]: GripperRange(0, 1) for block in blocks if block.kind == "gripper"
        }
        subject = self.subject_of(parts)
        return View(
            subject,
            cells,
            blocks,
            self.stored(cells),
            implied,
            floor,
            grippers=grippers,
            shifts=self.shifts,
        )

    def numbers(
        self, parts: Sequence[Implied], known: Sequence[Linear] = (), forms: Sequence[Form] = ()
    ) -> Match:
        return explain(replace(self.view(parts), forms=forms), known)

    def rotations(self, parts: Sequence[Implied], shifts: Sequence[int] = ()) -> list[Explanation]:
        """The same fault in all of them."""
        cells, encoding = [cells_of(part.origin) for part in parts], str(parts[0].origin.encoding)
        stored = np.vstack([self.stored(own) for own in cells])
        implied_wxyz = np.vstack([self.implied(part) * part.origin.scale for part in parts])
        subject, floor_rad = self.subject_of(parts), self._floor(parts[0])
        return explain_rotations(
            RotationView(
                subject, cells, encoding, stored, implied_wxyz, floor_rad, shifts or self.shifts
            )
        )

    def along_tool(self, position: Implied, rotation: Implied) -> Explanation:
        """The position as that of another point on the same tool."""
        view = self.view([position])
        rows, wxyz = view.rows, self.implied(rotation)
        by_m = median_of(rotate(inverse(wxyz), view.implied - view.stored)[rows]).round(4)
        ruler, moved = Ruler.on(view.implied[rows], view.floor), view.stored + rotate(wxyz, by_m)
        ruler = ruler.for_noise(ruler.noise(moved[rows]))
        if np.linalg.norm(by_m) < 3 * ruler.floor.max():
            return Explanation((), ruler.total(view.stored[rows]))
        correction = MoveAlong(
            columns=names_of(view.cells),
            by_m=tuple(by_m.tolist()),
            rotation=names_of(cells_of(rotation.origin))[0],
            encoding=str(rotation.origin.encoding),
        )
        words = f"those of another point on the tool, {1000 * np.linalg.norm(by_m):.0f} mm away"
        fault = Fault("frame", view.subject, words, "moved back", (correction,), price=1.5)
        return Explanation((fault,), ruler.total(moved[rows]))

    def poses(
        self, positions: Sequence[Implied], turns: Sequence[Implied], shifts: Sequence[int]
    ) -> list[Explanation]:
        """Of each arm's tool, which may also be swapped, or have the rotation first."""
        options, is_rough = self._poses(positions, turns, shifts)
        if not is_rough:
            return best(options)
        for fault, moved in self._reorderings(positions, turns):
            own = replace(self, moved=moved)._poses(positions, turns, shifts)[0]
            options += [single(fault) + explanation for explanation in own]
        return best(options)

    def _poses(
        self, positions: Sequence[Implied], turns: Sequence[Implied], shifts: Sequence[int]
    ) -> tuple[list[Explanation], bool]:
        """And whether another order may do better."""
        match = explain(
            replace(self.view(positions), shifts=shifts or self.shifts, may_reorder_blocks=False)
        )
        moves = list(match.explanations)
        is_rough = moves[0].is_rough or bool(moves[0].without("time_shift", "units").faults)
        if len(turns) == len(positions):
            pairs = zip(positions, turns, strict=True)
            moves.append(sum((self.along_tool(*pair) for pair in pairs), Explanation()))
        turned = combined(self.rotations([turn], [match.shift]) for turn in turns)
        if len(turns) > 1 and len({turn.origin.encoding for turn in turns}) == 1:
            turned += self.rotations(turns, [match.shift])
        # Rotations first, since a move along the tool reads them.
        return combined([best(turned), best(moves)]), is_rough

    def _reorderings(
        self, positions: Sequence[Implied], turns: Sequence[Implied]
    ) -> list[tuple[Fault, dict[Cell, Cell]]]:
        if len(turns) != len(positions):
            return []
        poses = [
            (cells_of(p.origin), cells_of(t.origin)) for p, t in zip(positions, turns, strict=True)
        ]
        declared = [cell for position, turn in poses for cell in (*position, *turn)]
        layouts = {
            "the rotation comes first": [
                cell
                for position, turn in poses
                for cell in (*(position + turn)[len(turn) :], *(position + turn)[: len(turn)])
            ],
            "the arms are swapped": [
                c for position, turn in poses[::-1] for c in (*position, *turn)
            ],
        }
        options = []
        for words, cells in layouts.items():
            if cells != declared:
                order = Reorder(columns=names_of(declared), order=tuple(map(declared.index, cells)))
                subject, said = self.subject_of(positions), f"in another order: {words}"
                fault = Fault("column_order", subject, said, "reordered", (order,), price=0.9)
                options.append((fault, dict(zip(declared, cells, strict=True))))
        return options


def _block(signal: Signal, places: list[int]) -> Block:
    quantity, owner = signal.quantity, signal.quantity.of.removesuffix("_eef")
    if quantity.kind == "position":
        return Block("position", owner, places, LENGTH_UNITS)
    if quantity.kind in ("gripper", "gripper_target"):
        return Block("gripper", owner, places)
    if quantity.of in ("lift", "base") or quantity.of.endswith("_gripper"):
        return Block("other", owner, places, LENGTH_UNITS | ANGLE_UNITS)
    return Block("joints", owner, places, ANGLE_UNITS)
