"""The divergence videos, judged by their pixels."""

import tracemalloc
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image, ImageSequence
from scipy.spatial.transform import Rotation

import replay
from replay.pipeline.assess import assess
from replay.video import layered, style
from replay.video.divergence import (
    write_comparison_video,
    write_divergence_video,
    write_preview_gif,
)
from replay.video.scene_panel import ScenePanel
from replay.video.tracks import unlogged_bodies
from tests.helpers import SAC, convention, first_episode, run_replay
from tests.support.aloha_recorder import write
from tests.support.faults import copy_hdf5, first_rows, late, scaled
from tests.support.videos import decoded, is_near, robotwin_columns

CAMERA = "observation/head_camera/"
ORANGE, BLUE, VERMILION = (255, 170, 0), (0, 160, 255), (255, 112, 72)
TOP, SIZE = 88, (640, 480)  # of the scene


def robotwin(columns, name="episode0.hdf5"):
    with h5py.File(name, "w") as file:
        file.update(columns)
    return assess(first_episode(name))


def lift(data, *changes):
    return assess(first_episode(copy_hdf5(data / "robosuite/lift-ph.hdf5", "a.hdf5", *changes)))


def ghost_overlap(assessment, row):
    """Of the pixels that the ghost changes, and those of the robot and the objects."""
    with closing(ScenePanel(assessment, SIZE)) as panel:
        view, renderer = panel.views()[row], panel._renderer
        (haunted,) = panel.draw(row, view)
        renderer.canvas.leave_out_of_ghost(np.ones(renderer.canvas.model.nbody, bool))
        (plain,) = panel.draw(row, view)
        renderer.canvas.pose(assessment.trajectory.qpos[row])
        robot = renderer.canvas.moving_parts(renderer.whole).depth < 1
    ghost = (haunted != plain).any(axis=2)
    assert robot.mean() > 0.03
    return (ghost & robot).sum() / (ghost | robot).sum()


@pytest.mark.slow
def test_the_ghost_covers_the_robot_on_sound_data_and_parts_from_it_under_a_fault(data):
    assert ghost_overlap(lift(data), 40) > 0.9
    assert ghost_overlap(lift(data, scaled(0.6)), 40) < 0.7


@pytest.mark.slow
def test_simpler_meshes_and_layers_draw_the_same_picture(data, monkeypatch):
    assessment, images, faces = lift(data), [], []
    for within_m in (layered._MESH_ERROR_M, 0):
        monkeypatch.setattr(layered, "_MESH_ERROR_M", within_m)
        with closing(ScenePanel(assessment, SIZE)) as panel:
            renderer, qpos = panel._renderer, assessment.trajectory.qpos[40]
            renderer.canvas.leave_out_of_ghost(np.ones(renderer.canvas.model.nbody, bool))
            renderer.aim(panel.views()[40], 2, qpos)
            images += renderer.draw(qpos, qpos, [renderer.whole])
            whole, model = renderer.canvas.everything().rgb, renderer.canvas.model
        moves = model.body_weldid[model.geom_bodyid] > 0
        faces.append(model.mesh_facenum[model.geom_dataid[moves & (model.geom_dataid >= 0)]].sum())
    assert faces[0] < faces[1] / 4
    assert (~is_near(images[0], whole, 50)).mean() < 0.01


def test_the_close_up_enlarges_its_part_of_the_scene(data):
    assessment = robotwin(robotwin_columns(data, slice(50, 56)))
    with closing(ScenePanel(assessment, SIZE)) as panel:
        panel.tracks, view = [], panel.views()[3]
        whole, close_up = panel.draw(3, view, (320, 240))
        left, top, _, zoom = panel._window(3, view, (320, 240))
    box = np.divide((left, top, left + 320, top + 240), zoom)
    enlarged = np.array(Image.fromarray(whole).resize((320, 240), box=tuple(box)))
    assert zoom > 1
    assert close_up.std() > 30
    assert is_near(close_up, enlarged, 40)[24:-4, 4:-4].mean() > 0.85


@pytest.mark.parametrize("layout", ["stock", "newest"])
@pytest.mark.sweep
def test_both_tools_land_where_the_camera_matrices_put_them(data, layout):
    columns = robotwin_columns(data, slice(50, 60))
    replayed = columns["endpose/right_endpose"].copy()  # to within 6 mm
    columns["endpose/right_endpose"][2:, 0] -= 0.08
    # A camera that moves, with its principal point off the centre.
    columns[CAMERA + "extrinsic_cv"][:, 1, 3] += np.linspace(0, 0.04, 10)
    columns[CAMERA + "intrinsic_cv"][:, 0, 2] += 25
    del columns[CAMERA + "cam2world_gl"]
    extrinsic, intrinsic = columns[CAMERA + "extrinsic_cv"], columns[CAMERA + "intrinsic_cv"]
    if layout == "newest":
        to_camera = np.concatenate([extrinsic, np.tile([[[0, 0, 0, 1]]], (10, 1, 1))], axis=1)
        to_world_gl = np.linalg.inv(to_camera) @ np.diag([1, -1, -1, 1])
        columns["vision/cam_head/extrinsics_matrix"] = to_world_gl
        columns["vision/cam_head/intrinsic_matrix"] = intrinsic
        columns["vision/cam_head/colors"] = columns[CAMERA + "rgb"]
        columns = {name: values for name, values in columns.items() if CAMERA not in name}
    write_divergence_video(robotwin(columns), Path("a.mp4"))
    tile = decoded("a.mp4")[0][9, TOP : TOP + 240, 640:]

    def pixel(pose):
        grasp_m = pose[:3] + Rotation.from_quat(pose[[4, 5, 6, 3]]).apply([0.12, 0, 0])
        x, y, depth = intrinsic[9] @ extrinsic[9] @ [*grasp_m, 1]
        return x / depth, y / depth

    ys, xs = np.indices(tile.shape[:2]) + 0.5
    ring_px, dot_px = (
        np.hypot(xs - x, ys - y)
        for x, y in map(pixel, (columns["endpose/right_endpose"][9], replayed[9]))
    )
    assert is_near(tile, BLUE, 90)[abs(ring_px - 7) < 0.6].mean() > 0.8
    assert is_near(tile, ORANGE)[dot_px < 5].sum() > 15
    assert not is_near(tile, ORANGE)[ring_px < 10].any()


def test_the_cursor_moves_and_the_first_divergence_is_marked(data):
    columns = robotwin_columns(data, slice(20, 31))
    columns["endpose/right_endpose"][6:, 2] += 0.03
    assessment = robotwin(columns)
    assert assessment.result.first_divergence == 6
    write_divergence_video(assessment, Path("a.mp4"))
    plots = decoded("a.mp4")[0][:, TOP + 480 + 30 : -24, 46 : 480 - 14]  # the inside of the first
    step_px = plots.shape[2] / 10
    assert is_near(plots[0], VERMILION, 90).mean(axis=0).argmax() == pytest.approx(
        6 * step_px, abs=2
    )
    for row in (2, 8):
        change = (plots[row].astype(int) - plots[0]).mean(axis=(0, 2))
        assert change.argmax() == pytest.approx(row * step_px, abs=2)
    before, after = (plots[0, :, int(s * step_px)].min(axis=1).argmax() for s in (3.5, 8.5))
    assert after < before - 40  # the curve has risen


@pytest.mark.parametrize(
    ("source", "rows", "rate_hz"), [(SAC, 21, 20), ("robosuite/two-arm-handover.hdf5", 6, 20)]
)
@pytest.mark.slow
def test_a_video_has_a_frame_for_each_row_at_true_speed(data, source, rows, rate_hz):
    path = data / source
    if path.is_file():
        path = copy_hdf5(path, "a.hdf5", first_rows(rows))
    report = replay.verify(path, episodes="0", videos="all", out="a:b")
    assert report.notes == []
    frames, stated = decoded(report.episodes[0].video)
    assert (frames.shape, stated["fps"]) == ((rows, 720, 960, 3), rate_hz)
    assert (stated["codec"], stated["pix_fmt"][:7]) == ("h264", "yuv420p")
    assert frames[5, TOP : TOP + 480, :640].std() > 20
    (video,) = Path("a:b/videos").iterdir()
    assert video.read_bytes().index(b"moov") < video.read_bytes().index(b"mdat")


@pytest.mark.parametrize(
    ("writer", "frames"), [(write_divergence_video, 12), (write_preview_gif, 6)]
)
@pytest.mark.sweep
def test_a_gif_runs_at_true_speed(data, writer, frames):
    writer(robotwin(robotwin_columns(data, slice(20, 32))), Path("out/a.gif"))
    with Image.open("out/a.gif") as gif:
        durations_ms = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert (len(durations_ms), sum(durations_ms)) == (frames, 12 * 60)
    assert [file.name for file in Path("out").iterdir()] == ["a.gif"]


@pytest.mark.slow
def test_the_two_conventions_stay_in_step(data):
    declared = robotwin(robotwin_columns(data, slice(16, 30)), "declared.hdf5")
    corrected = robotwin(robotwin_columns(data, slice(20, 29)), "corrected.hdf5")
    write_comparison_video(declared, corrected, Path("a.mp4"), "A cause.", first_row=4)
    frames, stated = decoded("a.mp4")
    assert (len(frames), stated["fps"]) == (14, pytest.approx(16.67, abs=0.01))
    left, right = frames[:, 130:570, :630], frames[:, 130:570, 640:1270]
    unlike = np.array([(~is_near(left[8], own, 50)).mean() for own in right])
    assert unlike.argmin() == 8
    assert is_near(right[0], right[4], 50).mean() > 0.999 > is_near(right[0], right[8], 50).mean()


def test_a_broken_logged_frame_costs_only_its_tile(data):
    columns = robotwin_columns(data, slice(20, 24))
    columns[CAMERA + "rgb"][2] = columns[CAMERA + "rgb"][2][:300]
    columns[CAMERA + "intrinsic_cv"][1] = np.nan
    write_divergence_video(robotwin(columns), Path("a.mp4"))
    tiles = decoded("a.mp4")[0][:, TOP : TOP + 240, 640:]
    assert (tiles.mean(axis=(1, 2, 3)) > 100).tolist() == [True, True, False, True]


def test_an_object_that_is_not_logged_has_no_ghost(data):
    with h5py.File(data / "aloha/sim_transfer_cube_scripted/episode_0.hdf5") as file:
        columns = {name: file[name][:5] for name in ("action", "observations/qpos")}
    start = convention("[objects]\ncube.position_m = [0.02, 0.41, 0.05]")
    log = assess(first_episode(write("episode_0.hdf5", columns), config=start)).replayer.log
    model = log.states.layout.model
    assert [model.body(b).name for b in np.flatnonzero(unlogged_bodies(log))] == ["box"]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_frames(data):
    short, long = (robotwin(robotwin_columns(data, slice(n)), f"{n}.hdf5") for n in (3, 18))
    peaks = []
    write_divergence_video(short, Path("a.mp4"))  # which fills the caches
    for assessment in (short, long):
        tracemalloc.start()
        write_divergence_video(assessment, Path("a.mp4"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    frame_bytes = 960 * 720 * 3
    assert peaks[1] < peaks[0] + 3 * frame_bytes


def test_any_name_and_cause_fit_their_place(data):
    assessment = robotwin(robotwin_columns(data, slice(3)))
    result = assessment.result.model_copy(update={"id": "抓取\n\x1b[2J\udc80<b>" * 500})
    write_divergence_video(replace(assessment, result=result), Path("a.mp4"), "word " * 9999)
    assert decoded("a.mp4")[0].shape == (3, 760, 960, 3)
    assert style.legible("a抓\n") == "a\\u6293\\n"
    assert style.text_width_px(style.shortened("w" * 999, 20, 300), 20) in range(270, 301)


@pytest.mark.slow
def test_only_failed_episodes_are_drawn_and_no_variable_is_needed(data):
    def fault(columns):
        if len(columns["actions"]) == 58:
            late(columns)

    file = copy_hdf5(data / "robosuite/lift-ph.hdf5", "a.hdf5", fault, first_rows(8))
    assert run_replay("verify", file, "--videos", "failed").returncode == 1
    assert [video.name for video in Path("videos").iterdir()] == ["0001-demo_1.mp4"]


@pytest.mark.parametrize(
    "variables",
    [{"MUJOCO_GL": "no-such-backend"}, {"MUJOCO_GL": "egl", "__EGL_VENDOR_LIBRARY_DIRS": "none"}],
)
@pytest.mark.slow
def test_verdicts_need_no_opengl(data, variables):
    done = run_replay("verify", data / "robosuite/lift-ph.hdf5", "--videos", "all", **variables)
    assert done.returncode == 0
    assert done.stdout.count("apt-get install libegl1") == 1
    assert "2 reproduced" in done.stdout
    assert Path("replay-out/report.json").is_file()
    assert not Path("videos").exists()
