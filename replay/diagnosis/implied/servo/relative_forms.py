"""What joint targets may be stored as, other than targets."""

import numpy as np

from replay.conventions.corrections import Accumulate, AddState
from replay.core.arrays import Floats
from replay.diagnosis.explanation import Fault
from replay.diagnosis.matching.view import Form, View, shifted


def _summed(joined: Floats) -> Floats:
    """Each episode from its own start."""
    sums, is_gap = np.cumsum(np.nan_to_num(joined), axis=0), np.isnan(joined[:, 0])
    last_gap = np.maximum.accumulate(np.arange(len(joined)) * is_gap)
    return np.where(np.isnan(joined), np.nan, sums - sums[last_gap])


def _first_rows(joined: Floats) -> Floats:
    is_gap = np.isnan(joined[:, 0])
    return joined[
        np.minimum(np.maximum.accumulate(np.arange(len(joined)) * is_gap) + 1, len(joined) - 1)
    ]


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
            lambda shift: view.implied - shifted(start, shift * is_shifted_last),
            faults,
            is_shifted_last=is_shifted_last,
            is_an_offset=bool((np.nanmax(start, axis=0) == np.nanmin(start, axis=0)).all()),
            covers_grippers=True,
        )

    if was_delta:
        return [
            form(
                "subtract_state", "targets, where deltas are declared", "made deltas", -state.stored
            )
        ]
    deltas = "deltas from the state, where targets are declared", "added to the state"
    from_start = "changes from the first state, where targets are declared", "added to that state"
    first = _first_rows(state.stored)
    joints = [place for block in view.blocks if block.kind != "gripper" for place in block.places]
    is_away_from_zero = bool(np.nanmax(np.abs(first[:, joints]), initial=0) > view.floor.min())
    return [
        form("add_state", *deltas, state.stored),
        form("add_state", *deltas, state.stored, is_shifted_last=True),
        *[form("add_first_state", *from_start, first)] * is_away_from_zero,
        accumulated(view, state),
        accumulated(view, None),
    ]
