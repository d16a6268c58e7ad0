"""A damaged episode does not affect the other episodes of its dataset."""

import numpy as np

import replay
from tests.support import lerobot_files


def test_one_damaged_episode_does_not_decide_the_robot_of_the_rest():
    random = np.random.default_rng(0)
    joints = np.cumsum(random.normal(0, 0.01, (30, 6)), axis=0)
    sound = {"observation.state.arm_joints": joints, "action.arm_joints": joints + 0.001}
    narrow = {name: values[:, :4] for name, values in sound.items()}
    expected = replay.verify(lerobot_files.write("a", [sound] * 3, "v2.1")).episodes[1]
    for index in (0, 2):
        episodes = [narrow if own == index else sound for own in range(3)]
        results = replay.verify(lerobot_files.write("a", episodes, "v2.1")).episodes
        assert results[1].model_copy(update={"warnings": expected.warnings}) == expected
        assert "4 wide" in results[index].reason
