"""Axes or joints that run the other way."""

from collections.abc import Iterator

import numpy as np

from replay.conventions.corrections import Rescale
from replay.diagnosis.comparison import Comparison, Proposal, cells_in
from replay.diagnosis.fitting import correlations
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.parts import names_of

_LEAST_GAIN, _OPPOSED = 0.1, -0.5


class AxisSign(Hypothesis):
    kind = "axis_sign"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        if not (parts := list(filter(comparison.is_wrong, comparison.numbers))):
            return
        gains = np.concatenate([comparison.gain(part, -comparison.stored[part]) for part in parts])
        is_opposed = correlations(*comparison.pairs(parts)) < _OPPOSED
        for flags in dict.fromkeys([tuple(gains > _LEAST_GAIN), tuple(is_opposed)]):
            if cells := [cell for cell, flag in zip(cells_in(parts), flags, strict=True) if flag]:
                names = names_of(cells)
                yield comparison.propose(
                    self.kind,
                    cells,
                    f"negated in {', '.join(names)}",
                    "negated again",
                    [Rescale(columns=names, scale=-1)],
                    penalty=0.5 + 0.1 * len(cells),
                )
