"""What joint targets may be stored as, other than targets."""

import numpy as np

from replay.conventions.corrections import Accumulate, AddState
from replay.core.arrays import Floats, Ints
from replay.diagnosis.explanation import Fault
from replay.diagnosis.matching.problem import Form, View, shifted


def _last_gaps(joined: Floats) -> Ints:
    """Return, for each row, the last row of NaN padding at or before it."""
    return np.maximum.accumulate(np.where(np.isnan(joined[:, 0]), np.arange(len(joined)), 0))


def _summed(joined: Floats) -> Floats:
    """Each episode from its own start."""
    sums = np.cumsum(np.nan_to_num(joined), axis=0)
    return np.where(np.isnan(joined), np.nan, sums - sums[_last_gaps(joined)])


def _first_rows(joined: Floats) -> Floats:
    return joined[np.minimum(_last_gaps(joined) + 1, len(joined) - 1)]


def _fault(view: View, words: str, cure: str, *corrections: Accumulate | AddState) -> tuple[Fault]:
    return (Fault("absolute_vs_delta", view.subject, words, cure, corrections),)


def accumulated(view: View, state: View | None) -> Form:
    """`state` has the state's cells and stored values, place by place."""
    implied = view.implied - (0 if state is None else _first_rows(state.stored))

    def faults(places: list[int]) -> tuple[Fault, ...]:
        corrections: list[Accumulate | AddState] = [Accumulate(columns=view.names(places))]
        if state is not None:
            names = view.names(places), state.names(places)
            corrections.append(AddState(do="add_first_state", columns=names[0], state=names[1]))
        words = "changes from the row before, where targets are declared"
        return _fault(view, words, "summed", *corrections)

    return Form(
        lambda shift: implied,
        faults,
        _summed,
        is_shifted_last=True,
        absorbs_offset=True,
        covers_grippers=True,
    )


def relative_forms(view: View, state: View, was_delta: bool) -> list[Form]:
    def form(do: str, words: str, cure: str, start: Floats, is_shifted_last: bool = False) -> Form:
        def faults(places: list[int]) -> tuple[Fault, ...]:
            stated = {"do": do, "columns": view.names(places), "state": state.names(places)}
            return _fault(view, words, cure, AddState.model_validate(stated))

        return Form(
            lambda shift: view.implied - shifted(start, shift if is_shifted_last else 0),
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
    joints = [place for block in view.blocks if block.kind != "gripper" for place in block.places]
    is_away_from_zero = bool(np.nanmax(np.abs(first[:, joints]), initial=0) > view.floor.min())
    forms = [
        form("add_state", *deltas, state.stored),
        form("add_state", *deltas, state.stored, is_shifted_last=True),
    ]
    if is_away_from_zero:
        forms.append(form("add_first_state", *from_start, first))
    return [*forms, accumulated(view, state), accumulated(view, None)]
