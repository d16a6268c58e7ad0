"""A gripper's values on another scale: flipped, in another range, as an angle, or as a switch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.interpolate import BPoly

from replay.conventions.corrections import Remap, Rescale
from replay.core.arrays import Floats
from replay.diagnosis.comparison import Comparison, Proposal, cells_in, with_numbers
from replay.diagnosis.fitting import combination, lines, rounded
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.parts import GripperRange, Part, names_of

_USUAL_RANGES = ((0, 1), (-1, 1), (0, 100), (0, 255))
_PROPOSED = 2
_CONTROLS, _FEWEST_LEVELS = 5, 12
_BEYOND = np.array([-0.2, 0.2])  # how far a command may leave the gripper's range
_CURVED = "on a curved scale in the gripper"


class GripperMap(Hypothesis):
    kind = "gripper"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        for parts in comparison.groups(comparison.of_kind("gripper")):

            def gain(line: tuple[float, float], parts: list[Part] = parts) -> float:
                stored = comparison.stored
                return sum(comparison.gain(p, line[0] * stored[p] + line[1])[0] for p in parts)

            maps = linear_maps(comparison, parts)
            for line in sorted(maps, key=lambda line: maps[line] - gain(line))[:_PROPOSED]:
                make = partial(self._linear, comparison, parts, maps[line])
                is_fitted = maps[line] > 1 and not _gripper(parts).only_sign_acts
                yield with_numbers(make, line, [line[0], 1]) if is_fitted else make(np.array(line))
            for name, (stored, declared) in _gripper(parts).curves.items():
                yield self._curved(comparison, parts, name, 0.8, stored, declared)
            if not _gripper(parts).only_sign_acts and not comparison.only_kinds:
                yield from self._fitted_curve(comparison, parts)
                yield from self._binarised(comparison, parts)

    def _linear(
        self, comparison: Comparison, parts: Sequence[Part], penalty: float, line: Floats
    ) -> Proposal:
        (scale, offset), gripper, cells = line.tolist(), _gripper(parts), cells_in(parts)
        closed, opened = ((level - offset) / scale + 0.0 for level in gripper[:2])
        description = (
            f"{closed:.3g} for a closed gripper and {opened:.3g} for an open one, where "
            f"{gripper.closed:.3g} and {gripper.open:.3g} are declared"
        )
        rescale = Rescale(
            columns=names_of(cells), scale=rounded(scale, 9), offset=rounded(offset, 9)
        )
        return comparison.propose(
            self.kind, cells, description, "converted", [rescale], penalty=penalty
        )

    def _curved(
        self,
        comparison: Comparison,
        parts: Sequence[Part],
        name: str,
        penalty: float,
        stored: Floats,
        declared: Floats,
    ) -> Proposal:
        cells, lists = cells_in(parts), (tuple(v.round(7).tolist()) for v in (stored, declared))
        remap = Remap(columns=names_of(cells), stored=next(lists), to=next(lists))
        description = f"{name}, where its opening is declared"
        return comparison.propose(
            self.kind, cells, description, "converted", [remap], penalty=penalty
        )

    def _fitted_curve(self, comparison: Comparison, parts: Sequence[Part]) -> Iterator[Proposal]:
        """Propose a monotonic map: a Bézier curve over the range of the stored values."""
        stored, wanted = (v[~np.isnan(v)] for v in comparison.pairs(parts))
        whole = np.hstack([comparison.stored[part] for part in parts])
        low, high = np.nanmin(whole), np.nanmax(whole)
        if len(np.unique(stored)) < _FEWEST_LEVELS or high - low < 1e-3:
            return
        curve, points = BPoly(np.eye(_CONTROLS)[:, None], [low, high]), np.linspace(low, high, 25)
        ends = np.sort(_gripper(parts)[:2])[:: 1 if np.cov(stored, wanted)[0, 1] > 0 else -1]
        line = np.linspace(ends[0], ends[1], _CONTROLS)
        # The extreme values are often those of a closed and an open gripper.
        for free, penalty in ((np.eye(_CONTROLS)[:, 1:-1], 1.3), (np.eye(_CONTROLS), 1.7)):
            bends = combination(curve(stored) @ free, wanted - curve(stored) @ line, parts[0].floor)

            def make(bends: Floats, free: Floats = free, penalty: float = penalty) -> Proposal:
                values = curve(points) @ (line + free @ bends)
                return self._curved(comparison, parts, _CURVED, penalty, points, values)

            in_order = np.sort((line + free @ bends).clip(*(np.sort(ends) + _BEYOND)))
            in_order = in_order if ends[1] > ends[0] else in_order[::-1]
            yield with_numbers(make, (in_order - line) @ free, np.ptp(ends))

    def _binarised(self, comparison: Comparison, parts: Sequence[Part]) -> Iterator[Proposal]:
        """Propose a threshold, where the log shows commands between two stored levels."""
        whole = np.hstack([comparison.stored[part] for part in parts])
        stored, wanted = (v[~np.isnan(v)] for v in comparison.pairs(parts))
        levels = np.unique(whole[~np.isnan(whole)])
        if len(levels) != 2 or len(np.unique(stored)) != 2 or len(stored) < _FEWEST_LEVELS:
            return
        is_high = stored == levels[1]
        threshold = np.quantile(wanted, 1 - is_high.mean())
        if np.mean((wanted > threshold) == is_high) > 0.8:
            yield comparison.propose(
                self.kind,
                cells_in(parts),
                f"only {levels[0]:.3g} or {levels[1]:.3g} in the gripper, unlike its commands",
                "",
                parts={p: replace(p, implied=comparison.stored[p] + 0 * p.implied) for p in parts},
                penalty=1.5,
                remedy="Convert the source again without a threshold. The openings are lost.",
            )


def _gripper(parts: Sequence[Part]) -> GripperRange:
    assert parts[0].gripper is not None
    return parts[0].gripper


def linear_maps(comparison: Comparison, parts: Sequence[Part]) -> dict[tuple[float, float], float]:
    """Return the scales and offsets that may give a gripper its declared range, with penalties."""
    gripper, maps = _gripper(parts), dict[tuple[float, float], float]()
    whole = np.hstack([comparison.stored[part] for part in parts])
    low, high = float(np.nanmin(whole)), float(np.nanmax(whole))
    ranges = dict.fromkeys(_USUAL_RANGES, 0.5) | {
        (low, high) if high > low else (low, low + 1): 1.1
    }
    for ends, penalty in (*ranges.items(), ((low - 1, low), 1.1)):
        for closed, opened in (ends, ends[::-1]):
            scale = (gripper.open - gripper.closed) / (opened - closed)
            is_within = min(ends) - np.ptp(ends) < low and high < max(ends) + np.ptp(ends)
            if (is_within and (high - low) * abs(scale) > 0.05 * (high > low)) or (
                is_within and high == low
            ):
                maps.setdefault((scale, gripper.closed - scale * closed), penalty)
    if gripper.only_sign_acts and len(np.unique(whole[~np.isnan(whole)])) > 2:
        for zero in np.nanquantile(whole, np.linspace(0.1, 0.9, 17)).tolist():
            maps[2 / (high - low), -2 * zero / (high - low)] = 1.2
    elif not gripper.only_sign_acts and not comparison.only_kinds:
        stored, wanted = (values.reshape(-1, 1) for values in comparison.pairs(parts))
        (slope,), (offset,) = lines(stored, wanted, parts[0].floor)
        if (high - low) * abs(slope) > 0.2 * abs(gripper.open - gripper.closed):
            maps.setdefault((float(slope), float(offset)), 1.2)
    maps.pop((1, 0), None)
    return maps
