"""The search, without physics, for the faults that bring stored values nearest to implied ones."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from replay.core.errors import Unreadable, Unverifiable
from replay.diagnosis.comparison import Comparison, Proposal
from replay.diagnosis.explanation import Explanation
from replay.diagnosis.fitting import rounded, spreads
from replay.diagnosis.hypotheses import HYPOTHESES
from replay.diagnosis.parts import Part

# How many comparisons are taken further at each depth. A first fault may lower no cost by itself.
_WIDTHS = (None, 60, 4, 2)
_KEPT = 6
_ONE_MAP = {"scale", "units", "normalized"}  # two of these on the same cells make one
_ROUNDING_COST, _LEAST_GAIN = 0.05, 0.15
# The error to be worth a replay, to be named as a loss, and to be named beside another fault.
_CREDIBLE_SHARE, _LOSSY_SHARE, _CLOSE_SHARE = 0.85, 0.25, 0.12

Branch = tuple[Comparison, Comparison]  # a comparison, and the one that it started from


def search(comparisons: Sequence[Comparison]) -> list[Explanation]:
    """Return the cheapest explanations by any of the comparisons, which are alternatives."""
    seen = [(comparison, comparison) for comparison in comparisons]
    frontier = seen
    for width in _WIDTHS:
        credible = [comparison for comparison, _ in seen if _agrees(comparison, _exact(comparison))]
        credible = list(filter(_is_credible, credible))
        if any(_agrees(comparison, comparison.parts) for comparison in credible):
            break
        width = _WIDTHS[-1] if width and any(map(_exact, credible)) else width
        frontier = sorted(frontier, key=lambda pair: pair[0].explanation.cost)[:width]
        frontier = [(child, start) for parent, start in frontier for child in _children(parent)]
        seen += frontier
    return [
        replace(each.explanation, is_loose=_is_loose(each))
        for each in (_with_round_numbers(*pair) for pair in _cheapest(seen))
    ]


def _cheapest(seen: list[Branch]) -> list[Branch]:
    """Keep the cheapest two for each set of kinds, unless fewer kinds fit just as well."""
    kept: list[Branch] = []
    for comparison, start in sorted(seen, key=lambda pair: pair[0].explanation.cost):
        own = comparison.explanation
        others = [each.explanation for each, other_start in kept if other_start is start]
        alike = [other for other in others if {*other.kinds} == {*own.kinds}]
        is_padded = any(
            set() < {*other.kinds} < {*own.kinds} and other.misfit < own.misfit + _LEAST_GAIN
            for other in others
        )
        is_new = all(o.claims != own.claims and len(o.faults) >= len(own.faults) for o in alike)
        if len(alike) < 2 and is_new and not is_padded and _is_credible(comparison):
            kept.append((comparison, start))
        if len(kept) == _KEPT:
            break
    return kept


def _exact(comparison: Comparison) -> list[Part]:
    """Return the parts whose implied values are more than a guess."""
    return [p for p in comparison.parts if not (p.gripper and p.gripper.only_sign_acts)]


def _agrees(comparison: Comparison, parts: Sequence[Part]) -> bool:
    return not any(map(comparison.is_wrong, parts))


def _children(comparison: Comparison) -> Iterator[Comparison]:
    for hypothesis in () if comparison.explanation.is_lossy else HYPOTHESES:
        if comparison.only_kinds and hypothesis.kind not in comparison.only_kinds:
            continue
        for proposal in hypothesis.from_values(comparison):
            if not any(_repeats(proposal, earlier) for earlier in comparison.found):
                with suppress(Unreadable, Unverifiable):  # a correction gave NaN
                    yield comparison.after(proposal)


def _repeats(proposal: Proposal, earlier: Proposal) -> bool:
    kinds = {proposal.fault.kind, earlier.fault.kind}
    is_alike = len(kinds) == 1 or kinds <= _ONE_MAP
    return is_alike and not proposal.cells.isdisjoint(earlier.cells)


def _is_credible(comparison: Comparison) -> bool:
    if comparison.only_kinds:
        changed = frozenset().union(*(proposal.cells for proposal in comparison.found))
        grippers = [p for p in comparison.of_kind("gripper") if not changed.isdisjoint(p.cells)]
        others = [part for part in comparison.parts if not part.gripper]
        return not comparison.found or _agrees(comparison, [*others, *grippers])
    most = _LOSSY_SHARE if comparison.explanation.is_lossy else _CREDIBLE_SHARE
    return _error_share(comparison) < most


def _is_loose(comparison: Comparison) -> bool:
    """Return whether the fit is rough, or rests on constant columns, which fit many faults."""
    varies = all(
        spreads(comparison.read(sorted(p.cells))).max(initial=0) > 1e-9 for p in comparison.found
    )
    return not varies or _error_share(comparison) > _CLOSE_SHARE


def _error_share(comparison: Comparison) -> float:
    """Return the corrected values' error, as a share of that which a flat line would leave.

    Without this test, a flat line and the logged state could pass for any actions.
    """
    changed = frozenset().union(*(proposal.cells for proposal in comparison.found))
    parts = [part for part in comparison.numbers if not changed.isdisjoint(part.cells)]
    if not parts and not comparison.explanation.is_lossy:
        grippers = [p for p in comparison.parts if p.gripper and not p.gripper.only_sign_acts]
        parts = [part for part in grippers if not changed.isdisjoint(part.cells)]
    deltas = [part for part in parts if part.added is not None and not part.gripper]
    return max((_share_of(comparison, each) for each in (parts, deltas) if each), default=0.0)


def _share_of(comparison: Comparison, parts: Sequence[Part]) -> float:
    stored, wanted = comparison.pairs(parts)
    floors = np.array([part.floor for part in parts for _ in part.cells])
    if not (moves := spreads(wanted) > 3 * floors).any():
        return 0.0 if all(part.added is None for part in parts) else 1.0
    stored, wanted = stored[:, moves], wanted[:, moves]
    flat = np.nansum(np.abs(wanted - np.nanmedian(wanted, axis=0)))
    return float(np.nansum(np.abs(stored - wanted)) / flat)


def _with_round_numbers(comparison: Comparison, start: Comparison) -> Comparison:
    """Round each fault's estimated numbers as far as they fit no worse."""
    for index, proposal in enumerate(comparison.found):
        fitted = proposal.fault.fitted
        for digits in (1, 2, 3) if fitted else ():
            assert fitted is not None
            values = np.array([rounded(value, digits) for value in fitted.values])
            values[np.abs(values) < fitted.sizes * 10.0 ** (-1 - digits)] = 0
            found = list(comparison.found)
            found[index] = proposal._replace(fault=fitted.remake(values))
            other = replace(start)
            with suppress(Unreadable, Unverifiable, ZeroDivisionError):
                for each in found:
                    other = other.after(each)
                if other.misfit < comparison.misfit + _ROUNDING_COST:
                    comparison = other
                    break
    return comparison
