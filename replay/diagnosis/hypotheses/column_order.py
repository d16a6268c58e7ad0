"""Numbers that are stored in another order: swapped arms or joints, or the gripper first."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from replay.conventions.corrections import Reorder
from replay.core.arrays import Floats
from replay.diagnosis.comparison import Comparison, Proposal, cells_in
from replay.diagnosis.fitting import correlations, spreads
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.parts import Cell, Part, losses, names_of

_WIDEST = 40
_STAYING = 0.1  # the advantage of a number's own place


class ColumnOrder(Hypothesis):
    kind = "column_order"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        cells = cells_in(comparison.parts)
        if len(cells) > _WIDEST or not any(map(comparison.is_wrong, comparison.parts)):
            return
        orders: dict[tuple[Cell, ...], tuple[str, float]] = {}
        for name, layout in _usual_layouts(comparison.parts):
            places = dict(zip(cells_in(layout), cells, strict=True))
            orders.setdefault(tuple(places[cell] for cell in cells), (name, 0.9))
        for sources in _assignments(comparison):
            moved = [cell for cell, source in sources.items() if cell != source]
            name = f"{', '.join(names_of(moved))} have changed places"
            order = tuple(sources.get(cell, cell) for cell in cells)
            orders.setdefault(order, (name, 0.7 + 0.15 * len(moved)))
        orders.pop(tuple(cells), None)
        for order, (name, penalty) in orders.items():
            moved = [cell for cell, source in zip(cells, order, strict=True) if cell != source]
            indices = tuple(moved.index(order[cells.index(cell)]) for cell in moved)
            reorder = [Reorder(columns=names_of(moved), order=indices)]
            description = f"in another order: {name}"
            yield comparison.propose(
                self.kind, moved, description, "reordered", reorder, penalty=penalty
            )


def _usual_layouts(parts: Sequence[Part]) -> Iterator[tuple[str, list[Part]]]:
    """Yield the parts in each order that other datasets have."""
    owners = list(dict.fromkeys(part.owner for part in parts))
    keys = {
        "the gripper comes first": lambda p: (owners.index(p.owner), p.kind != "gripper"),
        "the rotation comes first": lambda p: (
            owners.index(p.owner),
            p.kind not in ("turn", "rotation"),
        ),
        "the arms are swapped": lambda p: (-owners.index(p.owner),),
        "the grippers come last": lambda p: (p.kind == "gripper",),
    }
    for name, key in keys.items():
        if len(owners) <= 2:
            yield name, sorted(parts, key=key)


def _assignments(comparison: Comparison) -> Iterator[dict[Cell, Cell]]:
    """Yield the best source of each number: by its values, and by their shape alone."""
    parts = [part for part in comparison.parts if part.kind != "rotation"]
    cells, rows = cells_in(parts), comparison.rows
    if len(cells) < 2:
        return
    whole = np.hstack([comparison.stored[part] for part in parts])
    stored, wanted = whole[rows], np.hstack([part.wanted(rows) for part in parts])
    floors = np.array([part.floor for part in parts for _ in part.cells])
    by_value = np.array(
        [losses((stored - wanted[:, [i]]) / floors[i], 1) for i in range(len(cells))]
    )

    def by_shape(values: Floats) -> Floats:
        likeness = np.abs(correlations(values[:, None, :], wanted[:, :, None]))
        are_still = np.outer(spreads(wanted) < floors, spreads(values) < 1e-9)
        return np.log(np.where(are_still, 0, 1 - likeness) + 1e-6) / 2

    for costs in (by_value, by_shape(stored)):
        _, sources = linear_sum_assignment(costs - _STAYING * np.eye(len(cells)))
        yield {cell: cells[source] for cell, source in zip(cells, sources, strict=True)}
