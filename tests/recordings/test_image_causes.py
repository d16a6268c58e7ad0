"""Faults in frames are named, sound frames are not blamed, and weak evidence is no pass."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import ndimage

import replay
from replay.diagnosis.images.check import check_images_without_model
from tests.helpers import HUMAN, SAC, mentions
from tests.support import aloha_recorder, image_faults
from tests.support.image_checks import (
    CHANNELS,
    FLIP,
    LAG,
    assert_causes,
    check,
    load,
    record_by,
    showing,
)
from tests.support.image_faults import half_turn, in_hdf5, late, mirrored, red_for_blue, upside_down

LIFT = "robosuite/lift-mh-images.hdf5"
ROBOTWIN = "robotwin/adjust_bottle/demo_clean/data/episode{}.hdf5"


def video(folder):
    return image_faults.read_video(next(folder.rglob("*.mp4")), width=224)[0]


@pytest.fixture(scope="module")
def agentview(data):
    with h5py.File(data / LIFT) as file:
        return next(iter(file["data"].values()))["obs/agentview_image"][()]


@pytest.fixture(scope="module")
def aloha_top(data):
    return video(data / "lerobot/aloha-v3.0")


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ((), {}),
        ((upside_down,), {FLIP: "upside down"}),
        ((red_for_blue,), {CHANNELS: "red and blue"}),
        ((late(3),), {LAG: "3 rows late (150 ms)"}),
        ((mirrored, late(-3)), {FLIP: "mirrored", LAG: "3 rows early"}),
        ((half_turn, red_for_blue), {FLIP: "turned by 180", CHANNELS: "red and blue"}),
    ],
)
@pytest.mark.sweep
def test_each_fault_of_a_real_recording_is_named(data, faults, expected):
    result = check(in_hdf5(data / LIFT, "lift.hdf5", *faults))
    assert_causes(result, expected)
    assert all("agentview_image and robot0_eye_in_hand_image" in c.message for c in result.causes)
    assert not result.unchecked
    assert len(result.checked) == 2 * (3 - len(expected))


@pytest.mark.slow
def test_only_the_faulty_camera_is_blamed(data):
    result = check(in_hdf5(data / LIFT, "lift.hdf5", late(1), only="eye_in_hand"))
    assert_causes(result, {LAG: "of robot0_eye_in_hand_image are 1 row late"})
    assert "frame t + 1" in result.causes[0].remedy
    assert mentions(result.checked, "agentview_image's timing")


@pytest.mark.slow
def test_a_fresh_act_recording_is_sound(data):
    actions = aloha_recorder.real_actions(data, aloha_recorder.INSERTION)
    positions = list(aloha_recorder.STARTS[aloha_recorder.INSERTION].values())
    np.savez("script", actions=actions[:96:4], positions=positions)
    record_by("record_aloha('episode_0.hdf5', **np.load('script.npz'), cameras=['angle'])")
    result = check(Path("episode_0.hdf5"))
    assert not result.causes and len(result.checked) == 3
    result = check(in_hdf5("episode_0.hdf5", "episode_1.hdf5", half_turn, red_for_blue))
    assert_causes(result, {FLIP: "turned by 180", CHANNELS: "a re-render's hue"})


@pytest.mark.slow
def test_an_unnamed_camera_is_found_among_the_models(data):
    result = check(data / HUMAN)
    assert not result.causes and not result.unchecked
    assert mentions(result.checked, "camera 'agentview'")

    episode = load(data / SAC)
    frames = np.array([episode.image("image", row) for row in range(len(episode.actions))])
    result = check(data / SAC, upside_down, red_for_blue, late(3), image=frames)
    assert_causes(result, {FLIP: "upside down", CHANNELS: "red and blue", LAG: "3 rows late"})
    assert "camera 'frontview'" in result.causes[0].proof


@pytest.mark.parametrize(
    ("episode", "faults", "expected"),
    [
        (0, (), {}),
        (1, (red_for_blue,), {}),
        (0, (upside_down, late(-3)), {FLIP: "upside down", LAG: "3 rows early"}),
        (1, (mirrored, late(3)), {FLIP: "mirrored", LAG: "3 rows late"}),
    ],
)
@pytest.mark.slow
def test_robotwin_is_judged_by_its_calibration_but_not_in_colour(data, episode, faults, expected):
    result = check(in_hdf5(data / ROBOTWIN.format(episode), "episode0.hdf5", *faults))
    assert_causes(result, expected)
    assert [note.split(":")[0] for note in result.unchecked] == ["head_camera's colours"]
    assert mentions([*result.checked, *(c.proof for c in result.causes)], "logged calibration")


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ((), {}),
        # The scene is symmetric but for its cube, whose start is estimated.
        ((mirrored, red_for_blue), {FLIP: "mirrored", CHANNELS: "a re-render's hue"}),
        ((late(3),), {LAG: "3 rows late (60 ms)"}),
    ],
)
@pytest.mark.slow
def test_aloha_in_lerobot_form(data, aloha_top, faults, expected):
    result = check(data / "lerobot/aloha-v3.0", *faults, top=aloha_top)
    assert_causes(result, expected)
    assert not result.unchecked


@pytest.mark.slow
def test_without_calibration_a_mirror_image_may_be_another_camera(data):
    folder = data / "lerobot/canonical80-v3.0"
    result = check(folder, mirrored, late(4), primary=video(folder)[:143])
    assert_causes(result, {LAG: "4 rows late"})
    assert mentions(result.unchecked, "a camera that faces it")


def test_without_a_model_only_a_lag_shows(data):
    folder = data / "lerobot/canonical80-v3.0"
    episode, frames = load(folder), video(folder)[:143]
    sound, lagging, backwards = (
        check_images_without_model(showing(episode, fault, primary=frames))
        for fault in (upside_down, late(5), np.flipud)
    )
    assert not sound.causes and len(sound.checked) == 1
    assert mentions(sound.unchecked, "orientation and colours: there is no model")
    assert_causes(lagging, {LAG: "5 rows late"})
    assert not backwards.causes and not backwards.checked


@pytest.mark.slow
def test_a_humanoid_without_a_model_is_not_blamed(data):
    folder = data / "lerobot/gr1-v2.0"
    result = check_images_without_model(showing(load(folder), ego_view=video(folder)))
    assert not result.causes and mentions(result.unchecked, "ego_view's")


@pytest.mark.slow
def test_a_displaced_camera_is_not_taken_for_a_lag(data, aloha_top):
    moved = {
        f"by {pixels}": ndimage.shift(aloha_top, (0, 0, pixels, 0), order=0, mode="nearest")
        for pixels in (-4, 4)
    }
    result = check(data / "lerobot/aloha-v3.0", **moved)
    assert not result.causes
    assert mentions(result.checked, "by 4's orientation")


@pytest.mark.slow
def test_weak_evidence_and_odd_frames_are_unchecked(data, agentview):
    drifting = agentview[np.round(0.85 * np.arange(len(agentview))).astype(int)]
    result = check(
        data / LIFT,
        noise=np.random.default_rng(0).integers(0, 256, agentview.shape, np.uint8),
        black=0 * agentview,
        depth=agentview[..., :1] / 255,
        short=agentview[:30],
        grey=agentview[..., [1, 1, 1]],
        drifting=drifting,
        floats=np.moveaxis(agentview / 255, -1, 1),
    )
    assert not result.causes
    assert [note.split(":")[0] for note in result.checked] == [
        *("grey's orientation", "grey's timing", "drifting's orientation", "drifting's colours"),
        *("floats's orientation", "floats's colours", "floats's timing"),
    ]
    assert mentions(result.unchecked, "depth's orientation, colours and timing: arrays of shape")


def test_a_broken_jpeg_is_unchecked(data):
    path = in_hdf5(data / ROBOTWIN.format(0), "episode0.hdf5")
    with h5py.File(path, "r+") as file:
        frames = file["observation/head_camera/rgb"]
        frames[40] = bytes(frames[40])[:200]
    result = check(path)
    assert not result.causes and not result.checked
    assert mentions(result.unchecked, "row 40")


def test_without_opengl_a_lag_still_shows(data, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "off")
    result = check(in_hdf5(data / ROBOTWIN.format(0), "episode0.hdf5", upside_down, late(3)))
    assert_causes(result, {LAG: "3 rows late"})
    assert mentions(result.unchecked, "libegl1")


@pytest.mark.parametrize(
    ("faults", "kinds"), [((), []), ((upside_down, red_for_blue), [CHANNELS, FLIP])]
)
@pytest.mark.sweep
def test_diagnose_reports_them(data, faults, kinds):
    report = replay.diagnose(in_hdf5(data / LIFT, "a.hdf5", *faults))
    assert sorted(cause.kind for cause in report.causes) == kinds
    assert report.exit_code == bool(kinds)
    assert mentions(report.notes, "Frames of")


@pytest.mark.slow
def test_late_actions_are_not_taken_for_late_frames(data):
    path = in_hdf5(data / LIFT, "a.hdf5", late(3))
    with h5py.File(path, "a") as file:
        for demo in file["data"].values():
            demo["actions"][:] = np.roll(demo["actions"], 1, axis=0)
    shift, lag = replay.diagnose(path).causes
    assert (shift.kind, lag.kind) == ("time_shift", LAG)
    assert "3 rows late" in lag.message
