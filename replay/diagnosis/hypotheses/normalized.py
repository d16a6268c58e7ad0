"""A normalisation that was not undone: each number has a scale and an offset of its own."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from replay.conventions.corrections import Rescale
from replay.core.arrays import Floats
from replay.diagnosis.comparison import AGREES, Comparison, Proposal, cells_in, with_numbers
from replay.diagnosis.fitting import lines, rounded, spreads, unexplained_share
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.hypotheses.gripper import linear_maps
from replay.diagnosis.parts import Part, names_of

_OFTEN, _NEAR_ZERO = 0.1, 0.05  # shares of the rows, and of the spread
_LINEAR = 0.3  # the share of the motion that a linear map may leave


class Normalized(Hypothesis):
    kind = "normalized"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        parts = comparison.numbers
        if not any(map(comparison.is_wrong, parts)):
            return
        if not comparison.subject:
            parts = list(filter(comparison.is_wrong, parts))
        options = [np.hstack([_by_number(comparison, part) for part in parts])]
        if not comparison.found or comparison.found[-1].fault.kind == "time_shift":
            turned = [_under_a_rotation(comparison, part) for part in parts]
            options += [np.hstack(turned)] if all(each.size for each in turned) else []
        grippers = comparison.of_kind("gripper")
        best = [_of_gripper(comparison, part) for part in grippers]
        for maps in options:
            yield self._fitted(comparison, parts, maps)
            if any(each[0, 0] != 1 or each[1, 0] for each in best):
                yield self._fitted(comparison, [*parts, *grippers], np.hstack([maps, *best]))

    def _fitted(self, comparison: Comparison, parts: Sequence[Part], maps: Floats) -> Proposal:
        """Return the proposal for slopes and offsets. Its numbers are those that can be refined."""
        stored = np.hstack([comparison.stored[part] for part in parts])
        spread = spreads(stored)
        middles, keeps_zero = _middles(stored, maps)
        is_free = np.array(
            [not (p.gripper and p.gripper.only_sign_acts) for p in parts for _ in p.cells]
        )
        values = np.array([maps[0], np.where(keeps_zero, 0, maps[0] * middles + maps[1])])
        sizes = np.array([maps[0], maps[0] * spread + 1e-3])
        is_number = np.array([is_free & (spread > 0), is_free & ~keeps_zero])
        make = partial(self._restored, comparison, parts, middles, values, is_number)
        return with_numbers(make, values[is_number], sizes[is_number])

    def _restored(
        self,
        comparison: Comparison,
        parts: Sequence[Part],
        middles: Floats,
        values: Floats,
        is_number: Floats,
        numbers: Floats,
    ) -> Proposal:
        slopes, at_middles = values = values.copy()
        values[is_number] = numbers
        scale, offset = (
            tuple(rounded(each, 9) for each in v) for v in (slopes, at_middles - slopes * middles)
        )
        cells = cells_in(parts)
        also = ", with the gripper," if any(part.gripper for part in parts) else ""
        return comparison.propose(
            self.kind,
            cells,
            f"normalised: each dimension{also} has a scale and an offset of its own",
            "restored",
            [Rescale(columns=names_of(cells), scale=scale, offset=offset)],
            penalty=1.2 + 0.3 * len(cells_in(part for part in parts if not part.gripper)),
        )


def _by_number(comparison: Comparison, part: Part) -> Floats:
    """Return each number's slope and offset. A normalisation keeps the sign."""
    stored, wanted = comparison.pairs([part])
    slopes, offsets = lines(stored, wanted, part.floor)
    is_right = comparison.misfits[part] < AGREES / 5
    slopes, offsets = np.abs(slopes) + 1e-12, np.where(slopes < 0, -offsets, offsets)
    return np.array([np.where(is_right, 1, slopes), np.where(is_right, 0, offsets)])


def _under_a_rotation(comparison: Comparison, part: Part) -> Floats:
    """Return the slopes and offsets after which the vectors are only turned, if there are such."""
    stored, wanted = comparison.pairs([part])
    if part.kind not in ("move", "turn") or unexplained_share(stored, wanted).max() > _LINEAR:
        return np.zeros(0)
    is_known = ~np.isnan(stored).any(axis=1)
    design = np.c_[stored, np.ones(len(stored))][is_known]
    *axes, offset = np.linalg.lstsq(design, wanted[is_known], rcond=None)[0]
    slopes = np.linalg.norm(axes, axis=1) + 1e-12
    return np.array([slopes, np.array(axes) @ offset / slopes])


def _of_gripper(comparison: Comparison, part: Part) -> Floats:
    maps = [each for each in linear_maps(comparison, [part]) if each[0] > 0]
    stored = comparison.stored[part]
    best = max([(1.0, 0.0), *maps], key=lambda m: comparison.gain(part, m[0] * stored + m[1])[0])
    return np.array(best)[:, None]


def _middles(stored: Floats, maps: Floats) -> tuple[Floats, Floats]:
    """Return a value in the middle of each column, and whether it stands for exactly zero.

    Up to robosuite 1.4, a rotation of exactly zero means something else than a tiny one.
    """
    middles, keeps_zero = [], []
    for column, (slope, offset) in zip(stored.T, maps.T, strict=True):
        levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        commonest = levels[counts.argmax()]
        near = _NEAR_ZERO * slope * np.ptp(levels) + 1e-4
        is_zero = counts.max() > _OFTEN * counts.sum() and abs(slope * commonest + offset) < near
        middles.append(commonest if is_zero else np.nanmean(column))
        keeps_zero.append(is_zero)
    return np.array(middles), np.array(keeps_zero)
