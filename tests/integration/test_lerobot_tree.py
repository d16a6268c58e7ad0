"""Several LeRobot datasets under one path, whose episode ids start with their folder."""

import numpy as np
import pytest

import replay
from tests.helpers import convention, mentions
from tests.support import lerobot_files
from tests.support.lerobot_files import STATE, slices

PARTS = slices(arm_joints=3, eef_position=3, eef_rotation=(3, "axis_angle"))


def planar_arm():
    """Return the joints and the tool's pose of three links of 0.3 m that turn about z."""
    joints_rad = 0.8 * np.sin(np.arange(150)[:, None] / (7, 11, 17))
    angles_rad = joints_rad.cumsum(axis=1)
    x_m, y_m = 0.3 * np.cos(angles_rad).sum(axis=1), 0.3 * np.sin(angles_rad).sum(axis=1)
    return np.column_stack([joints_rad, x_m, y_m, np.zeros((150, 3)), angles_rad[:, -1]])


@pytest.mark.parametrize("episode_id", ["second/episode_0", "episode_0"])
def test_the_fit_sees_a_correction_of_a_single_episode(episode_id):
    rows = planar_arm()
    in_degrees = rows * np.r_[np.full(3, 180 / np.pi), np.ones(6)]
    for name, states in (("first", rows), ("second", in_degrees)):
        episode = {STATE: states[:-2], "action": rows[2:]}
        lerobot_files.write(f"tree/{name}", [episode], modality={"state": PARTS, "action": PARTS})
    config = convention(
        f'[[corrections]]\ndo = "rescale"\ncolumns = "{STATE}[0:3]"\nscale = {np.pi / 180}\n'
        f'episodes = ["{episode_id}"]'
    )
    (result,) = replay.verify("tree", config=config, episodes="second/episode_0").episodes
    assert result.verdict == "reproduced"
    assert mentions(result.assumed, "fitted to the dataset")
