"""Converting the real recordings."""

import json
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

import replay
from replay.pipeline.assess import assess
from tests.helpers import first_episode, mentions
from tests.support import lerobot_files

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "name",
    ["lift-ph", *(pytest.param(n, marks=slow) for n in ("lift-1.4", "can-mg", "two-arm-handover"))],
)
def test_absolute_poses_and_back_stay_on_the_log_until_a_contact(data, name):
    path = data / f"robosuite/{name}.hdf5"
    for to in ("absolute", "delta"):
        report = replay.convert(path, to=to, out=(path := f"{to}.hdf5"))
        assert all(e.is_sound and e.success.replayed == e.success.logged for e in report.episodes)
        run = assess(first_episode(path)).open_loop
        for channel, errors_mm in run.errors.items():
            if channel.kind == "eef_position_mm":
                is_free = np.cumsum(run.contacts.levels(channel)[: len(errors_mm)] > 0) == 0
                assert is_free.sum() > 10 and errors_mm[is_free].max() < 0.1


@pytest.mark.parametrize(("to", "rate_hz"), [("joints", None), ("delta", 10)])
def test_solved_actions_keep_the_success_and_replace_every_observation(data, to, rate_hz):
    original = data / "robosuite/lift-ph.hdf5"
    report = replay.convert(original, to=to, rate_hz=rate_hz, out="b.hdf5")
    assert all(e.verdict == "reproduced" and e.is_kept for e in report.episodes)
    assert mentions(report.notes, "cannot compute them: next_obs/robot0_eef_vel_ang")
    with h5py.File("b.hdf5") as new, h5py.File(original) as old:
        demo, rows = new["data/demo_0"], new["data/demo_0"].attrs["num_samples"]
        assert rows == np.ceil(len(old["data/demo_0/actions"]) * (rate_hz or 20) / 20)
        lengths = set()
        demo.visititems(lambda _, node: lengths.update(getattr(node, "shape", ())[:1]))
        assert lengths == {rows} and demo["dones"][-1] and demo["rewards"][-1] == 1
        assert not demo["rewards"][0] and "robot0_eef_vel_lin" not in demo["obs"]
        np.testing.assert_array_equal(demo["next_obs/object"][:-1], demo["obs/object"][1:])


@slow
def test_frames_are_rendered_anew_as_the_recorder_stored_them(data):
    original = data / "robosuite/lift-mh-images.hdf5"
    report = replay.convert(original, to="delta", rate_hz=10, out="b.hdf5")
    assert mentions(report.notes, "Rendered anew")
    with h5py.File("b.hdf5") as new, h5py.File(original) as old:
        for name in ("obs/agentview_image", "obs/robot0_eye_in_hand_image"):
            drawn, logged = (file[f"data/demo_0/{name}"][()].astype(float) for file in (new, old))
            near, far = (np.abs(drawn[12] - logged[row]).mean() for row in (24, 12))
            assert len(drawn) == 24 and near < far / 2


@slow
def test_a_lerobot_copy_states_its_controller_and_keeps_the_grippers_form(field):
    original = field / "libero/lerobot-groot"
    report = replay.convert(original, to="absolute", out="copy")
    assert report.exit_code == 0 and not list(Path().glob("*.toml"))
    old, new = (lerobot_files.read(path)[0]["action"] for path in (original, "copy"))
    np.testing.assert_array_equal(new[:, -1], old[:, -1])
    with pytest.raises(replay.ReplayError, match="needs the objects"):
        replay.convert(original, to="joints", out="other")


@pytest.mark.parametrize(
    "name", ["field/lerobot/so101", "data/robotwin/adjust_bottle", "data/lerobot/gr1-v2.0"]
)
def test_joint_deltas_and_back(data, name):
    original = data.parent / name
    verdicts = [episode.verdict for episode in replay.verify(original).episodes]
    there = replay.convert(original, to="delta", out="deltas")
    config = next(Path().glob("deltas.convention.toml"), None)
    assert (config is None) == ("gr1" in name)  # whose modality.json can say it
    back = replay.convert("deltas", to="absolute", out="targets", config=config)
    assert [e.verdict for e in there.episodes] == [e.verdict for e in back.episodes] == verdicts
    actions = [first_episode(path).actions for path in (original, "targets")]
    np.testing.assert_allclose(*actions, atol=1e-5)
    if config:
        assert replay.verify("deltas").counts["mismatched"]
    else:
        old, new = (
            next(Path(path).glob("data/*/*000000.parquet")) for path in (original, "deltas")
        )
        assert pq.read_schema(old).names == pq.read_schema(new).names


@slow
def test_another_rate_of_joint_targets_loses_the_video_and_keeps_the_tables_right(data):
    report = replay.convert(data / "lerobot/aloha-v3.0", to="absolute", rate_hz=25, out="copy")
    (episode,) = report.episodes
    assert episode.is_kept and episode.success.replayed and not episode.warnings
    assert mentions(report.notes, "show the old motion: observation.images.top")
    info = json.loads(Path("copy/meta/info.json").read_text())
    assert (info["fps"], info["total_frames"]) == (25, 200)
    assert "observation.images.top" not in info["features"] and not list(Path().rglob("*.mp4"))


def test_a_real_robots_rate_cannot_change(field):
    with pytest.raises(replay.ReplayError, match="physics"):
        replay.convert(field / "lerobot/so101", to="absolute", rate_hz=10, out="copy")
