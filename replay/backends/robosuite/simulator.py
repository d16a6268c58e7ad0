"""What the compiled simulator and stock robosuite have in common."""

from dataclasses import dataclass
from typing import Protocol

import mujoco
import numpy as np

from replay.backends.physics.simulator import Simulator
from replay.backends.robosuite.catalog import robosuite_facts
from replay.backends.robosuite.environment import Gripper, Release
from replay.backends.robosuite.layout import RobosuiteArm, RobosuiteLayout
from replay.core.arrays import Floats


@dataclass(frozen=True)
class HiddenState:
    """Controller and simulator state that affected a recording, and that no file stores."""

    release: Release
    native_collisions: bool
    # The robots' pose when their controllers were created. It stays the null-space target.
    rest_qpos: Floats
    # A controller caches that pose, and starts its first action from it unless it has run since.
    starts_from_rest_pose: bool
    gripper_commands: tuple[float, ...]  # by arm; -1 is open and 1 closed
    # (arms, 3): the rotation vector from each tool's first orientation to a goal that was left by
    # actions before the recording.
    goal_rotations_rad: Floats | None = None
    # (arms, 3): likewise for the position, which a mobile robot holds while its base is driven.
    goal_offsets_m: Floats | None = None
    # Whether the goal is still the rest pose's rotation, as no action has rotated the tool since.
    keeps_rest_goal: bool = False

    @classmethod
    def at_rest(cls, release: Release, rest_qpos: Floats, arms: int) -> "HiddenState":
        """Return the state of controllers that have run before, with no command to a gripper."""
        return cls(release, release.native_collisions, rest_qpos, False, (0.0,) * arms)


class RobosuiteSimulator(Simulator, Protocol):
    @property
    def layout(self) -> RobosuiteLayout: ...

    def nominal_qpos(self, start_qpos: Floats) -> Floats:
        """Return `start_qpos` with the robots in robosuite's default pose, without reset noise."""

    def reset(self, qpos: Floats, qvel: Floats, hidden: HiddenState) -> None: ...


def physics_steps_per_action(rate_hz: float, model: mujoco.MjModel) -> int:
    return int(1 / rate_hz / model.opt.timestep + 1e-3)  # robosuite rounds down


def choose_collisions(model: mujoco.MjModel, is_native: bool) -> None:
    """Select the native convex collision routine of MuJoCo 3.3 and later, or the older one."""
    flag = int(mujoco.mjtDisableBit.mjDSBL_NATIVECCD)
    model.opt.disableflags = model.opt.disableflags & ~flag | (0 if is_native else flag)


def gripper_actuators(model: mujoco.MjModel, arm: RobosuiteArm) -> list[int]:
    return [a for a in range(model.nu) if model.actuator(a).name.startswith(arm.gripper_prefix)]


def known_gripper(model: mujoco.MjModel, arm: RobosuiteArm) -> Gripper | None:
    """Return the known gripper that has this arm's actuators, or None."""
    actuators = gripper_actuators(model, arm)
    names = tuple(model.actuator(a).name.removeprefix(arm.gripper_prefix) for a in actuators)
    matches = [gripper for gripper in robosuite_facts().grippers if gripper.actuators == names]
    signs = tuple(np.sign(model.actuator_ctrlrange[actuators].sum(axis=1)))
    if len(matches) > 1:
        matches = [gripper for gripper in matches if gripper.closing_direction == signs]
    return matches[0] if matches else None
