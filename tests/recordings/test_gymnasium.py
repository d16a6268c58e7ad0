"""`ReplayWrapper` on real recordings."""

import gymnasium
import h5py
import numpy as np
import pytest

import replay
from replay.pipeline.assess import assess
from tests.helpers import HUMAN, first_episode
from tests.support import recorder
from tests.support.wrappers import play


@pytest.mark.parametrize(
    ("path", "task"),
    [("robosuite/can-mg.hdf5", None), (HUMAN, "PickPlaceCan"), ("robosuite/lift-ph.hdf5", "Lift")],
)
@pytest.mark.sweep
def test_stepping_is_the_whole_episode_call(data, path, task):
    episode = first_episode(data / path)
    env = gymnasium.make(f"replay/{task}-v0") if task else replay.make_env(episode)
    wrapper, whole = replay.ReplayWrapper(env, episode), assess(episode)
    for _ in range(2):
        observations, infos = play(wrapper)
        np.testing.assert_array_equal([o["qpos"] for o in observations], whole.trajectory.qpos)
    for kind, errors in whole.result.open_loop.items():
        assert max(info["error"].get(kind, 0) for info in infos[1:]) == pytest.approx(errors.max)


def test_info_holds_the_log_and_a_callers_action_leaves_it(data):
    path = data / "robosuite/lift-ph.hdf5"
    episode = first_episode(path)
    wrapper = replay.ReplayWrapper(replay.make_env(episode), episode)
    wrapper.reset()
    assert wrapper.step()[-1]["error"]["eef_position_mm"] < 1e-3
    info = wrapper.step(np.array([-1, 0, 0, 0, 0, 0, -1]))[-1]
    with h5py.File(path) as file:
        logged_m = file["data/demo_0/obs/robot0_eef_pos"][2]
    np.testing.assert_allclose(info["logged"]["robot0_eef_position_m"], logged_m)
    apart_mm = 1000 * np.linalg.norm(info["reproduced"]["robot0_eef_position_m"] - logged_m)
    assert apart_mm > 3
    assert (info["step"], info["error"]["eef_position_mm"]) == (2, pytest.approx(apart_mm))


@pytest.mark.slow
def test_an_old_recording_in_a_users_gym_wrapper(data):
    from robosuite.wrappers import GymWrapper

    env = GymWrapper(recorder.make("Lift"), keys=["robot0_eef_pos", "cube_pos"])
    observations, infos = play(
        replay.ReplayWrapper(env, first_episode(data / "robosuite/lift-ph.hdf5"))
    )
    assert {observation.shape for observation in observations} == {(6,)}
    assert infos[30]["error"]["eef_position_mm"] < 0.1
