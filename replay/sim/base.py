"""What the compiled simulator and stock robosuite have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import mujoco
import numpy as np

from replay.arrays import Flags, Floats
from replay.environments.catalog import stock
from replay.environments.schema import Era, Gripper
from replay.sim.layout import Arm, Layout


@dataclass(frozen=True)
class HiddenState:
    """What shaped a recording but stands in no file."""

    era: Era
    native_collisions: bool
    # The robots' pose when their controllers were built. It stays the null-space target.
    built_at_qpos: Floats
    # A controller caches that pose, and starts its first action from it unless it has run since.
    starts_from_built_pose: bool
    gripper_commands: tuple[float, ...]  # by arm; -1 is open and 1 closed
    # (arms, 3): from each tool's first rotation to a goal left by actions before the recording.
    goal_turns_rad: Floats | None = None


class Anchors(NamedTuple):
    """Logged states to set before each action. What the log lacks is carried along."""

    qpos: Floats  # (rows, nq)
    qvel: Floats  # (rows, nv)
    has_qpos: Flags  # (nq,)
    has_qvel: Flags  # (nv,)
    qpos_lag_s: Floats  # (nv,) how much older the logged position is than its row

    @classmethod
    def none(cls, model: mujoco.MjModel) -> "Anchors":
        nq, nv = model.nq, model.nv
        masks = np.zeros(nq, bool), np.zeros(nv, bool)
        return cls(np.zeros((0, nq)), np.zeros((0, nv)), *masks, np.zeros(nv))


class Trajectory(NamedTuple):
    qpos: Floats  # (steps + 1, nq), the start first
    qvel: Floats
    touches: Flags  # (steps, groups, groups): whether two groups met at any time in the step
    at_limit: Flags  # (steps, njnt)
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


class Simulator(Protocol):
    name: str  # as the report has it
    layout: Layout
    data: mujoco.MjData
    physics_steps: int  # in one action
    action_low: Floats
    action_high: Floats

    def nominal_qpos(self, start_qpos: Floats) -> Floats:
        """`start_qpos` with the robots in the pose that robosuite gives them before its noise."""

    def reset(self, qpos: Floats, qvel: Floats, hidden: HiddenState) -> None: ...

    def play(self, actions: Floats, anchors: Anchors | None = None) -> Trajectory:
        """Go on from the present state."""


def physics_steps_per_action(rate_hz: float, model: mujoco.MjModel) -> int:
    return int(1 / rate_hz / model.opt.timestep + 1e-3)  # robosuite rounds down


def choose_collisions(model: mujoco.MjModel, is_native: bool) -> None:
    """The convex collision routine of MuJoCo 3.3 and later, or the one before it."""
    flag = int(mujoco.mjtDisableBit.mjDSBL_NATIVECCD)
    model.opt.disableflags = model.opt.disableflags & ~flag | (0 if is_native else flag)


def gripper_actuators(model: mujoco.MjModel, arm: Arm) -> list[int]:
    return [a for a in range(model.nu) if model.actuator(a).name.startswith(arm.gripper_prefix)]


def known_gripper(model: mujoco.MjModel, arm: Arm) -> Gripper | None:
    actuators = gripper_actuators(model, arm)
    names = tuple(model.actuator(a).name.removeprefix(arm.gripper_prefix) for a in actuators)
    matches = [gripper for gripper in stock().grippers if gripper.actuators == names]
    signs = tuple(np.sign(model.actuator_ctrlrange[actuators].sum(axis=1)))
    if len(matches) > 1:
        matches = [gripper for gripper in matches if gripper.closing_direction == signs]
    return matches[0] if matches else None


@contextmanager
def no_warning_log() -> Iterator[None]:
    """MuJoCo would print its warnings and write a file; `Trajectory.unstable` has them."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)
