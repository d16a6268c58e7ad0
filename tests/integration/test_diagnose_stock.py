"""One fault in a recording by stock robosuite gets one cause, whatever the robot and the rate."""

import re

import h5py
import numpy as np
import pytest

import replay
from tests.support.faults import copy_hdf5


def negated(columns):
    columns["actions"][:, 0] *= -1


def late(columns):
    columns["actions"] = np.vstack([columns["actions"][:1], columns["actions"][:-1]])


def thinned(columns):
    columns.update({name: values[::2] for name, values in columns.items()})


def gapped(columns):
    columns.update({name: np.delete(values, [12, 31], axis=0) for name, values in columns.items()})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "fault", "kind"),
    [
        # At this rate, observations are sampled between actions.
        ({"control_freq": 30}, negated, "axis_sign"),
        ({"control_freq": 30}, thinned, "control_rate"),
        ({"task": "PickPlaceCan", "control_freq": 30}, gapped, "dropped_steps"),
        # The bias of a fit looks like a slight turn, or like Euler angles.
        ({"robots": ["Jaco"]}, late, "time_shift"),
        ({"robots": ["IIWA"]}, negated, "axis_sign"),
        ({"robots": ["IIWA"], "start": "reset"}, gapped, "dropped_steps"),
        ({"task": "Door"}, thinned, "control_rate"),  # whose first lost action is a leap
    ],
)
def test_nothing_is_blamed_beside_the_fault(stock, options, fault, kind):
    report = replay.diagnose(copy_hdf5(stock(**options), "a.hdf5", fault))
    assert [cause.kind for cause in report.causes] == [kind]


@pytest.mark.slow
def test_of_two_explanations_that_pass_the_simpler_is_named_first(stock):
    def two_negated(columns):
        columns["actions"][:, :2] *= -1  # half a turn about z, but for the slight rotations

    path = copy_hdf5(stock("PickPlaceCan", robots=["Jaco"]), "a.hdf5", two_negated)
    (cause,) = replay.diagnose(path).causes
    assert cause.kind == "axis_sign" and "another frame" in cause.message + (cause.runner_up or "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"robots": ["Jaco"]}, 3),  # whose gripper's command has hundreds of values
        ({"robots": ["Jaco"]}, 45),
        ({"control_freq": 30}, 2),  # where the cube is sampled as it still falls
    ],
)
def test_an_episode_without_its_first_rows_is_sound(stock, options, rows):
    def trimmed(columns):
        columns.update({name: values[rows:] for name, values in columns.items()})

    report = replay.diagnose(copy_hdf5(stock(**options), "a.hdf5", trimmed))
    assert report.episodes[0].is_sound and not report.causes


@pytest.mark.slow
def test_a_file_that_the_caller_has_open_is_diagnosed_and_fixed(stock):
    path = copy_hdf5(stock(), "a.hdf5", negated)
    with h5py.File(path):
        assert replay.diagnose(path, out="out").causes[0].kind == "axis_sign"
        assert replay.fix(path, config="out/convention.toml", out="fixed.hdf5").exit_code == 0


@pytest.mark.slow
def test_stock_robosuites_other_gains_are_measured(stock):
    """The file states the defaults, and was recorded with others."""
    path = copy_hdf5(stock("Lift", controller={"kp": 230, "damping_ratio": 0.8}), "a.hdf5")
    with h5py.File(path, "a") as file:
        stated = file["data"].attrs["env_args"]
        stated = stated.replace('"kp": 230', '"kp": 150')
        file["data"].attrs["env_args"] = stated.replace(
            '"damping_ratio": 0.8', '"damping_ratio": 1'
        )
    (cause,) = replay.diagnose(path).causes
    assert cause.kind == "controller_gains"
    found = re.search(r"kp is ([\d.]+) .* damping_ratio is ([\d.]+)", cause.message).groups()
    assert np.array(found, float) == pytest.approx([230, 0.8], rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "kind"),
    [(lambda a: a * [1, -1, 1, 1, 1, 1, 1], "axis_sign"), (lambda a: a[::-1], "unexplained")],
)
def test_a_recorder_that_ran_slowly_is_not_said_to_have_lost_rows(stock, change, kind):
    source = stock("Lift", control_freq=10)
    path = copy_hdf5(source, "a.hdf5", lambda c: c.update(actions=change(c["actions"])))
    assert [cause.kind for cause in replay.diagnose(path).causes] == [kind]
