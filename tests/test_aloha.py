"""ALOHA: the real, repacked episodes, and recordings by gym-aloha's own environment."""

import copy

import cv2
import gymnasium
import h5py
import mujoco
import numpy as np
import pytest

import replay
from replay.demo.handover import record_handover
from replay.pipeline.assess import assess
from tests import aloha_recorder as aloha
from tests import joint_faults as faults
from tests.aloha_recorder import CUBE, INSERTION, STARTS
from tests.helpers import SOUND, convention, first, first_episode, mentions
from tests.joint_faults import edited, without

QPOS, OBJECTS = "observations/qpos", "observations/env_state"
FAULTS = faults.ACTION_FAULTS | {
    "gripper flipped": lambda actions: 1 - faults.of_joints(lambda joints: 1 - joints)(actions)
}


def real(data, source):
    return data / source / "episode_0.hdf5"


def starts(source):
    lines = (f"{name} = {{ position_m = {at} }}" for name, at in STARTS[source].items())
    return convention("[objects]\n" + "\n".join(lines))


@pytest.fixture(scope="module")
def handover(tmp_path_factory):
    """The demo's actions, recorded by gym-aloha with the cube's pose."""
    columns, reward = aloha.record(record_handover()["action"], [[0.1, 0.5, 0.05]])
    assert reward == 4
    return aloha.write(tmp_path_factory.mktemp("aloha") / "episode_0.hdf5", columns, sim=True)


def test_the_real_episodes_are_sound_without_their_objects(data):
    insertion, cube = replay.verify(data / "aloha").episodes
    for result in (insertion, cube):
        assert result.verdict == "drifted"
        assert result.contact.step < result.first_divergence
        assert mentions(result.unchecked, "objects")
        assert "object_position_mm" not in result.open_loop
        assert result.success.replayed is None
    assert mentions(insertion.assumed, "0.02239")
    assert not mentions(cube.assumed, "0.02239")


@pytest.mark.parametrize("source", STARTS)
def test_the_joints_are_exact_until_an_object_is_within_reach(data, source):
    run = assess(first_episode(data / source)).run
    end = min(event.step for event in run.contacts.unseen.values())
    assert end > 80
    assert max(e[:end].max() for c, e in run.errors.items() if c.kind == "joint_rad") < 1e-6


@pytest.mark.slow
def test_the_cube_is_transferred_from_its_stated_start(data):
    result = first(data / CUBE, config=starts(CUBE))
    assert result.verdict == "reproduced"
    assert result.open_loop["eef_position_mm"].max < 0.5
    assert (result.success.logged, result.success.replayed) == (None, True)
    assert mentions(result.unchecked, "cube")
    assert first(data / INSERTION, config=starts(INSERTION)).verdict in SOUND


def test_a_wrong_start_fails_the_task_and_blames_no_action(data):
    result = first(data / CUBE, config=convention("[objects]\ncube.position_m = [0.2, 0.6, 0.05]"))
    assert (result.verdict, result.success.replayed) == ("drifted", False)
    typo = first(data / CUBE, config=convention("[objects]\ncub.position_m = [0.2, 0.6, 0.05]"))
    assert "Did you mean 'cube'?" in typo.reason


@pytest.mark.parametrize("source", STARTS)
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.sweep
def test_faults_in_the_actions_are_caught(data, source, fault):
    path = edited(real(data, source), faults.in_actions(FAULTS[fault]))
    assert first(path).verdict == "mismatched"


def nudged(column, rows, index, by):
    def change(columns):
        columns[column][rows, index] += by

    return change


@pytest.mark.parametrize(
    ("change", "step"),
    [
        (nudged("action", 60, 8, 0.01), 61),
        (nudged("action", 0, 0, 0.05), 1),  # no start in motion may excuse it
        (nudged("action", slice(300, None), 1, 0.5), 301),
        (nudged(QPOS, slice(300, None), 7, 0.05), 300),
    ],
)
@pytest.mark.sweep
def test_a_local_fault_is_caught_before_the_grasp_and_a_large_one_after(data, change, step):
    result = first(edited(real(data, CUBE), change))
    assert (result.verdict, result.first_divergence) == ("mismatched", step)


def test_states_that_copy_the_actions_are_no_evidence(data):
    path = edited(real(data, CUBE), lambda c: c.update(action=faults.early(c[QPOS])))
    assert "no evidence" in first(path).reason


def test_a_real_robot_is_not_blamed_for_other_servos(data):
    columns = faults.read(real(data, CUBE))
    columns[QPOS] = faults.late(faults.late(columns[QPOS]))
    result = first(aloha.write("real.hdf5", columns, sim=False))
    assert result.verdict == "unverifiable"
    assert "real robot" in result.reason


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


def test_another_releases_collisions_are_recognised(data):
    make = aloha.make

    def older(task):
        env = make(task)
        env.physics.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_NATIVECCD)
        return env

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(aloha, "make", older)
        columns, _ = aloha.record(*aloha.varied(data, INSERTION, seed=3))
    result = first(aloha.write("older.hdf5", columns, sim=True))
    assert result.verdict in SOUND
    assert mentions(result.assumed, "3.2 and earlier")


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


def cropped(first_row):
    return lambda columns: columns.update({n: v[first_row:] for n, v in columns.items()})


@pytest.mark.parametrize("source", STARTS)
@pytest.mark.parametrize(
    "change",
    [
        cropped(1),
        cropped(2),  # at 14 rad/s, in the scripted one
        cropped(40),
        cropped(250),
        lambda c: c.update({name: values.round(4) for name, values in c.items()}),
        lambda c: c.update({"observations/qvel": 50 * np.gradient(c[QPOS], axis=0)}),
    ],
)
@pytest.mark.sweep
def test_what_converters_do_to_sound_episodes_is_no_fault(data, source, change):
    result = first(edited(real(data, source), change))
    assert result.verdict in SOUND, result.reason


@pytest.mark.parametrize("source", STARTS)
@pytest.mark.parametrize("fault", ["late", "early", "gripper flipped"])
@pytest.mark.sweep
def test_faults_that_begin_after_the_grasp_are_caught(data, source, fault):
    def change(columns):
        columns["action"][220:] = FAULTS[fault](columns["action"])[220:]

    result = first(edited(real(data, source), change))
    assert result.verdict == "mismatched"
    assert result.first_divergence >= 215


@pytest.mark.slow
def test_a_wrong_first_row_does_not_pass_for_a_fast_start(data):
    def nudged(columns):
        columns[QPOS][0, :6] += 0.04

    for source in STARTS:
        result = first(edited(real(data, source), nudged))
        assert (result.verdict, result.first_divergence) == ("mismatched", 1)
        assert not mentions(result.assumed, "start in motion")


@pytest.mark.slow
def test_an_objects_quaternion_in_another_order_is_caught(data):
    columns, _ = aloha.record(faults.read(real(data, CUBE))["action"], STARTS[CUBE].values())
    assert first(aloha.write("sound.hdf5", columns, sim=True)).verdict == "reproduced"
    columns[OBJECTS] = columns[OBJECTS][:, [0, 1, 2, 4, 5, 6, 3]]
    assert first(aloha.write("xyzw.hdf5", columns, sim=True)).verdict == "mismatched"


@pytest.mark.slow
def test_degrees_in_the_state_too_are_a_mismatch(data):
    path = edited(
        real(data, CUBE), lambda c: c.update({n: FAULTS["degrees"](v) for n, v in c.items()})
    )
    result = first(path)
    assert (result.verdict, "its range is" in result.reason) == ("mismatched", True)
