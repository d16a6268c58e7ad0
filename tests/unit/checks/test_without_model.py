"""The checks that need no model: a state against its commands, and columns against each other."""

import numpy as np
import pytest

from replay.checks.without_model import check_without_model
from replay.core.episode import ActionChunks, InvalidColumn, ModelFreeInputs, Signal
from replay.core.quantity import Quantity
from tests.support.arrays import found

ROWS = np.arange(200)
JOINTS = Quantity(kind="joints", of="arm")


def path_rad(lag_rows=0):
    rows = np.maximum(ROWS - lag_rows, 0)
    return np.column_stack([np.sin(rows / 15), np.cos(rows / 23)])


def follow(commands, states, was_delta=False):
    """Check a lift, whose travel is a fifteenth of those paths."""
    lift = Quantity(kind="joints", of="lift")
    state, command = (
        Signal("state", lift, states / 15),
        Signal("action", lift, commands / 15, 0, was_delta),
    )
    findings = check_without_model(ModelFreeInputs((state,), {lift: command}, (state,)), 30)
    return [kind for kind, _ in found(list(findings))]


@pytest.mark.parametrize("lag_rows", [1, 4, 15])
def test_a_sagging_lift_follows_at_any_lag(lag_rows):
    assert follow(path_rad(), path_rad(lag_rows) - 0.05) == []


@pytest.mark.parametrize(
    ("states", "kind"),
    [
        (path_rad(-2), "TIME_SHIFT"),
        (path_rad(1) * (1, -1), "NOT_FOLLOWING"),
        (path_rad(1) * (1, 0), "NOT_FOLLOWING"),
        (path_rad(1) + np.outer(ROWS > 170, (0, 2)), "NOT_FOLLOWING"),
    ],
    ids=["leads", "negated", "stuck", "leaves late"],
)
def test_a_state_that_does_not_follow(states, kind):
    assert follow(path_rad(), states) == [kind]


def test_a_small_motion_against_the_commands():
    assert follow(0.11 * path_rad(), 0.11 * path_rad(1) * (1, -1)) == ["WRONG_DIRECTION"]


@pytest.mark.parametrize(
    ("factor", "expected"), [(1, []), (0.2, ["WRONG_GAIN"]), (-1, ["NOT_FOLLOWING"])]
)
def test_deltas_have_to_match_the_motion(factor, expected):
    deltas_rad = factor * (path_rad(-1) - path_rad())
    assert follow(path_rad() + deltas_rad, path_rad(), was_delta=True) == expected


@pytest.mark.parametrize("stride", [1, 3])
def test_a_chunk_has_to_hold_the_following_rows(stride):
    chunks = np.stack([path_rad(-stride * ahead) for ahead in range(5)], axis=1)
    chunks[-1, 1:] = 0  # what lies past the episode's end is padding
    assert contradictions(chunks=ActionChunks("action", chunks, False)) == []
    from_own_start = chunks - path_rad()[:, None]
    assert contradictions(chunks=ActionChunks("action", from_own_start, True)) == []
    chunks[40, 2, 1] += 0.01
    assert contradictions(chunks=ActionChunks("action", chunks, False)) == [
        ("CONTRADICTION", 40 - stride)
    ]


def contradictions(*signals, **inputs):
    return found(check_without_model(ModelFreeInputs(signals, **inputs), 30))


def test_two_columns_of_one_quantity_have_to_agree():
    first = Signal("first", JOINTS, path_rad())
    on_next_row = JOINTS.model_copy(update={"of_next_row": True})
    assert contradictions(first, Signal("copy", JOINTS, path_rad())) == []
    assert contradictions(first, Signal("next", on_next_row, path_rad(-1))) == []
    assert contradictions(first, Signal("late", JOINTS, path_rad(1))) == [("CONTRADICTION", 1)]


@pytest.mark.parametrize(("offset_rad", "findings"), [(0.01, []), (0.03, [("CONTRADICTION", 1)])])
def test_an_action_has_to_be_near_the_next_logged_target(offset_rad, findings):
    targets = Signal("targets", JOINTS.as_target(), path_rad())
    commands = {JOINTS: Signal("action", JOINTS, path_rad(-1) + offset_rad)}
    assert contradictions(targets, commands=commands) == findings


def test_values_that_are_no_rotation():
    quaternions = Signal("quat", Quantity(kind="rotation", of="eef"), np.diag([1, 1, 0.9, 1]))
    assert contradictions(quaternions) == [("INVALID_ROTATION", 2)]
    matrix = InvalidColumn("pose", "matrix", 5)
    assert contradictions(invalid_columns=(matrix,)) == [("INVALID_ROTATION", 5)]
