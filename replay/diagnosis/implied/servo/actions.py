"""Faults in the commanded joints and poses, found by comparing them with the implied targets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from replay.conventions.corrections import AddState, Shift
from replay.conventions.rotations import decode
from replay.core import quaternions
from replay.core.episode import Signal
from replay.diagnosis.explanation import ACTIONS, Explanation, Fault, best, combined
from replay.diagnosis.implied.columns import ColumnMatcher, ImpliedSignal
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.implied.servo.observations import first_values, is_exact, measured
from replay.diagnosis.implied.servo.relative_forms import relative_forms
from replay.diagnosis.implied.servo.target_solver import solved_targets
from replay.diagnosis.matching.problem import GripperRange, MatchProblem, cells_of, names_of
from replay.diagnosis.matching.vectors import explain

_SOLVED_STEPS = 120  # in all episodes together
_SAME_VALUE = 1e-5
_SOLVED_FLOOR_RAD = 6e-5
_FINGER_FLOOR = 2e-3


def action_explanations(episodes: Sequence[SearchEpisode]) -> list[Explanation]:
    """Return explanations of the actions.

    The implied targets are solved if the servos are simulated exactly. Otherwise they are the next
    row's logged values.
    """
    commands = {q: s for q, s in episodes[0].decoded.setup.commands.items() if s.origin}
    logged = [first_values(episode) for episode in episodes]
    implied = [{q: values[1:] for q, values in by_quantity.items()} for by_quantity in logged]
    is_solved = is_exact(episodes[0]) and any(q.kind == "joints" for q in commands)
    if is_solved:
        count = _SOLVED_STEPS // len(episodes)
        implied = [
            by_quantity | solved_targets(episode, values, count)
            for by_quantity, episode, values in zip(implied, episodes, logged, strict=True)
        ]
    parts = {
        quantity: ImpliedSignal(signal, [by_quantity[quantity] for by_quantity in implied])
        for quantity, signal in commands.items()
        if all(
            quantity in by_quantity and by_quantity[quantity].shape[1] == signal.values.shape[1]
            for by_quantity in implied
        )
    }
    columns, options = ColumnMatcher(episodes, ACTIONS), []
    joints = [part for q, part in parts.items() if q.kind in ("joints", "gripper", "twist")]
    shift = 0
    if joints and _differ_from_implied(episodes, joints):
        match = explain(_joint_problem(columns, joints, is_solved))
        options.append(match.explanations)
        shift = match.shift
    positions, rotations = (
        [p for q, p in parts.items() if q.kind == k] for k in ("position", "rotation")
    )
    if positions and _differ_from_implied(episodes, [*positions, *rotations]):
        poses = columns.poses(positions, rotations, [*{0, shift}] if options else ())
        options.append(best([*poses, *_pose_deltas(columns, [*positions, *rotations])]))
    return [
        _shifting_whole_columns(explanation, episodes[0], len(options))
        for explanation in combined(options)
    ]


def _differ_from_implied(episodes: Sequence[SearchEpisode], parts: Sequence[ImpliedSignal]) -> bool:
    for part in parts:
        for episode, implied in zip(episodes, part.values, strict=True):
            commanded = episode.decoded.setup.commands[part.signal.quantity].values[: len(implied)]
            if part.signal.quantity.kind == "rotation":
                errors = quaternions.angle_between_rad(commanded, implied[: len(commanded)])
            else:
                errors = np.abs(commanded - implied[: len(commanded)])
            if np.nanmax(errors, initial=0) > _SAME_VALUE:
                return True
    return False


def _states(episode: SearchEpisode, parts: Sequence[ImpliedSignal]) -> list[Signal]:
    """Return the signal that measures each commanded part."""
    signals = {measured(signal.quantity): signal for signal in reversed(episode.decoded.signals)}
    return [signals[part.signal.quantity] for part in parts]


def _joint_problem(
    columns: ColumnMatcher, parts: Sequence[ImpliedSignal], is_solved: bool
) -> MatchProblem:
    """Return the matching problem for the joint and gripper targets, with its relative forms."""
    episode = columns.episodes[0]
    problem = columns.problem(parts, is_masked=not is_solved)
    environment, grippers = episode.decoded.setup.environment, {}
    arms = environment.arms
    floor = np.maximum(problem.floor, _SOLVED_FLOOR_RAD if is_solved else 0.0)
    for block in (block for block in problem.blocks if block.kind == "gripper"):
        fingers = arms[block.owner].fingers if block.owner in arms else {}
        travel_m = next(iter(fingers.values()), None)
        others = [
            (target - travel_m[0]) / (travel_m[1] - travel_m[0])
            for target in environment.other_closed_targets
            if travel_m and is_solved
        ]
        grippers[block.dims[0]] = GripperRange(0, 1, travel_m=travel_m, other_closed=tuple(others))
        floor[block.dims[0]] = _FINGER_FLOOR if is_solved else floor[block.dims[0]]
    problem = replace(problem, grippers=grippers, floor=floor)
    states = _states(episode, parts)
    if not all(signal.origin and signal.origin.scale == 1 for signal in states):
        return problem
    cells = [cell for signal in states if signal.origin for cell in cells_of(signal.origin)]
    state = replace(problem, cells=cells, stored=columns.stored(cells))
    is_delta = np.repeat(
        [part.signal.was_delta for part in parts], [len(b.dims) for b in problem.blocks]
    )
    origins = np.where(is_delta | np.isnan(state.stored), state.stored, 0.0)
    problem = replace(problem, implied=problem.implied - origins)
    return replace(problem, forms=relative_forms(problem, state, bool(is_delta.any())))


def _pose_deltas(columns: ColumnMatcher, parts: Sequence[ImpliedSignal]) -> list[Explanation]:
    """Explain the commanded poses as deltas where targets are declared, or the reverse."""
    corrections = []
    for part, state in zip(parts, _states(columns.episodes[0], parts), strict=True):
        if state.origin is None or state.origin.encoding != part.origin.encoding:
            return []
        cells, encoding = cells_of(part.origin), part.origin.encoding
        implied = columns.implied(part)
        rows = np.isfinite(implied + columns.stored(cells)[:, :1]).all(axis=1)
        stored, start = columns.stored(cells)[rows], columns.stored(cells_of(state.origin))[rows]
        was_delta = part.signal.was_delta
        if encoding is None:
            errors = np.abs((stored if was_delta else stored + start) - implied[rows])
        else:
            rotation = decode(stored, encoding)
            goal = (
                rotation if was_delta else quaternions.multiply(rotation, decode(start, encoding))
            )
            errors = quaternions.angle_between_rad(goal, implied[rows])
        if np.median(errors) > 0.02:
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
    description = (
        "targets, where deltas are declared"
        if is_declared
        else "deltas from the state, where targets are declared"
    )
    fix = "converted to deltas" if is_declared else "added to the state"
    return [
        Explanation((Fault("absolute_vs_delta", ACTIONS, description, fix, tuple(corrections)),))
    ]


def _shifting_whole_columns(
    explanation: Explanation, episode: SearchEpisode, matched_groups: int
) -> Explanation:
    """Extend a time shift that all compared parts share to the parts that were not compared."""
    shifts = [f for f in explanation.faults if isinstance(f.corrections[0], Shift)]
    others = [fault for fault in explanation.faults if fault.kind != "time_shift"]
    is_first = all(fault.kind != "absolute_vs_delta" for fault in others)
    commands = episode.decoded.setup.commands
    has_poses = any(quantity.is_pose for quantity in commands)
    steps = {
        shift.steps for fault in shifts for shift in fault.corrections if isinstance(shift, Shift)
    }
    if len(steps) != 1 or not is_first or matched_groups < (2 if has_poses else 1):
        return explanation
    names = tuple(dict.fromkeys(s.origin.column for s in commands.values() if s.origin))
    whole = shifts[0].corrections[0].model_copy(update={"columns": names})
    return replace(explanation, faults=(replace(shifts[0], corrections=(whole,)), *others))
