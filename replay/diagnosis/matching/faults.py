"""The translation of a fitted map into faults, with their descriptions and corrections."""

from collections.abc import Iterator, Sequence

import numpy as np

from replay.conventions.corrections import Reorder, Rescale, Turn
from replay.core.arrays import Floats
from replay.diagnosis.explanation import Fault, Kind
from replay.diagnosis.matching import frames
from replay.diagnosis.matching.affine import AffineMap, rounded
from replay.diagnosis.matching.orders import Order
from replay.diagnosis.matching.problem import Block, MatchProblem

_BLOCK_NAMES = {"position_delta": "position", "rotation_delta": "rotation"}
_MOST_LISTED = 7


def _listed(items: Sequence[str]) -> str:
    if len(items) > _MOST_LISTED:
        return f"{', '.join(items[:3])} and {len(items) - 3} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _dim_names(problem: MatchProblem, dims: Sequence[int]) -> str:
    """Name some dims for a message. A whole block gets a single name."""
    is_many = len({block.owner for block in problem.blocks}) > 1
    names = []
    for block in problem.blocks:
        within = [block.dims.index(dim) for dim in dims if dim in block.dims]
        kind = _BLOCK_NAMES.get(block.kind, block.kind)
        owner = f"{block.owner} " if is_many else ""
        if len(within) == len(block.dims):
            names.append(owner + kind)
        elif block.kind in ("position_delta", "rotation_delta", "position"):
            names += [f"{owner}{kind} {'xyz'[index]}" for index in within]
        else:
            what = "joint" if block.kind == "joints" else "value"
            names += [f"{owner}{what} {index + 1}" for index in within]
    return _listed(names)


def rescale(problem: MatchProblem, dims: Sequence[int], scale: Floats, offset: Floats) -> Rescale:
    """Return the correction that scales and offsets some dims."""

    def compact(values: Floats) -> float | tuple[float, ...]:
        numbers = tuple(rounded(value, 9) + 0.0 for value in values)
        return numbers[0] if len(set(numbers)) == 1 else numbers

    return Rescale(columns=problem.names(dims), scale=compact(scale), offset=compact(offset))


def order_faults(problem: MatchProblem, order: Order, usual: dict[Order, str]) -> tuple[Fault, ...]:
    """Return the fault of dims that are stored in another order, or none."""
    moved = [dim for dim, source in enumerate(order) if dim != source]
    if not moved:
        return ()
    sources = _listed([str(problem.cells[order[dim]][1]) for dim in moved])
    description = (
        usual.get(order) or f"the {_dim_names(problem, moved)} are stored at indices {sources}"
    )
    correction = Reorder(
        columns=problem.names(moved), order=tuple(moved.index(order[dim]) for dim in moved)
    )
    penalty = 0.9 + (0 if order in usual else 0.1 * len(moved))
    description = f"in another order: {description}"
    return (
        Fault(
            "column_order",
            problem.subject,
            description,
            "reordered",
            (correction,),
            penalty=penalty,
        ),
    )


def affine_faults(
    problem: MatchProblem, affine: AffineMap, blocks: Sequence[Block]
) -> tuple[Fault, ...]:
    """Return the faults that a map undoes. It spans all dims, and changes those of `blocks`."""
    is_point = all(block.kind == "position" for block in blocks)
    size = np.abs(affine.scale)
    is_even = len({*size[[dim for block in blocks for dim in block.dims]]}) == 1
    offset, translation = affine.offset, affine.translation + np.zeros(len(size))
    if is_point and is_even and not affine.rotations:  # another origin, and no normalisation
        offset, translation = np.zeros(len(size)), offset
    signs = np.sign(affine.scale)
    # The first of these faults that exists carries the map's penalty.
    return (
        *_size_faults(problem, size, offset * signs, blocks, affine.penalty),
        *_sign_faults(problem, signs, 1 + affine.penalty if (size == 1).all() else 1),
        *_frame_faults(
            problem, affine, translation, 1 + affine.penalty if (affine.scale == 1).all() else 1
        ),
    )


def _size_faults(
    problem: MatchProblem, size: Floats, offset: Floats, blocks: Sequence[Block], penalty: float
) -> Iterator[Fault]:
    """Yield the fault of a scale and an offset, as other units, a scale or a normalisation."""
    dims = [int(dim) for dim in np.flatnonzero((size != 1) | (offset != 0))]
    if not dims:
        return
    by_factor = {factor: [dim for dim in dims if size[dim] == factor] for factor in size[dims]}
    units = {
        dim: block.units.get(size[dim]) for block in blocks for dim in block.dims if dim in dims
    }
    moving = [block for block in blocks if np.nan_to_num(problem.stored[:, block.dims]).any()]
    used = [dim for dim in dims if any(dim in block.dims for block in moving)]
    if used and not offset.any() and all(map(units.get, used)) and not all(units.values()):
        dims, units = used, {p: units[p] for p in used}  # a zero is the same in any unit
    is_whole = len(dims) == sum(len(block.dims) for block in blocks)
    part = "" if is_whole else f" in their {_dim_names(problem, dims)}"
    kind: Kind
    also: tuple[Kind, ...] = ()
    if (size == 1).all():
        amounts = _listed([f"{-offset[dim]:+.3g}" for dim in dims])
        kind, description, fix = "normalized", f"offset by {amounts}{part}", "moved back"
    elif offset.any():
        kind, fix = "normalized", "restored"
        description = f"normalised{part}: each value has a scale and an offset of its own"
    elif all(units.values()):
        named = _listed(list(dict.fromkeys(map(str, units.values()))))
        kind, description, fix = "units", f"in {named}{part}", "converted"
    elif len(by_factor) > max(2, len(blocks)):
        kind, fix, also = "normalized", "restored", ("scale",)
        description = f"normalised{part}: each value has a scale of its own"
    else:
        kind, fix = "scale", "rescaled"
        is_uniform = len(by_factor) == 1 and is_whole
        factors = [
            f"{1 / factor:.4g} times what they should be"
            + ("" if is_uniform else f" in their {_dim_names(problem, group)}")
            for factor, group in by_factor.items()
        ]
        description = _listed(factors)
    correction = rescale(problem, dims, size[dims], offset[dims])
    yield Fault(
        kind,
        problem.subject,
        description,
        fix,
        (correction,),
        penalty=1 + penalty,
        also_fits=also,
        is_certain=kind == "units",
        is_fitted=kind != "units",
    )


def _sign_faults(problem: MatchProblem, signs: Floats, penalty: float) -> Iterator[Fault]:
    if dims := [int(dim) for dim in np.flatnonzero(signs < 0)]:
        description = f"negated in their {_dim_names(problem, dims)}"
        correction = Rescale(columns=problem.names(dims), scale=-1)
        yield Fault(
            "axis_sign", problem.subject, description, "negated", (correction,), penalty=penalty
        )


def _frame_faults(
    problem: MatchProblem, affine: AffineMap, translation: Floats, penalty: float
) -> Iterator[Fault]:
    corrections: list[Turn | Rescale] = []
    clauses = []
    for dims, wxyz in affine.rotations.items():
        by_deg = tuple(frames.rotation_vector_deg(wxyz).tolist())
        corrections.append(Turn(columns=problem.names(dims), by_deg=by_deg))
        clauses.append(f"rotated by {frames.describe_rotation(wxyz)}")
    if translation.any():
        points = [dim for block in problem.blocks if block.kind == "position" for dim in block.dims]
        corrections.append(
            rescale(problem, points, np.ones(len(points)), translation[points].round(7))
        )
        origins = (
            ", ".join(f"{m:.3f}" for m in origin) for origin in translation[points].reshape(-1, 3)
        )
        clauses.append(
            f"with its origin at {_listed([f'({origin})' for origin in dict.fromkeys(origins)])} m"
        )
    if corrections:
        description = f"in another frame, {_listed(list(dict.fromkeys(clauses)))}"
        fix = "brought into the declared frame"
        yield Fault(
            "frame",
            problem.subject,
            description,
            fix,
            tuple(corrections),
            penalty=penalty,
            is_fitted=True,
        )
