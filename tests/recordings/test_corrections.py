"""The `[[corrections]]` of a convention file, applied to real recordings."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import replay
from replay.conventions.presets import load_convention
from replay.conventions.writing import write_pinned_convention
from tests.helpers import convention, corrections_file, first, first_episode, mentions
from tests.support.aloha_recorder import CUBE
from tests.support.faults import copy_hdf5, first_rows, late
from tests.support.joint_faults import edited

LIFT = "robosuite/lift-ph.hdf5"


def test_actions_that_were_taken_from_the_tool(data):
    with h5py.File(data / LIFT) as file:
        true = file["data/demo_0/actions"][()]

    def change(columns):
        actions, hand = columns["actions"], Rotation.from_quat(columns["obs/robot0_eef_quat"])
        moves = columns["obs/robot0_eef_pos"] + 0.05 * actions[:, :3]
        turns = (Rotation.from_rotvec(0.5 * actions[:, 3:6]) * hand).as_rotvec()
        columns["actions"] = np.hstack([moves, turns, actions[:, 6:]])
        columns["own"] = np.hstack([hand.inv().apply(actions[:, :3]), actions[:, 3:]])

    file, tool = copy_hdf5(data / LIFT, "a.hdf5", change), 'tool = "robot0_eef"'
    config = corrections_file(
        f'do = "subtract_tool_position", columns = ["actions[0:3]"], {tool}, unit = 0.05',
        f'do = "subtract_tool_rotation", columns = ["actions[3:6]"], {tool}, unit = 0.5',
    )
    assert_allclose(first_episode(file, config=config).actions, true, atol=1e-5)
    text = 'columns.actions = "own"\n[[corrections]]\ndo = "from_tool_axes"\ncolumns = "own[0:3]"\n'
    assert_allclose(first_episode(file, config=convention(text + tool)).actions, true, atol=1e-5)
    mistyped = convention(text + 'tool = "robot0_ee"')
    assert "Did you mean 'robot0_eef'" in first(file, config=mistyped).reason


@pytest.mark.parametrize(
    ("episodes", "sound"),
    [
        ('"all"', [False, True]),
        ('"mismatched"', [True, True]),
        ('["demo_1"]', [True, True]),
        ('["demo_0", "demo_7"]', [False, False]),
    ],
)
def test_the_episodes_that_a_correction_is_for(data, episodes, sound):
    def second_is_late(columns):
        return len(columns["actions"]) == 58 and late(columns)

    file = copy_hdf5(data / LIFT, "a.hdf5", second_is_late, first_rows(20))
    config = corrections_file(
        f'do = "shift", columns = ["actions"], steps = 1, episodes = {episodes}'
    )
    results = replay.verify(file, config=config).episodes
    assert [own.is_sound for own in results] == sound
    is_corrected = [mentions(own.assumed, "the convention corrects actions") for own in results]
    assert is_corrected == [not sound[0], sound[1]]


def test_an_id_with_its_file_tells_two_files_apart(data):
    Path("set").mkdir()
    for name in "ab":
        copy_hdf5(data / LIFT, f"set/{name}.hdf5", episodes=["demo_0"])
    config = corrections_file('do = "skip_start", rows = 9, episodes = ["b.hdf5/demo_0"]')
    assert [len(own.actions) for own in replay.read_episodes("set", config=config)] == [59, 50]


@pytest.mark.parametrize(
    ("correction", "reason"),
    [
        ('do = "accumulate", columns = ["action"]', "no column 'action'. Did you mean 'actions'"),
        ('do = "accumulate", columns = ["actions[5:9]"]', "'actions' is 7 wide"),
        ('do = "rescale", columns = ["actions"], scale = [1, 2]', "needs 2 numbers a row"),
        ('do = "turn", columns = ["actions"], by_deg = [0, 0, 9]', "needs 3 numbers a row"),
        ('do = "skip_start", rows = 70', "nothing to compare"),
    ],
)
def test_a_correction_that_does_not_fit_is_neither_a_pass_nor_a_mismatch(data, correction, reason):
    result = first(data / LIFT, config=corrections_file(correction))
    assert result.verdict in ("unverifiable", "unreadable") and reason in result.reason


def test_a_dataset_that_is_named_after_its_robot_is_no_environment(data):
    for name in ("aloha", "out/aloha"):
        Path(name).mkdir(parents=True)
    edited(data / CUBE / "episode_0.hdf5", first_rows(30), "aloha/episode_0.hdf5")
    changes = load_convention(None).with_recorder(env="aloha")
    write_pinned_convention(changes, Path("out/c.toml"), {}, [])
    assert first("aloha", config="out/c.toml").is_sound
    assert not first("aloha", config=convention("servo.stiffness = 0.3")).is_sound
