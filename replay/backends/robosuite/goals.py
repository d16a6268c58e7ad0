"""The goals that delta actions set at the logged states, which are the same actions as absolute."""

from collections.abc import Iterator

import mujoco
import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.robosuite.action_copies import ABSOLUTE, POSE_ACTION_WIDTH, delta_controllers
from replay.backends.robosuite.compiled import OscConfig
from replay.backends.robosuite.layout import RobosuiteArm, RobosuiteLayout
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.conventions import rotations
from replay.core import quaternions
from replay.core.arrays import Floats, rounding_step
from replay.core.check_inputs import RedundantColumn
from replay.core.episode import Episode
from replay.core.poses import Poses

_SLACK_SHARE = 0.2  # of a row's motion. A converter's controller may hold a slightly older pose.


def absolute_actions(episode: Episode[RobosuiteSetup], states: Kinematics) -> Floats | None:
    """Return the actions in the controller's frame, or None unless they are pose deltas."""
    configs = delta_controllers(episode.setup, episode.actions.shape[1])
    layout = states.layout
    assert isinstance(layout, RobosuiteLayout)
    if len(configs) != len(layout.arms):
        return None
    rows, parts = min(len(episode.actions), len(states.qpos)), []
    each = np.hsplit(episode.actions[:rows], len(configs))
    for arm, stated, actions in zip(layout.arms, configs, each, strict=True):
        config = OscConfig.model_validate(stated)
        low, high, least, most = (
            np.array(config.per_axis(key, 6))
            for key in ("input_min", "input_max", "output_min", "output_max")
        )
        deltas = least + (actions[:, :6].clip(low, high) - low) / (high - low) * (most - least)
        tool = Poses(*(values[:rows] for values in states.poses(f"{arm.name}_eef_site")))
        if config.input_ref_frame == "base":
            tool = _base_pose(layout, arm, states.qpos[0]).inverse().then(tool)
        wxyz = quaternions.multiply(quaternions.from_rotation_vector(deltas[:, 3:]), tool[1])
        parts += [tool[0] + deltas[:, :3], rotations.encode(wxyz, "axis_angle"), actions[:, 6:]]
    return np.hstack(parts)


def _base_pose(layout: RobosuiteLayout, arm: RobosuiteArm, qpos: Floats) -> Poses:
    model, data = layout.model, mujoco.MjData(layout.model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    site = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, f"{arm.name}_{arm.side}_center")
    base = data.site(site) if site >= 0 else data.body(model.body_rootid[arm.hand_body])
    return Poses(base.xpos[None].copy(), quaternions.from_matrix(base.xmat.reshape(1, 3, 3)))


def absolute_columns(
    episode: Episode[RobosuiteSetup], states: Kinematics, precision: float
) -> Iterator[RedundantColumn]:
    """Yield the parts of `actions_abs` beside the goals that the deltas set."""
    stored = episode.absolute_actions
    if stored is None or (implied := absolute_actions(episode, states)) is None:
        return
    stored = np.nan_to_num(stored[: len(implied)], nan=1e6)
    precision = max(precision, rounding_step(stored), rounding_step(episode.actions))
    by = "the values of 'actions' and the states"
    for start in range(0, stored.shape[1], POSE_ACTION_WIDTH):
        for kind, first, last in (("position", 0, 3), ("rotation", 3, 6), ("values", 6, 7)):
            span = slice(start + first, start + last)
            logged, expected = stored[:, span].copy(), implied[:, span]
            if kind == "rotation":
                logged, expected = (rotations.decode(v, "axis_angle") for v in (logged, expected))
                # Up to robosuite 1.4, an action without a rotation keeps the goal before it.
                logged[~episode.actions[: len(logged), span].any(axis=1)] = np.nan
            logged[0] = np.nan  # the controller starts from the pose that it was built in
            slack = 0.0 if kind == "values" else _SLACK_SHARE
            name = f"{ABSOLUTE}[{span.start}:{span.stop}]"
            yield RedundantColumn(name, kind, logged, expected, precision, slack, implied_by=by)
