"""Actions that were smoothed after they were played."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import correlate1d

from replay.core.arrays import Floats
from replay.diagnosis.comparison import Comparison, Proposal, cells_in
from replay.diagnosis.explanation import ACTIONS
from replay.diagnosis.hypotheses.base import Hypothesis

_WIDTHS = (2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 13, 15, 21)
_KNOWN_SHARE = 0.75  # of a filter's weight. The stored values stand in for the rest.
_FEWEST_ROWS, _LEFT_SHARE = 5, 0.4  # of the error


class Smoothed(Hypothesis):
    kind = "smoothed"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        parts = list(filter(comparison.is_wrong, comparison.numbers))
        if comparison.subject != ACTIONS or not parts or comparison.found:
            return
        stored = np.hstack([comparison.stored[part] for part in parts])
        implied = np.hstack([part.implied for part in parts])
        # The controller has clipped what a keyboard asked for, and the filter saw it unclipped.
        is_cut = np.hstack([part.is_at_limit(part.implied) for part in parts])
        gain = np.nansum(np.abs(stored + 0 * implied)) / (np.nansum(np.abs(implied)) + 1e-12)
        gain = max(gain, 1) if is_cut.sum() > _FEWEST_ROWS else 1
        shares = {name: _left_share(stored, gain * implied, w) for name, w in _FILTERS.items()}
        name = min(shares, key=shares.__getitem__)
        if shares[name] < _LEFT_SHARE:
            filtered = {
                p: _filtered(gain * p.implied, comparison.stored[p], _FILTERS[name]) for p in parts
            }
            yield comparison.propose(
                self.kind,
                cells_in(parts),
                f"smoothed: each is about {name} of those that the log implies",
                "",
                parts={part: replace(part, implied=filtered[part], limits=None) for part in parts},
                remedy="Convert the source again without the filter. The played actions are lost.",
            )


def _filters() -> Iterator[tuple[str, Floats]]:
    """Yield the weights of each filter, around the present row."""
    for width in _WIDTHS:
        yield f"the mean of the last {width}", np.r_[np.ones(width), np.zeros(width - 1)]
        yield f"a centred mean of {width}", np.r_[np.ones(width), np.zeros(1 - width % 2)]
    for share in np.arange(1, 9) / 10:
        weights = np.r_[share ** np.arange(20, -1, -1), np.zeros(20)]
        yield f"an exponential mean with a memory of {share:g}", weights
    for rows in (0.6, 1, 1.5, 2, 3):
        yield f"a Gaussian mean over {rows:g} rows", np.exp(-((np.arange(-9, 10) / rows) ** 2) / 2)


_FILTERS = {name: weights / weights.sum() for name, weights in _filters()}


def _filtered(implied: Floats, stored: Floats, weights: Floats) -> Floats:
    is_known = ~np.isnan(implied)
    tables = np.nan_to_num(np.where(is_known, implied, stored)), is_known.astype(float)
    sums, known = (correlate1d(table, weights, axis=0, mode="constant") for table in tables)
    past_the_end = correlate1d(
        np.isnan(stored).astype(float), weights, axis=0, mode="constant", cval=1
    )
    return np.where((known > _KNOWN_SHARE) & is_known & (past_the_end < 0.01), sums, np.nan)


def _left_share(stored: Floats, implied: Floats, weights: Floats) -> float:
    """Return the share of the error that remains, where the filtered values are known."""
    after = np.abs(stored - _filtered(implied, stored, weights))
    before = np.nansum(np.abs(stored - implied + 0 * after))
    is_enough = (~np.isnan(after)).any(axis=1).sum() >= _FEWEST_ROWS and before > 0
    return float(np.nansum(after) / before) if is_enough else 1.0
