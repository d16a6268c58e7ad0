"""Stored values beside those that the rest of the log implies, under the faults found so far."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from replay.conventions.columns import split_slice
from replay.conventions.corrected_record import CorrectedRecord
from replay.conventions.corrections import AnyCorrection, FromTool
from replay.core.arrays import Floats, Ints
from replay.diagnosis.explanation import NO_FAULT, Explanation, Fault, FittedNumbers
from replay.diagnosis.parts import Cell, Part, blurred, joined, names_of

_MOST_ROWS = 400  # that are compared
AGREES = 0.25  # a misfit of one number that is no more than noise


class Proposal(NamedTuple):
    """A fault of some cells. One with `last_corrections` or a remedy changes the parts instead."""

    fault: Fault
    cells: frozenset[Cell]
    parts: Mapping[Part, Part] = {}


@dataclass(frozen=True, eq=False)
class Comparison:
    """What a backend hands to the search. Each fault that the search adds gives a new one."""

    records: Sequence[CorrectedRecord]
    lengths: Sequence[int]  # the rows of each episode
    parts: Sequence[Part] = ()
    subject: str = ""  # of the faults; by default the columns' names
    presumed: Explanation = NO_FAULT  # what has to be true for these values to be implied
    copies: Sequence[Mapping[Cell, Cell]] = ()  # cells that repeat the parts', and share faults
    # If given, only these kinds are tried, and only an exact fit counts: few rows are known.
    only_kinds: tuple[str, ...] = ()
    found: tuple[Proposal, ...] = ()

    @cached_property
    def rows(self) -> Ints:
        """Return the rows on which something is implied, thinned if there are many."""
        known = np.flatnonzero(np.any([~np.isnan(p.implied).all(axis=1) for p in self.parts], 0))
        return known[:: -(-len(known) // _MOST_ROWS) or 1]

    def read(self, cells: Sequence[Cell]) -> Floats:
        """Return the corrected values of some cells, on all rows."""
        names = names_of(cells)
        return joined([record.read(names) for record in self.records], self.lengths)

    def _stored(self, part: Part) -> Floats:
        return blurred(self.read(part.cells)) if part.is_blurred else self.read(part.cells)

    @cached_property
    def stored(self) -> dict[Part, Floats]:
        return {part: self._stored(part) for part in self.parts}

    @cached_property
    def misfits(self) -> dict[Part, Floats]:
        return {part: part.misfit(stored, self.rows) for part, stored in self.stored.items()}

    @property
    def misfit(self) -> float:
        return float(sum(each.sum() for each in self.misfits.values()))

    @property
    def explanation(self) -> Explanation:
        return self.presumed + Explanation(tuple(p.fault for p in self.found), self.misfit)

    def gain(self, part: Part, stored: Floats) -> Floats:
        """Return by how much other values would lower the misfit of each of a part's numbers."""
        return self.misfits[part] - part.misfit(stored, self.rows)

    def of_kind(self, *kinds: str) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    @property
    def numbers(self) -> list[Part]:
        """Return the parts that are plain numbers of an arm: no rotation, and no gripper."""
        return [part for part in self.parts if part.kind not in ("rotation", "gripper")]

    def is_wrong(self, part: Part, indices: list[int] | slice = slice(None)) -> bool:
        return bool(self.misfits[part][indices].max() > AGREES)

    def groups(self, parts: Sequence[Part]) -> Iterator[list[Part]]:
        """Yield the sets of parts that one mistake may cover: all, one kind, one arm, the wrong."""
        groups = [parts, list(filter(self.is_wrong, parts))]
        groups += [[part for part in parts if part.kind == each.kind] for each in parts]
        if len({part.owner for part in parts}) == 2:
            groups += [[part for part in parts if part.owner == each.owner] for each in parts]
        for group in dict.fromkeys(map(tuple, groups)):
            if any(map(self.is_wrong, group)):
                yield list(group)

    def pairs(self, parts: Sequence[Part]) -> tuple[Floats, Floats]:
        """Return the stored and the wanted values. Both are NaN where either is of no use."""
        stored = np.hstack([self.stored[part][self.rows] for part in parts])
        wanted = np.hstack([part.wanted(self.rows) for part in parts])
        is_clipped = np.hstack([part.is_at_limit(part.implied[self.rows]) for part in parts])
        is_unusable = np.isnan(stored + wanted) | is_clipped
        return np.where(is_unusable, np.nan, stored), np.where(is_unusable, np.nan, wanted)

    def propose(
        self,
        kind: str,
        cells: Iterable[Cell],
        description: str,
        fix: str,
        corrections: Iterable[AnyCorrection] = (),
        parts: Mapping[Part, Part] | None = None,
        **fields: Any,
    ) -> Proposal:
        """Return a fault of the cells. Its corrections are repeated on their copies."""
        own = list(cells)
        columns = [column for column, _ in own]
        columns += [copy[cell][0] for copy in self.copies for cell in own if cell in copy]
        subject = self.subject or ", ".join(f"'{column}'" for column in dict.fromkeys(columns))
        fields["last_corrections"] = tuple(self._with_copies(fields.get("last_corrections", ())))
        all_corrections = tuple(self._with_copies(corrections))
        fault = Fault(kind, subject, description, fix, all_corrections, **fields)
        return Proposal(fault, frozenset(own), parts or {})

    def _with_copies(self, corrections: Iterable[Any]) -> Iterator[AnyCorrection]:
        for correction in corrections:
            yield correction
            if not self.copies:
                continue
            spans = [split_slice(name) for name in correction.columns]
            cells = [(c, i) for c, span in spans if span for i in range(span.start, span.stop)]
            for copy in self.copies:
                kept = [index for index, cell in enumerate(cells) if cell in copy]
                if len(kept) == len(cells) or (kept and correction.do != "reorder"):
                    update: dict[str, Any] = {"columns": names_of(copy[cells[i]] for i in kept)}
                    for key in ("scale", "offset"):
                        if isinstance(values := getattr(correction, key, None), tuple):
                            update[key] = tuple(values[index] for index in kept)
                    yield correction.model_copy(update=update)

    def after(self, proposal: Proposal) -> "Comparison":
        """Return the comparison with a fault undone."""
        records = [record.copy() for record in self.records]
        for correction in proposal.fault.corrections:
            assert not isinstance(correction, FromTool)  # it needs a model, so it comes last
            for record in records:
                correction.apply(record)
        parts = [proposal.parts.get(part, part) for part in self.parts]
        new = replace(self, records=records, parts=parts, found=(*self.found, proposal))
        untouched = [p for p in parts if p in self.misfits and proposal.cells.isdisjoint(p.cells)]
        if not proposal.parts:  # so most of the work need not be done again
            vars(new)["rows"] = self.rows
        stored = {p: self.stored[p] if p in untouched else new._stored(p) for p in parts}
        vars(new)["stored"] = stored
        vars(new)["misfits"] = {
            p: self.misfits[p] if p in untouched else p.misfit(stored[p], new.rows) for p in parts
        }
        return new


def cells_in(parts: Iterable[Part]) -> list[Cell]:
    return [cell for part in parts for cell in part.cells]


def with_numbers(make: Callable[[Floats], Proposal], values: Any, sizes: Any) -> Proposal:
    """Return the proposal that `make` gives for estimated numbers, which can change later."""
    numbers = np.array(values, float)
    proposal = make(numbers)

    def remake(others: Floats) -> Fault:
        return with_numbers(make, others, sizes).fault

    fitted = FittedNumbers(numbers, np.broadcast_to(sizes, numbers.shape), remake)
    return proposal._replace(fault=replace(proposal.fault, fitted=fitted))
