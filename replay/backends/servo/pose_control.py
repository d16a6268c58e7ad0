"""Driving arms by their commanded poses: inverse kinematics turns those into joint targets."""

from dataclasses import replace

import numpy as np

from replay.backends.physics.inverse_kinematics import reach
from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo.log import ServoLog
from replay.backends.servo.setup import ServoSetup
from replay.backends.servo.tools import Tool, poses_in
from replay.core.arrays import Floats
from replay.core.channels import pose_channels
from replay.core.episode import Episode, Signal
from replay.core.errors import Unverifiable
from replay.core.poses import Poses
from replay.core.quantity import Quantity


def arms_driven_by_poses(setup: ServoSetup) -> list[str]:
    """Return the arms that have pose commands and no joint commands, or are told to use poses."""
    arms = [arm for arm in setup.environment.arms if poses_in(setup.commands, f"{arm}_eef")]
    if setup.is_driven_by_poses and not arms:
        raise Unverifiable("The convention drives the arms by poses, and the actions hold none.")
    return [
        a
        for a in arms
        if setup.is_driven_by_poses or Quantity(kind="joints", of=a) not in setup.commands
    ]


def with_solved_joints(
    episode: Episode[ServoSetup], log: ServoLog, arms: list[str], driven_qpos: Floats
) -> Episode[ServoSetup]:
    """Return the episode with its commanded poses converted to joint targets.

    Each solution starts from the one before, and only the first from the log. A redundant arm then
    takes its own path, so its logged joints are left out. `driven_qpos` is a replay, which gives
    the path of a mobile base.
    """
    setup, layout = episode.setup, log.states.layout
    actions, signals = episode.actions.copy(), list(episode.signals)
    target_qpos = log.at_rest_on(actions, slice(0, 1)).qpos
    base = layout.qpos_of(log.base)
    target_qpos[:, base] = driven_qpos[1:, base]
    for arm in arms:
        joints, tool = layout.joint_groups[arm], Tool.of(arm, f"{arm}_eef", setup)
        indices, commanded = layout.qpos_of(joints), poses_in(setup.commands, tool.frame)
        assert commanded is not None
        goals = tool.in_world(
            commanded, Kinematics(layout, target_qpos, np.zeros_like(target_qpos))
        )
        path = [log.states.qpos[0, indices]]
        for step, qpos in enumerate(target_qpos.copy()):
            qpos[indices], goal = path[-1], Poses(*(values[step, None] for values in goals))
            path.append(reach(layout, qpos[None], joints, tool.frame, goal)[0, indices])
        start = setup.environment.action_slices()[arm].start
        actions[:, start : start + len(joints)] = path[1:]

        signals = [s for s in signals if s.quantity.of != arm or "joint" not in s.quantity.kind]
        solved = Quantity(kind="joint_targets", of=arm)
        signals.append(Signal("the solved joints", solved, np.array(path[: log.rows])))
        if arm in log.tools and arm not in log.posed_arms:
            measured = zip(Tool(tool.frame).quantities(), pose_channels("eef", arm), strict=True)
            signals += [Signal(f"{arm}'s joints", q, log.measurements[c]) for q, c in measured]
    setup = replace(setup, is_driven_by_poses=True)
    return replace(episode, actions=actions, signals=tuple(signals), setup=setup)
