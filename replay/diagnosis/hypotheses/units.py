"""Lengths or angles in another unit."""

from collections.abc import Iterator, Sequence

import numpy as np

from replay.conventions.corrections import Rescale
from replay.diagnosis.comparison import Comparison, Proposal, cells_in
from replay.diagnosis.fitting import spreads
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.parts import Part, names_of

_NEAR = 0.45  # in the logarithm of a factor. A second fault changes sizes a little.


class Units(Hypothesis):
    kind = "units"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        seen = []
        for group in comparison.groups(comparison.numbers):
            by_kind = {p.kind: [q for q in group if q.kind == p.kind] for p in group}
            factors = {kind: _unit_factor(comparison, parts) for kind, parts in by_kind.items()}
            parts = [part for part in group if factors[part.kind]]
            if not parts or parts in seen:
                continue
            seen.append(parts)
            corrections = [
                Rescale(columns=names_of(cells_in(by_kind[kind])), scale=factor)
                for kind, factor in factors.items()
                if factor
            ]
            names = dict.fromkeys(part.units[factors[part.kind]] for part in parts)
            description = f"in {' and '.join(names)}"
            yield comparison.propose(
                self.kind, cells_in(parts), description, "converted", corrections, penalty=0.6
            )


def _unit_factor(comparison: Comparison, parts: Sequence[Part]) -> float:
    """Return the known factor that the values' sizes, spreads or slope suggest, or else 0."""
    stored, wanted = comparison.pairs(parts)
    ratios = [
        (np.linalg.norm(measure(wanted)) + 1e-30) / (np.linalg.norm(measure(stored)) + 1e-30)
        for measure in (np.nan_to_num, spreads)
    ]
    ratios.append(abs(np.nansum(stored * wanted)) / (np.nansum(stored**2) + 1e-30) + 1e-30)
    distances = {f: np.abs(np.log(np.divide(ratios, f))).min() for f in parts[0].units}
    nearest = min(distances, key=distances.__getitem__, default=0.0)
    if nearest and distances[nearest] < _NEAR:
        return nearest
    # Where the controller has clipped every action, the least factor that reaches its limit shows.
    gains = {
        f: sum(comparison.gain(p, f * comparison.stored[p]).sum() for p in parts) for f in distances
    }
    is_clipped = any(part.is_at_limit(part.implied).any() for part in parts)
    best = max(sorted(gains), key=lambda factor: round(gains[factor]), default=0.0)
    return best if is_clipped and best and gains[best] > 1 else 0.0
