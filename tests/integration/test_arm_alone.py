"""Arms without their objects, as stock robosuite 1.5 records them."""

import pytest

import replay
from tests.helpers import first, mentions
from tests.support import eight_numbers
from tests.support.faults import copy_hdf5, scaled, without


def as_lerobot(recording, **options):
    return eight_numbers.write("dataset", eight_numbers.observed(recording), **options)


def test_the_release_is_told_from_the_fingers(stock):
    result = first(as_lerobot(stock("Lift")))
    assert result.is_sound and mentions(result.assumed, "robosuite 1.5"), result.reason


@pytest.mark.slow
def test_a_true_rate_of_10_hz_is_kept(stock):
    result = first(as_lerobot(stock("Lift", control_freq=10, steps=40), fps=10))
    assert result.is_sound and not mentions(result.warnings, "Hz"), result.reason


@pytest.mark.slow
@pytest.mark.parametrize(("task", "robots"), [("TwoArmLift", ["Panda"] * 2), ("Lift", ["UR5e"])])
def test_other_robots_from_their_tools_poses(stock, task, robots):
    joints = [f"obs/robot{number}_{name}" for number in (0, 1) for name in ("joint", "proprio")]
    recording, gone = stock(task, robots=robots), without("states", *joints)
    result = first(copy_hdf5(recording, "a.hdf5", gone))
    assert (result.is_sound, result.evidence) == (True, "arm"), result.reason
    assert first(copy_hdf5(recording, "b.hdf5", gone, scaled(0.85))).verdict == "mismatched"


@pytest.mark.slow
def test_open_loop_alone_cannot_tell_a_contact_from_a_fault(stock):
    report = replay.verify(as_lerobot(stock("Lift")), open_loop_only=True)
    assert report.episodes[0].verdict == "unverifiable"
