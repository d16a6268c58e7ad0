"""The real, repacked RoboTwin episodes: as they are, in other layouts, and with faults."""

import json
from io import BytesIO
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import replay
from tests.helpers import call_replay, convention, first, first_episode, mentions
from tests.support import joint_faults as faults
from tests.support.aloha_recorder import write
from tests.support.joint_faults import ROBOTWIN, edited, without

POSE = "endpose/right_endpose"  # the arm that moves in episode 0
GRIPS_AT = 58


@pytest.fixture
def episode(data):
    return data / ROBOTWIN / "episode0.hdf5"


def test_the_episodes_reproduce_by_path_alone_and_on_the_urdf(data):
    with patch("PIL.Image.open", side_effect=AssertionError("an image was decoded")):
        report = replay.verify(data / "robotwin/adjust_bottle")
    on_urdf = replay.verify(data / "robotwin", env=data / "robots/robotwin/aloha-agilex")
    assert report.counts["reproduced"] == on_urdf.counts["reproduced"] == 2
    assert report.tolerances["eef_position_mm"] == 10
    for result, other in zip(report.episodes, on_urdf.episodes, strict=True):
        position = result.open_loop["eef_position_mm"]
        assert 4 < position.max <= 8
        assert result.open_loop["eef_rotation_deg"].max <= 1.5
        assert position.max == pytest.approx(other.open_loop["eef_position_mm"].max, abs=0.5)
        idle, moving = sorted(part.median for part in position.parts.values())
        assert idle < 0.05 < 1.5 < moving == position.median
        assert set(result.open_loop) == {"eef_position_mm", "eef_rotation_deg"}
        assert all(mentions(result.unchecked, word) for word in ("object", "gripper", "not move"))


@pytest.mark.parametrize("name", ["episode0.hdf5", "episode1.hdf5"])
@pytest.mark.parametrize("where", [faults.in_actions, faults.in_all_targets])
@pytest.mark.parametrize("fault", faults.ACTION_FAULTS)
@pytest.mark.sweep
def test_faults_in_the_actions_are_caught(data, name, where, fault):
    path = edited(data / ROBOTWIN / name, where(faults.ACTION_FAULTS[fault]))
    assert first(path).verdict == "mismatched"


@pytest.mark.parametrize("fault", ["late", "degrees", "joint 5 flipped"])
def test_open_loop_alone_catches_them_too(episode, fault):
    path = edited(episode, faults.in_all_targets(faults.ACTION_FAULTS[fault]))
    assert first(path, open_loop_only=True).verdict == "mismatched"


def in_poses(change):
    return lambda columns: columns.update(
        {name: change(values.copy()) for name, values in columns.items() if "_endpose" in name}
    )


def shifted(rows, by_m):
    def change(columns):
        columns[POSE][rows, :3] += by_m

    return change


def scaled(name, factor):
    return lambda columns: columns.update({name: columns[name] * factor})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (in_poses(lambda poses: poses[:, [0, 1, 2, 4, 5, 6, 3]]), "rotation is"),
        (in_poses(lambda poses: poses * [100, 100, 100, 1, 1, 1, 1]), "its joint targets put it"),
        (in_poses(lambda poses: poses * [1, 1, 1, 2, 2, 2, 2]), "has length 2"),
        (shifted(slice(None), (0.02, 0, 0)), "its joint targets put it"),
        (shifted(20, (0.02, 0, 0)), "step 20"),
        (shifted(slice(100, None), (0, 0, 0.03)), "from step 100 on"),
        (scaled("joint_action/right_arm", 1.001), "'joint_action/right_arm'"),
        (scaled("endpose/left_gripper", 0.045), "'endpose/left_gripper'"),
        (scaled("action", [1] * 13 + [-1]), "right's gripper"),
        (scaled("observation/head_camera/extrinsic_cv", [[1], [-1], [-1]]), "extrinsic_cv"),
        (scaled("observation/head_camera/cam2world_gl", [1, 1, 1, 1000]), "no rotation and"),
        (scaled("observation/head_camera/cam2world_gl", [1, 1, -1, 1]), "no rotation and"),
    ],
)
def test_faults_in_the_log_are_caught(episode, change, words):
    result = first(edited(episode, change))
    assert result.verdict == "mismatched"
    assert words in result.reason


def pulled_from(row, axis=0, sign=1):
    def change(columns):
        rows = np.clip(np.arange(len(columns[POSE])) - row, 0, 12)
        columns[POSE][:, axis] += sign * rows * 0.0025

    return change


def test_a_load_is_drift_after_the_grasp_and_a_fault_before_it(episode):
    after = first(edited(episode, pulled_from(GRIPS_AT + 4, axis=2, sign=-1)))
    assert after.verdict == "drifted" and mentions(after.warnings, "only a contact can explain")
    assert "not logged" in after.contact.between[1]
    assert first(edited(episode, pulled_from(10, axis=2, sign=-1))).verdict == "mismatched"


def test_no_obstacle_carries_the_tool_ahead_of_its_targets(episode):
    result = first(edited(episode, pulled_from(GRIPS_AT + 4)))
    assert result.verdict == "mismatched" and "no obstacle causes" in result.reason


def test_a_joint_that_turns_against_its_actions_within_tolerance_is_caught(episode):
    def roll_the_idle_wrist(columns):
        roll_rad = np.clip(np.arange(len(columns["action"])) - 20, 0, 6) * 0.0025
        pose = columns["endpose/left_endpose"]
        turns = Rotation.from_quat(np.roll(pose[:, 3:], -1, 1))
        turns *= Rotation.from_rotvec(np.outer(roll_rad, (1, 0, 0)))
        pose[:, 3:] = np.roll(turns.as_quat(), 1, 1)
        faults.in_all_targets(lambda vector: vector - np.outer(roll_rad, np.eye(14)[5]))(columns)

    result = first(edited(episode, roll_the_idle_wrist))
    assert result.open_loop["eef_rotation_deg"].max < 2
    assert "left_joint6 turns against them" in result.reason


def test_unevenly_spaced_rows_are_no_fault(episode):
    def thin(columns):
        rows = np.cumsum(np.resize([0, 1, 3, 0, 2, 1, 0, 0, 5, 1, 1], 200))
        rows = rows[rows < len(columns["action"])]
        columns.update({name: values[rows] for name, values in columns.items()})
        columns["action"] = faults.early(columns["joint_action/vector"])

    assert first(edited(episode, thin)).verdict == "reproduced"


def test_commands_alone_are_no_evidence(episode):
    result = first(edited(episode, lambda columns: without(columns, "_endpose")))
    assert result.verdict == "unverifiable"
    assert "no evidence" in result.reason


def as_stock(columns):
    without(columns, "pointcloud")
    del columns["action"]
    columns.update({n.replace("head", "front"): v for n, v in columns.items() if "head" in n})


def as_older(columns):
    as_stock(columns)
    parts = []
    for side in ("left", "right"):
        pose = columns.pop(f"endpose/{side}_endpose")
        turns = Rotation.from_quat(np.roll(pose[:, 3:], -1, 1))
        parts += [pose[:, :3] + turns.apply([0.12, 0, 0]), turns.as_euler("xyz")]
        parts.append(columns.pop(f"endpose/{side}_gripper"))
    columns["endpose"] = np.column_stack(parts)


def as_newest(columns):
    old = dict(columns)
    columns.clear()
    for side in ("left", "right"):
        for name, values in (
            ("arm_joint_states", old[f"joint_action/{side}_arm"]),
            ("ee_joint_states", old[f"joint_action/{side}_gripper"][:, None]),
            ("ee_poses", old[f"endpose/{side}_endpose"]),
        ):
            columns[f"state/{side}_{name}"] = values[:-1].copy()
            columns[f"action/{side}_{name}"] = values[1:].copy()
    columns["vision/cam_head/colors"] = old["observation/head_camera/rgb"][:-1]
    columns["vision/cam_head/extrinsics_matrix"] = old["observation/head_camera/cam2world_gl"][:-1]
    columns |= {"vision/cam_head/shape": [240, 320, 3], "additional_info/frequency": 15}
    columns["instructions"] = json.dumps(["Pick up the bottle"]).encode()


@pytest.mark.parametrize(
    ("layout", "camera"),
    [(as_stock, "front_camera"), (as_older, "head_camera"), (as_newest, "cam_head")],
)
@pytest.mark.sweep
def test_every_layout_gives_the_same_answer(episode, layout, camera):
    path = edited(episode, layout)
    result, original = first(path), first(episode)
    assert result.verdict == "reproduced"
    assert result.open_loop["eef_rotation_deg"].max == pytest.approx(
        original.open_loop["eef_rotation_deg"].max, abs=1e-3
    )
    np.testing.assert_array_equal(
        first_episode(path).image(camera, 9), first_episode(episode).image("head_camera", 9)
    )
    assert "of right" in call_replay("inspect", path).stdout

    def late_and_laid_out(columns):
        faults.in_all_targets(faults.late)(columns)
        layout(columns)

    assert first(edited(episode, late_and_laid_out)).verdict == "mismatched"


def test_the_newest_layouts_stride_and_next_poses_are_read(episode):
    def change(columns):
        as_newest(columns)
        columns["additional_info/frequency"] = 10
        columns["action/right_ee_poses"][30, 0] += 0.001

    path = edited(episode, change)
    assert first_episode(path).setup.rate_hz == pytest.approx(25)
    assert "step 31, 'action/right_ee_poses'" in first(path).reason


def test_jpegs_are_decoded_in_true_colour(episode):
    red = np.full((24, 32, 3), (200, 30, 30), np.uint8)
    marked = BytesIO()
    Image.fromarray(red).save(marked, "JPEG", comment=b"XPL-RGB1")
    frames = [cv2.imencode(".jpg", red)[1].tobytes(), marked.getvalue(), b"\xff\xd8\xff broken"]

    def change(columns):
        columns["observation/head_camera/rgb"] = np.array(frames, "S5000")
        columns["observation/head_camera/depth"] = np.zeros((3, 24, 32))

    read = first_episode(edited(episode, change))
    assert read.cameras == ["head_camera"]
    for row in (0, 1):
        assert np.abs(read.image("head_camera", row).astype(int) - red).max() < 4
    for row in (2, 3):
        with pytest.raises(replay.ReplayError, match=f"row {row}"):
            read.image("head_camera", row)


@pytest.mark.slow
def test_a_tree_is_read_in_natural_order_and_damage_costs_one_episode(episode):
    columns = faults.read(episode)
    without(columns, "rgb")
    for name in ("b/data/episode10", "b/data/episode2", "a/data/episode0"):
        Path(f"tree/{name}").parent.mkdir(parents=True, exist_ok=True)
        write(f"tree/{name}.hdf5", columns)
    write("tree/b/data/episode3.hdf5", columns | {POSE: columns[POSE][:-5]})
    write("tree/b/data/episode4.hdf5", columns | {POSE: columns[POSE] * np.nan})
    write("tree/b/data/episode5.hdf5", {name: values[:0] for name, values in columns.items()})
    write("tree/b/data/episode6.hdf5", columns | {POSE: columns[POSE][:, :6]})
    report = replay.verify("tree", jobs=2)
    assert [(result.id, result.verdict) for result in report.episodes] == [
        ("a/data/episode0", "reproduced"),
        ("b/data/episode2", "reproduced"),
        ("b/data/episode3", "unreadable"),
        ("b/data/episode4", "unreadable"),
        ("b/data/episode5", "unverifiable"),
        ("b/data/episode6", "unreadable"),
        ("b/data/episode10", "reproduced"),
    ]
    assert not any(result.internal_error for result in report.episodes)
    assert [e.id for e in replay.read_episodes("tree", episodes="episode10")] == [
        "b/data/episode10"
    ]


def test_a_users_tolerance_wins_and_a_key_that_cannot_apply_is_refused(episode):
    result = first(episode, config=convention("[tolerances]\neef_position_mm = 5"))
    assert (result.verdict, result.tolerances["eef_position_mm"]) == ("drifted", 5)
    assert "controller" in first(episode, config=convention("[controller]\nkp = 10")).reason


def test_the_wrapper_steps_the_same_replay(episode):
    read = first_episode(episode)
    with replay.ReplayWrapper(replay.make_env(read), read) as wrapper:
        wrapper.reset()
        errors = [wrapper.step()[4]["error"].get("eef_position_mm", 0) for _ in read.actions]
        assert wrapper.render().std() > 10
    assert max(errors) == pytest.approx(first(episode).open_loop["eef_position_mm"].max)


def test_an_idle_arm_is_no_evidence_for_the_one_that_moves(episode):
    result = first(edited(episode, lambda columns: columns.pop(POSE)))
    assert result.verdict == "unverifiable"
    assert "measurement of right" in result.reason


def test_chunked_actions_and_one_intrinsic_matrix_are_read(episode):
    def chunked(second):
        return lambda c: c.update(action=np.stack([c["action"], second(c["action"])], 1))

    assert first(edited(episode, chunked(faults.early))).verdict == "reproduced"
    assert "28 wide" in first(edited(episode, chunked(np.copy))).reason
    once = edited(episode, lambda c: c.update({"observation/head_camera/intrinsic_cv": np.eye(3)}))
    assert first(once).verdict == "reproduced"


@pytest.mark.parametrize("name", ["episode0.hdf5", "episode1.hdf5"])
def test_lateness_that_begins_after_the_grasp_is_caught(data, name):
    late_from = faults.in_all_targets(lambda v: np.vstack([v[:72], faults.late(v)[72:]]))
    assert first(edited(data / ROBOTWIN / name, late_from)).verdict == "mismatched"


@pytest.mark.slow
def test_lateness_is_caught_in_slow_motion(episode):
    def slowed(late_rows):
        def change(columns):
            rows = np.arange(0, 36, 1 / 40)
            for name in list(columns):
                values = columns.pop(name)
                if name.startswith(("joint_action", "endpose")):
                    flat = values.reshape(len(values), -1).T
                    columns[name] = np.array([np.interp(rows, range(len(v)), v) for v in flat]).T
            faults.in_all_targets(lambda v: v[np.maximum(np.arange(len(v)) - late_rows, 0)])(
                columns
            )

        return first(edited(episode, change)).verdict

    assert (slowed(0), slowed(14)) == ("reproduced", "mismatched")
