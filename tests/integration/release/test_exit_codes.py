"""The release's exit codes, and the files that each command writes."""

import shutil
from pathlib import Path

import pytest

import replay
from tests.integration.release import arm_recorder
from tests.integration.release.support import ENVS, exit_code

ARM = ("--env", ENVS / "arm")
ONE_JOB = ("--jobs", 1)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return arm_recorder.write_each_verdict(tmp_path_factory.mktemp("runs"))


@pytest.fixture(autouse=True)
def datasets(own_working_folder, recorded):
    shutil.copytree(recorded, ".", dirs_exist_ok=True)


def folder_of(*names):
    folder = Path("-".join(names))
    folder.mkdir()
    for name in names:
        shutil.copy(f"{name}.hdf5", folder)
    return folder


@pytest.mark.parametrize(
    ("names", "code"),
    [
        (["drifted", "unverifiable"], 0),
        (["reproduced", "unverifiable", "mismatched"], 1),
        (["reproduced", "mismatched", "unreadable"], 2),
        (["unverifiable"], 3),
    ],
)
def test_verify(names, code):
    assert exit_code("verify", folder_of(*names), *ARM, *ONE_JOB, "--junit", "j.xml") == code
    written = {path.name for path in Path("replay-out").iterdir()}
    assert {"report.json", "report.html", "keep.txt"} <= written
    sound = [name for name in names if name in ("reproduced", "drifted")]
    assert Path("replay-out/keep.txt").read_text().split() == sound
    assert "<testcase" in Path("j.xml").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        "verify absent.hdf5",
        "verify reproduced.hdf5 --no-such-flag",
        "verify reproduced.hdf5 --jobs 0",
        "verify reproduced.hdf5 --sample 0",
        "verify reproduced.hdf5 --videos some",
        "verify reproduced.hdf5 --config absent.toml",
        "diagnose absent.hdf5",
        "fix reproduced.hdf5",
        "compare reproduced.hdf5 reproduced.hdf5",
        "render absent.hdf5",
        "render reproduced.hdf5 --size large",
        "inspect absent.hdf5",
        "no-such-command",
    ],
)
def test_wrong_usage(arguments):
    assert exit_code(*arguments.split()) == 2


@pytest.mark.parametrize(
    ("name", "code"), [("reproduced", 0), ("mismatched", 1), ("unreadable", 2), ("unverifiable", 3)]
)
def test_diagnose(name, code):
    assert exit_code("diagnose", f"{name}.hdf5", *ARM, "--out", "why") == code
    written = {path.name for path in Path("why").iterdir()}
    assert {"report.json", "report.html", "convention.toml"} <= written


@pytest.mark.parametrize(("steps", "code"), [(1, 0), (-1, 1)])
def test_fix(steps, code):
    correction = f'do = "shift"\ncolumns = ["action"]\nsteps = {steps}'
    Path("fix.toml").write_text(f"version = 1\n[[corrections]]\n{correction}")
    command = ("fix", "mismatched.hdf5", "--config", "fix.toml", "--out", "copy.hdf5")
    assert exit_code(*command, *ARM, *ONE_JOB) == code
    assert exit_code(*command, *ARM, *ONE_JOB) == 2  # the copy exists now


def test_compare():
    for name in ("reproduced", "mismatched", "unverifiable"):
        shutil.copy(f"{name}.hdf5", "run.hdf5")
        replay.verify("run.hdf5", env=ENVS / "arm", out=name)
    shutil.copy("reproduced.hdf5", "run.hdf5")
    replay.verify("run.hdf5", env=ENVS / "arm", out="weaker", open_loop_only=True)
    assert exit_code("compare", "mismatched", "reproduced/report.json") == 0
    assert exit_code("compare", "reproduced", "mismatched") == 1
    assert exit_code("compare", "reproduced", "weaker") == 0
    assert exit_code("compare", "reproduced", "weaker", "--strict") == 1
    assert exit_code("compare", "unverifiable", "unverifiable") == 3


@pytest.mark.parametrize(
    ("name", "code"), [("reproduced", 0), ("unreadable", 2), ("unverifiable", 3)]
)
def test_render(name, code):
    assert exit_code("render", f"{name}.hdf5", *ARM, "--speed", 16) == code
    assert len(list(Path("videos").glob("*.mp4"))) == (1 if code == 0 else 0)


def test_inspect():
    assert exit_code("inspect", "reproduced.hdf5", *ARM, "--write-config", "read.toml") == 0
    assert exit_code("inspect", "reproduced.hdf5", *ARM, "--write-config", "read.toml") == 2
    assert exit_code("inspect", "unreadable.hdf5", *ARM) == 2
