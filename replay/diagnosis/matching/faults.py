"""A fitted map as faults: their kinds, their words and their corrections."""

from collections.abc import Iterator, Sequence

import numpy as np

from replay.conventions.corrections import Reorder, Rescale, Turn
from replay.core.arrays import Floats
from replay.diagnosis.explanation import Fault, Kind
from replay.diagnosis.matching import frames
from replay.diagnosis.matching.affine import Linear, rounded
from replay.diagnosis.matching.orders import Order
from replay.diagnosis.matching.problem import Block, View

_BLOCK_NAMES = {"position_delta": "position", "rotation_delta": "rotation"}
_MOST_LISTED = 7


def _listed(items: Sequence[str]) -> str:
    if len(items) > _MOST_LISTED:
        return f"{', '.join(items[:3])} and {len(items) - 3} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _place_names(view: View, places: Sequence[int]) -> str:
    """Whole blocks by their own name."""
    is_many = len({block.owner for block in view.blocks}) > 1
    names = []
    for block in view.blocks:
        own = [block.places.index(place) for place in places if place in block.places]
        kind = _BLOCK_NAMES.get(block.kind, block.kind)
        owner = f"{block.owner} " if is_many else ""
        if len(own) == len(block.places):
            names.append(owner + kind)
        elif block.kind in ("position_delta", "rotation_delta", "position"):
            names += [f"{owner}{kind} {'xyz'[index]}" for index in own]
        else:
            what = "joint" if block.kind == "joints" else "value"
            names += [f"{owner}{what} {index + 1}" for index in own]
    return _listed(names)


def rescale(view: View, places: Sequence[int], scale: Floats, offset: Floats) -> Rescale:
    def compact(values: Floats) -> float | tuple[float, ...]:
        own = tuple(rounded(value, 9) + 0.0 for value in values)
        return own[0] if len(set(own)) == 1 else own

    return Rescale(columns=view.names(places), scale=compact(scale), offset=compact(offset))


def order_faults(view: View, order: Order, usual: dict[Order, str]) -> tuple[Fault, ...]:
    moved = [place for place, source in enumerate(order) if place != source]
    if not moved:
        return ()
    sources = _listed([str(view.cells[order[place]][1]) for place in moved])
    words = usual.get(order) or f"the {_place_names(view, moved)} are stored at indices {sources}"
    correction = Reorder(
        columns=view.names(moved), order=tuple(moved.index(order[p]) for p in moved)
    )
    price = 0.9 + (0 if order in usual else 0.1 * len(moved))
    words = f"in another order: {words}"
    return (Fault("column_order", view.subject, words, "reordered", (correction,), price=price),)


def linear_faults(view: View, linear: Linear, blocks: Sequence[Block]) -> tuple[Fault, ...]:
    """`linear` covers all of the view's places, and changes only those of `blocks`."""
    is_point = all(block.kind == "position" for block in blocks)
    size = np.abs(linear.scale)
    is_even = len({*size[[place for block in blocks for place in block.places]]}) == 1
    offset, move = linear.offset, linear.move + np.zeros(len(size))
    if is_point and is_even and not linear.turns:  # another origin, and no normalisation
        offset, move = np.zeros(len(size)), offset
    signs = np.sign(linear.scale)
    # The first of these faults that exists carries the map's penalty.
    return (
        *_size_faults(view, size, offset * signs, blocks, linear.price),
        *_sign_faults(view, signs, 1 + linear.price if (size == 1).all() else 1),
        *_frame_faults(view, linear, move, 1 + linear.price if (linear.scale == 1).all() else 1),
    )


def _size_faults(
    view: View, size: Floats, offset: Floats, blocks: Sequence[Block], price: float
) -> Iterator[Fault]:
    places = [int(place) for place in np.flatnonzero((size != 1) | (offset != 0))]
    if not places:
        return
    by_factor = {factor: [p for p in places if size[p] == factor] for factor in size[places]}
    units = {p: block.units.get(size[p]) for block in blocks for p in block.places if p in places}
    moving = [block for block in blocks if np.nan_to_num(view.stored[:, block.places]).any()]
    used = [place for place in places if any(place in block.places for block in moving)]
    if used and not offset.any() and all(map(units.get, used)) and not all(units.values()):
        places, units = used, {p: units[p] for p in used}  # a zero is the same in any unit
    is_whole = len(places) == sum(len(block.places) for block in blocks)
    part = "" if is_whole else f" in their {_place_names(view, places)}"
    kind: Kind
    also: tuple[Kind, ...] = ()
    if (size == 1).all():
        amounts = _listed([f"{-offset[place]:+.3g}" for place in places])
        kind, words, cure = "normalized", f"offset by {amounts}{part}", "moved back"
    elif offset.any():
        kind, cure = "normalized", "restored"
        words = f"normalised{part}: each value has a scale and an offset of its own"
    elif all(units.values()):
        named = _listed(list(dict.fromkeys(map(str, units.values()))))
        kind, words, cure = "units", f"in {named}{part}", "converted"
    elif len(by_factor) > max(2, len(blocks)):
        kind, cure, also = "normalized", "restored", ("scale",)
        words = f"normalised{part}: each value has a scale of its own"
    else:
        kind, cure = "scale", "rescaled"
        is_uniform = len(by_factor) == 1 and is_whole
        factors = [
            f"{1 / factor:.4g} times what they should be"
            + ("" if is_uniform else f" in their {_place_names(view, own)}")
            for factor, own in by_factor.items()
        ]
        words = _listed(factors)
    correction = rescale(view, places, size[places], offset[places])
    yield Fault(
        kind,
        view.subject,
        words,
        cure,
        (correction,),
        price=1 + price,
        also_fits=also,
        is_certain=kind == "units",
        is_fitted=kind != "units",
    )


def _sign_faults(view: View, signs: Floats, price: float) -> Iterator[Fault]:
    if places := [int(place) for place in np.flatnonzero(signs < 0)]:
        words = f"negated in their {_place_names(view, places)}"
        correction = Rescale(columns=view.names(places), scale=-1)
        yield Fault("axis_sign", view.subject, words, "negated", (correction,), price=price)


def _frame_faults(view: View, linear: Linear, move: Floats, price: float) -> Iterator[Fault]:
    corrections: list[Turn | Rescale] = []
    said = []
    for places, wxyz in linear.turns.items():
        by_deg = tuple(frames.turn_deg(wxyz).tolist())
        corrections.append(Turn(columns=view.names(places), by_deg=by_deg))
        said.append(f"rotated by {frames.in_words(wxyz)}")
    if move.any():
        points = [
            place for block in view.blocks if block.kind == "position" for place in block.places
        ]
        corrections.append(rescale(view, points, np.ones(len(points)), move[points].round(7)))
        origins = (", ".join(f"{m:.3f}" for m in own) for own in move[points].reshape(-1, 3))
        said.append(
            f"with its origin at {_listed([f'({own})' for own in dict.fromkeys(origins)])} m"
        )
    if corrections:
        words = f"in another frame, {_listed(list(dict.fromkeys(said)))}"
        cure = "brought into the declared frame"
        yield Fault(
            "frame", view.subject, words, cure, tuple(corrections), price=price, is_fitted=True
        )
