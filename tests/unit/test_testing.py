"""The names and the fault functions of `replay.testing`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import replay
import replay.testing
from replay.checks.ranges import clipped_actions
from replay.core.check_inputs import ActionLimits
from replay.testing import faults


def test_the_public_names():
    checks = ["assert_replays", "assert_round_trip", "episode_from_arrays", "faults"]
    injectors = "clipped flipped_gripper negated normalized reordered scaled shifted"
    assert (replay.testing.__all__, faults.__all__) == (checks, injectors.split())


def test_what_the_faults_do():
    actions = np.array([[0.0, 2.0], [2.0, 2.0], [4.0, 2.0]])
    for fault, expected in (
        (faults.shifted(), [[0, 2], [0, 2], [2, 2]]),
        (faults.shifted(-2), [[4, 2], [4, 2], [4, 2]]),
        (faults.scaled([2, 1]), [[0, 2], [4, 2], [8, 2]]),
        (faults.negated(0, 1), [[0, -2], [-2, -2], [-4, -2]]),
        (faults.reordered([1, 0]), [[2, 0], [2, 2], [2, 4]]),
        (faults.normalized(), [[-1.225, 0], [0, 0], [1.225, 0]]),
        (faults.clipped(1, 3), [[1, 2], [2, 2], [3, 2]]),
        (faults.flipped_gripper(closed=0, open=4, places=[0]), [[4, 2], [2, 2], [0, 2]]),
    ):
        assert_array_equal(fault(actions).round(3), expected)
        assert_array_equal(fault(actions.tolist()).round(3), expected)
    assert actions.tolist() == [[0, 2], [2, 2], [4, 2]]
    with pytest.raises(replay.ReplayError, match="not known for actions of 16 values"):
        faults.flipped_gripper(closed=0, open=1)(np.zeros((3, 16)))
    with pytest.raises(replay.ReplayError, match="each of 0 to 1 once"):
        faults.reordered([0, 0])(actions)


def test_an_action_without_limits_hides_no_other():
    low, high = np.array([-np.inf, -1]), np.array([np.inf, 1])
    (warning,) = clipped_actions(ActionLimits(np.array([[50.0, 0], [0, 3]]), low, high))
    assert "1 go beyond" in warning.details and "3 in actions[1]" in warning.details
