"""The checks that need no model: a state against its commands, and columns against each other."""

import numpy as np
import pytest

from replay.checks.without_model import check_without_model
from replay.core.episode import InvalidRotation, ModelFreeInputs, Signal
from replay.core.quantity import Quantity
from tests.support.arrays import found

ROWS = np.arange(200)
JOINTS = Quantity(kind="joints", of="arm")


def path_rad(lag_rows=0):
    rows = np.maximum(ROWS - lag_rows, 0)
    return np.column_stack([np.sin(rows / 15), np.cos(rows / 23)])


def follow(commands, states, was_delta=False):
    state, command = (
        Signal("state", JOINTS, states),
        Signal("action", JOINTS, commands, 0, was_delta),
    )
    findings, lags = check_without_model(ModelFreeInputs((state,), {JOINTS: command}, (state,)), 30)
    return [kind for kind, _ in found(findings)], lags


@pytest.mark.parametrize("lag_rows", [1, 4, 15])
@pytest.mark.parametrize("unit", [1, 180 / np.pi], ids=["radians", "degrees"])
def test_a_sagging_servo_follows_with_its_lag(lag_rows, unit):
    assert follow(unit * path_rad(), unit * (path_rad(lag_rows) - 0.05)) == ([], {"arm": lag_rows})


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
    assert follow(path_rad(), states) == ([kind], {})


def test_a_small_motion_against_the_commands():
    assert follow(0.06 * path_rad(), 0.06 * path_rad(1) * (1, -1))[0] == ["WRONG_DIRECTION"]


@pytest.mark.parametrize(
    ("factor", "expected"),
    [(1, ([], {"arm": 1})), (0.2, (["WRONG_GAIN"], {})), (-1, (["NOT_FOLLOWING"], {}))],
)
def test_deltas_have_to_match_the_motion(factor, expected):
    deltas_rad = factor * (path_rad(-1) - path_rad())
    assert follow(path_rad() + deltas_rad, path_rad(), was_delta=True) == expected


def contradictions(*signals, **inputs):
    return found(check_without_model(ModelFreeInputs(signals, **inputs), 30)[0])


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
    matrix = InvalidRotation("pose", "matrix", 5)
    assert contradictions(invalid_rotations=(matrix,)) == [("INVALID_ROTATION", 5)]
