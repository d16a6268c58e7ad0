"""The command, as a user runs it."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import h5py
import pytest

import replay
from tests.helpers import HUMAN, call_replay, run_replay
from tests.support.faults import copy_hdf5, first_rows, late


def test_the_report_holds_the_contract_and_equals_the_python_call(data):
    path = data / "robosuite/can-mg.hdf5"
    before = hashlib.sha256(path.read_bytes()).digest()
    done = run_replay("verify", path, "--out", "out", "--jobs", "2")
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(Path("out/report.json").read_text())
    assert (report["schema"], report["causes"]) == (1, [])
    assert set(report["versions"]) == {"replay-harness", "mujoco", "robosuite"}
    episode = report["episodes"][0]
    assert (episode["id"], episode["steps"]) == ("demo_1", 150)
    assert {"verdict", "reason", "first_divergence", "unchecked", "assumed"} <= set(episode)
    channels = ["gripper_mm", "joint_rad"]
    channels += [f"{a}_{b}" for a in ("eef", "object") for b in ("position_mm", "rotation_deg")]
    for measure in ("open_loop", "one_step"):
        assert all({"median", "max"} <= set(episode[measure][c]) for c in channels)
        assert "object_joint_deg" not in episode[measure]
    assert replay.Report.model_validate(report) == replay.verify(path)
    assert hashlib.sha256(path.read_bytes()).digest() == before
    assert sorted(str(file) for file in Path().rglob("*")) == [
        "out",
        "out/keep.txt",
        "out/report.html",
        "out/report.json",
        "out/resume.jsonl",
    ]


def test_the_worst_episode_comes_first_and_its_name_stays_text(data):
    file = copy_hdf5(
        data / "robosuite/lift-ph.hdf5", "a.hdf5", lambda c: len(c["actions"]) == 58 and late(c)
    )
    with h5py.File(file, "a") as stored:
        stored.move("data/demo_1", "data/z[bold]:smile:\x1b[2J")
    done = call_replay("verify", file)
    assert done.returncode == 1
    assert done.stdout.index(r"z[bold]:smile:\x1b[2J") < done.stdout.index("demo_0")
    assert "\x1b" not in done.stdout
    assert Path("replay-out/report.json").is_file()


def test_nothing_verified_is_exit_3(data):
    file = copy_hdf5(data / "robosuite/lift-ph.hdf5", "a.hdf5", first_rows(1))
    assert call_replay("verify", file).returncode == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--config", "nowhere.toml"], "neither a convention file nor a preset"),
        (["--assets", "nowhere"], "does not exist"),
        (["--out", "a.hdf5/out"], "not a writable folder"),
        (["--videos", "some"], "--videos"),
    ],
)
def test_wrong_usage_is_exit_2(data, options, message):
    shutil.copyfile(data / "robosuite/lift-ph.hdf5", "a.hdf5")
    done = call_replay("verify", "a.hdf5", *options)
    assert done.returncode == 2
    assert message in done.stderr


def test_inspect(data):
    done = call_replay("inspect", data / HUMAN)
    assert done.returncode == 0
    assert re.search(r"task +PickPlaceCan", done.stdout)
    assert re.search(
        r"Can_to_robot0_eef_pos +21x3 float64 +position of Can in robot0_eef", done.stdout
    )
