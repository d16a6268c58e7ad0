"""How fast the log moves, and so which rows are worth a look."""

from typing import Any

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.core.arrays import Floats
from replay.core.episode import Episode
from replay.core.quantity import Quantity

_MEASURED = ("joints", "joints_sin", "joints_cos", "gripper", "position", "values")
_STRETCH_ROWS = 72


def speeds_of_states(states: Kinematics) -> Floats:
    """(rows, parts): of each arm's tool, joints and fingers, each in its own unit a row."""
    tracks = []
    for arm in states.layout.arms:
        tracks.append(states.position_m(f"{arm.name}_eef"))
        for group in (arm.name, f"{arm.name}_gripper"):
            tracks.append(states.value(Quantity(kind="joints", of=group)))
    return _speeds(tracks)


def speeds_of_signals(episode: Episode[Any]) -> Floats:
    """The same without a model. Commands are left out, because a robot trails them."""
    return _speeds([s.values for s in episode.signals if s.quantity.kind in _MEASURED])


def _speeds(tracks: list[Floats]) -> Floats:
    if not tracks or len(tracks[0]) < 2:
        return np.empty((0, 0))
    columns = [np.linalg.norm(np.gradient(track, axis=0), axis=1) for track in tracks]
    return np.nan_to_num(np.column_stack(columns))


def liveliest_stretches(speeds: Floats) -> tuple[range, range]:
    """Two that share no row: one to search on, and one to confirm on."""
    length = min(len(speeds) // 2, _STRETCH_ROWS)
    # The root, or one jolt would outweigh all steady motion.
    motion = np.convolve(np.sqrt(speeds.sum(axis=1)), np.ones(length), "valid")
    best_later = np.maximum.accumulate(motion[::-1])[::-1]
    first = int(np.argmax(motion[:-length] * best_later[length:]))
    second = first + length + int(np.argmax(motion[first + length :]))
    return range(first, first + length), range(second, second + length)


def fastest_rows(speeds: Floats, among: range, count: int) -> list[int]:
    """One from each of `count` equal parts."""
    parts = np.array_split(np.array(among), min(count, len(among)))
    return [int(part[np.argmax(speeds[part].sum(axis=1))]) for part in parts]
