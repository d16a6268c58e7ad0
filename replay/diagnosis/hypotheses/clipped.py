"""Actions that were clipped, as to their quantiles."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from replay.diagnosis.comparison import Comparison, Proposal, cells_in
from replay.diagnosis.explanation import ACTIONS
from replay.diagnosis.hypotheses.base import Hypothesis

_BEYOND_FLOORS, _FEWEST_ROWS, _FEWEST_LEVELS = 20, 3, 8
_RIGHT_SHARE = 0.6


class Clipped(Hypothesis):
    kind = "normalized"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        parts, count = {}, 0
        for part in comparison.numbers if comparison.subject == ACTIONS else ():
            stored, wanted = comparison.stored[part], part.wanted()
            low, high = np.nanmin(stored, axis=0), np.nanmax(stored, axis=0)
            margin = _BEYOND_FLOORS * part.floor
            is_cut = (stored == low) & (wanted < low - margin)
            is_cut |= (stored == high) & (wanted > high + margin)
            # A limit recurs, and the values inside it have to be right.
            is_inside = (stored > low) & (stored < high) & ~np.isnan(wanted)
            is_right = (np.abs(stored - wanted) < margin) & is_inside
            levels = [
                len(np.unique(own[flags])) for own, flags in zip(stored.T, is_right.T, strict=True)
            ]
            is_cut &= is_right.sum(axis=0) > _RIGHT_SHARE * is_inside.sum(axis=0)
            is_cut &= np.greater(levels, _FEWEST_LEVELS)
            is_cut &= np.maximum((stored == low).sum(axis=0), (stored == high).sum(axis=0)) > 1
            if is_cut.any():
                parts[part] = replace(
                    part, implied=part.implied + np.where(is_cut, stored - wanted, 0)
                )
                count += is_cut.any(axis=1).sum()
        if count >= _FEWEST_ROWS:
            yield comparison.propose(
                self.kind,
                cells_in(parts),
                "clipped: only the steps on which a value is at its limit differ from the log",
                "",
                parts=parts,
                penalty=0.05,  # it changes few rows, and only a failing replay makes it a cause
                remedy="Convert the source again without clipping. The clipped values are lost.",
            )
