"""Real LeRobot datasets, verified without a model of their robot."""

import pytest

import replay
from tests.helpers import convention
from tests.support import lerobot_files as files


def test_joints_alone_can_show_a_fault(data):
    def swap_arms(state, action):
        action[:, :7], action[:, 22:29] = action[:, 22:29].copy(), action[:, :7].copy()

    def as_deltas(state, action):
        action -= state

    for change in (swap_arms, as_deltas):
        assert (
            replay.verify(files.edited(data / "lerobot/gr1-v2.0", change)).counts["mismatched"] == 5
        )


@pytest.mark.slow
def test_poses_that_trail_their_targets_are_not_blamed(data):
    path = files.edited(data / "lerobot/canonical80-v3.0", lambda *_: None, robot_type="secret")
    for result in replay.verify(
        path, config=convention("[tolerances]\neef_position_mm = 10")
    ).episodes:
        assert result.verdict == "reproduced"
    assert not replay.verify(path).counts["mismatched"]
