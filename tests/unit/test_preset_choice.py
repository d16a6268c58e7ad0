"""Which preset a record gets when the user names none."""

from pathlib import Path

import numpy as np
import pytest

from replay.conventions import presets
from replay.conventions.schema import Convention
from replay.formats.base import Record

ROBOMIMIC = ["actions", "states", "obs/robot0_eef_pos"]
HEIR = """
version = 1
preset = "robosuite"
[observations]
ee_pos = { kind = "position", of = "robot0_eef" }
"""


def chosen(names):
    record = Record("demo", Path("file"), dict.fromkeys(names, np.zeros((2, 1))), {}, {})
    return presets.convention_for(record, Convention(version=1), lambda preset: True).preset


@pytest.mark.parametrize(
    ("names", "preset"),
    [
        (ROBOMIMIC, "robosuite"),
        (["action", "states", "obs/robot0_eef_pos"], "robosuite-rlds"),
        (["action", "observation/object", "reward", "is_last"], "robosuite-rlds"),
        (["action", "observations/qpos"], "aloha"),
        (["action", "joint_action/vector", "observation/head/intrinsic_cv"], "robotwin"),
    ],
)
def test_each_format_gets_its_preset(names, preset):
    assert chosen(names) == preset


@pytest.mark.parametrize("name", ["a-fork", "z-fork"])
def test_a_new_preset_takes_only_the_files_that_it_explains_better(name, monkeypatch):
    Path("fork.toml").write_text(HEIR)
    files = presets._preset_files() | {name: Path("fork.toml").resolve()}
    monkeypatch.setattr(presets, "_preset_files", lambda: dict(sorted(files.items())))
    assert chosen(ROBOMIMIC) == "robosuite"
    assert chosen(["actions", "states", "obs/ee_pos"]) == name
