"""The matching of logged signals with the values that another source implies for them."""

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
from replay.diagnosis.matching.affine import AffineMap, median_of
from replay.diagnosis.matching.orientations import RotationProblem, explain_rotations
from replay.diagnosis.matching.problem import (
    ALL_SHIFTS,
    Block,
    Cell,
    GripperRange,
    MatchProblem,
    MisfitMetric,
    StoredForm,
    cells_of,
    joined,
    names_of,
)
from replay.diagnosis.matching.vectors import Match, explain

LENGTH_UNITS = {1e-3: "millimetres", 1e-2: "centimetres", 0.0254: "inches", 1e3: "kilometres"}
ANGLE_UNITS = {np.pi / 180: "degrees", 2 * np.pi: "turns", 180 / np.pi: "radians, converted twice"}
_RAD_PER_M = 2.0
_FLOOR = 1e-5  # metres or radians


class ImpliedSignal(NamedTuple):
    """A signal of the first episode, and the values that it should have in each episode."""

    signal: Signal
    values: Sequence[Floats]

    @property
    def origin(self) -> Origin:
        assert self.signal.origin is not None
        return self.signal.origin


@dataclass(frozen=True)
class ColumnMatcher:
    """Builds and solves matching problems for the columns of several episodes at once."""

    episodes: Sequence[SearchEpisode]
    subject: str | None = None  # of the faults. The default is the columns' names.
    # How far the implied values are from the true ones, if they come from another engine.
    noise_m: float = 0.0
    moved: Mapping[Cell, Cell] = field(default_factory=dict)  # each cell's source in a reordering

    def stored(self, cells: Sequence[Cell]) -> Floats:
        """Return the stored values of some cells, joined over the episodes."""
        sources = [self.moved.get(cell, cell) for cell in cells]
        return self.join([episode.stored(sources) for episode in self.episodes])

    @property
    def shifts(self) -> list[int]:
        """Return the time shifts to try, which are at most a sixth of the shortest episode."""
        most = max(min(episode.rows for episode in self.episodes) // 6, 1)
        return [shift for shift in ALL_SHIFTS if abs(shift) <= most]

    def join(self, tables: Sequence[Floats]) -> Floats:
        return joined(tables, [episode.rows for episode in self.episodes])

    def implied(self, part: ImpliedSignal, is_masked: bool = True) -> Floats:
        """Return the implied values in the stored units and rows. Held-out rows are masked."""
        tables = []
        for episode, values in zip(self.episodes, part.values, strict=True):
            is_searched = episode.is_searched[: len(values), None] | (not is_masked)
            tables.append(
                np.where(is_searched, values[: episode.rows], np.nan)[part.origin.lead_rows :]
            )
        return self.join(tables) / part.origin.scale

    def _floor(self, part: ImpliedSignal) -> float:
        """Return a signal's noise floor, in its stored units."""
        is_length = part.signal.quantity.kind == "position"
        noise = self.noise_m * (1 if is_length else _RAD_PER_M)
        return max(_FLOOR, 8 * part.signal.precision, noise) / abs(part.origin.scale)

    def subject_of(self, parts: Sequence[ImpliedSignal]) -> str:
        columns = dict.fromkeys(part.origin.column for part in parts)
        return self.subject or ", ".join(f"'{column}'" for column in columns)

    def problem(self, parts: Sequence[ImpliedSignal], is_masked: bool = True) -> MatchProblem:
        """Return the problem of matching these signals with their implied values."""
        cells: list[Cell] = []
        blocks = []
        for part in parts:
            dims = list(range(len(cells), len(cells) + len(cells_of(part.origin))))
            blocks.append(_block(part.signal, dims))
            cells += cells_of(part.origin)
        implied = np.hstack([self.implied(part, is_masked) for part in parts])
        floor = np.concatenate(
            [np.full(len(cells_of(part.origin)), self._floor(part)) for part in parts]
        )
        grippers = {
            block.dims[0]: GripperRange(0, 1) for block in blocks if block.kind == "gripper"
        }
        subject = self.subject_of(parts)
        return MatchProblem(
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
        self,
        parts: Sequence[ImpliedSignal],
        known: Sequence[AffineMap] = (),
        forms: Sequence[StoredForm] = (),
    ) -> Match:
        """Explain signals that are not rotations. `known` holds the maps of other columns."""
        return explain(replace(self.problem(parts), forms=forms), known)

    def rotations(
        self, parts: Sequence[ImpliedSignal], shifts: Sequence[int] = ()
    ) -> list[Explanation]:
        """Explain rotation signals by one fault that they all share."""
        cells, encoding = [cells_of(part.origin) for part in parts], str(parts[0].origin.encoding)
        stored = np.vstack([self.stored(part_cells) for part_cells in cells])
        implied_wxyz = np.vstack([self.implied(part) * part.origin.scale for part in parts])
        subject, floor_rad = self.subject_of(parts), self._floor(parts[0])
        return explain_rotations(
            RotationProblem(
                subject, cells, encoding, stored, implied_wxyz, floor_rad, shifts or self.shifts
            )
        )

    def along_tool(self, position: ImpliedSignal, rotation: ImpliedSignal) -> Explanation:
        """Explain a position as that of another point on the same tool."""
        problem = self.problem([position])
        rows, wxyz = problem.rows, self.implied(rotation)
        by_m = median_of(rotate(inverse(wxyz), problem.implied - problem.stored)[rows]).round(4)
        metric = MisfitMetric.on(problem.implied[rows], problem.floor)
        moved = problem.stored + rotate(wxyz, by_m)
        metric = metric.for_noise(metric.noise(moved[rows]))
        if np.linalg.norm(by_m) < 3 * metric.floor.max():
            return Explanation((), metric.total(problem.stored[rows]))
        correction = MoveAlong(
            columns=names_of(problem.cells),
            by_m=tuple(by_m.tolist()),
            rotation=names_of(cells_of(rotation.origin))[0],
            encoding=str(rotation.origin.encoding),
        )
        description = (
            f"those of another point on the tool, {1000 * np.linalg.norm(by_m):.0f} mm away"
        )
        fault = Fault(
            "frame", problem.subject, description, "moved back", (correction,), penalty=1.5
        )
        return Explanation((fault,), metric.total(moved[rows]))

    def poses(
        self,
        positions: Sequence[ImpliedSignal],
        orientations: Sequence[ImpliedSignal],
        shifts: Sequence[int],
    ) -> list[Explanation]:
        """Explain the tools' poses, where the arms may be swapped or the rotation stored first."""
        options, is_poor_fit = self._poses_as_ordered(positions, orientations, shifts)
        if not is_poor_fit:
            return best(options)
        for fault, moved in self._reorderings(positions, orientations):
            reordered = replace(self, moved=moved)._poses_as_ordered(
                positions, orientations, shifts
            )[0]
            options += [single(fault) + explanation for explanation in reordered]
        return best(options)

    def _poses_as_ordered(
        self,
        positions: Sequence[ImpliedSignal],
        orientations: Sequence[ImpliedSignal],
        shifts: Sequence[int],
    ) -> tuple[list[Explanation], bool]:
        """Return the explanations of the poses, and whether another order may fit better."""
        match = explain(
            replace(self.problem(positions), shifts=shifts or self.shifts, may_reorder_blocks=False)
        )
        of_positions = list(match.explanations)
        is_poor_fit = of_positions[0].is_poor_fit or bool(
            of_positions[0].without("time_shift", "units").faults
        )
        if len(orientations) == len(positions):
            pairs = zip(positions, orientations, strict=True)
            of_positions.append(sum((self.along_tool(*pair) for pair in pairs), Explanation()))
        of_rotations = combined(
            self.rotations([orientation], [match.shift]) for orientation in orientations
        )
        if (
            len(orientations) > 1
            and len({orientation.origin.encoding for orientation in orientations}) == 1
        ):
            of_rotations += self.rotations(orientations, [match.shift])
        # Rotations first, since a move along the tool reads them.
        return combined([best(of_rotations), best(of_positions)]), is_poor_fit

    def _reorderings(
        self, positions: Sequence[ImpliedSignal], orientations: Sequence[ImpliedSignal]
    ) -> list[tuple[Fault, dict[Cell, Cell]]]:
        """Return each other usual layout of the poses, as a fault and as a map of cells."""
        if len(orientations) != len(positions):
            return []
        poses = [
            (cells_of(p.origin), cells_of(t.origin))
            for p, t in zip(positions, orientations, strict=True)
        ]
        declared = [cell for position, orientation in poses for cell in (*position, *orientation)]
        layouts = {
            "the rotation comes first": [
                cell
                for position, orientation in poses
                for cell in (
                    *(position + orientation)[len(orientation) :],
                    *(position + orientation)[: len(orientation)],
                )
            ],
            "the arms are swapped": [
                c for position, orientation in poses[::-1] for c in (*position, *orientation)
            ],
        }
        options = []
        for layout, cells in layouts.items():
            if cells != declared:
                order = Reorder(columns=names_of(declared), order=tuple(map(declared.index, cells)))
                subject, description = self.subject_of(positions), f"in another order: {layout}"
                fault = Fault(
                    "column_order", subject, description, "reordered", (order,), penalty=0.9
                )
                options.append((fault, dict(zip(declared, cells, strict=True))))
        return options


def _block(signal: Signal, dims: list[int]) -> Block:
    quantity, owner = signal.quantity, signal.quantity.of.removesuffix("_eef")
    if quantity.kind == "position":
        return Block("position", owner, dims, LENGTH_UNITS)
    if quantity.kind in ("gripper", "gripper_target"):
        return Block("gripper", owner, dims)
    if quantity.of in ("lift", "base") or quantity.of.endswith("_gripper"):
        return Block("other", owner, dims, LENGTH_UNITS | ANGLE_UNITS)
    return Block("joints", owner, dims, ANGLE_UNITS)
