"""Faults in joint targets, by the targets that the log implies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from replay.conventions.corrections import AddState, Shift
from replay.conventions.rotations import decode
from replay.core import quaternions
from replay.core.episode import Signal
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, best, combined
from replay.diagnosis.implied.columns import ColumnMatcher, Implied
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.implied.servo.observations import first_values, is_exact, measured
from replay.diagnosis.implied.servo.relative_forms import relative_forms
from replay.diagnosis.implied.servo.target_solver import solved_targets
from replay.diagnosis.matching.problem import GripperRange, View, cells_of, names_of
from replay.diagnosis.matching.vectors import explain

_SOLVED_STEPS = 120  # in all episodes together
_SAME = 1e-5
_SOLVED_FLOOR_RAD = 6e-5
_FINGER_FLOOR = 2e-3


def action_explanations(specimens: Sequence[SearchEpisode]) -> list[Explanation]:
    commands = {q: s for q, s in specimens[0].episode.setup.commands.items() if s.origin}
    logged = [first_values(specimen) for specimen in specimens]
    implied = [{q: values[1:] for q, values in own.items()} for own in logged]
    is_solved = is_exact(specimens[0]) and any(q.kind == "joints" for q in commands)
    if is_solved:
        count = _SOLVED_STEPS // len(specimens)
        implied = [
            own | solved_targets(s, values, count)
            for own, s, values in zip(implied, specimens, logged, strict=True)
        ]
    parts = {
        quantity: Implied(signal, [own[quantity] for own in implied])
        for quantity, signal in commands.items()
        if all(
            quantity in own and own[quantity].shape[1] == signal.values.shape[1] for own in implied
        )
    }
    columns, options = ColumnMatcher(specimens, ACTIONS), []
    joints = [part for q, part in parts.items() if q.kind in ("joints", "gripper", "twist")]
    shift = 0
    if joints and _are_off(specimens, joints):
        match = explain(_joint_view(columns, joints, is_solved))
        options.append(match.explanations)
        shift = match.shift
    positions, turns = (
        [p for q, p in parts.items() if q.kind == k] for k in ("position", "rotation")
    )
    if positions and _are_off(specimens, [*positions, *turns]):
        poses = columns.poses(positions, turns, [*{0, shift}] if options else ())
        options.append(best([*poses, *_pose_deltas(columns, [*positions, *turns])]))
    return [_shifting_whole_columns(own, specimens[0], len(options)) for own in combined(options)]


def _are_off(specimens: Sequence[SearchEpisode], parts: Sequence[Implied]) -> bool:
    for part in parts:
        for specimen, implied in zip(specimens, part.values, strict=True):
            asked = specimen.episode.setup.commands[part.signal.quantity].values[: len(implied)]
            if part.signal.quantity.kind == "rotation":
                misses = quaternions.angle_between_rad(asked, implied[: len(asked)])
            else:
                misses = np.abs(asked - implied[: len(asked)])
            if np.nanmax(misses, initial=0) > _SAME:
                return True
    return False


def _states(specimen: SearchEpisode, parts: Sequence[Implied]) -> list[Signal]:
    signals = {measured(signal.quantity): signal for signal in reversed(specimen.episode.signals)}
    return [signals[part.signal.quantity] for part in parts]


def _joint_view(columns: ColumnMatcher, parts: Sequence[Implied], is_solved: bool) -> View:
    specimen = columns.specimens[0]
    view = columns.view(parts, is_masked=not is_solved)
    environment, grippers = specimen.episode.setup.environment, {}
    arms, floor = environment.arms, np.maximum(view.floor, _SOLVED_FLOOR_RAD if is_solved else 0.0)
    for block in (block for block in view.blocks if block.kind == "gripper"):
        fingers = arms[block.owner].fingers if block.owner in arms else {}
        travel_m = next(iter(fingers.values()), None)
        others = [
            (target - travel_m[0]) / (travel_m[1] - travel_m[0])
            for target in environment.other_closed_targets
            if travel_m and is_solved
        ]
        grippers[block.places[0]] = GripperRange(
            0, 1, travel_m=travel_m, other_closed=tuple(others)
        )
        floor[block.places[0]] = _FINGER_FLOOR if is_solved else floor[block.places[0]]
    view = replace(view, grippers=grippers, floor=floor)
    states = _states(specimen, parts)
    if not all(signal.origin and signal.origin.scale == 1 for signal in states):
        return view
    cells = [cell for signal in states if signal.origin for cell in cells_of(signal.origin)]
    state = replace(view, cells=cells, stored=columns.stored(cells))
    is_delta = np.repeat([p.signal.was_delta for p in parts], [len(b.places) for b in view.blocks])
    view = replace(view, implied=view.implied - is_delta * state.stored)
    return replace(view, forms=relative_forms(view, state, bool(is_delta.any())))


def _pose_deltas(columns: ColumnMatcher, parts: Sequence[Implied]) -> list[Explanation]:
    """Commanded poses that differ from the next row's just by the row's own."""
    corrections = []
    for part, state in zip(parts, _states(columns.specimens[0], parts), strict=True):
        if state.origin is None or state.origin.encoding != part.origin.encoding:
            return []
        cells, encoding = cells_of(part.origin), part.origin.encoding
        implied = columns.implied(part)
        rows = np.isfinite(implied + columns.stored(cells)[:, :1]).all(axis=1)
        stored, start = columns.stored(cells)[rows], columns.stored(cells_of(state.origin))[rows]
        was_delta = part.signal.was_delta
        if encoding is None:
            misses = np.abs((stored if was_delta else stored + start) - implied[rows])
        else:
            turn = decode(stored, encoding)
            goal = turn if was_delta else quaternions.multiply(turn, decode(start, encoding))
            misses = quaternions.angle_between_rad(goal, implied[rows])
        if np.median(misses) > 0.02:
            if encoding is None:
                return []
            continue
        corrections.append(
            AddState(
                do="subtract_state" if was_delta else "add_state",
                columns=names_of(cells),
                state=names_of(cells_of(state.origin)),
                encoding=encoding,
            )
        )
    is_declared = parts[0].signal.was_delta
    words = (
        "targets, where deltas are declared"
        if is_declared
        else "deltas from the state, where targets are declared"
    )
    cure = "converted to deltas" if is_declared else "added to the state"
    return [Explanation((Fault("absolute_vs_delta", ACTIONS, words, cure, tuple(corrections)),))]


def _shifting_whole_columns(
    explanation: Explanation, specimen: SearchEpisode, views: int
) -> Explanation:
    """Where every part that shows it has the same shift, so have those that are never compared."""
    shifts = [f for f in explanation.faults if isinstance(f.corrections[0], Shift)]
    others = [fault for fault in explanation.faults if fault.kind != "time_shift"]
    is_first = all(own.kind != "absolute_vs_delta" for own in others)
    commands = specimen.episode.setup.commands
    has_poses = any(quantity.is_pose for quantity in commands)
    steps = {
        shift.steps for fault in shifts for shift in fault.corrections if isinstance(shift, Shift)
    }
    if len(steps) != 1 or not is_first or views < (2 if has_poses else 1):
        return explanation
    names = tuple(dict.fromkeys(s.origin.column for s in commands.values() if s.origin))
    whole = shifts[0].corrections[0].model_copy(update={"columns": names})
    return replace(explanation, faults=(replace(shifts[0], corrections=(whole,)), *others))
