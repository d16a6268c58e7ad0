"""The image checks on frames that stock robosuite renders."""

from pathlib import Path

import pytest

from tests.support.image_checks import FLIP, assert_causes, check, record_by


@pytest.mark.slow
def test_raw_robosuite_frames_are_upside_down_and_otherwise_sound():
    record_by(
        "record_robosuite('raw.hdf5', 'Lift', ['agentview'], steps=20, seed=7, start='reset')"
    )
    result = check(Path("raw.hdf5"))
    assert_causes(result, {FLIP: "OpenGL's convention"})
    assert len(result.checked) == 2
