"""The log against itself, and values against their ranges."""

from dataclasses import replace

import numpy as np
import pytest

from replay.core.check_inputs import (
    ActionLimits,
    Clock,
    CommandedPose,
    JointLimits,
    RedundantColumn,
)
from replay.core.episode import FLOAT32_PRECISION
from replay.core.findings import NotChecked, ValueWarning
from tests.support.arrays import ROWS, TOOL, allowed, checked, found, missing, tool_path_m


def column(logged_m, **known):
    exact = RedundantColumn("eef_pos", "position", logged_m, tool_path_m(), FLOAT32_PRECISION)
    return replace(exact, **known)


@pytest.mark.parametrize(("size_mm", "findings"), [(0.04, []), (0.06, [("CONTRADICTION", 9)])])
def test_an_observation_has_to_match_what_the_states_imply(size_mm, findings):
    logged_m = missing((TOOL, 9, size_mm))[TOOL]
    assert found(checked(redundant_columns=(column(logged_m),))) == findings


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("rounding", {"precision": 2.0**-10}),
        ("sampling_time", {"slack_share": 1.0}),
        ("sampling_time", {"latest": tool_path_m(np.arange(ROWS) + 1)}),
    ],
)
def test_a_column_is_allowed_its_rounding_and_its_sampling_time(name, known):
    near, far = (column(missing((TOOL, 9, size_mm))[TOOL], **known) for size_mm in (3, 12))
    episode = checked(redundant_columns=(near,))
    assert (found(episode), allowed(episode)) == ([], {name: [9]})
    assert found(checked(redundant_columns=(far,))) == [("CONTRADICTION", 9)]


@pytest.mark.parametrize(("lag_rows", "notes", "faults"), [(0, 0, 0), (0.7, 1, 0), (4, 1, 1)])
def test_loose_sampling_is_assumed_only_where_it_is_needed(lag_rows, notes, faults):
    strict = column(tool_path_m(np.arange(ROWS) - lag_rows))
    loose = strict.sampled_between_actions()
    episode = checked(redundant_columns=(strict,), loosely_sampled_columns=(loose,))
    assert (len(episode.of_type(NotChecked)), len(found(episode))) == (notes, faults)


@pytest.mark.parametrize(
    ("times_s", "findings"),
    [
        (np.arange(9) * 0.05, []),
        (np.zeros(9), []),
        (np.delete(np.arange(9), 4) * 0.05, [("CLOCK_GAP", 4)]),
        (np.arange(9) * 0.1, [("CLOCK_GAP", 1)]),
    ],
    ids=["regular", "no clock", "row removed", "wrong rate"],
)
def test_the_clock_advances_by_one_period(times_s, findings):
    assert found(checked(clock=Clock(times_s, 0.05, 0.002, FLOAT32_PRECISION))) == findings


def test_a_commanded_pose_has_to_match_one_option_on_the_judged_rows():
    pose = CommandedPose("pose", TOOL, missing((TOOL, 9, 6))[TOOL], [tool_path_m()])
    assert found(checked(commanded_poses=(pose,))) == [("CONTRADICTION", 10)]
    for excused in (
        pose._replace(is_judged=np.arange(ROWS) != 9),
        pose._replace(by_joints=[tool_path_m(), pose.commanded]),
    ):
        assert found(checked(commanded_poses=(excused,))) == []


@pytest.mark.parametrize(("angle_rad", "findings"), [(2.5, []), (90, [("OUT_OF_RANGE", 1)])])
def test_a_joint_far_outside_its_range(angle_rad, findings):
    logged_rad, high_rad = np.array([[0, 0], [angle_rad, 500]]), np.array([2, np.inf])
    limits = JointLimits(["elbow", "unlimited"], logged_rad, -high_rad, high_rad)
    assert found(checked(joint_limits=(limits,))) == findings


@pytest.mark.parametrize(
    ("arm", "gripper", "warnings"),
    [
        ((0, 1), (-1, 1), []),
        ((0, 1.5), (-1, 1), ["CLIPPED_ACTIONS"]),
        ((0, 1), (0, 1), ["GRIPPER_RANGE"]),
        ((0, 1), (-100, 100), ["GRIPPER_RANGE"]),
    ],
)
def test_values_without_an_effect_warn_and_do_not_fail(arm, gripper, warnings):
    limits = ActionLimits(np.column_stack([arm, gripper]), -np.ones(2), np.ones(2), (1,))
    episode = checked(action_limits=limits)
    assert [warning.kind.name for warning in episode.of_type(ValueWarning)] == warnings
    assert found(episode) == []


@pytest.mark.parametrize(("opening", "findings"), [(1.3, []), (100, [("OUT_OF_RANGE", 2)])])
def test_a_gripper_in_another_unit_fails(opening, findings):
    actions = np.array([[0.0], [opening]])
    limits = ActionLimits(actions, np.zeros(1), np.ones(1), opening_grippers={"left": 0})
    assert found(checked(action_limits=limits)) == findings
