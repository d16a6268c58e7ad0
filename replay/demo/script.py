"""Joint targets for the demo's arms, from a few waypoints of their grasp frames."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from replay.backends.physics.inverse_kinematics import reach
from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo.simulator import ServoSimulator
from replay.backends.servo.task_simulation import home_action
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.poses import Poses


class Waypoint(NamedTuple):
    time_s: float
    position_m: Sequence[float] | None  # None for where the arm starts
    rotation_deg: Sequence[float]  # roll, pitch and yaw from the start, in the grasp frame
    opening: float  # from 0 for closed to 1 for open


def scripted_actions(
    simulator: ServoSimulator, scripts: Mapping[str, Sequence[Waypoint]], rate_hz: float
) -> Floats:
    """Return actions that move each arm smoothly from one waypoint to the next."""
    layout, environment = simulator.layout, simulator.layout.environment
    times_s = np.arange(0, max(script[-1].time_s for script in scripts.values()), 1 / rate_hz)
    actions = np.tile(home_action(environment), (len(times_s), 1))
    for arm, script in scripts.items():
        frame, joints = f"{arm}_grasp", layout.joint_groups[arm]
        qpos = simulator.qpos_at(actions[: len(script)])
        home = Kinematics(layout, qpos, np.zeros((len(qpos), layout.model.nv))).poses(frame)
        rotations_wxyz = quaternions.from_euler_xyz(
            np.radians([point.rotation_deg for point in script])
        )
        poses = Poses(
            np.array([point.position_m or home.position_m[0] for point in script]),
            quaternions.multiply(home.rotation_wxyz, rotations_wxyz),
        )
        solved = reach(layout, qpos, joints, frame, poses, iterations=60)[:, layout.qpos_of(joints)]
        goals = np.column_stack([solved, [point.opening for point in script]])
        index, fraction = np.divmod(
            np.interp(times_s, [p.time_s for p in script], range(len(goals))), 1
        )
        eased = index + 3 * fraction**2 - 2 * fraction**3
        actions[:, environment.action_slices()[arm]] = np.column_stack(
            [np.interp(eased, range(len(goals)), column) for column in goals.T]
        )
    return actions
