"""ALOHA episodes that gym-aloha's own environment records."""

import copy

import cv2
import gymnasium
import h5py
import numpy as np
import pytest

import replay
from replay.demo.handover import record_handover
from tests.helpers import SOUND, first, first_episode
from tests.support import aloha_recorder as aloha
from tests.support.aloha_recorder import OBJECTS
from tests.support.joint_faults import edited, nudged, without


@pytest.fixture(scope="module")
def handover(made_once):
    """Return the demo's actions, recorded by gym-aloha with the cube's pose."""

    def record(path):
        columns, reward = aloha.record(record_handover()["action"], [[0.1, 0.5, 0.05]])
        assert reward == 4
        aloha.write(path, columns, sim=True)

    return made_once("handover", "episode_0.hdf5", record)


@pytest.mark.slow
def test_gym_alohas_recording_is_reproduced_with_its_object(handover):
    result = first(handover)
    assert result.verdict == "reproduced"
    assert result.one_step["eef_position_mm"].median < 1e-3
    assert result.one_step["object_position_mm"].median < 0.01
    assert (result.success.logged, result.success.replayed) == (True, True)
    assert first(edited(handover, lambda c: without(c, "qvel"))).verdict in SOUND
    moved = first(edited(handover, nudged(OBJECTS, slice(30, None), 0, 0.02)))
    assert (moved.verdict, moved.first_divergence) == ("mismatched", 30)


def test_the_insertion_scene_is_chosen_by_its_objects_and_judged_as_gym_aloha_does():
    hold = np.tile([0, -0.96, 1.16, 0, -0.3, 0, 0.5], (12, 2))
    for socket_x, is_solved in ((-0.15, False), (0.01, True)):
        columns, reward = aloha.record(hold, [[0.1, 0.5, 0.05], [socket_x, 0.5, 0.05]])
        result = first(aloha.write("insertion.hdf5", columns, sim=True))
        assert result.verdict in SOUND
        assert set(result.open_loop["object_position_mm"].parts) == {"peg", "socket"}
        assert result.success.replayed == is_solved == (reward == 4)


@pytest.mark.slow
def test_the_registered_environment_steps_as_gym_aloha(handover):
    episode, theirs = first_episode(handover), aloha.make("transfer_cube")
    aloha.start(theirs, [[0.1, 0.5, 0.05]])
    wrapper = replay.ReplayWrapper(gymnasium.make("replay/AlohaTransferCube-v0"), episode)
    wrapper.reset()
    for action in episode.actions[:30]:
        theirs.step(action)
        twin = copy.deepcopy(wrapper.unwrapped)
        qpos = wrapper.step()[0]["qpos"]
        np.testing.assert_allclose(qpos, theirs.physics.data.qpos, atol=1e-6)
    np.testing.assert_array_equal(twin.step(action)[0]["qpos"], qpos)
    assert sum(wrapper.step()[1] for _ in episode.actions[30:]) > 0


def test_raw_and_compressed_images_are_read(handover):
    red = np.full((48, 64, 3), (200, 30, 30), np.uint8)
    jpeg = cv2.imencode(".jpg", red)[1]

    def add(columns):
        rows = len(columns["action"])
        columns["observations/images/top"] = np.tile(red, (rows, 1, 1, 1))
        columns["observations/images/wrist"] = np.tile(np.pad(jpeg, (0, 99)), (rows, 1))
        columns["compress_len"] = np.full((1, rows), len(jpeg))

    path = edited(handover, add)
    with h5py.File(path, "a") as file:
        file.attrs["compress"] = True
    episode = first_episode(path)
    assert episode.cameras == ["top", "wrist"]
    for camera in episode.cameras:
        assert np.abs(episode.image(camera, 5).astype(int) - red).max() < 4
    assert first(path).verdict == "reproduced"
