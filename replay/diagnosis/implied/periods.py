"""The time between two rows, estimated from the logged joint positions and velocities."""

import numpy as np

from replay.backends.log import Log
from replay.core.arrays import Floats


def _moves_and_speeds(log: Log) -> tuple[Floats, Floats]:
    """Return the arm joints' change and mean velocity by step. Unlogged velocities are NaN."""
    reset_states, layout = log.reset_states, log.states.layout
    dofs = layout.dofs_of(layout.arm_joints)
    moved = np.diff(reset_states.qpos[:, layout.qpos_of(layout.arm_joints)], axis=0)
    mean = (reset_states.qvel[1:, dofs] + reset_states.qvel[:-1, dofs]) / 2
    return moved, np.where(reset_states.has_qvel[dofs].all(), mean, np.nan)


def periods_by_speeds_s(log: Log) -> Floats:
    """Return each step's duration as distance over speed, which is good to about a tenth.

    It is NaN where the arm is slow, or its speed is not logged.
    """
    moved, mean = _moves_and_speeds(log)
    periods_s = np.sum(moved * mean, axis=1) / (np.sum(mean**2, axis=1) + 1e-12)
    sizes = np.linalg.norm(mean, axis=1)
    return np.where(sizes >= sizes.max() / 3, periods_s, np.nan)


def period_by_speeds_s(log: Log) -> float | None:
    """Return the median duration of the steps, or None without logged speeds."""
    periods_s = periods_by_speeds_s(log)
    return float(np.nanmedian(periods_s)) if np.isfinite(periods_s).any() else None


def period_by_path_s(log: Log) -> float | None:
    """Return the period as the whole path's length over the sum of its speeds.

    This suits rows that are far apart. There, a keyboard's pulses make the fastest steps seem too
    short.
    """
    distance, speed = (np.linalg.norm(values, axis=1).sum() for values in _moves_and_speeds(log))
    return float(distance / speed) if speed > 0 and np.isfinite(distance) else None
