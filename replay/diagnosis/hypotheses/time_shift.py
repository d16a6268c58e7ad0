"""Columns that are stored some rows early or late."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from replay.conventions.corrections import Shift
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.diagnosis.comparison import AGREES, Comparison, Proposal, cells_in
from replay.diagnosis.explanation import ACTIONS
from replay.diagnosis.fitting import spreads, unexplained_share
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.parts import MOST_SHIFT, Part, decoded, names_of

_NUMBER_NAMES = "no one two three four five six seven eight nine ten"


class TimeShift(Hypothesis):
    kind = "time_shift"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        if not any(map(comparison.is_wrong, comparison.parts)):
            return
        most = min(max(min(comparison.lengths) // 6, 1), MOST_SHIFT)
        shifts = sorted(range(-most, most + 1), key=abs)
        # A column that never changes has no shift of its own.
        moving = [part for part in comparison.parts if spreads(comparison.stored[part]).any()]
        gains = {
            part: np.array(
                [comparison.gain(part, _rolled(comparison, part, s)).sum() for s in shifts]
            )
            for part in moving
        }
        likeliest = {shifts[int(np.argmax(sum(gains.values())))]} if gains else set()
        if not comparison.found:
            likeliest |= set(_likeliest_whatever_the_map(comparison, moving, shifts))
        for steps in sorted(likeliest - {0}):
            yield self._shift(comparison, comparison.parts, steps)
            if any(part.state for part in moving) and not comparison.found:
                yield self._shift_last(comparison, steps)
        bests = {p: shifts[int(each.argmax())] for p, each in gains.items() if each.max() > AGREES}
        for steps in sorted(set(bests.values())):
            parts = [part for part in bests if bests[part] == steps]
            owners = {part.owner for part in parts if part.kind != "gripper"}
            whole_arms = [part for part in comparison.parts if part.owner in owners]
            for group in dict.fromkeys([tuple(parts), tuple(whole_arms)]):
                if 0 < len(group) < len(comparison.parts):
                    yield self._shift(comparison, group, steps)

    def _shift(self, comparison: Comparison, parts: Sequence[Part], steps: int) -> Proposal:
        description = f"{_NUMBER_NAMES.split()[abs(steps)]} step{'s' if abs(steps) > 1 else ''} "
        description += "late" if steps > 0 else "early"
        cells, penalty = cells_in(parts), 0.8 + 0.05 * abs(steps)
        names = names_of(cells)
        if len(parts) < len(comparison.parts):
            description += f" in {', '.join(names)}" if comparison.subject else ""
            penalty += 0.4
        elif comparison.subject == ACTIONS:
            names = tuple(dict.fromkeys(column for column, _ in cells))  # also what is not compared
            row = f"t{1 - steps:+d}".removesuffix("+0")
            description += f": action[t] produced observation[{row}]"
        shift = [Shift(columns=names, steps=steps)]
        return comparison.propose(self.kind, cells, description, "shifted", shift, penalty=penalty)

    def _shift_last(self, comparison: Comparison, steps: int) -> Proposal:
        """Propose a shift that came before the state was subtracted, and is undone after it."""
        first = self._shift(comparison, comparison.parts, steps)
        fault = replace(first.fault, corrections=(), last_corrections=first.fault.corrections)
        parts = {p: replace(p, implied=np.roll(p.implied, steps, axis=0)) for p in comparison.parts}
        return first._replace(fault=replace(fault, penalty=fault.penalty + 0.1), parts=parts)


def _rolled(comparison: Comparison, part: Part, steps: int) -> Floats:
    return np.roll(comparison.stored[part], -steps, axis=0)


def _likeliest_whatever_the_map(
    comparison: Comparison, parts: Sequence[Part], shifts: list[int]
) -> Iterator[int]:
    """Yield the best shifts under any scale, order or frame, and under any deltas."""
    rows = comparison.rows
    numbers = [part for part in parts if part in comparison.numbers]
    if numbers:
        stored = np.hstack([comparison.stored[part] for part in parts if part.kind != "rotation"])
        wanted = np.hstack([part.wanted(rows) for part in numbers])
        wanted = wanted[:, np.isnan(wanted).mean(axis=0) < 0.5]
        if stored.shape[1] <= 32:
            shares = [unexplained_share(np.roll(stored, -s, axis=0)[rows], wanted) for s in shifts]
            yield shifts[int(np.argmin(np.log(np.add(shares, 1e-5)).sum(axis=1).round(3)))]
        if comparison.subject == ACTIONS:
            yield from (s for s in (1, -1, 2, -2, 3) if s in shifts)
    for part in (part for part in parts if part.kind == "rotation"):
        own, implied = (
            quaternions.angle_between_rad(wxyz, np.roll(wxyz, 1, axis=0))
            for wxyz in (decoded(comparison.stored[part], part.encoding), part.implied)
        )
        errors = [np.nansum(np.abs(np.roll(own, -s) - implied)) for s in shifts]
        yield shifts[int(np.argmin(errors))]
