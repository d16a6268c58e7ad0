"""The relative forms in which joint targets may be stored, such as deltas from the state."""

import numpy as np

from replay.conventions.corrections import Accumulate, AddState
from replay.core.arrays import Floats, Ints
from replay.diagnosis.explanation import Fault
from replay.diagnosis.matching.problem import MatchProblem, StoredForm, shifted


def _last_gaps(joined: Floats) -> Ints:
    """Return, for each row, the last row of NaN padding at or before it."""
    return np.maximum.accumulate(np.where(np.isnan(joined[:, 0]), np.arange(len(joined)), 0))


def _summed(joined: Floats) -> Floats:
    """Return the cumulative sums of joined values, which restart with each episode."""
    sums = np.cumsum(np.nan_to_num(joined), axis=0)
    return np.where(np.isnan(joined), np.nan, sums - sums[_last_gaps(joined)])


def _first_rows(joined: Floats) -> Floats:
    """Return joined values in which each row is replaced by its episode's first."""
    return joined[np.minimum(_last_gaps(joined) + 1, len(joined) - 1)]


def _fault(
    problem: MatchProblem, description: str, fix: str, *corrections: Accumulate | AddState
) -> tuple[Fault]:
    return (Fault("absolute_vs_delta", problem.subject, description, fix, corrections),)


def accumulated(problem: MatchProblem, state: MatchProblem | None) -> StoredForm:
    """Return the form of changes from row to row, which start at zero or at the first state.

    `state` holds the state's cells and stored values, with the same dims as `problem`.
    """
    implied = problem.implied - (0 if state is None else _first_rows(state.stored))

    def faults(dims: list[int]) -> tuple[Fault, ...]:
        corrections: list[Accumulate | AddState] = [Accumulate(columns=problem.names(dims))]
        if state is not None:
            names = problem.names(dims), state.names(dims)
            corrections.append(AddState(do="add_first_state", columns=names[0], state=names[1]))
        description = "changes from the row before, where targets are declared"
        return _fault(problem, description, "summed", *corrections)

    return StoredForm(
        lambda shift: implied,
        faults,
        _summed,
        is_shifted_last=True,
        absorbs_offset=True,
        covers_grippers=True,
    )


def relative_forms(problem: MatchProblem, state: MatchProblem, was_delta: bool) -> list[StoredForm]:
    """Return the forms that the targets may have in place of the declared one."""

    def form(
        do: str, description: str, fix: str, start: Floats, is_shifted_last: bool = False
    ) -> StoredForm:
        def faults(dims: list[int]) -> tuple[Fault, ...]:
            stated = {"do": do, "columns": problem.names(dims), "state": state.names(dims)}
            return _fault(problem, description, fix, AddState.model_validate(stated))

        return StoredForm(
            lambda shift: problem.implied - shifted(start, shift if is_shifted_last else 0),
            faults,
            is_shifted_last=is_shifted_last,
            is_an_offset=bool((np.nanmax(start, axis=0) == np.nanmin(start, axis=0)).all()),
            covers_grippers=True,
        )

    if was_delta:
        return [
            form(
                "subtract_state",
                "targets, where deltas are declared",
                "converted to deltas",
                -state.stored,
            )
        ]
    deltas = "deltas from the state, where targets are declared", "added to the state"
    from_start = "changes from the first state, where targets are declared", "added to that state"
    first = _first_rows(state.stored)
    joints = [dim for block in problem.blocks if block.kind != "gripper" for dim in block.dims]
    is_away_from_zero = bool(np.nanmax(np.abs(first[:, joints]), initial=0) > problem.floor.min())
    forms = [
        form("add_state", *deltas, state.stored),
        form("add_state", *deltas, state.stored, is_shifted_last=True),
    ]
    if is_away_from_zero:
        forms.append(form("add_first_state", *from_start, first))
    return [*forms, accumulated(problem, state), accumulated(problem, None)]
