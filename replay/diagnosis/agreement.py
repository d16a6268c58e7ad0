"""The cause for what nothing explains: which columns and steps agree, and what to look at."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple, get_args

import numpy as np

from replay.core.arrays import Flags, Floats
from replay.core.text import plural
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.fitting import correlations, spreads
from replay.diagnosis.parts import MOST_SHIFT, Part, names_of
from replay.diagnosis.steps import StepErrors
from replay.diagnosis.trials import FEWEST_ROWS, Trial
from replay.report.model import Cause

_SAME_GAIN, _FOLLOWS, _RELATED = 0.03, 0.98, 0.7  # the last two are correlations
_LISTED_STRETCHES = 4
_LEAVE_OUT = "Or leave those episodes out: keep.txt of a verification lists the others."

_Verdict = Literal["is unrelated", "differs", "agrees"]


class _Agreement(NamedTuple):
    name: str
    verdict: _Verdict
    lag_rows: int
    gain: float
    correlation: float

    def __str__(self) -> str:
        fit = f"lag {self.lag_rows}, gain {self.gain:.2f}, correlation {self.correlation:.2f}"
        return f"{self.name} {self.verdict} ({fit})"


def unexplained(trials: Sequence[Trial], comparison: Comparison | None, is_rest: bool) -> Cause:
    """Return the cause for episodes that nothing explains, or only in part if `is_rest`."""
    first, what = trials[0].result, plural(len(trials), "episode")
    what = f"the remaining error in {what}" if is_rest else what
    is_short = sum(trial.result.steps for trial in trials) < FEWEST_ROWS
    opening = (
        "There are too few steps to explain"
        if is_short
        else "No convention that was tried explains"
    )
    message = f"{opening} {what}. In {first.id}: {first.reason}"
    columns = list(_agreements(comparison)) if comparison else []
    if columns:
        message += f" Against the actions that the log implies, {'; '.join(map(str, columns))}."
    steps = StepErrors.of(trials[0])
    if steps and steps.is_failing.any():
        failing, telling = steps.is_failing.sum(), steps.is_telling.sum()
        which = _stretches(steps.is_failing)
        message += f" {failing} of its {telling} steps in free motion miss: {which}."
    return Cause(
        kind="unexplained",
        message=message,
        episodes=[trial.result.id for trial in trials],
        remedy=f"{_advice(columns, steps)} {_LEAVE_OUT}",
    )


def _agreements(comparison: Comparison) -> Iterator[_Agreement]:
    """Yield how each part agrees, or how its columns do if it does not, the worst first."""
    for part in (part for part in comparison.parts if part.kind != "rotation"):
        is_still = spreads(part.wanted()).max() < 2 * part.floor
        if is_still and not spreads(comparison.stored[part]).any():
            continue  # it rests, so nothing shows
        whole = _agreement(comparison, part, list(range(len(part.cells))))
        if whole.verdict == "agrees":
            yield whole
            continue
        each = [_agreement(comparison, part, [index]) for index in range(len(part.cells))]
        for verdict in get_args(_Verdict):
            if indices := [index for index, one in enumerate(each) if one.verdict == verdict]:
                yield _agreement(comparison, part, indices)._replace(verdict=verdict)


def _agreement(comparison: Comparison, part: Part, indices: list[int]) -> _Agreement:
    most = min(max(min(comparison.lengths) // 6, 1), MOST_SHIFT)
    stored, wanted = comparison.stored[part][:, indices], part.wanted()[:, indices]
    fits = {
        lag: _fit(np.roll(stored, -lag, axis=0), wanted)
        for lag in sorted(range(-most, most + 1), key=abs)
    }
    is_right = not comparison.is_wrong(part, indices)
    lag = 0 if is_right else max(fits, key=lambda lag: round(abs(fits[lag][1]), 4))
    gain, correlation = fits[lag]
    is_right |= not lag and abs(gain - 1) < _SAME_GAIN and correlation > _FOLLOWS
    kind = {"move": "position", "turn": "rotation", "opening": "gripper"}.get(part.kind, part.kind)
    meaning = part.owner if kind == "other" else f"{part.owner}'s {kind}"
    names = ", ".join(names_of(part.cells[index] for index in indices))
    verdict: _Verdict = (
        "agrees" if is_right else "differs" if abs(correlation) > _RELATED else "is unrelated"
    )
    return _Agreement(f"{names} ({meaning})", verdict, lag, gain, correlation)


def _fit(stored: Floats, wanted: Floats) -> tuple[float, float]:
    """Return how many times the implied values the stored ones are, and their correlation."""
    stored, wanted = stored + 0 * wanted, wanted + 0 * stored
    own, implied = spreads(stored), spreads(wanted)
    product = float(correlations(stored, wanted) @ (own * implied))
    lengths = float(np.linalg.norm(own) * np.linalg.norm(implied))
    return product / (float(implied @ implied) or 1), product / (lengths or 1)


def _stretches(flags: Flags) -> str:
    runs = [list(rows) for flag, rows in groupby(range(len(flags)), flags.__getitem__) if flag]
    listed = [f"{r[0]} to {r[-1]}" if len(r) > 1 else str(r[0]) for r in runs[:_LISTED_STRETCHES]]
    return ", ".join(listed) + (", ..." if len(runs) > _LISTED_STRETCHES else "")


def _advice(columns: Sequence[_Agreement], steps: StepErrors | None) -> str:
    wrong = [column for column in columns if column.verdict != "agrees"]
    if steps and steps.is_failing.any() and steps.mostly_agrees:
        return (
            "Most steps agree, so look at those that miss: rows may have been edited there, or "
            "something may have pushed the robot."
        )
    if wrong and len(wrong) < len(columns):
        names = ", ".join(column.name for column in wrong)
        return f"The error is only in {names}, so look at how the converter writes that."
    if wrong and np.median([abs(column.correlation) for column in wrong]) > _RELATED:
        return (
            "The actions resemble the motion, so check the controller, its gains and rate, and "
            "any filter on the actions."
        )
    return (
        "Check that the actions and the log are of the same episode, and that the robot and its "
        "controller are the recorder's."
    )
