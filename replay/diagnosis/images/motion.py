"""The speeds of the logged motion, and the choice of the rows that move the most."""

from typing import Any

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.core.arrays import Floats
from replay.core.episode import Episode
from replay.core.quantity import Quantity

_MEASURED_KINDS = (
    "joints",
    "joints_sin",
    "joints_cos",
    "gripper",
    "other_joints",
    "position",
    "values",
)
_WINDOW_ROWS = 72


def speeds_of_states(states: Kinematics) -> Floats:
    """Return the speed of each arm's tool, joints and fingers, as (rows, parts).

    Each column is in its part's unit per row.
    """
    tracks = []
    for arm in states.layout.arms:
        tracks.append(states.position_m(f"{arm.name}_eef"))
        for group in (arm.name, f"{arm.name}_gripper"):
            tracks.append(states.value(Quantity(kind="joints", of=group)))
    return _speeds(tracks)


def speeds_of_signals(episode: Episode[Any]) -> Floats:
    """Return the speed of each measured signal. Commands are left out, as the robot lags them."""
    return _speeds([s.values for s in episode.signals if s.quantity.kind in _MEASURED_KINDS])


def _speeds(tracks: list[Floats]) -> Floats:
    if not tracks or len(tracks[0]) < 2:
        return np.empty((0, 0))
    columns = [np.linalg.norm(np.gradient(track, axis=0), axis=1) for track in tracks]
    return np.nan_to_num(np.column_stack(columns))


def most_active_ranges(speeds: Floats) -> tuple[range, range]:
    """Return two disjoint ranges with the most motion: one to search on, one to confirm on."""
    length = min(len(speeds) // 2, _WINDOW_ROWS)
    # Without the square root, one jolt would outweigh all steady motion.
    motion = np.convolve(np.sqrt(speeds.sum(axis=1)), np.ones(length), "valid")
    best_later = np.maximum.accumulate(motion[::-1])[::-1]
    first = int(np.argmax(motion[:-length] * best_later[length:]))
    second = first + length + int(np.argmax(motion[first + length :]))
    return range(first, first + length), range(second, second + length)


def fastest_rows(speeds: Floats, rows: range, count: int) -> list[int]:
    """Split the range into `count` equal parts, and return the fastest row of each."""
    parts = np.array_split(np.array(rows), min(count, len(rows)))
    return [int(part[np.argmax(speeds[part].sum(axis=1))]) for part in parts]
