"""The demo's mobile robot, whose columns a modality.json describes."""

import gymnasium
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.helpers import convention, first, first_episode, mentions
from tests.support.lerobot_files import edited
from tests.support.wide_layout import (
    LIFT,
    POSITIONS,
    ROTATIONS,
    TWIST,
    in_action,
    in_both,
    in_state,
    swap_poses,
    transpose,
)


def negate_twist(rows):
    rows[:, TWIST] *= -1


def offset_lift(rows):
    rows[:, LIFT] += 0.03


@pytest.mark.parametrize("where", [in_action, in_state, in_both])
@pytest.mark.parametrize("fault", [negate_twist, offset_lift, transpose, swap_poses])
@pytest.mark.sweep
def test_faults_of_the_mobile_robot_are_caught(mobile, where, fault):
    assert first(edited(mobile, where(fault))).verdict == "mismatched"


def test_the_base_drives_along_its_own_axes():
    env = gymnasium.make("replay/MobileBimanual-v0")
    action = np.r_[np.tile([0, 0, 0, -1.5, 0, 0, 0, 1], 2), 0.3, 0, 0.5, 0.2]
    env.reset(seed=0)
    path = np.array([env.step(action)[0]["qpos"][:4] for _ in range(200)])[40:]
    centres = path[:, 0] + 1j * path[:, 1] + 0.3 / 0.5 * 1j * np.exp(1j * path[:, 2])
    assert np.abs(centres - centres.mean()).max() < 1e-3
    np.testing.assert_allclose(np.diff(path[:, 2]), 0.5 / 20, rtol=1e-3)
    assert path[-1, 3] == pytest.approx(0.2, abs=1e-3)


def seen_from(frame, source):
    """The demo's world poses in the base's or the lift's frame."""

    def change(state, action):
        env = gymnasium.make("replay/MobileBimanual-v0").unwrapped
        simulator, commands = env._simulator, first_episode(source).actions
        simulator.reset(
            simulator.qpos_at(commands[:1])[0], np.zeros(simulator.data.qvel.shape), commands[0]
        )
        path = simulator.play(commands).qpos[:, :3]
        for rows, base in ((state, path[:-1]), (action, path[1:])):
            back = Rotation.from_euler("z", -base[:, 2:])
            for position, rotation in zip(POSITIONS, ROTATIONS, strict=True):
                rows[:, position] = back.apply(rows[:, position] - base * (1, 1, 0))
                rows[:, rotation] = np.hstack(
                    [back.apply(c) for c in np.split(rows[:, rotation], 2, 1)]
                )
                rows[:, position.stop - 1] -= (frame == "lift") * (0.8 + rows[:, LIFT])

    return change


@pytest.mark.parametrize("frame", ["base", "lift"])
@pytest.mark.sweep
def test_the_poses_frame_is_found_or_stated(mobile, frame):
    path = edited(mobile, seen_from(frame, mobile))
    result = first(path)
    assert result.verdict == "reproduced"
    assert mentions(result.assumed, f"in the {frame} frame")
    for stated in ("world", "base", "lift"):
        verdict = first(path, config=convention(f'[poses]\nframe = "{stated}"')).verdict
        assert verdict == ("reproduced" if stated == frame else "mismatched")


@pytest.mark.slow
def test_a_convention_can_drive_the_arms_by_their_poses(mobile):
    by_poses = convention("[poses]\ndrive_arms = true")

    def spoil_joints(rows):
        rows[:, :7] = rows[:, 29:36] = 0.1

    def spoil_poses(rows):
        rows[:, 9] += np.linspace(0, 0.08, len(rows))

    path = edited(mobile, in_action(spoil_joints))
    assert first(path).verdict == "mismatched"
    result = first(path, config=by_poses)
    assert result.verdict == "reproduced"
    assert mentions(result.assumed, "inverse kinematics")
    path = edited(mobile, in_action(spoil_poses))
    assert "The actions contradict themselves" in first(path).reason
    assert first(path, config=by_poses).verdict == "mismatched"


@pytest.mark.slow
def test_without_its_model_the_mobile_robot_is_fitted(mobile):
    result = first(edited(mobile, lambda state, action: None, robot_type="secret"))
    assert (result.verdict, result.simulator) == ("reproduced", "kinematic")
    for fault in (negate_twist, offset_lift):
        assert first(edited(mobile, in_action(fault), robot_type="secret")).verdict == "mismatched"


@pytest.mark.slow
def test_slots_of_zeros_on_one_side_are_unused(mobile):
    def no_joints(rows):
        rows[:, :7] = rows[:, 29:36] = 0

    no_pose = in_action(lambda rows: rows[:, 7:16].fill(0))
    for change in (in_action(no_joints), no_pose, in_state(lambda rows: rows[:, TWIST].fill(0))):
        result = first(edited(mobile, change))
        assert (result.verdict, mentions(result.unchecked, "all zeros")) == ("reproduced", True)


def test_an_unknown_arm_whose_pose_moves_without_its_joints_is_not_passed(mobile):
    frozen = in_both(lambda rows: rows[:, 29:36].fill(0.3))
    assert first(edited(mobile, frozen, robot_type="secret")).verdict == "unverifiable"
