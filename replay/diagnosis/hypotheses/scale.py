"""Values that are all too large or too small by one factor."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from replay.conventions.corrections import Rescale
from replay.core.arrays import Floats
from replay.diagnosis.comparison import Comparison, Proposal, cells_in, with_numbers
from replay.diagnosis.fitting import lines, rounded
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.parts import Part, names_of

_SAME = 0.003
_ALIGNED = 0.9  # a cosine
_KIND_NAMES = {"move": "position", "turn": "rotation"}


class Scale(Hypothesis):
    kind = "scale"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        grippers, factors = comparison.of_kind("gripper"), {}
        for group in comparison.groups(comparison.numbers):
            if (factor := _factor(comparison, group)) is None:
                continue
            factors[tuple(group)] = factor
            for parts in [group, *([[*group, *grippers]] if grippers else [])]:
                yield with_numbers(partial(self._scaled, comparison, [parts]), [factor], factor)
        apart = [tuple(comparison.of_kind(kind)) for kind in _KIND_NAMES]
        if all(group in factors for group in apart):
            both = [factors[group] for group in apart]
            yield with_numbers(partial(self._scaled, comparison, apart), both, both)

    def _scaled(
        self, comparison: Comparison, groups: Sequence[Sequence[Part]], factors: Floats
    ) -> Proposal:
        corrections, clauses, penalty = [], [], 0.4
        for parts, factor in zip(groups, factors.tolist(), strict=True):
            names = names_of(sorted(cells_in(parts)))
            corrections.append(Rescale(columns=names, scale=rounded(1 / factor, 9)))
            moving = {part for part in comparison.numbers if np.nan_to_num(part.implied).any()}
            is_all = not comparison.subject or moving.issubset(parts)
            is_kind = list(parts) == comparison.of_kind(parts[0].kind)
            kind = _KIND_NAMES.get(parts[0].kind, parts[0].kind)
            where = "" if is_all else f" in their {kind}" if is_kind else f" in {', '.join(names)}"
            clauses.append(f"{factor:.4g} times what they should be{where}")
            penalty += 0.6 if is_all else 0.7
        cells = cells_in(part for parts in groups for part in parts)
        description = ", and ".join(clauses)
        return comparison.propose(
            self.kind, cells, description, "rescaled", corrections, penalty=penalty
        )


def _factor(comparison: Comparison, parts: Sequence[Part]) -> float | None:
    """Return how many times too large the values are. Lengths show that in any frame or order."""
    each = [comparison.pairs([part]) for part in parts]
    stored, wanted = (np.concatenate([pair[i].ravel() for pair in each])[:, None] for i in (0, 1))
    lengths = np.sqrt(np.nansum(stored**2) * np.nansum(wanted**2))
    if not lengths:
        return None
    if np.nansum(stored * wanted) < _ALIGNED * lengths:
        stored, wanted = (
            np.concatenate([np.linalg.norm(pair[i], axis=1) for pair in each])[:, None]
            for i in (0, 1)
        )
    (slope,), _ = lines(stored, wanted, min(part.floor for part in parts), with_offset=False)
    return 1 / slope if slope > 0 and abs(slope - 1) > _SAME else None
