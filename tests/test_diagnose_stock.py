"""One fault in a recording by stock robosuite gets one cause, whatever the robot and the rate."""

import numpy as np
import pytest

import replay
from tests.faults import copy_hdf5


def negated(columns):
    columns["actions"][:, 0] *= -1


def late(columns):
    columns["actions"] = np.vstack([columns["actions"][:1], columns["actions"][:-1]])


def thinned(columns):
    columns.update({name: values[::2] for name, values in columns.items()})


def gapped(columns):
    columns.update({name: np.delete(values, [12, 31], axis=0) for name, values in columns.items()})


@pytest.mark.sweep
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
