from contextlib import closing
from pathlib import Path

import imageio.v2 as imageio
import pytest

import replay
from replay.assessment import assess
from replay.video.divergence import video_name
from replay.video.renderer import Renderer, points_of_interest_m
from tests.faults import copy_hdf5, first_rows, late
from tests.helpers import first_episode, run_replay


def test_the_ghost_covers_the_robot_where_they_agree_and_parts_where_not(data):
    episode = first_episode(data / "robosuite/lift-ph.hdf5")
    states = assess(episode).replayer.log.states
    start, end = states.qpos[0], states.qpos[-1]
    with closing(Renderer(episode.setup, points_of_interest_m(states))) as renderer:
        plain = renderer.draw(start)
        moves = (abs(renderer.draw(end).astype(int) - plain) > 100).any(axis=2)  # not soft edges
        agreeing = (renderer.draw(start, start) != plain).any(axis=2)
        parted = (renderer.draw(start, end) != plain).any(axis=2)
    assert 0.02 < agreeing.mean() < 0.5
    assert (moves & ~(agreeing | parted)).mean() < 0.001
    assert (agreeing ^ parted).mean() > 0.02


@pytest.mark.parametrize("name", ["can-mg", "lift-1.4", "two-arm-handover"])
def test_a_video_has_a_frame_for_each_row_at_true_speed(data, name):
    file = copy_hdf5(data / "robosuite" / f"{name}.hdf5", "a.hdf5", first_rows(6))
    report = replay.verify(file, episodes="0", videos="all", out="a:b")
    assert report.notes == []
    with imageio.get_reader(Path(report.episodes[0].video).absolute()) as reader:
        assert (reader.count_frames(), reader.get_meta_data()["fps"]) == (6, 20)
        assert reader.get_data(5)[:480].std() > 20
    assert len(list(Path("a:b/videos").iterdir())) == 1


def test_only_failed_episodes_are_drawn_and_no_variable_is_needed(data):
    def fault(columns):
        if len(columns["actions"]) == 58:
            late(columns)

    file = copy_hdf5(data / "robosuite/lift-ph.hdf5", "a.hdf5", fault, first_rows(8))
    assert run_replay("verify", file, "--videos", "failed").returncode == 1
    assert [video.name for video in Path("videos").iterdir()] == ["0001-demo_1.mp4"]


@pytest.mark.parametrize("backend", ["disable", "no-such-backend"])
def test_verdicts_need_no_opengl(data, backend):
    done = run_replay(
        "verify", data / "robosuite/lift-ph.hdf5", "--videos", "all", MUJOCO_GL=backend
    )
    assert done.returncode == 0
    assert done.stdout.count("apt-get install libegl1") == 1
    assert "2 reproduced" in done.stdout


def test_an_id_cannot_steer_the_file_name():
    assert video_name(3, "../../x y/$(z)") == "0003-.._.._x_y_z_.mp4"
    assert len(video_name(3, "é" * 999 + "a" * 999)) < 100
