"""Faults that are planted in recordings by stock robosuite are caught."""

import numpy as np
import pytest

from tests.helpers import TWO_PANDAS
from tests.support.faults import THROUGHOUT, add, first_rows, object_moved, row_removed, without
from tests.support.planted import planted

# For each recording: its options, and where the object's position starts in qpos.
STOCK = {
    "lift": ({}, 9),
    "can": ({"task": "PickPlaceCan"}, 30),
    "square": ({"task": "NutAssemblySquare"}, 9),
    "two arms": ({"task": "TwoArmLift", "robots": TWO_PANDAS}, 18),
    "absolute": ({"controller": {"input_type": "absolute"}}, 9),
    "Sawyer, whose base always rubs": ({"robots": ["Sawyer"]}, 9),
    "UR5e": ({"robots": ["UR5e"]}, 12),
    "Jaco": ({"robots": ["Jaco"]}, 13),
}


@pytest.fixture(params=STOCK)
def recording(request, stock):
    options, object_qpos = STOCK[request.param]
    return stock(**options), 47, object_qpos  # row 47 is during the carry


@pytest.mark.sweep
def test_the_copy_alone_is_sound(recording):
    assert planted(recording[0]).verdict in ("reproduced", "drifted")


@pytest.mark.parametrize("fault", THROUGHOUT)
@pytest.mark.sweep
def test_faults_throughout(recording, fault):
    assert planted(recording[0], THROUGHOUT[fault]).verdict == "mismatched"


@pytest.mark.sweep
def test_a_removed_row(recording):
    source, row, _ = recording
    episode = planted(source, row_removed(row))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", row)


@pytest.mark.sweep
def test_a_moved_object(recording):
    source, row, object_qpos = recording
    episode = planted(source, object_moved(row, object_qpos))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", row)


def test_an_object_moved_for_one_row_of_a_grasp(stock):
    episode = planted(stock(), object_moved(50, 9, rows=1))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", 50)
    assert episode.contact.between == ("robot0's gripper", "cube")


def test_a_wrong_first_action_is_not_absorbed_by_the_fit(stock):
    episode = planted(stock(), add("actions", -0.3, rows=0))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", 1)


def test_a_wrong_scale_only_while_carrying(stock):
    def fault(columns):
        columns["actions"][42:62, :3] *= 0.95

    assert planted(stock(), fault).verdict == "mismatched"


def test_an_object_that_creeps_untouched(stock):
    creep = add("states", 0.0008 * np.arange(15), rows=slice(5, 20), axis=10)
    episode = planted(stock(), first_rows(20), without("obs"), creep)
    assert episode.verdict == "mismatched"
    assert "no contact or limit" in episode.reason


def test_a_door_that_jumps(stock):
    episode = planted(stock("Door"), without("obs"), add("states", 0.3, axis=10))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", 20)
    assert "Door_hinge" in episode.reason


@pytest.mark.slow
def test_a_fault_in_the_second_arm_alone(stock):
    episode = planted(stock("TwoArmLift", robots=TWO_PANDAS), add("actions", 0.02, slice(None), 10))
    assert episode.verdict == "mismatched"
    assert "robot1" in episode.reason


def test_loose_sampling_does_not_excuse_a_wrong_observation(stock):
    episode = planted(stock(control_freq=30), add("obs/cube_pos", 0.02))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", 20)


def test_a_stale_relative_pose_is_still_checked(stock):
    episode = planted(stock("PickPlaceCan"), add("obs/Can_to_robot0_eef_pos", 0.003))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", 20)


@pytest.mark.parametrize("fault", THROUGHOUT)
@pytest.mark.slow
def test_faults_through_stock_robosuite(stock, fault):
    source = stock(steps=20, controller={"kind": "JOINT_POSITION"})
    episode = planted(source, THROUGHOUT[fault])
    assert (episode.verdict, episode.simulator) == ("mismatched", "robosuite")


@pytest.fixture
def lunge(tmp_path, monkeypatch):
    """Return a recording in which a stiff, creeping arm lunges by 21 cm at step 16."""
    from tests.support import recorder

    def action(env, phase, phases):
        values = np.r_[0.005 * np.sin(phases[:3] + 6 * phase), np.zeros(4)]
        values[1] += {15: 1, 16: -0.4}.get(round(30 * phase), 0)
        return values

    monkeypatch.setattr(recorder, "choose_action", action)
    reach = np.r_[[0.3] * 3, [0.5] * 3]
    controller = recorder.controller_config(
        kp=1500, output_max=reach.tolist(), output_min=(-reach).tolist()
    )
    options = {"steps": 30, "control_freq": 5, "controller_configs": controller}
    return recorder.record(tmp_path / "lunge.hdf5", "Lift", **options)


def test_a_jump_is_a_fault_only_if_the_physics_does_not_make_it(lunge):
    assert planted(lunge).verdict == "reproduced"
    assert planted(lunge, open_loop_only=True).verdict == "reproduced"

    unasked = planted(lunge, add("actions", -1, rows=15, axis=1))
    assert (unasked.verdict, unasked.first_divergence) == ("mismatched", 16)
    assert "jumps by" in unasked.reason
