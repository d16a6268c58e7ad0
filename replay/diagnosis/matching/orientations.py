"""The explanation of stored rotations by another encoding, their inverse, or another frame."""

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
    MisfitMetric,
    names_of,
    shift_faults,
    shifted,
)

_AXES = 3  # an angle's misfit counts as that of this many dims
_ITERATIONS = 6
_FINALISTS = 5
_QUATERNIONS = ("wxyz", "xyzw")


@dataclass(frozen=True)
class RotationProblem:
    """Stored rotations beside the implied ones, both `joined`."""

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
        """Return the parts' names as they are once they have the declared width."""
        width = rotations.width_of(self.encoding)
        return tuple(f"{column}[{start}:{start + width}]" for (column, start), *_ in self.parts)


def describe_encoding(encoding: str) -> str:
    if encoding in _QUATERNIONS:
        return f"quaternions in {encoding} order"
    if encoding.startswith("euler"):
        axes = "moving" if encoding.endswith("moving") else "fixed"
        return f"Euler angles ({encoding.split('_')[2]}, about {axes} axes)"
    if encoding.startswith("rotation_6d"):
        return f"a matrix's first two {encoding.rpartition('_')[2]}"
    return {"axis_angle": "axis-angle vectors", "matrix": "matrices"}[encoding]


def encoding_penalty(encoding: str) -> float:
    """Return an encoding's penalty, which is higher for unusual Euler angles."""
    is_rare = encoding.startswith("euler") and encoding != "euler_angles_rpy"
    return 1.2 if is_rare else 1.0


def _decodings(problem: RotationProblem) -> Iterator[tuple[Floats, tuple[Fault, ...]]]:
    """Yield the stored rotations as each encoding decodes them, with the faults that implies."""
    names, width = tuple(names_of(cells)[0] for cells in problem.parts), len(problem.parts[0])
    is_known = np.isfinite(problem.stored).all(axis=1)
    encodings = [name for name in rotations.ENCODINGS if rotations.width_of(name) == width]
    units = (1.0, np.pi / 180) if width == 3 else (1.0,)
    for encoding, unit, invert in product(encodings, units, (False, True)):
        if invert and "6d" in encoding:  # the inverse of rows is columns
            continue
        wxyz = np.full((len(is_known), 4), np.nan)
        wxyz[is_known] = rotations.decode(unit * problem.stored[is_known], encoding)
        faults = []
        if unit != 1:
            degrees = Rescale(columns=names, scale=unit)
            faults.append(Fault("units", problem.subject, "in degrees", "converted", (degrees,)))
        corrections: tuple[Reencode | Rescale, ...] = (
            Reencode(columns=names, stored_as=encoding, to=problem.encoding, invert=invert),
        )
        if problem.rad_per_unit != 1:
            corrections += (Rescale(columns=problem.converted, scale=1 / problem.rad_per_unit),)
        stored_as = describe_encoding(encoding) + (" of the inverse rotation" if invert else "")
        description = f"{stored_as}, where {describe_encoding(problem.encoding)} are declared"
        are_quaternions = encoding in _QUATERNIONS and problem.encoding in _QUATERNIONS
        if are_quaternions and encoding != problem.encoding and not invert:
            faults.append(
                Fault(
                    "quaternion_order",
                    problem.subject,
                    description,
                    "reordered",
                    corrections,
                    penalty=0.8,
                )
            )
        elif encoding != problem.encoding or invert:
            penalty = encoding_penalty(encoding) + (0.3 if invert else 0)
            faults.append(
                Fault(
                    "rotation_encoding",
                    problem.subject,
                    description,
                    "converted",
                    corrections,
                    penalty=penalty,
                )
            )
        yield quaternions.inverse(wxyz) if invert else wxyz, tuple(faults)


def _robust_mean(rotations_wxyz: Floats, floor_rad: float) -> Floats:
    """Return the mean of rotations, with little weight on outliers."""
    weights = np.ones(len(rotations_wxyz))
    for _ in range(_ITERATIONS):
        mean = np.linalg.eigh((rotations_wxyz * weights[:, None]).T @ rotations_wxyz)[1][:, -1]
        errors_rad = quaternions.angle_between_rad(rotations_wxyz, mean)
        weights = 1 / (1 + (errors_rad / max(float(np.median(errors_rad)), floor_rad)) ** 2) ** 2
    return mean


def _rotated(wxyz: Floats, rotation: Floats, about: str) -> Floats:
    return quaternions.multiply(*((rotation, wxyz) if about == "world" else (wxyz, rotation)))


def explain_rotations(problem: RotationProblem) -> list[Explanation]:
    """Return the cheapest explanations that take the stored rotations to the implied ones."""
    rows = np.flatnonzero(np.isfinite(problem.implied_wxyz + problem.stored[:, :1]).all(axis=1))
    if not len(rows):
        return [Explanation()]
    implied = problem.implied_wxyz[rows]

    def errors_rad(wxyz: Floats) -> Floats:
        return quaternions.angle_between_rad(wxyz, implied)[:, None]

    options: list[tuple[Floats, tuple[Fault, ...], Floats | None, str]] = []
    for (decoded, faults), shift in product(list(_decodings(problem)), problem.shifts):
        wxyz = shifted(decoded, shift)[rows]
        is_known = np.isfinite(wxyz[:, 0])
        if is_known.sum() < len(rows) / 2:
            continue
        faults = (*shift_faults(problem.subject, chain(*problem.parts), shift), *faults)
        options.append((wxyz, faults, None, ""))
        if not problem.is_pose:
            continue
        back = quaternions.inverse(wxyz[is_known])
        for about in ("world", "own"):
            differences = _rotated(back, implied[is_known], about)
            options.append((wxyz, faults, _robust_mean(differences, problem.floor_rad), about))
    if not options:
        return [Explanation()]

    metric = MisfitMetric.on(np.zeros((len(rows), 1)), np.array([problem.floor_rad]))
    remaining = [
        errors_rad(w if rotation is None else _rotated(w, rotation, about))
        for w, _, rotation, about in options
    ]
    metric = metric.for_noise(
        min(float(np.nanquantile(values, 0.75)) for values in remaining) / problem.floor_rad
    )
    costs = [
        Explanation(faults, _AXES * metric.total(values)).cost + (0 if rotation is None else 1.5)
        for values, (_, faults, rotation, _) in zip(remaining, options, strict=True)
    ]
    explanations = []
    for index in np.argsort(costs)[:_FINALISTS]:
        wxyz, faults, fitted, about = options[index]
        if fitted is None:
            explanations.append(Explanation(faults, _AXES * metric.total(remaining[index])))
            continue
        for rotation, penalty in frames.simpler_rotations(fitted):
            if frames.is_rotated(rotation):
                misfit = _AXES * metric.total(errors_rad(_rotated(wxyz, rotation, about)))
                explanations.append(
                    Explanation((*faults, _frame_fault(problem, rotation, about, penalty)), misfit)
                )
    explanations = best(explanations) or [Explanation()]
    return (
        [explanation.as_uncertain() for explanation in explanations]
        if metric.is_noisy
        else explanations
    )


def _frame_fault(problem: RotationProblem, rotation: Floats, about: str, penalty: float) -> Fault:
    correction = Turn.model_validate(
        {
            "columns": problem.converted,
            "by_deg": frames.rotation_vector_deg(rotation).tolist(),
            "encoding": problem.encoding,
            "about": about,
        }
    )
    whose = "in another frame," if about == "world" else "those of other axes on the same body,"
    description = f"{whose} rotated by {frames.describe_rotation(rotation)}"
    fix = "brought into the declared frame"
    return Fault(
        "frame",
        problem.subject,
        description,
        fix,
        (correction,),
        penalty=1.1 + penalty,
        is_fitted=True,
    )
