"""What has to work beside any allowed NumPy and robosuite. `.ci/try-stack` runs it on others."""

import sys
from importlib.metadata import version

import h5py
import numpy as np
import pytest

import replay
from replay.backends import environment_files
from replay.backends.robosuite import stock_env
from replay.formats.rlds import shards
from replay.testing import assert_replays
from tests.helpers import SOUND, first

RECORDINGS = {
    "Lift": ("data/robosuite/lift-ph.hdf5", None),
    "LIBERO": ("field/libero/teleop/popcorn.hdf5", "field/libero/assets"),
    "LIBERO without a model": ("field/libero/lerobot-groot", None),
    "ALOHA": ("data/aloha/sim_transfer_cube_scripted", None),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_sound_recording_replays(data, field, name):
    path, assets = (part and data.parent / part for part in RECORDINGS[name])
    assert assert_replays(path, assets=assets, episodes=":2").exit_code == 0


def test_a_planted_fault_does_not(data, tmp_path):
    (tmp_path / "lift.hdf5").write_bytes((data / "robosuite/lift-ph.hdf5").read_bytes())
    with h5py.File("lift.hdf5", "r+") as file:
        file["data/demo_0/actions"][:, 1] *= -1
    assert first("lift.hdf5").verdict == "mismatched"


@pytest.mark.slow
def test_a_mobile_base_replays_or_names_the_release_that_it_needs(field):
    result = first(field / "cases/robocasa-task-name.hdf5")
    if version("robosuite") == "1.5.2":
        assert result.verdict in SOUND
    else:
        assert result.verdict == "unverifiable"
        assert "robosuite 1.5" in result.reason


def test_an_old_robosuite_leaves_the_users_random_numbers_alone():
    np.random.seed(5)
    expected = np.random.RandomState(5).random()
    with stock_env.seeded(0):
        assert np.random.random() == np.random.RandomState(0).random()
    assert np.random.random() == expected


def test_a_missing_array_record_is_not_blamed_on_the_shard(data, monkeypatch):
    shards._array_record_reader.cache_clear()
    monkeypatch.setitem(sys.modules, "array_record.python.array_record_module", None)
    result = first(data / "rlds/can-array-record")
    assert result.verdict == "unverifiable"
    assert "needs the package array_record" in result.reason


def test_a_missing_package_of_models_is_named(data, tmp_path):
    shipped = next(f for f in environment_files.shipped_environment_files() if "aloha" in f.parts)
    (tmp_path / "env.toml").write_text(shipped.read_text().replace("gym_aloha", "not_there"))
    path = data / "aloha/sim_transfer_cube_scripted"
    (result,) = replay.verify(path, env=tmp_path).episodes
    assert result.verdict == "unverifiable"
    assert "pip install --no-deps not_there" in result.reason
