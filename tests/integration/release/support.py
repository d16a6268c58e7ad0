"""What the tests of the release share."""

import os
import sys
from pathlib import Path
from unittest.mock import patch

import h5py
import pytest

from replay.cli import main

FOLDER = Path(__file__).parent
CONVENTIONS, ENVS, REPORTS = FOLDER / "conventions", FOLDER / "envs", FOLDER / "reports"
TOOL = ("eef_position_mm", "eef_rotation_deg")
CAMERA = ("camera_position_mm", "camera_rotation_deg")
OBJECT = ("object_position_mm", "object_rotation_deg")
JOINTS = ("joint_rad", "gripper_mm")


def exit_code(*arguments):
    """Run the command in this process, and return its exit code."""
    with (
        patch.object(sys, "argv", ["replay", *map(str, arguments)]),
        patch.dict(os.environ),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return stop.value.code


def write_hdf5(path, columns, **attributes):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(columns)
        file.attrs.update(attributes)
    return path


def write_demo(path, columns, **attributes):
    """Write one episode in robomimic's layout."""
    with h5py.File(path, "w") as file:
        demo = file.create_group("data/demo_0")
        demo.update(columns)
        demo.attrs.update(attributes)
    return path


def read_demo(path):
    """Return the actions, states and observations of a robosuite recording, and its model."""
    with h5py.File(path) as file:
        demo = file["data/demo_0"]
        names = ["actions", "states", *(f"obs/{name}" for name in demo["obs"])]
        return {name: demo[name][()] for name in names}, demo.attrs["model_file"]


def only_result(report):
    (result,) = report.episodes
    return result


def assert_exact(result, channels, within=1e-3):
    """Fail unless the replay compared those channels, and stayed that close in each one's unit."""
    assert result.verdict == "reproduced", result.reason
    worst = {name: errors.max for name, errors in result.open_loop.items() if name in channels}
    assert worst == pytest.approx(dict.fromkeys(channels, 0), abs=within)


def released_part(today, released):
    """Return `today` without the keys that were added since the release, at any depth."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: released_part(today[key], released[key]) for key in released if key in today}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(released_part, today, released))
    return today
