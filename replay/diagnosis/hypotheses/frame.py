"""Values in another frame: other axes, another origin, or another point of the tool."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from replay.conventions.corrections import AnyCorrection, MoveAlong, Rescale, Turn, TurnByAngle
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.diagnosis.comparison import Comparison, Proposal, cells_in, with_numbers
from replay.diagnosis.explanation import ACTIONS, Fault
from replay.diagnosis.fitting import rotation_between
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.parts import Part, decoded
from replay.diagnosis.search_episode import SearchEpisode

_LEAST_DEG, _NEAR_RIGHT_ANGLES = 0.2, 0.01
_LARGE_DEG = 57.0
_FIX = "brought into the declared frame"


class OtherFrame(Hypothesis):
    kind = "frame"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        for vectors in comparison.groups(comparison.of_kind("move", "turn")):
            pairs = [comparison.pairs([part]) for part in vectors]
            stored, wanted = (np.vstack(each) for each in zip(*pairs, strict=True))
            matrix = rotation_between(stored, wanted, vectors[0].floor)
            is_of_right_angles = np.abs(matrix - matrix.round()).max() < _NEAR_RIGHT_ANGLES
            is_turned = np.trace(matrix) < 2
            by_deg = _degrees(matrix.round() if is_of_right_angles and is_turned else matrix)
            if np.linalg.norm(by_deg) > _LEAST_DEG:
                yield with_numbers(partial(self._turned, comparison, vectors), by_deg, _LARGE_DEG)
        yield from self._along_other_axes(comparison)
        poses = list(filter(comparison.is_wrong, comparison.of_kind("position", "rotation")))
        yield from self._moved_poses(comparison, poses)
        yield from self._other_tool_frames(comparison, poses)

    def _turned(self, comparison: Comparison, parts: Sequence[Part], numbers: Floats) -> Proposal:
        """Return the proposal for a rotation vector in degrees, and perhaps an offset after it."""
        by_deg, offset = tuple(numbers[:3].round(7).tolist()), numbers[3:].round(9)
        corrections: list[AnyCorrection] = []
        for part in parts:
            if any(by_deg):
                turn = Turn(columns=part.names, by_deg=by_deg, encoding=part.encoding or None)
                corrections.append(turn)
            if offset.any() and part.kind == "position":
                corrections.append(Rescale(columns=part.names, offset=tuple(offset.tolist())))
        clauses = [f"turned by {np.linalg.norm(by_deg):.4g} degrees"] if any(by_deg) else []
        clauses += [f"{np.linalg.norm(offset):.4g} away"] if offset.any() else []
        description = f"in another frame, {' and '.join(clauses)}"
        penalty = 0.7 + (0.5 if any(by_deg) else 0) + (0.3 if offset.any() else 0)
        penalty += 0.3 if len(parts) < len(comparison.of_kind("move", "turn")) else 0
        cells = cells_in(parts)
        return comparison.propose(self.kind, cells, description, _FIX, corrections, penalty=penalty)

    def _along_other_axes(self, comparison: Comparison) -> Iterator[Proposal]:
        parts = [part for part in comparison.parts if part.other_axes and part.added is None]
        for name in parts[0].other_axes if any(map(comparison.is_wrong, parts)) else ():
            yield comparison.propose(
                self.kind,
                cells_in(parts),
                f"along the axes of {name}",
                _FIX,
                parts={p: replace(p, implied=p.other_axes[name][0], limits=None) for p in parts},
                last_corrections=[each for part in parts for each in part.other_axes[name][1]],
            )

    def _moved_poses(self, comparison: Comparison, poses: list[Part]) -> Iterator[Proposal]:
        """Propose one rigid transform: from the rotations, the positions, or with no turn."""
        positions = [part for part in poses if part.kind == "position"]
        rotations = [part for part in poses if part.kind == "rotation"]
        options = [(positions, np.eye(3))] if positions else []
        if rotations:
            options.append((poses, _axes_between(comparison, rotations, is_own=False)))
        if positions:
            pairs = [comparison.pairs([part]) for part in positions]
            stored, wanted = (np.vstack(each) for each in zip(*pairs, strict=True))
            if np.isnan(stored).any(axis=1).all():
                return
            own, other = (values - np.nanmean(values, axis=0) for values in (stored, wanted))
            options.append((positions, rotation_between(own, other, positions[0].floor)))
        for parts, matrix in options:
            offset = np.nanmedian(wanted - stored @ matrix.T, axis=0) if positions else np.zeros(0)
            offset *= np.linalg.norm(offset) > (positions or poses)[0].floor
            numbers = np.r_[
                _degrees(matrix) * (np.linalg.norm(_degrees(matrix)) > _LEAST_DEG), offset
            ]
            if numbers.any():
                sizes = [_LARGE_DEG] * 3 + [1] * len(offset)
                yield with_numbers(partial(self._turned, comparison, parts), numbers, sizes)

    def _other_tool_frames(self, comparison: Comparison, poses: list[Part]) -> Iterator[Proposal]:
        """Propose axes that are turned within the tool, and another point on it."""
        if rotations := [part for part in poses if part.kind == "rotation"]:
            by_deg = _degrees(_axes_between(comparison, rotations, is_own=True))
            yield with_numbers(partial(self._own_axes, comparison, rotations), by_deg, _LARGE_DEG)
        axes = {part.owner: part for part in comparison.of_kind("rotation")}
        if points := [part for part in poses if part.kind == "position" and part.owner in axes]:
            offsets_m = []
            for part in points:
                stored, wanted = comparison.pairs([part])
                back = quaternions.inverse(axes[part.owner].implied[comparison.rows])
                offsets_m.append(quaternions.rotate(back, wanted - stored))
            if not np.isnan(stacked := np.vstack(offsets_m)).all():
                make = partial(self._other_point, comparison, points, axes)
                yield with_numbers(make, np.nanmedian(stacked, axis=0), 0.1)

    def _own_axes(self, comparison: Comparison, parts: list[Part], by_deg: Floats) -> Proposal:
        vector = tuple(by_deg.round(7).tolist())
        turns = [
            Turn(columns=p.names, by_deg=vector, encoding=p.encoding, about="own") for p in parts
        ]
        description = f"those of other axes on the tool, {np.linalg.norm(by_deg):.4g} degrees apart"
        return comparison.propose(self.kind, cells_in(parts), description, _FIX, turns, penalty=1.5)

    def _other_point(
        self, comparison: Comparison, parts: list[Part], axes: dict[str, Part], by_m: Floats
    ) -> Proposal:
        moves = [
            MoveAlong(
                columns=part.names,
                by_m=tuple(by_m.round(7).tolist()),
                rotation=axes[part.owner].names[0],
                encoding=axes[part.owner].encoding,
            )
            for part in parts
        ]
        description = (
            f"those of another point on the tool, {1000 * np.linalg.norm(by_m):.0f} mm away"
        )
        cells = cells_in(parts)
        return comparison.propose(self.kind, cells, description, "moved back", moves, penalty=1.1)

    def from_replay(self, episode: SearchEpisode) -> Iterator[Fault]:
        """Propose that a mobile base's action was turned by its yaw, as robosuite 1.5.2 logs it."""
        if (names := episode.base_action_and_yaw) is not None:
            for sign in (1, -1):
                turn = TurnByAngle(columns=(names[0],), angle=names[1], sign=sign)
                description = f"turned by the base's yaw in {names[0]}"
                yield Fault(self.kind, ACTIONS, description, "turned back", (turn,))


def _degrees(matrix: Floats) -> Floats:
    return np.asarray(Rotation.from_matrix(matrix).as_rotvec(degrees=True))


def _axes_between(comparison: Comparison, parts: Sequence[Part], is_own: bool) -> Floats:
    """Return the constant rotation, about the world's axes or their own, that the parts lack."""
    stored, implied = list[Floats](), list[Floats]()
    for part in parts:
        pair = (
            decoded(comparison.stored[part][comparison.rows], part.encoding),
            part.implied[comparison.rows],
        )
        for axes, wxyz in zip((stored, implied), pair, strict=True):
            own = quaternions.inverse(wxyz) if is_own else wxyz
            axes += [quaternions.rotate(own, axis) for axis in np.eye(3)]
    matrix = rotation_between(np.vstack(stored), np.vstack(implied), parts[0].floor)
    return matrix.T if is_own else matrix
