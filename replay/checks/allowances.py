"""Thresholds that remember which named allowance widened them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from replay.core.arrays import Floats, Ints
from replay.core.check_inputs import Limitation
from replay.core.findings import Deflection, Finding, NotChecked, ValueWarning


class Allowance(Enum):
    """A reason to accept a larger error. The report stores its name in lower case."""

    ROUNDING = "the stored numbers are rounded"
    FITTED_REST_POSE = "the controller's rest pose was fitted"
    GRIPPER_LINKAGE = "the gripper's linkage moves differently in each MuJoCo release"
    TURNED_BASE = "robosuite's releases and its recorder turn a mobile base's action differently"
    UNKNOWN_MASS = "the arm moves an object whose mass is not known"
    UNLOGGED_SPEED = "the arm's speed is not logged"
    FITTED_BASE = "the position of the robot's base was fitted"
    HELD_OBJECT = "the fingers hold an object that is not logged"
    UNLOGGED_JOINTS = "the joints are solved from the tool's pose"
    CONTACT = "MuJoCo releases solve contacts differently"
    ROUGH_CONTACT = "the episode's other contacts are rough too"
    UNKNOWN_OBJECT_SIZE = "the tool is near an object whose size is not known"
    UNKNOWN_START_SPEED = "the speed at the start is not logged"
    UNLOGGED_OBJECT = "the arm may touch an object that is not logged"
    SOLVER_SCATTER = "tiny changes to the step move the replay as far"
    FINGER_SLIP = "the fingers that hold the object moved with it"
    JOINT_FRICTION = "friction can keep the recorder's joints off their targets"
    PATH_BETWEEN_ROWS = "the path between two rows is not logged"
    BLOCKED_MOTION = "an obstacle or the other arm can undo a step's motion"
    SAMPLING_TIME = "the observation was not sampled exactly at its row"
    FIT_NOISE = "the fitted kinematics are no more exact"

    @property
    def key(self) -> str:
        return self.name.lower()


class AllowanceUse(NamedTuple):
    """The rows that pass a check only because of an allowance."""

    allowance: Allowance
    rows: Ints


CheckResult = Finding | ValueWarning | NotChecked | AllowanceUse | Limitation | Deflection


@dataclass(frozen=True)
class Threshold:
    """The largest error that passes, as one number or by row."""

    base: Floats | float
    changes: tuple[tuple[Allowance, Floats | float], ...] = ()  # each with the limit after it

    @property
    def limit(self) -> Floats | float:
        return self.changes[-1][1] if self.changes else self.base

    def limit_at(self, row: int) -> float:
        return float(np.asarray(self.limit)[row] if np.ndim(self.limit) else self.limit)

    def set_to(self, allowance: Allowance, limit: Floats | float) -> "Threshold":
        return Threshold(self.base, (*self.changes, (allowance, limit)))

    def at_least(self, allowance: Allowance, limit: Floats | float) -> "Threshold":
        return self.set_to(allowance, np.maximum(self.limit, limit))

    def plus(self, allowance: Allowance, amount: Floats | float) -> "Threshold":
        return self.set_to(allowance, self.limit + amount)

    def rows_over(self, errors: Floats) -> Ints:
        return np.flatnonzero(errors > self.limit)

    def allowance_uses(self, errors: Floats) -> Iterator[AllowanceUse]:
        """Credit each passing row to the allowance that took the limit above its error."""
        is_open = errors <= self.limit
        limits = [self.base, *(limit for _, limit in self.changes)]
        for index in reversed(range(len(self.changes))):
            is_decided = is_open & (errors > limits[index])
            if is_decided.any():
                yield AllowanceUse(self.changes[index][0], np.flatnonzero(is_decided))
                is_open &= ~is_decided
