"""The release's flags, entry points, signatures and names."""

import json
import subprocess
import sys
from importlib import import_module
from importlib.metadata import entry_points
from operator import attrgetter

import gymnasium
import numpy as np
import pytest

import replay
import replay.testing
from tests.integration.release import arm_recorder
from tests.integration.release.support import ENVS, FOLDER, exit_code, released_part, write_hdf5
from tests.integration.release.surface import describe_commands, describe_signature

RELEASED = json.loads((FOLDER / "surface.json").read_text())


def assert_only_optional_additions(today, released):
    assert released_part(today, released) == released
    assert [name for name, own in today.items() if own["required"] and name not in released] == []


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_arguments_and_flags(command):
    assert_only_optional_additions(describe_commands()[command], RELEASED["commands"][command])


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_function_keeps_its_signature(name):
    today = describe_signature(attrgetter(name.removeprefix("replay."))(replay))
    released = RELEASED["signatures"][name]
    assert_only_optional_additions(today, released)
    assert [parameter for parameter in today if parameter in released] == list(released)


@pytest.mark.parametrize("module_name", RELEASED["exports"])
def test_a_module_keeps_its_exports(module_name):
    module = import_module(module_name)
    today = [name for name in module.__all__ if hasattr(module, name)]
    assert set(RELEASED["exports"][module_name]) <= set(today)


def test_the_installed_command_runs_main():
    (script,) = entry_points(group="console_scripts", name="replay")
    assert script.load() is import_module("replay.cli").main


def test_the_package_runs_as_a_module():
    command = [sys.executable, "-m", "replay", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"replay-harness {replay.__version__}\n"


@pytest.mark.parametrize("command", sorted(RELEASED["commands"].keys() - {"replay"}))
def test_a_command_has_help(command):
    assert exit_code(command, "--help") == 0


def test_the_gymnasium_ids_stay_registered():
    assert set(RELEASED["gymnasium_ids"]) <= set(gymnasium.registry)
    observation, _ = gymnasium.make("replay/MobileBimanual-v0").reset(seed=0)
    assert {"qpos", "qvel", "left_eef_position_m", "right_eef_rotation_wxyz"} <= set(observation)


@pytest.mark.parametrize(("option", "names"), [("config", "presets"), ("env", "environments")])
def test_shipped_names_are_accepted(option, names):
    """A known name leads to a verdict on the episode, and an unknown one to an error."""
    path = write_hdf5("run.hdf5", {"action": np.zeros((3, 1))})
    for name in RELEASED[names]:
        assert len(replay.verify(path, **{option: name}).episodes) == 1
    with pytest.raises(replay.ReplayError, match="no-such-name"):
        replay.verify(path, **{option: "no-such-name"})


@pytest.fixture
def episode():
    path = arm_recorder.write("run.hdf5", arm_recorder.record(arm_recorder.targets(5)))
    return next(replay.read_episodes(path, env=ENVS / "arm"))


def test_an_episode_keeps_its_public_members(episode):
    assert isinstance(episode, replay.Episode)
    assert (episode.id, episode.cameras) == ("run", [])
    np.testing.assert_array_equal(episode.actions, arm_recorder.targets(5))
    with pytest.raises(replay.ReplayError):
        episode.image("top", 0)


def test_the_wrapper_keeps_its_public_members(episode):
    env = replay.ReplayWrapper(replay.make_env(episode), episode)
    assert isinstance(env, gymnasium.Wrapper)
    assert (env.episode, env.render_mode, env.action_space.shape) == (episode, "rgb_array", (7,))
    assert env.reset()[1]["step"] == 0
    observation, reward, terminated, truncated, info = env.step()
    assert (reward, terminated, truncated, info["step"]) == (1, False, False, 1)
    assert {"qpos", "qvel", "arm_eef_position_m", "cube_rotation_wxyz"} <= set(observation)
    for name in ("arm_eef_position_m", "arm_eef_rotation_wxyz", "cube_position_m"):
        assert info["logged"][name] == pytest.approx(info["reproduced"][name], abs=1e-6)
    assert info["error"]["eef_position_mm"] < 1e-3
    assert [env.step()[3] for _ in range(4)] == [False, False, False, True]
