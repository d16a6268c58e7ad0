"""Convention files of version 1 load, and mean what they meant to the release."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import replay
from tests.integration.release import arm_recorder
from tests.integration.release.arm_recorder import HOME, rotation_of
from tests.integration.release.support import (
    CAMERA,
    CONVENTIONS,
    ENVS,
    JOINTS,
    OBJECT,
    TOOL,
    assert_exact,
    only_result,
    read_demo,
    write_demo,
    write_hdf5,
)

EULER = [f"euler_angles_{''.join(order)}" for order in permutations("rpy")]
COMMON_ENCODINGS = ["wxyz", "xyzw", "axis_angle", "matrix", *EULER]
TOLERANCES = {
    "eef_position_mm": 1,
    "eef_rotation_deg": 3,
    "joint_rad": 0.03,
    "gripper_mm": 4,
    "object_position_mm": 6,
    "object_rotation_deg": 7,
    "object_joint_mm": 8,
    "object_joint_deg": 9,
    "lift_mm": 10,
    "base_speed_mm_s": 11,
    "base_turn_deg_s": 12,
}
TURN = Rotation.from_rotvec([10, 20, 30], degrees=True)
as_turn = Rotation.from_rotvec


def convention(text):
    Path("convention.toml").write_text(f"version = 1\n{text}")
    return "convention.toml"


def encoded(turns, encoding):
    if encoding.startswith("euler"):
        axes = encoding.split("_")[2].translate(str.maketrans("rpy", "xyz"))
        return turns.as_euler(axes.upper() if encoding.endswith("moving") else axes)
    matrices = turns.as_matrix()
    return {
        "wxyz": np.roll(turns.as_quat(), 1, axis=1),
        "xyzw": turns.as_quat(),
        "axis_angle": turns.as_rotvec(),
        "matrix": matrices.reshape(-1, 9),
        "rotation_6d": matrices[:, :2].reshape(-1, 6),
        "rotation_6d_rows": matrices[:, :2].reshape(-1, 6),
        "rotation_6d_columns": np.hstack([matrices[:, :, 0], matrices[:, :, 1]]),
    }[encoding]


def pose_as(poses, encoding):
    return np.hstack([poses[:, :3], encoded(rotation_of(poses), encoding)])


def camera_to_world_gl(poses):
    matrices = np.tile(np.eye(4), (len(poses), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = rotation_of(poses).as_matrix(), poses[:, :3]
    return matrices


def world_to_camera_cv(poses):
    return np.linalg.inv(camera_to_world_gl(poses) @ np.diag([1, -1, -1, 1]))[:, :3]


def frames(rows):
    """Return frames whose grey level is their row."""
    return np.ones((rows, 32, 32, 3), np.uint8) * np.arange(rows, dtype=np.uint8).reshape(
        -1, 1, 1, 1
    )


@pytest.fixture(scope="module")
def log():
    return arm_recorder.record(arm_recorder.targets())


def test_packed_columns():
    log = arm_recorder.record(arm_recorder.targets(), physics_steps=8, stiffness=1.5)
    is_last = np.arange(40) == 39
    columns = {
        "target_rad": log["action"][:, :6],
        "target_opening": log["action"][:, 6:],
        "state": log["state"],
        "speed": log["speed"],
        "objects_xyzw": np.hstack([pose_as(o, "xyzw") for o in np.hsplit(log["objects"], 2)]),
        "grasp_rpy": pose_as(log["grasp"], "euler_angles_rpy"),
        "arm_camera/to_world": camera_to_world_gl(log["camera"]),
        "arm_camera/lens": np.tile(np.eye(3), (40, 1, 1)),
        "frames/top": frames(40),
        "solved": np.zeros(40, bool),
        "is_last": is_last,
    }
    config = CONVENTIONS / "packed.toml"
    path = write_hdf5("run.hdf5", columns, physics_steps=8, simulated=True)
    result = only_result(replay.verify(path, config=config))
    assert_exact(result, (*TOOL, *CAMERA, *OBJECT, *JOINTS))
    assert (result.steps, result.success.logged) == (39, False)
    (episode,) = replay.read_episodes(path, config=config)
    np.testing.assert_array_equal(episode.actions, log["action"][:-1])
    assert episode.cameras == ["top"]
    assert (episode.image("top", 7) == 7).all()

    columns["target_rad"] = columns["target_rad"] + 0.1
    for is_simulated, verdict in ((True, "mismatched"), (False, "unverifiable")):
        path = write_hdf5(f"{verdict}.hdf5", columns, physics_steps=8, simulated=is_simulated)
        assert only_result(replay.verify(path, config=config)).verdict == verdict


def test_parts_of_columns():
    log = arm_recorder.record(arm_recorder.targets(), physics_steps=20)
    columns = {
        "step_deg": np.degrees(log["action"] - log["state"])[:, :6],
        "target_opening": log["action"][:, 6:],
        "state": log["state"],
        "speed": log["speed"],
        "arm_mm": 1000 * log["tool"][:, :3],
        "tool_6d": encoded(rotation_of(log["tool"]), "rotation_6d_columns"),
        "arm_camera/from_world": world_to_camera_cv(log["camera"]),
        "frames/top": frames(40),
        "solved": np.zeros(40),
    }
    path, config = write_hdf5("run.hdf5", columns), CONVENTIONS / "parts.toml"
    assert_exact(only_result(replay.verify(path, config=config)), (*TOOL, *CAMERA, *JOINTS))
    (episode,) = replay.read_episodes(path, config=config)
    np.testing.assert_allclose(episode.actions, log["action"], atol=1e-12)
    assert episode.cameras == ["overhead"]
    start, _ = replay.make_env(episode).reset()
    assert start["cube_position_m"] == pytest.approx([0.25, 0.45, 0.02])
    assert start["cube_rotation_wxyz"] == pytest.approx([0.6, 0, 0, 0.8])


def test_logged_targets_as_actions(log):
    columns = {
        "last_target": np.vstack([HOME, log["action"][:-2]]),
        "tool_ypr": pose_as(log["tool"][:-1], "euler_angles_ypr_moving"),
        "next_tool": log["tool"][1:],
        "arm_camera/from_world": world_to_camera_cv(log["camera"][:-1]),
    }
    path, config = write_hdf5("run.hdf5", columns), CONVENTIONS / "targets.toml"
    assert_exact(only_result(replay.verify(path, config=config)), (*TOOL, *CAMERA))
    (episode,) = replay.read_episodes(path, config=config)
    np.testing.assert_array_equal(episode.actions, log["action"][:-2])


def test_poses_that_drive_the_arm(log):
    columns = {name: log[name] for name in ("state", "tool", "target_tool")} | {
        "target_rad": log["action"][:, :6],
        "target_opening": log["action"][:, 6:],
        "last_target": np.vstack([HOME, log["action"][:-1]]),
    }
    path = write_hdf5("run.hdf5", columns)
    result = only_result(replay.verify(path, config=CONVENTIONS / "poses.toml"))
    assert_exact(result, TOOL, within=0.01)
    assert "joint_rad" not in result.open_loop


@pytest.mark.parametrize("encoding", [*COMMON_ENCODINGS, "rotation_6d"])
def test_the_encoding_of_an_observation(log, encoding):
    columns = {"action": log["action"], "observations/qpos": log["state"]}
    path = write_hdf5("run.hdf5", columns | {"tool": pose_as(log["tool"], encoding)})
    config = convention(
        '[poses]\nrotation_6d = "rows"\neuler_axes = "fixed"\n'
        f'[observations]\ntool = {{ kind = "pose", of = "arm_eef", encoding = "{encoding}" }}'
    )
    (episode,) = replay.read_episodes(path, config=config, env=ENVS / "arm")
    logged = replay.ReplayWrapper(replay.make_env(episode), episode)
    logged.reset()
    info = [logged.step()[4] for _ in range(10)][-1]
    assert abs(info["logged"]["arm_eef_rotation_wxyz"] @ log["tool"][10, 3:]) == pytest.approx(1)


def test_a_robosuite_recording_that_states_nothing(stock):
    controller = {
        "input_ref_frame": "world",
        "input_min": -0.8,
        "input_max": 0.8,
        "output_min": [-0.04] * 3 + [-0.3] * 3,
        "output_max": [0.04] * 3 + [0.3] * 3,
        "kp": 220,
        "damping_ratio": 0.8,
        "uncouple_pos_ori": False,
    }
    own, model = read_demo(stock("Lift", controller, steps=9, control_freq=25))
    packed = own["obs/object"]
    hand = Rotation.from_quat(own["obs/robot0_eef_quat"])
    seen = {
        "hand_mm": 1000 * own["obs/robot0_eef_pos"],
        "hand": encoded(hand, "wxyz"),
        "site": own["obs/robot0_eef_quat_site"],
        "angles": np.hstack([own["obs/robot0_joint_pos_sin"], own["obs/robot0_joint_pos_cos"]]),
        "speeds": own["obs/robot0_joint_vel"],
        "fingers": own["obs/robot0_gripper_qpos"],
        "from_cube": own["obs/robot0_eef_pos"] - packed[:, :3],
        "cube_in_hand": hand.inv().apply(packed[:, :3] - own["obs/robot0_eef_pos"]),
        "things": packed[:, [0, 1, 2, 6, 3, 4, 5, 7, 8, 9]],
    }
    columns = {"command": own["actions"], "simulator": own["states"], "score": np.ones(9)}
    columns |= {f"seen/{name}": values for name, values in seen.items()}
    columns = {name: values[:-1] for name, values in columns.items()}
    columns |= {f"seen_next/{name}": values[1:] for name, values in seen.items()}

    def verified(**changes):
        path = write_demo("run.hdf5", columns | changes, model_file=model)
        return only_result(replay.verify(path, config=CONVENTIONS / "robosuite.toml"))

    result = verified()
    assert_exact(result, (*TOOL, *OBJECT, *JOINTS, "derived_position_mm"), within=0.01)
    assert result.success.logged is True
    assert {key: result.tolerances[key] for key in TOLERANCES} == TOLERANCES
    # A column that is not understood would pass as well, so each has to be able to fail.
    for name in ("simulator", "seen_next/hand_mm", *(f"seen/{name}" for name in seen)):
        stale = np.tile(columns[name][0], (8, 1))
        assert verified(**{name: stale}).verdict == "mismatched", name


@pytest.mark.slow
def test_absolute_robosuite_actions(stock):
    own, model = read_demo(stock("Lift", {"input_type": "absolute"}, steps=9))
    path = write_demo("run.hdf5", own, model_file=model)
    config = convention('[controller]\ninput_type = "absolute"\ninput_ref_frame = "base"')
    assert_exact(only_result(replay.verify(path, config=config)), (*TOOL, *JOINTS), within=0.01)


@pytest.mark.parametrize(
    "text",
    [
        *(f'recorder.robosuite = "{release}"' for release in ("1.2", "1.3", "1.4", "1.4.1")),
        "recorder.robosuite = 1.4",
        'recorder.robots = "Sawyer"',
        'poses.frame = "lift"',
        "controller = { kp = [1, 2], damping_ratio = [1, 2], input_max = [1], output_max = 1 }",
    ],
)
def test_the_remaining_values_load(text):
    """A convention that loads leads to a verdict on the episode, and any other to an error."""
    path = write_hdf5("run.hdf5", {"action": np.zeros((3, 1))})
    assert len(replay.verify(path, config=convention(text)).episodes) == 1
    with pytest.raises(replay.ReplayError):
        replay.verify(path, config=convention(f"x{text}"))


# What `corrections.toml` makes of an action's first three columns, given the state's.
CORRECTED = {
    "not_listed": lambda own, state: own,
    "skip_start": lambda own, state: own[3:],
    "shift_earlier": lambda own, state: own[2:],
    "shift_later": lambda own, state: own[:-1],
    "rescale": lambda own, state: own * (2, -1, 0.5) + 0.25,
    "reencode": lambda own, state: as_turn(own).inv().as_euler("xyz"),
    "turn_vector": lambda own, state: TURN.apply(own),
    "turn_about_world": lambda own, state: (TURN * as_turn(own)).as_rotvec(),
    "turn_about_own": lambda own, state: (as_turn(own) * TURN).as_rotvec(),
    "move_along": lambda own, state: own + as_turn(state).apply([0.1, 0.2, 0.3]),
    "add_state": lambda own, state: own + state,
    "add_rotation": lambda own, state: (as_turn(own) * as_turn(state)).as_rotvec(),
    "subtract_state": lambda own, state: own - state,
    "subtract_rotation": lambda own, state: (as_turn(own) * as_turn(state).inv()).as_rotvec(),
    "add_first_state": lambda own, state: own + state[0],
    "accumulate": lambda own, state: own.cumsum(axis=0),
    "in_order": lambda own, state: (own * (2, -1, 0.5) + 0.25).cumsum(axis=0),
}


def corrected_actions(path, config):
    (episode,) = replay.read_episodes(path, config=config, env=ENVS / "arm")
    return episode.actions


@pytest.mark.parametrize("name", CORRECTED)
def test_a_correction(log, name):
    path = arm_recorder.write(f"{name}.hdf5", log)
    expected = CORRECTED[name](log["action"][:, :3], log["state"][:, :3])
    actions = corrected_actions(path, CONVENTIONS / "corrections.toml")
    np.testing.assert_allclose(actions[:, :3], expected, atol=1e-5)


def test_a_correction_that_reorders(log):
    path = arm_recorder.write("reorder.hdf5", log)
    actions = corrected_actions(path, CONVENTIONS / "corrections.toml")
    np.testing.assert_array_equal(actions, log["action"][:, [1, 5, 2, 3, 4, 0, 6]])


@pytest.mark.parametrize(
    "encoding",
    [*COMMON_ENCODINGS, "rotation_6d_rows", "rotation_6d_columns", *(f"{e}_moving" for e in EULER)],
)
def test_the_encoding_of_a_correction(log, encoding):
    stored = encoded(as_turn(log["action"][:, :3]), encoding)
    path = arm_recorder.write("run.hdf5", log, action=np.hstack([stored, log["action"][:, 3:]]))
    config = convention(
        f'[[corrections]]\ndo = "reencode"\ncolumns = ["action[0:{stored.shape[1]}]"]\n'
        f'stored_as = "{encoding}"\nto = "axis_angle"'
    )
    np.testing.assert_allclose(corrected_actions(path, config), log["action"], atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "corrected"),
    [
        ("from_tool_axes", lambda own, position_m, turn: turn.apply(own)),
        ("subtract_tool_position", lambda own, position_m, turn: own - position_m),
        ("subtract_tool_rotation", lambda own, _, turn: (as_turn(own) * turn.inv()).as_rotvec()),
    ],
)
@pytest.mark.parametrize("is_observed", [False, True])
def test_a_correction_that_counts_from_the_tool(log, kind, corrected, is_observed):
    """The observed pose is another one than the joints give, so that the two can be told apart."""
    columns = {"action": log["action"], "observations/qpos": log["state"]}
    path = write_hdf5("run.hdf5", columns | {"tool": log["target_tool"]})
    config = convention(
        '[observations]\ntool = { kind = "pose", of = "arm_eef" }\n'
        f'[[corrections]]\ndo = "{kind}"\ncolumns = ["action[0:3]"]\ntool = "arm_eef"\n'
        f"unit = 0.5\nobserved = {str(is_observed).lower()}"
    )
    tool = log["target_tool" if is_observed else "tool"]
    expected = corrected(log["action"][:, :3], tool[:, :3], rotation_of(tool)) / 0.5
    np.testing.assert_allclose(corrected_actions(path, config)[:, :3], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        ('"all"', ["reproduced", "mismatched"]),
        ('"mismatched"', ["reproduced", "reproduced"]),
        ('["sound"]', ["mismatched", "mismatched"]),
    ],
)
def test_the_episodes_of_a_correction(log, episodes, expected):
    arm_recorder.write("runs/doubled.hdf5", log, action=log["action"] * (2, 1, 1, 1, 1, 1, 1))
    arm_recorder.write("runs/sound.hdf5", log)
    config = convention(
        f'[[corrections]]\ndo = "rescale"\ncolumns = ["action[0:1]"]\nscale = 0.5\n'
        f"episodes = {episodes}"
    )
    report = replay.verify("runs", config=config, env=ENVS / "arm")
    assert [result.verdict for result in report.episodes] == expected


def test_a_file_that_diagnose_wrote(log):
    path = arm_recorder.write_faulty("run.hdf5", log)
    assert replay.verify(path, env=ENVS / "arm").exit_code == 1
    report = replay.verify(path, config=CONVENTIONS / "written-by-diagnose.toml")
    assert_exact(only_result(report), (*TOOL, *OBJECT, *JOINTS))


def test_a_file_that_inspect_wrote_of_joint_targets(log):
    path = arm_recorder.write("run.hdf5", log)
    report = replay.verify(path, config=CONVENTIONS / "written-by-inspect-arm.toml")
    assert_exact(only_result(report), (*TOOL, *OBJECT, *JOINTS))


@pytest.mark.slow
def test_a_file_that_inspect_wrote_of_robosuite(stock):
    report = replay.verify(stock(), config=CONVENTIONS / "written-by-inspect-robosuite.toml")
    assert_exact(only_result(report), (*TOOL, *OBJECT, *JOINTS, "derived_position_mm"), within=0.1)
