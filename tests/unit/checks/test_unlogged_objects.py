"""Faults that stay under the wide thresholds for an object that the replay lacks."""

import numpy as np
import pytest

from tests.support.arrays import (
    CUBE_ROTATION,
    FINGERS,
    ROWS,
    TOOL,
    checked,
    found,
    log,
    missing,
    turned_about_z,
)

NEAR = {"near_unlogged_objects": {"left": np.arange(ROWS) >= 20}}


@pytest.mark.parametrize(("wider_mm", "findings"), [(-3, []), (3, [("PERSISTENT_ERROR", 30)])])
def test_an_object_can_hold_fingers_apart_but_not_together(wider_mm, findings):
    assert found(checked(missing((FINGERS, slice(30, None), wider_mm)), **NEAR)) == findings


@pytest.mark.parametrize(("exact_lag", "findings"), [(None, []), (1, [("TIME_SHIFT", 30)])])
def test_steps_that_fit_far_better_with_shifted_actions(exact_lag, findings):
    deflected = missing((TOOL, slice(30, None), 1))

    def with_lag(lag_rows):
        return log() if lag_rows == exact_lag else deflected

    assert found(checked(deflected, with_lag=with_lag, **NEAR)) == findings


@pytest.mark.parametrize(("sign", "findings"), [(1, []), (-1, [("WRONG_DIRECTION", 1)])])
def test_an_object_that_turns_the_wrong_way(sign, findings):
    angles_rad = 0.01 * np.arange(ROWS)
    logged = log() | {CUBE_ROTATION: turned_about_z(angles_rad)}
    predicted = {CUBE_ROTATION: turned_about_z(np.r_[0, angles_rad[:-1] + sign * 0.01])}
    assert found(checked(predicted, logged=logged, **NEAR)) == findings
