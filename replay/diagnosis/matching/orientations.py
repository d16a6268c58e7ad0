"""Explaining stored rotations: another encoding, the inverse, or another frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product

import numpy as np

from replay.conventions import rotations
from replay.conventions.corrections import Reencode, Rescale, Turn
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.diagnosis.explanation import Explanation, Fault, best
from replay.diagnosis.matching import frames
from replay.diagnosis.matching.problem import (
    ALL_SHIFTS,
    Cell,
    Ruler,
    names_of,
    shift_faults,
    shifted,
)

_AXES = 3  # an angle's misfit counts as that of this many dims
_ITERATIONS = 6
_FINALISTS = 5
_QUATERNIONS = ("wxyz", "xyzw")


@dataclass(frozen=True)
class RotationView:
    subject: str
    parts: list[list[Cell]]  # rotations that share one fault, with their rows stacked in `stored`
    encoding: str  # as declared
    stored: Floats
    implied_wxyz: Floats
    floor_rad: float
    shifts: Sequence[int] = ALL_SHIFTS
    rad_per_unit: float = 1.0  # of a declared rotation vector
    is_pose: bool = True  # whether they are orientations, and not changes of orientation

    @property
    def converted(self) -> tuple[str, ...]:
        """The parts' names once they have the declared width."""
        width = rotations.width_of(self.encoding)
        return tuple(f"{column}[{start}:{start + width}]" for (column, start), *_ in self.parts)


def encoding_words(encoding: str) -> str:
    if encoding in _QUATERNIONS:
        return f"quaternions in {encoding} order"
    if encoding.startswith("euler"):
        axes = "moving" if encoding.endswith("moving") else "fixed"
        return f"Euler angles ({encoding.split('_')[2]}, about {axes} axes)"
    if encoding.startswith("rotation_6d"):
        return f"a matrix's first two {encoding.rpartition('_')[2]}"
    return {"axis_angle": "axis-angle vectors", "matrix": "matrices"}[encoding]


def encoding_price(encoding: str) -> float:
    is_rare = encoding.startswith("euler") and encoding != "euler_angles_rpy"
    return 1.2 if is_rare else 1.0


def _decodings(view: RotationView) -> Iterator[tuple[Floats, tuple[Fault, ...]]]:
    """The stored rotations under each reading, and the faults that it would be."""
    names, width = tuple(names_of(cells)[0] for cells in view.parts), len(view.parts[0])
    is_known = np.isfinite(view.stored).all(axis=1)
    encodings = [name for name in rotations.ENCODINGS if rotations.width_of(name) == width]
    units = (1.0, np.pi / 180) if width == 3 else (1.0,)
    for encoding, unit, invert in product(encodings, units, (False, True)):
        if invert and "6d" in encoding:  # the inverse of rows is columns
            continue
        wxyz = np.full((len(is_known), 4), np.nan)
        wxyz[is_known] = rotations.decode(unit * view.stored[is_known], encoding)
        faults = []
        if unit != 1:
            degrees = Rescale(columns=names, scale=unit)
            faults.append(Fault("units", view.subject, "in degrees", "converted", (degrees,)))
        corrections: tuple[Reencode | Rescale, ...] = (
            Reencode(columns=names, stored_as=encoding, to=view.encoding, invert=invert),
        )
        if view.rad_per_unit != 1:
            corrections += (Rescale(columns=view.converted, scale=1 / view.rad_per_unit),)
        said = encoding_words(encoding) + (" of the inverse rotation" if invert else "")
        words = f"{said}, where {encoding_words(view.encoding)} are declared"
        are_quaternions = encoding in _QUATERNIONS and view.encoding in _QUATERNIONS
        if are_quaternions and encoding != view.encoding and not invert:
            faults.append(
                Fault("quaternion_order", view.subject, words, "reordered", corrections, price=0.8)
            )
        elif encoding != view.encoding or invert:
            price = encoding_price(encoding) + (0.3 if invert else 0)
            faults.append(
                Fault(
                    "rotation_encoding", view.subject, words, "converted", corrections, price=price
                )
            )
        yield quaternions.inverse(wxyz) if invert else wxyz, tuple(faults)


def _typical(turns_wxyz: Floats, floor_rad: float) -> Floats:
    weights = np.ones(len(turns_wxyz))
    for _ in range(_ITERATIONS):
        mean = np.linalg.eigh((turns_wxyz * weights[:, None]).T @ turns_wxyz)[1][:, -1]
        misses_rad = quaternions.angle_between_rad(turns_wxyz, mean)
        weights = 1 / (1 + (misses_rad / max(float(np.median(misses_rad)), floor_rad)) ** 2) ** 2
    return mean


def _turned(wxyz: Floats, turn: Floats, about: str) -> Floats:
    return quaternions.multiply(*((turn, wxyz) if about == "world" else (wxyz, turn)))


def explain_rotations(view: RotationView) -> list[Explanation]:
    rows = np.flatnonzero(np.isfinite(view.implied_wxyz + view.stored[:, :1]).all(axis=1))
    if not len(rows):
        return [Explanation()]
    implied = view.implied_wxyz[rows]

    def misses(wxyz: Floats) -> Floats:
        return quaternions.angle_between_rad(wxyz, implied)[:, None]

    options: list[tuple[Floats, tuple[Fault, ...], Floats | None, str]] = []
    for (decoded, faults), shift in product(list(_decodings(view)), view.shifts):
        wxyz = shifted(decoded, shift)[rows]
        is_known = np.isfinite(wxyz[:, 0])
        if is_known.sum() < len(rows) / 2:
            continue
        faults = (*shift_faults(view.subject, chain(*view.parts), shift), *faults)
        options.append((wxyz, faults, None, ""))
        if not view.is_pose:
            continue
        back = quaternions.inverse(wxyz[is_known])
        for about in ("world", "own"):
            turns = _turned(back, implied[is_known], about)
            options.append((wxyz, faults, _typical(turns, view.floor_rad), about))
    if not options:
        return [Explanation()]

    ruler = Ruler.on(np.zeros((len(rows), 1)), np.array([view.floor_rad]))
    left = [misses(w if turn is None else _turned(w, turn, about)) for w, _, turn, about in options]
    ruler = ruler.for_noise(min(float(np.nanquantile(own, 0.75)) for own in left) / view.floor_rad)
    costs = [
        Explanation(faults, _AXES * ruler.total(own)).cost + (0 if turn is None else 1.5)
        for own, (_, faults, turn, _) in zip(left, options, strict=True)
    ]
    explanations = []
    for index in np.argsort(costs)[:_FINALISTS]:
        wxyz, faults, fitted, about = options[index]
        if fitted is None:
            explanations.append(Explanation(faults, _AXES * ruler.total(left[index])))
            continue
        for turn, price in frames.plainer_turns(fitted):
            if frames.is_a_turn(turn):
                misfit = _AXES * ruler.total(misses(_turned(wxyz, turn, about)))
                explanations.append(
                    Explanation((*faults, _frame(view, turn, about, price)), misfit)
                )
    explanations = best(explanations) or [Explanation()]
    return [own.as_uncertain() for own in explanations] if ruler.is_noisy else explanations


def _frame(view: RotationView, turn: Floats, about: str, price: float) -> Fault:
    correction = Turn.model_validate(
        {
            "columns": view.converted,
            "by_deg": frames.turn_deg(turn).tolist(),
            "encoding": view.encoding,
            "about": about,
        }
    )
    whose = "in another frame," if about == "world" else "those of other axes on the same body,"
    words = f"{whose} rotated by {frames.in_words(turn)}"
    cure = "brought into the declared frame"
    return Fault(
        "frame", view.subject, words, cure, (correction,), price=1.1 + price, is_fitted=True
    )
