"""Neither an asset's path nor an episode's name can lead out of its folder."""

import re
import shutil

import pytest

from replay.backends.robosuite.assets import find_asset
from replay.video.divergence import video_name
from tests.support.damaged import FINGER


def test_an_asset_path_cannot_climb_out_of_a_package(tmp_path):
    (tmp_path / "assets").mkdir()
    shutil.copyfile(find_asset(FINGER, ()), tmp_path / "assets/own.stl")
    for start in ("robosuite", "/x/robosuite/models/assets"):
        assert find_asset(f"{start}{'/..' * 20}{tmp_path}/assets/own.stl", ()) is None
    assert find_asset(f"/robosuite/models/assets/{'x' * 5000}.stl", ()) is None


@pytest.mark.parametrize("name", ["..", "../../x", "/etc/x", "a\\..\\b", "C:x", "\0\n", "é" * 999])
def test_an_episodes_name_cannot_place_its_video(name):
    assert re.fullmatch(r"0007-[\w.-]{1,80}\.mp4", video_name(7, name), re.ASCII)
