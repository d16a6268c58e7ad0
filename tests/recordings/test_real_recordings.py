"""Recordings made by others, on robosuite 1.2 to 1.4, verified by their path alone."""

import pytest

import replay
from tests.helpers import HUMAN, ROBOMIMIC_RLDS, SAC, SOUND, first, mentions
from tests.support.faults import copy_hdf5, first_rows, without


@pytest.mark.parametrize("container", ["can-tfrecord", "can-array-record"])
def test_tfds_can(data, container):
    episodes = replay.verify(data / "rlds" / container).episodes
    assert [episode.id[:5] for episode in episodes] == ["human", "human", "synth", "synth"]
    for episode in episodes[:2]:
        assert (episode.verdict, episode.steps) == ("reproduced", 20)
        assert episode.open_loop["eef_position_mm"].max < 0.01
        assert episode.open_loop["object_position_mm"].max < 0.5
        assert episode.open_loop["derived_position_mm"].max < 0.5
    assert all(episode.verdict in SOUND for episode in episodes[2:])


def test_gripper_commands_left_by_the_previous_episode_are_found(data):
    episodes = [*replay.verify(data / HUMAN).episodes, *replay.verify(data / SAC).episodes]
    commands = [[a.split()[-1] for a in e.assumed if "gripper command" in a] for e in episodes]
    assert commands == [["1"], ["-1"], ["-0.5"], []]


@pytest.mark.parametrize(
    ("name", "count"), [("lift-ph", 2), ("lift-mh-images", 1), ("lift-1.4", 3)]
)
@pytest.mark.sweep
def test_lift(data, name, count):
    episodes = replay.verify(data / "robosuite" / f"{name}.hdf5").episodes
    assert len(episodes) == count
    for episode in episodes:
        assert episode.verdict == "reproduced"
        assert episode.open_loop["eef_position_mm"].max < 0.1
        assert episode.open_loop["object_position_mm"].max < 0.1
        assert (episode.success.logged, episode.success.replayed) == (True, True)


@pytest.mark.parametrize(
    ("path", "count"),
    [("robosuite/can-mg.hdf5", 2), (ROBOMIMIC_RLDS, 2), ("robosuite/two-arm-handover.hdf5", 7)],
)
@pytest.mark.slow
def test_chaotic_recordings_are_not_blamed(data, path, count):
    report = replay.verify(data / path)
    assert (len(report.episodes), report.exit_code) == (count, 0)
    for episode in report.episodes:
        assert episode.verdict in SOUND
        assert episode.one_step["eef_position_mm"].median < 1e-3
        if episode.verdict == "drifted":
            assert 0 < episode.contact.step <= episode.first_divergence + 1


def test_drift_names_the_contact_before_it(data):
    episode = first(data / SAC)
    assert episode.verdict == "drifted"
    assert episode.contact.between == ("robot0's gripper", "Can")


def test_open_loop_alone_does_not_call_drift_sound(data):
    episode = first(data / SAC, open_loop_only=True)
    assert (episode.verdict, episode.one_step) == ("unverifiable", {})
    assert first(data / HUMAN, open_loop_only=True).verdict == "reproduced"


@pytest.mark.parametrize("name", ["lift-ph", "lift-1.4", "can-mg"])
@pytest.mark.parametrize("dropped", [(), ("obs", "next_obs")])
@pytest.mark.sweep
def test_without_a_model(data, name, dropped):
    source = data / "robosuite" / f"{name}.hdf5"
    file = copy_hdf5(source, "a.hdf5", without(*dropped), attributes={"model_file": None})
    for episode in replay.verify(file).episodes:
        assert episode.verdict in SOUND
        assert mentions(episode.assumed, "robosuite's own")


@pytest.mark.parametrize("name", ["lift-ph", "can-mg"])
def test_without_states(data, name):
    file = copy_hdf5(data / "robosuite" / f"{name}.hdf5", "a.hdf5", without("states"))
    for episode in replay.verify(file).episodes:
        assert episode.verdict in SOUND
        assert mentions(episode.assumed, "rebuilt from the first observation")


@pytest.mark.slow
def test_a_random_shape_that_is_not_recorded_is_not_blamed_on_the_data(data):
    source = data / "robosuite/two-arm-handover.hdf5"
    episode = first(
        copy_hdf5(source, "a.hdf5", episodes=["demo_4"], attributes={"model_file": None})
    )
    assert episode.verdict == "unverifiable"
    assert "the hammer's shape" in episode.reason


@pytest.mark.parametrize(("name", "start"), [("lift-1.4", 3), ("lift-1.4", 150), ("lift-ph", 20)])
def test_an_episode_cut_from_a_longer_one(data, name, start):
    source = data / "robosuite" / f"{name}.hdf5"
    episode = first(copy_hdf5(source, "a.hdf5", first_rows(200, start)))
    assert episode.verdict == "reproduced"


def test_old_actions_under_a_newer_version_stamp(data):
    """robomimic stamps the release that extracted the observations, not the one that recorded."""
    stamp = {"env_args": '{"env_name": "Lift", "env_version": "1.5.1", "env_kwargs": {}}'}
    source = data / "robosuite/lift-ph.hdf5"
    episode = first(copy_hdf5(source, "a.hdf5", without("obs", "next_obs"), attributes=stamp))
    assert episode.verdict == "reproduced"
    assert mentions(episode.assumed, "the actions are those of robosuite 1.2")


def test_an_old_recording_whose_first_idle_rows_were_trimmed_is_sound(data):
    """Its controller still aims at the rotation in which it was built."""

    def trimmed(columns):
        columns.update({name: values[2:40] for name, values in columns.items()})

    path = copy_hdf5(data / "robosuite/lift-1.4.hdf5", "a.hdf5", trimmed, episodes=["demo_3"])
    assert replay.verify(path).counts["reproduced"] == 1
