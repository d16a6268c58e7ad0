"""Single steps and persistent errors, and each allowance that can excuse them."""

import numpy as np
import pytest

from replay.core.findings import NotChecked
from tests.support.arrays import (
    CUBE,
    FINGERS,
    OTHER_FINGERS,
    ROWS,
    TOOL,
    allowed,
    checked,
    found,
    log,
    missing,
    noise,
    tool_path_m,
)

PRESSING = [("left's gripper", "table", slice(28, 33))]
HOLDING = [("left's gripper", "cube", slice(20, 60))]
FROM_ROW_20 = np.arange(ROWS) >= 20


def test_an_exact_replay_has_no_results():
    assert checked().results == ()


@pytest.mark.parametrize(("size_mm", "findings"), [(0.09, []), (0.11, [("JUMP", 30)])])
def test_a_step_without_contact_may_miss_by_a_tenth_of_a_millimetre(size_mm, findings):
    episode = checked(missing((TOOL, 30, size_mm)))
    assert (found(episode), allowed(episode)) == (findings, {})


def test_row_zero_is_no_prediction():
    assert checked(missing((TOOL, 0, 50))).results == ()


@pytest.mark.parametrize(("count", "findings"), [(3, []), (4, [("PERSISTENT_ERROR", 10)])])
def test_a_small_error_counts_once_it_persists(count, findings):
    assert found(checked(missing((TOOL, slice(10, 10 + count), 0.02)))) == findings


@pytest.mark.parametrize(
    ("name", "channel", "within_mm", "beyond_mm", "circumstance"),
    [
        ("contact", TOOL, 1.4, 1.6, {"touching": PRESSING}),
        ("rounding", TOOL, 3.9, 4.1, {"noise": noise(precision=2.0**-10)}),
        ("fitted_rest_pose", TOOL, 0.45, 0.55, {"noise": noise(rest_pose_is_fitted=True)}),
        ("gripper_linkage", FINGERS, 29, 31, {"noise": noise(linkage_arms=frozenset({"left"}))}),
        (
            "unknown_object_size",
            TOOL,
            1.4,
            1.6,
            {"noise": noise(near_object_of_unknown_size=np.arange(ROWS) == 30)},
        ),
        ("unknown_start_speed", TOOL, 0.45, 0.55, {"noise": noise(unknown_start_speed_rows=31)}),
        ("unlogged_object", FINGERS, 9, 31, {"near_unlogged_objects": {"left": FROM_ROW_20}}),
    ],
)
def test_an_allowance_is_named_and_has_a_limit(name, channel, within_mm, beyond_mm, circumstance):
    assert found(checked(missing((channel, 30, within_mm)))) == [("JUMP", 30)]
    excused = checked(missing((channel, 30, within_mm)), **circumstance)
    assert (found(excused), allowed(excused)) == ([], {name: [30]})
    assert found(checked(missing((channel, 30, beyond_mm)), **circumstance)) == [("JUMP", 30)]


def test_rounding_is_not_credited_with_a_step_that_contact_explains():
    assert allowed(checked(missing((TOOL, 30, 0.1002)), touching=PRESSING)) == {"contact": [30]}


def test_rough_contacts_raise_the_limit_of_the_others_but_not_without_end():
    rough = TOOL, slice(28, 32), 1.0
    episode = checked(missing(rough, (TOOL, 32, 4.9)), touching=PRESSING)
    assert (found(episode), allowed(episode)["rough_contact"]) == ([], [32])
    assert found(checked(missing(rough, (TOOL, 32, 5.1)), touching=PRESSING)) == [("JUMP", 32)]


def test_exact_contacts_lower_the_limit():
    pressing = [("left's gripper", "table", slice(20, 60))]
    assert found(checked(missing((TOOL, 30, 0.6)), touching=pressing)) == [("JUMP", 30)]


@pytest.mark.parametrize(("scatter_mm", "findings"), [(1.1, []), (0.9, [("JUMP", 30)])])
def test_a_step_may_miss_by_twice_its_scatter(scatter_mm, findings):
    episode = checked(missing((TOOL, 30, 2)), perturbed=missing((TOOL, 30, 2 + scatter_mm)))
    assert found(episode) == findings
    assert allowed(episode) == ({} if findings else {"solver_scatter": [30]})


def test_the_fingers_that_hold_an_object_excuse_its_slip():
    rough = CUBE, slice(22, 26), 1
    episode = checked(
        missing(rough, (FINGERS, slice(22, 26), 1), (CUBE, 30, 20), (FINGERS, 30, 6)),
        touching=HOLDING,
    )
    assert (found(episode), allowed(episode)["finger_slip"]) == ([], [30])


def test_the_other_arms_fingers_do_not_excuse_it():
    pressing = ("right's gripper", "table", slice(20, 60))
    episode = checked(
        missing((OTHER_FINGERS, slice(22, 26), 1), (CUBE, 30, 20), (OTHER_FINGERS, 30, 6)),
        touching=[*HOLDING, pressing],
    )
    assert found(episode) == [("JUMP", 30)]


def test_a_missing_row_shows_under_the_limit_for_contact():
    rows = np.arange(ROWS) / 4
    rows[30:] += 1 / 4
    logged = log() | {TOOL: tool_path_m(rows)}
    predicted = {TOOL: tool_path_m(np.r_[0, rows[:-1] + 1 / 4])}
    assert found(checked(predicted, logged=logged, touching=PRESSING)) == [("MISSING_ROW", 30)]


@pytest.mark.parametrize(("gain", "findings"), [(0.995, []), (0.97, [("WRONG_GAIN", 20)])])
def test_a_wrong_scale_shows_while_an_object_is_carried(gain, findings):
    path_m = tool_path_m()
    short_m = (1 - gain) * np.diff(path_m, axis=0, prepend=path_m[:1])
    path_m[20:62] -= short_m[20:62]
    assert found(checked({TOOL: path_m}, touching=HOLDING)) == findings


def test_an_arm_that_is_always_in_contact_is_listed_as_hardly_checked():
    episode = checked(touching=[("left", "table", slice(None))])
    assert [note for (note,) in episode.of_type(NotChecked)] == [
        "small faults of left: it has too few steps without contact"
    ]


@pytest.mark.parametrize(("row", "findings"), [(10, [("PERSISTENT_ERROR", 10)]), (40, [])])
def test_without_single_steps_open_loop_is_strict_until_the_first_contact(row, findings):
    strayed = missing((TOOL, slice(row, None), 0.6))
    assert found(checked(open_loop=strayed, touching=PRESSING, with_one_step=False)) == findings
