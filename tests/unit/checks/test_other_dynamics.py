"""Arms that another engine moved, and arms of which only fitted kinematics are known."""

import numpy as np
import pytest

from replay.checks.verdict import judge
from replay.core.check_inputs import FittedPoses, ServoArm
from replay.core.findings import NotChecked
from tests.support.arrays import (
    ROWS,
    TOOL,
    TOOL_ROTATION,
    allowed,
    checked,
    found,
    log,
    missing,
    noise,
    tool_path_m,
)

EVERY_ROW = np.arange(ROWS)
OTHER_DYNAMICS = noise(has_same_dynamics=False)


def joints_rad(rows=EVERY_ROW):
    return np.column_stack([1 + np.sin(rows / 12), 0.5 + 0.01 * rows])


def servo(logged=None, logged_rad=None, friction_mm=0.0, grips_at=ROWS, **inputs):
    arm = ServoArm(
        name="left",
        joint_names=["shoulder", "elbow"],
        logged_rad=joints_rad() if logged_rad is None else logged_rad,
        replayed_rad=joints_rad(),
        at_targets=log(),
        gripper_opening=(grips_at > EVERY_ROW).astype(float),
        friction_rad=np.full(2, 0.005),
        tool_friction={TOOL.kind: np.full(ROWS, friction_mm), TOOL_ROTATION.kind: np.zeros(ROWS)},
    )
    options = {"noise": OTHER_DYNAMICS, "near_unlogged_objects": {"left": EVERY_ROW >= 0}} | inputs
    return checked(
        log(), log(), logged or missing((TOOL, EVERY_ROW, 1)), servo_arms=(arm,), **options
    )


def held_off(size_mm):
    """The tool leaves its path by 1 mm a step from row 40 on, and then stays that far away."""
    return missing((TOOL, EVERY_ROW, np.clip(EVERY_ROW - 39, 0, size_mm)))


def test_a_small_tracking_error_is_sound():
    assert (servo().results, judge([], servo()).verdict) == ((), "reproduced")


def test_a_tool_may_not_leave_its_targets_before_any_contact():
    assert {kind for kind, _ in found(servo(held_off(20)))} == {"CONTRADICTION", "NOT_FOLLOWING"}


def test_a_grasp_explains_it_as_drift():
    episode = servo(held_off(20), grips_at=35)
    assert (list(allowed(episode)), judge([], episode).verdict) == (["unlogged_object"], "drifted")


def test_friction_explains_its_own_size_and_the_path_between_rows_a_little_more():
    assert list(allowed(servo(held_off(8), friction_mm=9))) == ["joint_friction"]
    assert list(allowed(servo(held_off(9.5), friction_mm=9))) == [
        "joint_friction",
        "path_between_rows",
    ]
    assert found(servo(held_off(12), friction_mm=9))


@pytest.mark.parametrize(("size_mm", "findings"), [(6, []), (12, [("JUMP", 50)])])
def test_an_obstacle_can_undo_a_step_and_no_more(size_mm, findings):
    episode = servo(missing((TOOL, slice(50, None), size_mm)), grips_at=35)
    assert found(episode) == findings
    assert allowed(episode).get("blocked_motion") == (None if findings else [50])


@pytest.mark.parametrize(
    ("logged_rad", "kind", "words"),
    [
        (joints_rad(EVERY_ROW - 1), "TIME_SHIFT", "1 step behind"),
        (joints_rad(EVERY_ROW + 2), "TIME_SHIFT", "2 steps ahead of"),
        (1.03 * joints_rad(), "WRONG_GAIN", "about 1.03 times"),
        (joints_rad() * (1, -1), "WRONG_DIRECTION", "elbow turns against"),
    ],
)
def test_the_joints_show_what_the_tool_does_not(logged_rad, kind, words):
    episode = servo(logged_rad=logged_rad)
    assert [name for name, _ in found(episode)] == [kind]
    assert words in judge([], episode).reason


def test_joints_that_trail_by_their_friction_are_sound():
    trailing_rad = joints_rad() - 0.005 * np.sign(np.gradient(joints_rad(), axis=0))
    assert found(servo(logged_rad=trailing_rad)) == []


def test_poses_that_copy_the_targets_are_no_evidence_of_the_motion():
    assert "the motion itself" in servo(log()).of_type(NotChecked)[0].note


def fitted(logged, noise_mm):
    return checked(
        open_loop=log(),
        logged=logged,
        with_one_step=False,
        noise=OTHER_DYNAMICS,
        fitted_poses=(FittedPoses(TOOL, logged[TOOL], log()[TOOL], noise_mm),),
    )


def test_one_bad_row_fails_a_close_fit_and_not_a_rough_one():
    logged = missing((TOOL, 30, 3))
    assert found(fitted(logged, 0.001)) == [("CONTRADICTION", 30)]
    assert (found(fitted(logged, 1)), allowed(fitted(logged, 1))) == ([], {"fit_noise": [30]})


@pytest.mark.parametrize(("rows", "size_mm"), [(slice(30, None), 12), (30, 80)])
def test_a_rough_fit_fails_on_many_rows_or_on_one_far_off(rows, size_mm):
    assert found(fitted(missing((TOOL, rows, size_mm)), 1)) == [("CONTRADICTION", 30)]


@pytest.mark.parametrize(("lag_rows", "words"), [(1, "behind"), (-1, "ahead of")])
def test_poses_a_row_off_their_joints_fail_even_a_rough_fit(lag_rows, words):
    episode = fitted(log() | {TOOL: tool_path_m(EVERY_ROW - lag_rows)}, 1)
    assert found(episode) == [("TIME_SHIFT", 1)]
    assert f"a step {words} its joints" in judge([], episode).reason
