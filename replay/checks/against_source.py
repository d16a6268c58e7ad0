"""Checks of a converted episode against its original, which need no model."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np

from replay.core.arrays import Flags, Floats, Ints, rounding_step
from replay.core.errors import Unverifiable
from replay.core.findings import Finding, FindingKind
from replay.core.text import plural

_IDLE_ACTION = 1e-4
_SAME_SHARE = 2e-3  # as a share of a column's magnitude, or of 1; float16 stays within it
_SAME_NUMBER, _CHANGING = 1e-6, 1e-3
_SHIFTS_ROWS = sorted(range(-5, 6), key=abs)
_NEARLY_ALL, _FEWEST_CHANGES = 0.9, 10
_SPARE_ROWS = 2  # that a converter may add at the ends


def check_rows(rows: Ints, original_actions: Floats) -> Iterator[Finding]:
    """Find rows that are out of the original's order, or that leave out actions which do something.

    `rows` holds the original row of each converted one.
    """
    for step in np.flatnonzero(np.diff(rows) != 1) + 1:
        before, row = rows[step - 1], rows[step]
        skipped = original_actions[before + 1 : row]
        if row <= before:
            cause = f"row {step} is the source's row {row}, and follows its row {before}"
        elif (np.abs(skipped - original_actions[before]) > _IDLE_ACTION).any():
            cause = f"the source has {plural(len(skipped), 'more row')} before step {step}"
        else:
            continue
        yield Finding(
            FindingKind.MISSING_ROW, int(step), f"The rows are not the source's: {cause}."
        )
        return


def check_added_rows(actions: Floats, kept: Ints) -> Iterator[Finding]:
    """Find rows around the `kept` ones, which are the original's, that do more than wait."""
    for step, added in ((0, actions[: kept[0]]), (int(kept[-1]) + 1, actions[kept[-1] + 1 :])):
        if len(added) > _SPARE_ROWS and np.ptp(added, axis=0).max() > _IDLE_ACTION:
            yield Finding(
                FindingKind.CONTRADICTION,
                max(step - int(kept[0]) - 1, 0),
                f"The rows are not the source's: the {len(added)} rows from row {step} on lie "
                "outside its episode, as if two episodes were joined.",
            )


def check_states(converted: Floats, original: Floats) -> Iterator[Finding]:
    """Find simulator states that differ from the original's. Their clock may start anew."""
    if converted.shape[1] != original.shape[1]:
        raise Unverifiable("Verify it without its source, whose states are of another scene.")
    rows = min(len(converted), len(original))
    errors = _relative_errors(converted[:rows, 1:], original[:rows, 1:])
    for row, index in np.argwhere(errors > _SAME_SHARE)[:1] + np.array([0, 1]):
        yield Finding(
            FindingKind.CONTRADICTION,
            int(row),
            f"The states are not the source's: at step {row}, states[{index}] is "
            f"{converted[row, index]:.4g} and not {original[row, index]:.4g}.",
        )


def _relative_errors(converted: Floats, original: Floats) -> Floats:
    return np.abs(converted - original) / np.maximum(np.abs(original).max(axis=0), 1)


def check_actions(converted: Floats, original: Floats) -> Iterator[Finding]:
    """Find actions that differ from the original's, where both are for the same controller."""
    errors = _relative_errors(converted, original)
    steps = np.flatnonzero((errors > _SAME_SHARE).any(axis=1))
    for shift in _SHIFTS_ROWS[1:] if len(steps) > _FEWEST_CHANGES else ():
        if (_relative_errors(*_shifted(converted, original, shift)) <= _SAME_SHARE).all():
            yield Finding(
                FindingKind.TIME_SHIFT,
                int(steps[0]) + 1,
                "The actions and the observations are shifted against each other: a row has the "
                f"action that the source takes {plural(abs(shift), 'row')} "
                f"{'later' if shift > 0 else 'earlier'}, counted from its observation.",
            )
            return
    for step in steps[:1]:
        index = errors[step].argmax()
        yield Finding(
            FindingKind.CONTRADICTION,
            int(step) + 1,
            f"The actions are not the source's: at step {step}, actions[{index}] is "
            f"{converted[step, index]:.4g} and not {original[step, index]:.4g}, and "
            f"{len(steps)} of the {len(errors)} actions differ.",
        )


class UnnamedNumbers(NamedTuple):
    """A slice of a column whose meaning is not known, and whether the original has its numbers."""

    name: str
    is_copied: bool


def is_observation(column: str) -> bool:
    """Return whether a column's name says that it describes its own row."""
    return bool(re.search("obs|state", column) and not re.search("next|prev|init|goal", column))


def check_unnamed_numbers(
    column: str, cells: Mapping[int, Floats], original: Mapping[str, Floats]
) -> Iterator[Finding | UnnamedNumbers]:
    """Look for a column's numbers in the original. An observation has to copy its own row's."""
    step = rounding_step(np.array(list(cells.values())))
    shifts = {index: _shift_in(original, values, step) for index, values in cells.items()}
    runs = groupby(enumerate(shifts), lambda pair: (pair[1] - pair[0], shifts[pair[1]]))
    for (_, shift), run in runs:
        indices = [index for _, index in run]
        name = f"{column}[{indices[0]}:{indices[-1] + 1}]"
        if shift and is_observation(column):
            yield Finding(
                FindingKind.TIME_SHIFT,
                0,
                f"The log is not the source's: '{name}' holds its numbers of "
                f"{plural(abs(shift), 'row')} {'later' if shift > 0 else 'earlier'}.",
            )
        else:
            yield UnnamedNumbers(name, shift is not None)
    for index, values in cells.items():
        if shifts[index] is None and is_observation(column):
            yield from _spoilt_copy(f"{column}[{index}]", values, original, step)


def holds_a_column_of(original: Mapping[str, Floats], table: Floats) -> bool:
    """Return whether a table has a column of the original, at most rounded and shifted."""
    step = rounding_step(table)
    return any(_shift_in(original, values, step) is not None for values in table.T)


def _shifted(own: Floats, other: Floats, shift: int) -> tuple[Floats, Floats]:
    """Return the rows that two arrays share, where `other` is taken `shift` rows later."""
    own, other = own[max(-shift, 0) :], other[max(shift, 0) :]
    return own[: len(other)], other[: len(own)]


def _is_near(table: Floats, values: Floats, step: float) -> Flags:
    tolerance = max(_SAME_NUMBER, step)
    return np.isclose(table, values[:, None], tolerance, tolerance) | np.isnan(table)


def _shift_in(original: Mapping[str, Floats], values: Floats, step: float) -> int | None:
    """Return how many rows later the original holds the same numbers, or None if it does not.

    Values that hardly change would match by chance, and so count as not found.
    """
    for shift in _SHIFTS_ROWS if np.ptp(values) > max(_CHANGING, 10 * step) else ():
        for table in original.values():
            own, other = _shifted(values, table, shift)
            if len(own) > len(values) / 2 and _is_near(other, own, step).all(axis=0).any():
                return shift
    return None


def _spoilt_copy(
    name: str, values: Floats, original: Mapping[str, Floats], step: float
) -> Iterator[Finding]:
    """Find numbers that are missing, stuck at the original's first, or its own on most rows."""

    def finding(row: np.integer | int, cause: str) -> Finding:
        reason = f"The log is not the source's: '{name}' {cause}."
        return Finding(FindingKind.CONTRADICTION, int(row), reason)

    if not (is_finite := np.isfinite(values)).all():
        yield finding(is_finite.argmin(), f"is not a number at step {is_finite.argmin()}")
        return
    tables = [table[: len(values)] for table in original.values() if len(table) >= len(values)]
    # Without the signs, since a quaternion's may be changed.
    matches = [_is_near(np.abs(np.nan_to_num(t, nan=np.inf)), np.abs(values), step) for t in tables]
    is_near = np.hstack([np.zeros((len(values), 1), bool), *matches])
    if is_near.all(axis=0).any():
        return
    changes = np.r_[False, np.abs(np.diff(values)) > 10 * max(_SAME_NUMBER, step)]
    if np.ptp(values) == 0 and abs(values[0]) not in (0, 1) and is_near[0].any():
        yield finding(1, "keeps the first value of a number that changes there")
    elif changes.sum() >= _FEWEST_CHANGES:
        shares = is_near[changes].mean(axis=0)
        if shares.max() >= _NEARLY_ALL:
            row = is_near[:, shares.argmax()].argmin()
            yield finding(row, f"holds its numbers on most rows, but not at step {row}")
