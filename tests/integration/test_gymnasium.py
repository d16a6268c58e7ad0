"""The registered Gymnasium environments, and `ReplayWrapper`."""

import copy
import pickle

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import replay
from replay.backends.environments import gymnasium_ids
from replay.pipeline.assess import assess
from tests.helpers import first_episode, run_python
from tests.support import recorder
from tests.support.wrappers import play


# Joint targets are in radians, which the checker would like normalised.
@pytest.mark.filterwarnings("error::UserWarning", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", gymnasium_ids())
@pytest.mark.sweep
def test_registered_environments_pass_the_checker(name):
    with gymnasium.make(name, render_mode="rgb_array") as env:
        check_env(env.unwrapped, skip_render_check=name != "replay/Lift-v0")
        starts = [env.reset(seed=seed)[0]["qpos"] for seed in (1, 2)]
    assert not np.array_equal(*starts)


@pytest.mark.parametrize("imports", ["replay, gymnasium", "gymnasium, replay"])
def test_registration_in_either_order(imports):
    done = run_python("-c", f"import {imports}; print(gymnasium.spec('replay/Lift-v0').id)")
    assert done.stdout.strip() == "replay/Lift-v0", done.stderr


@pytest.mark.slow
def test_a_registered_environment_moves_as_robosuites_does():
    theirs, ours = recorder.make("Stack"), gymnasium.make("replay/Stack-v0")
    start = ours.reset(seed=0)[0]["qpos"]
    theirs.reset()
    theirs.sim.data.qpos[:] = start
    theirs.robots[0].part_controllers["right"].update_initial_joints(start[:7])
    for action in np.random.default_rng(0).uniform(-1, 1, (10, 7)):
        theirs.step(action)
        qpos = ours.step(action)[0]["qpos"]
    np.testing.assert_allclose(qpos, theirs.sim.data.qpos, atol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")  # that it is a wrapper, and has no spec
def test_the_wrapper_passes_the_checker(stock):
    episode = first_episode(stock())
    with replay.ReplayWrapper(replay.make_env(episode), episode) as wrapper:
        check_env(wrapper)
        assert wrapper.render().shape == (480, 640, 3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_by_itself(clone):
    env, action = gymnasium.make("replay/Lift-v0").unwrapped, np.full(7, 0.5)
    env.reset(seed=0)
    env.step(action)
    other = clone(env)
    expected = env.step(action)[0]["qpos"]
    del env
    np.testing.assert_allclose(other.step(action)[0]["qpos"], expected, atol=1e-12)


def test_a_users_environment_is_neither_copied_nor_given_another_task(stock):
    episode = first_episode(stock())
    with pytest.raises(replay.ReplayError, match="other robots or objects"):
        replay.ReplayWrapper(recorder.make("Stack"), episode)
    wrapper = replay.ReplayWrapper(recorder.make("Lift"), episode)
    with pytest.raises(replay.ReplayError, match="cannot be copied"):
        copy.deepcopy(wrapper)


def test_misuse_is_named(stock):
    episode = first_episode(stock())
    wrapper = replay.ReplayWrapper(replay.make_env(episode), episode)
    with pytest.raises(gymnasium.error.ResetNeeded):
        wrapper.step()
    wrapper.reset()
    with pytest.raises(replay.ReplayError, match="7 finite numbers"):
        wrapper.step(np.zeros(6))
    play(wrapper)
    with pytest.raises(gymnasium.error.ResetNeeded):
        wrapper.step()
    with pytest.raises(replay.ReplayError, match="other robots or objects"):
        replay.ReplayWrapper(gymnasium.make("replay/Stack-v0"), episode)
    with pytest.raises(replay.ReplayError, match="ReplayWrapper takes"):
        replay.ReplayWrapper(gymnasium.make("CartPole-v1"), episode)


@pytest.mark.slow
def test_a_users_robosuite_environment(stock):
    episode, env = first_episode(stock()), recorder.make("Lift", seed=5)
    wrapper = replay.ReplayWrapper(env, episode)
    with h5py.File(stock()) as file:
        logged_m = file["data/demo_0/obs/robot0_eef_pos"][()]
    for _ in range(2):
        observations, infos = play(wrapper)
        np.testing.assert_allclose(
            [o["robot0_eef_pos"] for o in observations[:-1]], logged_m, atol=1e-6
        )
        np.testing.assert_allclose(
            env.sim.data.qpos, assess(episode).trajectory.qpos[-1], atol=1e-5
        )
        assert wrapper.render().std() > 10
        env.reset()
    assert wrapper.observation_space.contains(observations[3])
    assert infos[-2]["error"]["object_position_mm"] < 0.01


@pytest.mark.slow
def test_a_users_environment_keeps_its_own_controller(stock):
    env = recorder.make("Lift", controller_configs=recorder.controller_config(kp=100))
    _, infos = play(replay.ReplayWrapper(env, first_episode(stock())))
    assert infos[10]["error"]["eef_position_mm"] > 5


def test_a_horizon_lets_given_actions_go_past_the_demonstration(stock):
    episode = next(replay.read_episodes(stock("Lift")))
    env = replay.ReplayWrapper(replay.make_env(episode, horizon=75), episode)
    env.reset()
    assert [env.step(np.zeros(7))[3] for _ in range(75)] == [False] * 74 + [True]


@pytest.mark.slow
def test_reset_moves_to_another_episode_with_its_rate_under_an_outer_wrapper(stock):
    first, other = (
        next(replay.read_episodes(stock("Lift", **own))) for own in ({}, {"control_freq": 10})
    )
    inner = replay.ReplayWrapper(replay.make_env(first), first)
    env = gymnasium.wrappers.RecordEpisodeStatistics(inner)
    env.reset(options={"episode": other})
    assert max(env.step(None)[4]["error"]["eef_position_mm"] for _ in range(20)) < 0.01
    assert inner.episode is other
    assert env.metadata["render_fps"] == env.unwrapped.metadata["render_fps"] == 10


def test_an_environment_is_made_again_from_its_spec(stock):
    episode = next(replay.read_episodes(stock("Lift")))
    env = replay.ReplayWrapper(replay.make_env(episode, horizon=9), episode)
    for each in (env, env.unwrapped):
        again = gymnasium.make(each.spec)
        assert type(again) is type(each) and again.unwrapped.horizon == 9
        np.testing.assert_array_equal(again.reset()[0]["qpos"], each.reset()[0]["qpos"])


@pytest.mark.slow
def test_pixel_observations_have_no_ghost(stock):
    episode, frames = next(replay.read_episodes(stock("Lift"))), []
    for wrap in (lambda env: env, lambda env: replay.ReplayWrapper(env, episode)):
        with wrap(replay.make_env(episode, cameras=["frontview:64x64"])) as env:
            first_frame = env.reset()[0]["frontview_image"]
            for _ in range(8):
                observation = env.step([0, 1, 1, 0, 0, 0, 0])[0]
            assert observation in env.observation_space
            frames.append(observation["frontview_image"])
    assert np.array_equal(*frames) and not np.array_equal(frames[0], first_frame)
