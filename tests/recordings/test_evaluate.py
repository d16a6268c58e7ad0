"""Policies on the real recordings, whose stored observations are what a policy has to see."""

import numpy as np
import pytest

import replay
from replay.formats.dataset import Dataset
from tests.helpers import first, mentions
from tests.support import policies

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "group", "least_columns", "within"),
    [
        ("data/robosuite/lift-ph.hdf5", "obs/", 9, 1e-3),
        ("data/rlds/can-tfrecord", "observation/", 13, 1e-3),
        ("data/aloha/sim_transfer_cube_scripted", "observations/", 1, 1e-4),
        ("data/robotwin/adjust_bottle", "", 9, 0.03),
        pytest.param("field/libero/lerobot-openpi", "", 1, 0.01, marks=slow),
    ],
)
def test_observations_have_the_datasets_names_units_and_signs(
    data, name, group, least_columns, within
):
    path, policy = data.parent / name, policies.Recorded()
    replay.evaluate(path, policy, episodes="0", horizon=15, cameras=())
    stored = Dataset(path).entries[0].source.read(0).columns
    names = [name for name in policy.observations[0] if group + name in stored]
    assert len(names) >= least_columns
    for name in names:
        seen = np.array([observation[name] for observation in policy.observations])
        assert seen.dtype == stored[group + name].dtype
        np.testing.assert_allclose(seen, stored[group + name][:15], atol=within, err_msg=name)


@slow
@pytest.mark.parametrize("name", ["robosuite/lift-mh-images.hdf5", "lerobot/aloha-v3.0"])
def test_cameras_give_the_logged_frames(data, name):
    policy = policies.Recorded()
    replay.evaluate(data / name, policy, horizon=1)
    loaders = Dataset(data / name).entries[0].source.read(0).image_loaders
    frames = {k.removeprefix("obs/"): load(0) for k, load in loaders.items() if "next" not in k}
    assert frames
    for key, logged in frames.items():
        drawn = policy.observations[0][key].astype(float)
        assert np.abs(drawn - logged).mean() < min(8, np.abs(drawn[::-1] - logged).mean())


@slow
@pytest.mark.parametrize(
    "name", ["robosuite/lift-1.4.hdf5", "robosuite/can-mg.hdf5", "aloha/sim_transfer_cube_scripted"]
)
def test_the_recorded_actions_have_the_replays_success(data, name):
    replayed = first(data / name)
    report = replay.evaluate(data / name, policies.Recorded(), episodes="0", horizon=replayed.steps)
    assert report.episodes[0].solved == replayed.success.replayed


@slow
def test_an_action_is_given_as_the_dataset_stores_it(field):
    """Here the gripper is 1 to open and 0 to close."""
    path, seen = field / "libero/lerobot-groot", []

    def closing(observation):
        seen.append(observation["observation.state"][6])
        return np.zeros(7)

    report = replay.evaluate(path, closing, episodes="0", horizon=25)
    assert seen[0] > 0.03 and seen[-1] < 0.01
    assert mentions(report.notes, "no objects")


def test_a_real_robot_cannot_be_rolled_out(field):
    report = replay.evaluate(field / "lerobot/so101", policies.idle, episodes="0")
    assert report.exit_code == 3 and "no physics" in report.episodes[0].reason
