"""Faults in robosuite's observations, found by comparing them with the states or the joints."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from replay.backends.robosuite.binding import bind
from replay.backends.robosuite.sampling import LAGS, SamplingLag
from replay.checks.consistency import is_contradicted
from replay.conventions.corrections import MoveAlong, Rescale, Shift
from replay.core.episode import Signal
from replay.core.quantity import MOST_RADIANS, Quantity
from replay.diagnosis.explanation import Explanation, Fault, best, combined
from replay.diagnosis.implied.columns import ColumnMatcher, ImpliedSignal
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.matching.affine import AffineMap
from replay.diagnosis.matching.problem import cells_of, names_of


def observation_explanations(episodes: Sequence[SearchEpisode]) -> list[Explanation]:
    """Return explanations of the observations that contradict their second source."""
    if episodes[0].decoded.states is not None:
        return _explain_contradicted(episodes, lambda signal: True)
    # The robot's poses can be checked against its joints, but an object only against its copies.
    degrees = _joints_in_degrees(episodes[0])
    episodes = [episode.after(degrees) for episode in episodes]
    robots = _explain_contradicted(episodes, _is_of_robot)[0]
    episodes = [episode.after(robots) for episode in episodes]
    options: list[Explanation] = []
    for objects in (Explanation(), _for_objects(robots, episodes[0]), _by_copies(episodes)):
        if objects.faults or not options:
            rest = _explain_contradicted(
                [episode.after(objects) for episode in episodes], lambda _: True
            )
            options += [degrees + robots + objects + explanation for explanation in rest[:2]]
    return best(options)


def _is_of_robot(signal: Signal) -> bool:
    return signal.quantity.of.startswith("robot") and signal.quantity.reference is None


def _joints_in_degrees(episode: SearchEpisode) -> Explanation:
    faults = [
        Fault(
            "units",
            f"'{signal.origin.column}'",
            "in degrees",
            "converted",
            (Rescale(columns=names_of(cells_of(signal.origin)), scale=np.pi / 180),),
        )
        for signal in episode.decoded.signals
        if signal.origin and signal.quantity.kind == "joints" and _is_of_robot(signal)
        if np.abs(signal.values).max() > MOST_RADIANS
    ]
    return Explanation(tuple(faults))


def _implied(
    episodes: Sequence[SearchEpisode], lag: SamplingLag
) -> list[tuple[ImpliedSignal, bool]]:
    """Return each signal that has a second source, and whether it disagrees with that source."""
    logs = [bind(episode.decoded, lag).log for episode in episodes]
    by_name = [{column.name: column for column in log.loosely_sampled_columns} for log in logs]
    parts = []
    for signal in episodes[0].decoded.signals:
        if signal.origin and all(signal.name in redundant_columns for redundant_columns in by_name):
            columns = [redundant_columns[signal.name] for redundant_columns in by_name]
            values = [
                np.where(np.isnan(column.logged), np.nan, column.implied) for column in columns
            ]
            parts.append((ImpliedSignal(signal, values), any(map(is_contradicted, columns))))
    return parts


def _with_true_lag(episodes: Sequence[SearchEpisode]) -> list[tuple[ImpliedSignal, bool]]:
    """Return `_implied` for the sampling lag that fits best.

    A faulty column can favour a wrong lag, so the sound tool columns decide. In a tie, the lag wins
    under which the first faulty one is best explained.
    """
    options = []
    for lag in LAGS if episodes[0].decoded.states is not None else LAGS[:2]:
        options.append(_implied(episodes, lag))
        if not any(is_wrong for _, is_wrong in options[-1]):
            return options[-1]

    def agreeing(parts: list[tuple[ImpliedSignal, bool]]) -> int:
        return sum(not is_wrong and _is_tool(part.signal) for part, is_wrong in parts)

    options = [option for option in options if agreeing(option) == max(map(agreeing, options))]
    if len(options) == 1:
        return options[0]
    costs = []
    for parts in options:
        tool = next((part for part, is_wrong in parts if is_wrong and _is_tool(part.signal)), None)
        costs.append(_explain_one(ColumnMatcher(episodes), tool)[0].misfit if tool else 0.0)
        if costs[-1] < 1:
            break
    return options[int(np.argmin(costs))]


def _is_tool(signal: Signal) -> bool:
    return _is_of_robot(signal) and signal.quantity.is_pose


def _explain_one(columns: ColumnMatcher, part: ImpliedSignal) -> list[Explanation]:
    is_rotation = part.signal.quantity.kind == "rotation"
    return columns.rotations([part]) if is_rotation else columns.numbers([part]).explanations


def _explain_contradicted(
    episodes: Sequence[SearchEpisode], is_wanted: Callable[[Signal], bool]
) -> list[Explanation]:
    """Explain the wanted signals that disagree with their second source."""
    columns, parts = ColumnMatcher(episodes), _with_true_lag(episodes)
    wrong = [part for part, is_wrong in parts if is_wrong and is_wanted(part.signal)]
    # Start with what moves most, which shows a fault best. What rests may have the same fault.
    wrong.sort(key=lambda part: -np.nanstd(part.values[0], axis=0).min())
    of_rotations = [
        columns.rotations([part]) for part in wrong if part.signal.quantity.kind == "rotation"
    ]
    others, known = [], list[AffineMap]()
    for part in (part for part in wrong if part.signal.quantity.kind != "rotation"):
        match = columns.numbers([part], known)
        if match.affine:
            known.append(match.affine)
        others.append(match.explanations)
        if part.signal.quantity.kind == "position":
            rotation = part.signal.quantity.model_copy(update={"kind": "rotation"})
            for axes, _ in parts:
                if (
                    axes.signal.quantity == rotation
                    and axes.origin.lead_rows == part.origin.lead_rows
                ):
                    others[-1] = best([*others[-1], columns.along_tool(part, axes)])
    return combined([*of_rotations, *others])


def _objects(episode: SearchEpisode) -> dict[Quantity, list[Signal]]:
    """Return the signals of each object's world position and rotation."""
    signals: dict[Quantity, list[Signal]] = {}
    for signal in episode.decoded.signals:
        if signal.quantity.is_pose and not _is_of_robot(signal) and not signal.quantity.reference:
            signals.setdefault(signal.quantity, []).append(signal)
    return signals


def _for_objects(robots: Explanation, episode: SearchEpisode) -> Explanation:
    """Return the corrections of the first tool's pose, applied to each object's pose."""
    faults = []
    for quantity, (signal, *_) in _objects(episode).items():
        tool = next(
            (
                s
                for s in episode.decoded.signals
                if _is_of_robot(s) and s.quantity.kind == quantity.kind
            ),
            None,
        )
        if tool is None or tool.origin is None or signal.origin is None:
            continue
        for fault in robots.faults:
            corrections = [
                correction.model_copy(update={"columns": names_of(cells_of(signal.origin))})
                for correction in fault.corrections
                if getattr(correction, "columns", ()) == names_of(cells_of(tool.origin))
                and not isinstance(correction, MoveAlong | Shift)
            ]
            if corrections:
                subject = f"'{signal.origin.column}'"
                faults.append(replace(fault, subject=subject, corrections=tuple(corrections)))
    return Explanation(tuple(faults))


def _by_copies(episodes: Sequence[SearchEpisode]) -> Explanation:
    """Explain each object's first column by comparing it with its second."""
    total, columns = Explanation(), ColumnMatcher(episodes)
    objects = [_objects(episode) for episode in episodes]
    for quantity, (signal, *copies) in objects[0].items():
        if copies and not np.allclose(signal.values, copies[0].values, atol=1e-4):
            part = ImpliedSignal(signal, [signals[quantity][1].values for signals in objects])
            total += _explain_one(columns, part)[0]
    return total
