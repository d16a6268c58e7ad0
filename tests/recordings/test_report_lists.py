"""`verify` writes `keep.txt` and JUnit XML for a real recording."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

import replay
from tests.support.faults import copy_hdf5, late


def test_verify_writes_both_for_a_dataset_with_one_bad_episode(data):
    file = copy_hdf5(
        data / "robosuite/lift-ph.hdf5", "a.hdf5", lambda c: len(c["actions"]) == 58 and late(c)
    )
    report = replay.verify(file, out="out", junit="ci/replay.xml")
    assert Path("out/keep.txt").read_text() == "demo_0\n"
    (failed,) = ElementTree.parse("ci/replay.xml").findall(".//testcase[failure]")
    assert failed.get("name") == "demo_1"
    assert failed.find("failure").get("message") == report.episodes[1].reason


@pytest.mark.parametrize(
    ("junit", "message"),
    [(".", "is a folder"), ("a.hdf5", "is the dataset"), ("a.hdf5/x.xml", "not a writable")],
)
def test_a_wrong_junit_path_is_refused_before_the_run(data, junit, message):
    file = copy_hdf5(data / "robosuite/lift-ph.hdf5", "a.hdf5")
    with pytest.raises(replay.ReplayError, match=message):
        replay.verify(file, junit=junit, out="out")
    assert not Path("out").exists()
