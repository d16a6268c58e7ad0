"""The compiled loop over actions and physics steps."""

from collections.abc import Callable
from typing import Any

from replay.backends.physics.libmujoco import Physics, mj_step1, mj_step2
from replay.backends.physics.simulator import ResetStates, Trajectory
from replay.backends.physics.stepping import (
    ContactMonitor,
    compiled,
    note_events,
    note_state,
    set_state,
    source_checksum,
)
from replay.backends.robosuite import osc
from replay.core.arrays import Floats


def _entry_points(checksum: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Define the compiled functions. Using `checksum` makes it part of numba's cache key."""

    @compiled(cache=True)
    def read_arm_states(arms: Any, physics: Physics) -> int:
        for arm in arms:
            arm.skips_next_read = False
            osc.read_state(arm, physics)
        return checksum

    @compiled(cache=True, nogil=True)
    def play(
        arms: Any,
        physics: Physics,
        monitor: ContactMonitor,
        physics_steps: int,
        actions: Floats,
        reset_states: ResetStates,
        out: Trajectory,
    ) -> int:
        for step in range(len(actions)):
            action = actions[step]
            if step < len(reset_states.qpos):
                set_state(physics, reset_states, step)
            for physics_step in range(physics_steps):
                mj_step1(physics.model, physics.data)
                note_events(physics, monitor, out, step)
                for arm in arms:
                    osc.read_state(arm, physics)
                    gripper_change = arm.gripper_change_per_physics_step
                    if physics_step == 0:
                        gripper_change += arm.gripper_change_per_action
                    if arm.takes_joints:
                        osc.drive_joints(arm, physics, action)
                    else:
                        if physics_step == 0:
                            osc.set_goal(arm, action)
                        osc.drive_arm(arm, physics)
                    osc.drive_gripper(arm, physics, action, gripper_change)
                mj_step2(physics.model, physics.data)
            note_state(physics, out, step)
        return checksum

    return read_arm_states, play


read_arm_states, play = _entry_points(source_checksum(osc))
