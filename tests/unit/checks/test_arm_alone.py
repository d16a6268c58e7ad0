"""An arm without its objects: what a contact can explain, and what it cannot."""

import numpy as np
import pytest

from replay.checks.verdict import judge
from replay.core.check_inputs import ArmAlone
from tests.support.arrays import FINGERS, ROWS, TOOL, allowed, checked, found, log, tool_path_m

MOVES_M = np.diff(tool_path_m(), axis=0, prepend=tool_path_m()[:1])


def arm(**known):
    fields = {
        "name": "left",
        "has_speeds": False,
        "has_joints": False,
        "base_is_fitted": False,
        "joints_are_doubtful": False,
        "is_unmodelled": np.zeros(ROWS, bool),
        "delta_actions": {},
        "open_fingers_m": np.array([0.04]),
        "tool_inertia": lambda row: np.eye(6),
    }
    return (ArmAlone(**fields | known),)


def predicting(gain, rows=slice(None)):
    """Return a prediction that makes `gain` times the logged move on some rows."""
    path_m = tool_path_m()
    path_m[rows] += (gain - 1) * MOVES_M[rows]
    return {TOOL: path_m}


def test_an_exact_replay_passes():
    assert judge([], checked(arms_alone=arm())).verdict == "reproduced"


def test_being_held_back_is_a_contact_and_being_pushed_along_is_not():
    held_back = checked(predicting(2.0, slice(40, 55)), arms_alone=arm())
    assert found(held_back) == []
    assert allowed(held_back)["unlogged_object"] == list(range(40, 55))
    assert found(checked(predicting(0.5, slice(40, 55)), arms_alone=arm())) == [("JUMP", 40)]


def test_a_push_right_after_a_contact_may_be_its_rebound():
    predicted = predicting(2.0, slice(40, 45))
    predicted[TOOL][46:50] -= 0.5 * MOVES_M[46:50]
    assert found(checked(predicted, arms_alone=arm())) == []


@pytest.mark.parametrize(
    ("gain", "has_speeds", "is_caught"),
    [(0.99, False, False), (0.97, False, True), (1.03, False, True), (0.99, True, True)],
)
def test_a_steady_gain(gain, has_speeds, is_caught):
    results = found(checked(predicting(gain), arms_alone=arm(has_speeds=has_speeds)))
    assert [kind for kind, _ in results] == ["WRONG_GAIN"] * is_caught


def test_a_long_push_after_a_free_approach_is_no_gain():
    assert found(checked(predicting(1.1, slice(15, None)), arms_alone=arm())) == []


def test_moves_of_the_step_before():
    late_m = tool_path_m() - MOVES_M + np.roll(MOVES_M, 1, axis=0)
    assert found(checked({TOOL: late_m}, arms_alone=arm()))[0][0] == "TIME_SHIFT"


def test_with_doubtful_joints_steady_misses_are_unverifiable():
    episode = checked(predicting(1.2), arms_alone=arm(joints_are_doubtful=True))
    assert judge([], episode).verdict == "unverifiable"
    episode = checked(predicting(0.8), arms_alone=arm(joints_are_doubtful=True))
    assert judge([], episode).verdict == "mismatched"


def test_steps_on_which_a_base_is_driven_are_not_judged():
    is_driven = (np.arange(ROWS) >= 40) & (np.arange(ROWS) < 55)
    assert (
        found(checked(predicting(0.5, slice(40, 55)), arms_alone=arm(is_unmodelled=is_driven)))
        == []
    )


def test_a_negated_axis_is_confirmed_by_a_replay():
    actions = np.where((np.arange(ROWS - 1) >= 30) & (np.arange(ROWS - 1) < 45), 0.1, 0)
    predicted_m = tool_path_m()
    predicted_m[1:, 2] += 0.005 * actions
    alone = arm(delta_actions={0: 0 * actions, 1: 0 * actions, 2: actions})
    assert found(checked({TOOL: predicted_m}, arms_alone=alone)) == []
    episode = checked({TOOL: predicted_m}, arms_alone=alone, with_negated=lambda index: log())
    assert found(episode) == [("WRONG_DIRECTION", 31)]


@pytest.mark.parametrize(("change_m", "findings"), [(0.0, []), (0.0015, [("WRONG_DIRECTION", 31)])])
def test_an_object_can_stop_closing_fingers_and_cannot_open_them(change_m, findings):
    logged = log()
    logged[FINGERS][20:] -= 0.001  # a real log's fingers are never constant throughout
    logged[FINGERS][30:, 0] += change_m * np.minimum(np.arange(1, ROWS - 29), 4)
    closing_m = np.vstack([logged[FINGERS][:30], logged[FINGERS][29:-1] - 0.008])
    assert found(checked({FINGERS: closing_m}, logged=logged, arms_alone=arm())) == findings


def test_fingers_that_never_change_do_not_follow_their_command():
    logged = log()
    closing_m = np.vstack([logged[FINGERS][:30], logged[FINGERS][29:-1] - 0.008])
    results = checked({FINGERS: closing_m}, logged=logged, arms_alone=arm())
    assert found(results) == [("NOT_FOLLOWING", 30)]


def test_nothing_holds_fingers_fully_open():
    logged = log() | {FINGERS: np.full((ROWS, 1), 0.04)}
    episode = checked({FINGERS: np.full((ROWS, 1), 0.032)}, logged=logged, arms_alone=arm())
    assert [kind for kind, _ in found(episode)] == ["NOT_FOLLOWING"]
