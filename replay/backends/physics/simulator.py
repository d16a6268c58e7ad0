"""The `Simulator` protocol, and the states that a simulator takes and returns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import mujoco
import numpy as np

from replay.backends.physics.layout import Layout
from replay.core.arrays import Flags, Floats


class ResetStates(NamedTuple):
    """The logged states to set before each action. Unlogged values keep their simulated ones."""

    qpos: Floats  # (rows, nq)
    qvel: Floats  # (rows, nv)
    has_qpos: Flags  # (nq,)
    has_qvel: Flags  # (nv,)
    qpos_lag_s: Floats  # (nv,) how much older the logged position is than its row

    @classmethod
    def none(cls, model: mujoco.MjModel) -> "ResetStates":
        nq, nv = model.nq, model.nv
        masks = np.zeros(nq, bool), np.zeros(nv, bool)
        return cls(np.zeros((0, nq)), np.zeros((0, nv)), *masks, np.zeros(nv))


class Trajectory(NamedTuple):
    """The states and the events of one replay."""

    qpos: Floats  # (steps + 1, nq), the start first
    qvel: Floats
    touches: Flags  # (steps, groups, groups): whether two contact groups touched during the step
    at_limit: Flags  # (steps, njnt): whether a joint was at its limit
    unstable: Flags  # (steps,): MuJoCo gave up and reset the state

    @classmethod
    def starting_at(cls, layout: Layout, data: mujoco.MjData, steps: int) -> "Trajectory":
        model, groups = layout.model, len(layout.group_names)
        trajectory = cls(
            np.empty((steps + 1, model.nq)),
            np.empty((steps + 1, model.nv)),
            np.zeros((steps, groups, groups), bool),
            np.zeros((steps, model.njnt), bool),
            np.zeros(steps, bool),
        )
        trajectory.qpos[0], trajectory.qvel[0] = data.qpos, data.qvel
        return trajectory

    @classmethod
    def joined(cls, runs: Sequence["Trajectory"]) -> "Trajectory":
        """Return one trajectory of several, each of which starts where the one before ends."""
        first, *later = runs
        rests = (run._replace(qpos=run.qpos[1:], qvel=run.qvel[1:]) for run in later)
        return cls(*map(np.concatenate, zip(first, *rests, strict=True)))

    def first(self, steps: int) -> "Trajectory":
        states = self.qpos[: steps + 1], self.qvel[: steps + 1]
        return Trajectory(
            *states, self.touches[:steps], self.at_limit[:steps], self.unstable[:steps]
        )


class Simulator(Protocol):
    name: str  # for the report
    data: mujoco.MjData
    physics_steps: int  # in one action
    action_low: Floats
    action_high: Floats

    @property
    def layout(self) -> Layout: ...

    def play(self, actions: Floats, reset_states: ResetStates | None = None) -> Trajectory:
        """Play the actions from the current state, or each from its row of `reset_states`."""


@contextmanager
def no_warning_log() -> Iterator[None]:
    """Stop MuJoCo from printing and logging warnings. `Trajectory.unstable` records them."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)
