"""The real ALOHA episodes, as they are and with planted faults."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest

import replay
from replay.pipeline.assess import assess
from tests.helpers import SOUND, call_replay, convention, first, first_episode, mentions
from tests.support import aloha_recorder as aloha
from tests.support import joint_faults as faults
from tests.support.aloha_recorder import CUBE, INSERTION, OBJECTS, QPOS, STARTS
from tests.support.joint_faults import edited, nudged

FAULTS = faults.ACTION_FAULTS | {
    "gripper flipped": lambda actions: 1 - faults.of_joints(lambda joints: 1 - joints)(actions)
}


def real(data, source):
    return data / source / "episode_0.hdf5"


def starts(source):
    lines = (f"{name} = {{ position_m = {at} }}" for name, at in STARTS[source].items())
    return convention("[objects]\n" + "\n".join(lines))


def test_the_real_episodes_are_sound_with_estimated_objects(data):
    insertion, cube = replay.verify(data / "aloha").episodes
    assert (insertion.verdict, cube.verdict) == ("drifted", "reproduced")
    assert insertion.contact.step < insertion.first_divergence
    assert cube.success.replayed
    for result in (insertion, cube):
        assert mentions(result.assumed, "judging by its grasp")
        assert mentions(result.unchecked, "its pose is not logged")
        assert "object_position_mm" not in result.open_loop
    assert mentions(insertion.assumed, "0.02239")
    assert not mentions(cube.assumed, "0.02239")


@pytest.mark.slow
def test_a_log_that_does_not_state_its_success_is_not_called_unsolved(data):
    verified = call_replay("verify", data / "aloha").stdout
    assert "Task solved in 1 of 2 replays for which the log does not say." in verified
    assert "they differ" not in verified
    converted = replay.convert(data / CUBE, to="delta", out="copy").notes
    assert mentions(converted, "No original is known to solve its task, and the copy solves 1.")


@pytest.mark.slow
def test_an_estimated_start_is_not_reused_in_another_environment(data):
    episode = first_episode(data / CUBE)
    (name,) = assess(episode).replayer.episode.setup.object_starts
    environment = episode.setup.environment
    tasks = {
        key: task.model_copy(update={"objects": {"block": task.objects[name]}, "success": None})
        for key, task in environment.tasks.items()
        if name in task.objects
    }
    setup = replace(episode.setup, environment=environment.model_copy(update={"tasks": tasks}))
    assert mentions(assess(replace(episode, setup=setup)).result.assumed, "block starts at")


@pytest.mark.parametrize("source", STARTS)
@pytest.mark.sweep
def test_the_joints_are_exact_until_an_object_is_within_reach(data, source):
    run = assess(first_episode(data / source)).open_loop
    end = min(event.step for event in run.contacts.unlogged.values())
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


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("change", "step"),
    [
        (nudged("action", 60, 8, 0.01), 61),
        (nudged("action", 0, 0, 0.05), 1),  # no start in motion may excuse it
        (nudged("action", slice(300, None), 1, 0.5), 301),
        (nudged(QPOS, slice(300, None), 7, 0.05), 300),
    ],
)
@pytest.mark.slow
def test_a_local_fault_is_caught_before_the_grasp_and_a_large_one_after(data, change, step):
    result = first(edited(real(data, CUBE), change))
    assert (result.verdict, result.first_divergence) == ("mismatched", step)


def test_states_that_copy_the_actions_are_no_evidence(data):
    path = edited(real(data, CUBE), lambda c: c.update(action=faults.early(c[QPOS])))
    assert "no evidence" in first(path).reason


@pytest.mark.slow
def test_a_real_robot_is_not_blamed_for_other_servos(data):
    columns = faults.read(real(data, CUBE))
    columns[QPOS] = faults.late(faults.late(columns[QPOS]))
    result = first(aloha.write("real.hdf5", columns, sim=False))
    assert result.is_sound and result.evidence == "response", result.reason


@pytest.mark.slow
def test_another_releases_collisions_are_recognised(data):
    make = aloha.make

    def older(task):
        env = make(task)
        env.physics.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_NATIVECCD)
        return env

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(aloha, "make", older)
        columns, _ = aloha.record(aloha.real_actions(data, INSERTION), STARTS[INSERTION].values())
    result = first(aloha.write("older.hdf5", columns, sim=True))
    assert result.verdict in SOUND
    assert mentions(result.assumed, "3.2 and earlier")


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
@pytest.mark.slow
def test_what_converters_do_to_sound_episodes_is_no_fault(data, source, change):
    result = first(edited(real(data, source), change))
    assert result.verdict in SOUND, result.reason


@pytest.mark.parametrize("source", STARTS)
@pytest.mark.parametrize("fault", ["late", "early", "gripper flipped"])
@pytest.mark.slow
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
