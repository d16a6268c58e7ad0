"""Faults in robosuite's observations, which the states or the joints give a second time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from replay.backends.robosuite.build import build_simulator
from replay.backends.robosuite.log import RobosuiteLog
from replay.backends.robosuite.sampling import LAGS, SamplingLag
from replay.checks.consistency import is_contradicted
from replay.conventions.corrections import MoveAlong, Rescale, Shift
from replay.core.episode import Signal
from replay.core.quantity import MOST_RADIANS, Quantity
from replay.diagnosis.explanation import Explanation, Fault, best, combined
from replay.diagnosis.implied.columns import ColumnMatcher, Implied
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.matching.affine import Linear
from replay.diagnosis.matching.problem import cells_of, names_of


def observation_explanations(specimens: Sequence[SearchEpisode]) -> list[Explanation]:
    if specimens[0].episode.states is not None:
        return _explain_off(specimens, lambda signal: True)
    # The robot's poses can be checked against its joints, but an object only against its copies.
    degrees = _joints_in_degrees(specimens[0])
    specimens = [specimen.after(degrees) for specimen in specimens]
    robots = _explain_off(specimens, _is_of_robot)[0]
    specimens = [specimen.after(robots) for specimen in specimens]
    options: list[Explanation] = []
    for objects in (Explanation(), _for_objects(robots, specimens[0]), _by_copies(specimens)):
        if objects.faults or not options:
            rest = _explain_off([specimen.after(objects) for specimen in specimens], lambda _: True)
            options += [degrees + robots + objects + own for own in rest[:2]]
    return best(options)


def _is_of_robot(signal: Signal) -> bool:
    return signal.quantity.of.startswith("robot") and signal.quantity.reference is None


def _joints_in_degrees(specimen: SearchEpisode) -> Explanation:
    faults = [
        Fault(
            "units",
            f"'{signal.origin.column}'",
            "in degrees",
            "converted",
            (Rescale(columns=names_of(cells_of(signal.origin)), scale=np.pi / 180),),
        )
        for signal in specimen.episode.signals
        if signal.origin and signal.quantity.kind == "joints" and _is_of_robot(signal)
        if np.abs(signal.values).max() > MOST_RADIANS
    ]
    return Explanation(tuple(faults))


def _implied(specimens: Sequence[SearchEpisode], lag: SamplingLag) -> list[tuple[Implied, bool]]:
    """Each signal that has a second source, and whether it disagrees with that."""
    logs = [
        RobosuiteLog(own.episode, build_simulator(own.episode.setup)[0], lag) for own in specimens
    ]
    by_name, parts = [{own.name: own for own in log.loosely_sampled_columns} for log in logs], []
    for signal in specimens[0].episode.signals:
        if signal.origin and all(signal.name in redundant_columns for redundant_columns in by_name):
            own = [redundant_columns[signal.name] for redundant_columns in by_name]
            values = [np.where(np.isnan(d.logged), np.nan, d.implied) for d in own]
            parts.append((Implied(signal, values), any(map(is_contradicted, own))))
    return parts


def _with_true_lag(specimens: Sequence[SearchEpisode]) -> list[tuple[Implied, bool]]:
    """A faulty column flatters a wrong lag. The sound ones decide, or else the first's match."""
    options = []
    for lag in LAGS if specimens[0].episode.states is not None else LAGS[:2]:
        options.append(_implied(specimens, lag))
        if not any(is_off for _, is_off in options[-1]):
            return options[-1]

    def agreeing(parts: list[tuple[Implied, bool]]) -> int:
        return sum(not is_off and _is_tool(part.signal) for part, is_off in parts)

    options = [own for own in options if agreeing(own) == max(map(agreeing, options))]
    if len(options) == 1:
        return options[0]
    costs = []
    for parts in options:
        tool = next((part for part, is_off in parts if is_off and _is_tool(part.signal)), None)
        costs.append(_explain_one(ColumnMatcher(specimens), tool)[0].misfit if tool else 0.0)
        if costs[-1] < 1:
            break
    return options[int(np.argmin(costs))]


def _is_tool(signal: Signal) -> bool:
    return _is_of_robot(signal) and signal.quantity.is_pose


def _explain_one(columns: ColumnMatcher, part: Implied) -> list[Explanation]:
    is_turn = part.signal.quantity.kind == "rotation"
    return columns.rotations([part]) if is_turn else columns.numbers([part]).explanations


def _explain_off(
    specimens: Sequence[SearchEpisode], is_wanted: Callable[[Signal], bool]
) -> list[Explanation]:
    columns, parts = ColumnMatcher(specimens), _with_true_lag(specimens)
    off = [part for part, is_off in parts if is_off and is_wanted(part.signal)]
    # Start with what moves most, which shows a fault best. What rests may have the same fault.
    off.sort(key=lambda part: -np.nanstd(part.values[0], axis=0).min())
    turns = [columns.rotations([part]) for part in off if part.signal.quantity.kind == "rotation"]
    others, known = [], list[Linear]()
    for part in (part for part in off if part.signal.quantity.kind != "rotation"):
        match = columns.numbers([part], known)
        if match.linear:
            known.append(match.linear)
        others.append(match.explanations)
        if part.signal.quantity.kind == "position":
            turn = part.signal.quantity.model_copy(update={"kind": "rotation"})
            for axes, _ in parts:
                if axes.signal.quantity == turn and axes.origin.lead_rows == part.origin.lead_rows:
                    others[-1] = best([*others[-1], columns.along_tool(part, axes)])
    return combined([*turns, *others])


def _objects(specimen: SearchEpisode) -> dict[Quantity, list[Signal]]:
    signals: dict[Quantity, list[Signal]] = {}
    for signal in specimen.episode.signals:
        if signal.quantity.is_pose and not _is_of_robot(signal) and not signal.quantity.reference:
            signals.setdefault(signal.quantity, []).append(signal)
    return signals


def _for_objects(robots: Explanation, specimen: SearchEpisode) -> Explanation:
    """What was done to the first tool's pose, done to each object's."""
    faults = []
    for quantity, (signal, *_) in _objects(specimen).items():
        tool = next(
            (
                s
                for s in specimen.episode.signals
                if _is_of_robot(s) and s.quantity.kind == quantity.kind
            ),
            None,
        )
        if tool is None or tool.origin is None or signal.origin is None:
            continue
        for fault in robots.faults:
            corrections = [
                own.model_copy(update={"columns": names_of(cells_of(signal.origin))})
                for own in fault.corrections
                if getattr(own, "columns", ()) == names_of(cells_of(tool.origin))
                and not isinstance(own, MoveAlong | Shift)
            ]
            if corrections:
                subject = f"'{signal.origin.column}'"
                faults.append(replace(fault, subject=subject, corrections=tuple(corrections)))
    return Explanation(tuple(faults))


def _by_copies(specimens: Sequence[SearchEpisode]) -> Explanation:
    """Each object's first column, by its second."""
    total, columns = Explanation(), ColumnMatcher(specimens)
    objects = [_objects(specimen) for specimen in specimens]
    for quantity, (signal, *copies) in objects[0].items():
        if copies and not np.allclose(signal.values, copies[0].values, atol=1e-4):
            part = Implied(signal, [own[quantity][1].values for own in objects])
            total += _explain_one(columns, part)[0]
    return total
