"""A backend that the product has never heard of works once it is registered.

It is the example of docs/architecture.md: servos that act on each command some steps late.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pydantic import Field

import replay
from replay.backends.registry import BACKENDS
from replay.backends.servo.backend import ServoBackend
from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.replayer import ServoReplayer
from replay.core.files import data_dir
from replay.core.toml_files import validate
from tests.support import aloha_recorder

DELAY_STEPS = 3


def delayed(actions, steps):
    return actions[np.maximum(np.arange(len(actions)) - steps, 0)]


class DelayedEnvironment(ServoEnvironment):
    delay_steps: int = Field(exclude=True)  # the scene is built from the other keys

    @property
    def backend_name(self):
        return "delayed"


class DelayedBackend(ServoBackend):
    name = "delayed"

    def parse_environment(self, data, file):
        return validate(DelayedEnvironment, data, file) if "delay_steps" in data else None

    def make_replayer(self, episode):
        actions = delayed(episode.actions, episode.setup.environment.delay_steps)
        return ServoReplayer(replace(episode, actions=actions))


@pytest.fixture(scope="module")
def columns():
    """Return an episode of gym-aloha whose arms got each logged action late."""
    home = np.tile([0, -0.96, 1.16, 0, -0.3, 0, 0.5], 2)
    actions = home + 0.15 * np.sin(np.arange(60)[:, None] / np.arange(8, 22))
    recorded, _ = aloha_recorder.record(delayed(actions, DELAY_STEPS), [[0.1, 0.5, 0.02]])
    return recorded | {"action": actions}


@pytest.fixture
def environment():
    folder = Path(shutil.copytree(data_dir("envs") / "aloha", "delayed"))
    file = folder / "env.toml"
    file.write_text(f"delay_steps = {DELAY_STEPS}\n{file.read_text()}")
    shipped = dict(BACKENDS)
    BACKENDS.clear()
    BACKENDS.update({"delayed": DelayedBackend()} | shipped)  # first, as it is more specific
    yield folder
    del BACKENDS["delayed"]


def test_it_verifies_what_the_shipped_backend_cannot(columns, environment):
    path = aloha_recorder.write("episode.hdf5", columns)
    assert replay.verify(path, env="aloha").episodes[0].verdict == "mismatched"
    assert replay.verify(path, env=environment, out="out").episodes[0].verdict == "reproduced"


def test_the_wrapper_plays_it(columns, environment):
    path = aloha_recorder.write("episode.hdf5", columns)
    episode = next(replay.read_episodes(path, env=environment))
    wrapper = replay.ReplayWrapper(replay.make_env(episode), episode)
    wrapper.reset()
    assert max(wrapper.step()[-1]["error"]["eef_position_mm"] for _ in range(30)) < 0.01


def test_a_fault_is_caught_and_the_diagnosis_invents_no_cause(columns, environment):
    actions = columns["action"] + 0.05 * np.sin(np.arange(60)[:, None] / 3)
    path = aloha_recorder.write("episode.hdf5", columns | {"action": actions})
    report = replay.diagnose(path, env=environment)
    assert report.episodes[0].verdict == "mismatched"
    assert [cause.kind for cause in report.causes] == ["unexplained"]
