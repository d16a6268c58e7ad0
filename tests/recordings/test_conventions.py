"""The tolerances of a convention file, on a real recording."""

import replay
from tests.helpers import convention, first


def test_tolerances(data):
    path = data / "robosuite/can-mg.hdf5"
    wide = convention("[tolerances]\neef_position_mm = 500\neef_rotation_deg = 90\njoint_rad = 2")
    report = replay.verify(path, config=wide, episodes="demo_1")
    assert (report.episodes[0].verdict, report.tolerances["eef_position_mm"]) == ("reproduced", 500)
    tight = convention("tolerances.eef_position_mm = 0.01")
    assert first(path, config=tight).verdict == "drifted"
