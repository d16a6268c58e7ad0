"""Datasets that a modality.json describes, on a known robot."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import replay
from replay.demo.mobile import write_mobile_dataset
from tests.helpers import SOUND, call_replay, first, first_episode, mentions
from tests.support import joint_faults as faults
from tests.support import lerobot_files as files
from tests.support.lerobot_files import STATE, edited, slices
from tests.support.wide_layout import (
    POSITIONS,
    in_action,
    in_both,
    in_state,
    swap_poses,
    transpose,
)


@pytest.fixture
def wide(data):
    return data / "lerobot/canonical80-v3.0"


def centimetres(rows):
    for own in POSITIONS:
        rows[:, own] *= 100


def delay(rows):
    rows[:] = faults.late(rows)


def test_the_real_episodes_reproduce_by_path_alone(wide):
    report = replay.verify(wide)
    assert report.counts["reproduced"] == 2
    for result in report.episodes:
        assert 4 < result.open_loop["eef_position_mm"].max <= 8
        assert result.open_loop["eef_rotation_deg"].max <= 1.5
        assert "joint_rad" not in result.open_loop  # they are the commands over again
        assert mentions(result.assumed, "first two columns")


@pytest.mark.parametrize(
    "change",
    [
        in_action(transpose),
        in_both(transpose),
        in_both(swap_poses),
        in_action(swap_poses),
        in_state(swap_poses),
        in_both(centimetres),
        in_action(centimetres),
        in_action(delay),
    ],
)
@pytest.mark.sweep
def test_faults_in_the_real_episodes_are_caught(wide, change):
    assert replay.verify(edited(wide, change)).counts["mismatched"] == 2


def test_a_convention_corrects_units_and_rows(wide):
    path = edited(wide, in_both(lambda rows: (centimetres(rows), transpose(rows))))
    call_replay("inspect", path, "--write-config", "mine.toml")
    text = Path("mine.toml").read_text().replace('"columns"', '"rows"')
    Path("mine.toml").write_text(text.replace('"position"', '"position", scale = 0.01'))
    assert replay.verify(path, config="mine.toml").counts["reproduced"] == 2


def test_a_slot_that_the_robot_lacks_has_to_be_unused(wide):
    result = first(edited(wide, in_both(lambda rows: rows[:, 6].fill(0.3))))
    assert result.verdict == "unverifiable"
    assert "7 wide, where aloha-agilex has 6" in result.reason


def euler(axes):
    return lambda turns: turns.as_euler(axes)


ENCODINGS = [
    ("quaternion", lambda turns: np.roll(turns.as_quat(), 1, 1), None),
    ("axis_angle", Rotation.as_rotvec, None),
    ("matrix", lambda turns: turns.as_matrix().reshape(-1, 9), None),
    ("rotation_6d", lambda turns: turns.as_matrix()[:, :2].reshape(-1, 6), "rows"),
    ("rotation_6d", lambda turns: turns.inv().as_matrix()[:, :2].reshape(-1, 6), "columns"),
    ("euler_angles_rpy", euler("XYZ"), "moving"),
    *[
        (f"euler_angles_{order}", euler(order.translate(str.maketrans("rpy", "xyz"))), "fixed")
        for order in ("rpy", "ryp", "pry", "pyr", "yrp", "ypr")
    ],
]


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize(("kind", "encode", "chosen"), ENCODINGS)
@pytest.mark.sweep
def test_every_rotation_type_with_defaults_gaps_and_deltas(data, kind, encode, chosen):
    real = faults.read(data / faults.ROBOTWIN / "episode0.hdf5")
    vector, parts, widths = real["joint_action/vector"], [], {}
    for side in ("left", "right"):
        pose = real[f"endpose/{side}_endpose"].astype(float)
        turns = encode(Rotation.from_quat(np.roll(pose[:, 3:], -1, 1)))
        parts += [pose[:, :3], turns, np.full((len(pose), 2), np.nan)]
        widths |= {
            f"{side}_eef_pos": 3,
            f"{side}_eef_rot": (turns.shape[1], kind),
            f"gap {side}": 2,
        }
    joints = slices(left_arm=6, left_gripper=1, right_arm=6, right_gripper=1)
    poses = {
        n: e | {"original_key": "poses"} for n, e in slices(**widths).items() if "gap" not in n
    }
    modality = {"state": joints | poses, "action": joints}
    columns = {STATE: vector, "poses": np.hstack(parts), "action": real["action"]}
    result = first(files.write("d", [columns], "v2.0", modality, fps=50 / 3), env="aloha-agilex")
    assert result.verdict == "reproduced"
    assert result.open_loop["eef_rotation_deg"].max < 0.7
    assert chosen is None or mentions(result.assumed, chosen)

    modality["action"] = {name: entry | {"absolute": False} for name, entry in joints.items()}
    for action, verdict in ((real["action"] - vector, "reproduced"), (vector, "mismatched")):
        path = files.write("d", [columns | {"action": action}], "v2.0", modality, fps=50 / 3)
        assert first(path, env="aloha-agilex").verdict == verdict


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"start": 0}, "state.left_arm.end"),
        ({"start": 70, "end": 90}, "is 80 wide"),
        ({"start": 0, "end": 7, "original_key": "observation.stat"}, "Did you mean"),
        ({"start": 0, "end": 7, "rotation_type": "euler"}, "rotation_type"),
    ],
)
def test_a_wrong_modality_is_named(wide, entry, words):
    result = first(files.write("d", files.read(wide), modality={"state": {"left_arm": entry}}))
    assert (result.verdict, words in result.reason) == ("unreadable", True)


@pytest.mark.parametrize("robot", ["aloha", "aloha-agilex", None])
def test_actions_that_copy_the_next_state_prove_nothing(data, robot):
    vector = faults.read(data / faults.ROBOTWIN / "episode0.hdf5")["joint_action/vector"]
    path = files.write("d", [{STATE: vector, "action": faults.early(vector)}], robot_type=robot)
    result = first(path)
    assert result.verdict == "unverifiable"
    assert "copy of the next state" in result.reason


def test_robotwin_and_robosuite_in_lerobots_form(data):
    real = faults.read(data / faults.ROBOTWIN / "episode0.hdf5")
    columns = {STATE: real["joint_action/vector"], "action": real["action"]}
    columns |= {f"observation.{s}_endpose": real[f"endpose/{s}_endpose"] for s in ("left", "right")}
    assert first(files.write("d", [columns], robot_type="aloha_agilex")).verdict == "reproduced"

    with h5py.File(data / "robosuite/lift-ph.hdf5") as file:
        demo = next(iter(file["data"].values()))
        observed = {name: values[()] for name, values in demo["obs"].items() if values.ndim == 2}
        actions = demo["actions"][()]
    packed = ("robot0_joint_pos", "robot0_gripper_qpos")
    names = [f"{name}_{i}" for name in packed for i in range(observed[name].shape[1])]
    columns = {STATE: np.hstack([observed.pop(name) for name in packed])}
    columns |= {f"observation.{name}": values for name, values in observed.items()}
    for factor, verdicts in ((1, SOUND), (0.9, ("mismatched",))):
        path = files.write(
            "d", [columns | {"action": factor * actions}], names={STATE: {"m": names}}
        )
        assert first(path).verdict in verdicts


@pytest.mark.slow
def test_the_demo_dataset_has_the_layout_and_everything_moves(data):
    write_mobile_dataset(mobile := Path("mobile"))
    layout = json.loads((data.parent / "layouts/modality.json").read_text())
    assert json.loads((mobile / "meta/modality.json").read_text()) == layout
    result, episode = first(mobile), first_episode(mobile)
    assert result.verdict == "reproduced"
    assert {"lift_mm", "base_speed_mm_s", "base_turn_deg_s", "joint_rad"} <= set(result.one_step)
    assert (np.ptp(episode.actions, axis=0) > 0.1).all()
    assert episode.cameras == ["primary", "wrist_left", "wrist_right"]
    assert all(episode.image(camera, 50).std() > 5 for camera in episode.cameras)


@pytest.mark.parametrize("side", [in_action, in_state])
def test_joints_that_another_episode_fills_are_in_use(wide, side):
    # Each episode moves one arm, and the other's joints rest at zero.
    report = replay.verify(edited(wide, side(lambda rows: rows[:, :7].fill(0))))
    assert [episode.verdict for episode in report.episodes] == ["reproduced", "mismatched"]


@pytest.mark.parametrize("robot", [{}, {"robot_type": "secret"}])
@pytest.mark.sweep
def test_actions_that_are_all_zeros_are_said_to_be(wide, robot):
    result = first(edited(wide, in_action(lambda rows: rows.fill(0)), **robot))
    assert result.verdict == "unreadable"
    assert "every action in 'action' is all zeros" in result.reason


def test_a_modality_json_is_never_overruled_by_a_preset(data, wide):
    modality = json.loads((wide / "meta/modality.json").read_text())
    for side in ("left", "right"):
        modality["action"][f"{side}_arm_joints"]["absolute"] = False

    def as_deltas(state, action):
        for own in (slice(0, 7), slice(29, 36)):
            action[:, own] -= state[:, own]

    assert first(edited(wide, as_deltas, modality=modality)).verdict == "reproduced"
    assert first(edited(wide, lambda *_: None, modality=modality)).verdict == "mismatched"

    (episode,) = files.read(data / "lerobot/aloha-v3.0")
    grippers_last = {name: rows[:40, [*faults.JOINTS, 6, 13]] for name, rows in episode.items()}
    parts = slices(left_arm=6, right_arm=6, left_gripper=1, right_gripper=1)
    options = {"modality": {"state": parts, "action": parts}, "fps": 50, "robot_type": "aloha"}
    assert first(files.write("d", [grippers_last], **options)).verdict == "reproduced"
