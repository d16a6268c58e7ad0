"""Converted copies of stock robosuite's recordings, played by stock robosuite."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import replay
from tests.helpers import call_replay, first, mentions
from tests.support import policies
from tests.support.faults import copy_hdf5


def actions_of(path):
    with h5py.File(path) as file:
        return np.vstack([demo["actions"] for demo in file["data"].values()])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("to", "rate_hz", "steps"),
    [("absolute", None, 70), ("joints", None, 70), ("delta", 10, 35), ("absolute", 50, 175)],
)
def test_stock_robosuite_plays_the_copy_by_its_own_metadata(stock, to, rate_hz, steps):
    report = replay.convert(stock("Lift"), to=to, rate_hz=rate_hz, out="copy.hdf5")
    (episode,) = report.episodes
    assert (episode.verdict, episode.steps) == ("reproduced", steps)
    assert episode.conversion.was_solved and episode.success.replayed
    assert episode.conversion.tool_mm < 3
    ((is_solved, error_rad),) = policies.stock_playback("copy.hdf5")
    assert is_solved and error_rad < 2e-3
    assert [path.name for path in Path().iterdir()] == ["copy.hdf5"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"task": "TwoArmLift", "robots": ["Panda", "Sawyer"]}, marks=pytest.mark.slow),
        pytest.param({"controller": {"kind": "OSC_POSITION"}}, marks=pytest.mark.slow),
        pytest.param(
            {"controller": {"output_max": 0.1, "output_min": -0.1}}, marks=pytest.mark.slow
        ),
    ],
)
def test_to_absolute_and_back_gives_the_same_actions(stock, options):
    there = replay.convert(stock(**options), to="absolute", out="a.hdf5")
    back = replay.convert("a.hdf5", to="delta", out="b.hdf5")
    assert there.exit_code == back.exit_code == 0
    assert not there.episodes[0].warnings
    np.testing.assert_allclose(actions_of("b.hdf5"), actions_of(stock(**options)), atol=1e-5)


@pytest.mark.slow
def test_joint_targets_that_stock_robosuite_recorded_are_reproduced_and_can_fail(stock):
    path = stock("Lift", controller={"kind": "JOINT_POSITION", "input_type": "absolute"}, steps=30)
    episode = first(path)
    assert (episode.verdict, episode.simulator) == ("reproduced", "compiled joints")
    assert episode.open_loop["eef_position_mm"].max < 0.01
    scaled = copy_hdf5(path, "a.hdf5", lambda c: c.update(actions=0.9 * c["actions"]))
    assert first(scaled).verdict == "mismatched"


def test_deltas_beyond_one_widen_the_range_and_are_not_clipped(stock):
    replay.convert(stock("Lift"), to="absolute", out="a.hdf5")
    with h5py.File("a.hdf5", "a") as file:
        stated = file["data"].attrs["env_args"]
        file["data"].attrs["env_args"] = stated.replace("0.05", "0.01")
    report = replay.convert("a.hdf5", to="delta", out="b.hdf5")
    assert report.exit_code == 0 and mentions(report.notes, "range is now -5 to 5")


def test_a_fault_of_the_original_stays_a_fault_and_is_not_kept(stock):
    faulty = copy_hdf5(stock("Lift"), "a.hdf5", lambda c: c.update(actions=0.8 * c["actions"]))
    done = call_replay("convert", faulty, "--to", "absolute", "--out", "b.hdf5")
    assert done.returncode == 1 and Path("replay-out/keep.txt").read_text() == ""


def test_the_command_reports_the_distance_and_lists_the_solved(stock):
    before = stock("Lift").read_bytes()
    done = call_replay("convert", stock("Lift"), "--to", "joints", "--out", "b.hdf5")
    assert done.returncode == 0 and "the copy still solves 1." in done.stdout
    (episode,) = json.loads(Path("replay-out/report.json").read_text())["episodes"]
    assert 0 < episode["conversion"]["tool_mm"] < 3
    assert Path("replay-out/keep.txt").read_text() == "demo_0\n"
    assert stock("Lift").read_bytes() == before


def test_a_sound_copy_that_does_not_solve_its_task_is_not_kept(stock):
    cut = copy_hdf5(stock("Lift"), "a.hdf5", lambda c: c.update({k: v[:25] for k, v in c.items()}))
    assert replay.convert(cut, to="absolute", out="b.hdf5", report="out").exit_code == 0
    assert Path("out/keep.txt").read_text() == ""


def test_an_episode_that_cannot_be_converted_is_left_out_of_the_copy_and_its_masks(stock):
    copy_hdf5(stock("Lift"), "a.hdf5")
    with h5py.File("a.hdf5", "a") as file:
        file.copy("data/demo_0", "data/demo_1")
        file["data/demo_0/actions"][3] = np.nan
        file["mask/train"] = np.array([b"demo_0", b"demo_1"])
    report = replay.convert("a.hdf5", to="absolute", out="b.hdf5")
    assert [episode.id for episode in report.episodes] == ["demo_1"]
    assert mentions(report.notes, "are left out: demo_0")
    with h5py.File("b.hdf5") as file:
        assert list(file["mask/train"]) == [b"demo_1"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"to": "delta"}, "in the form 'delta' already"),
        ({"to": "absolut"}, "Did you mean 'absolute'"),
        ({"to": "delta", "rate_hz": 30}, "nearest rates are 29.4118 and 31.25 Hz"),
        ({"to": "delta", "rate_hz": float("nan")}, "from 1 to 1000 Hz"),
    ],
)
def test_what_cannot_be_done_is_said_and_nothing_is_written(stock, options, words):
    with pytest.raises(replay.ReplayError, match=words):
        replay.convert(stock("Lift"), out="b.hdf5", **options)
    assert not list(Path().iterdir())


def test_nothing_is_replaced(stock):
    with pytest.raises(replay.ReplayError, match="exists"):
        replay.convert(stock("Lift"), to="absolute", out=stock("Lift"))


@pytest.mark.slow
def test_workers_write_the_same_copy(stock):
    path = stock("Lift", episodes=3)
    for jobs in (1, 2):
        replay.convert(path, to="joints", out=f"{jobs}.hdf5", jobs=jobs)
    np.testing.assert_array_equal(actions_of("1.hdf5"), actions_of("2.hdf5"))
