"""RoboCasa's LeRobot form, built from a PandaOmron that stock robosuite has recorded."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import replay
from tests.helpers import first
from tests.support import libero_forms
from tests.support.faults import copy_hdf5


@pytest.fixture
def omron(stock):
    return stock("Lift", robots=["PandaOmron"], steps=30)


@pytest.mark.slow
def test_the_extras_give_the_whole_scene(omron):
    folder = libero_forms.write_robocasa(omron, "dataset")
    result = first(folder)
    assert (result.verdict, result.evidence, result.task) == (
        "reproduced",
        "scene",
        "open the drawer",
    )

    def base_elsewhere(columns):
        columns["obs/robot0_base_pos"][10:] += 0.01

    faulty = libero_forms.write_robocasa(copy_hdf5(omron, "a.hdf5", base_elsewhere), "faulty")
    assert first(faulty).verdict == "mismatched"


@pytest.mark.slow
def test_a_base_that_drives_where_it_faces_is_sound(omron):
    """After 1.5.2, robosuite turns the base's action by the yaw, and not against it."""

    def as_after_1_5_2(columns):
        planar = columns["actions"][:, 7:9] @ [1, 1j] * np.exp(-2j * columns["states"][:, 3])
        columns["actions"][:, 7], columns["actions"][:, 8] = planar.real, planar.imag

    result = first(copy_hdf5(omron, "a.hdf5", as_after_1_5_2))
    assert result.verdict == "reproduced" and result.one_step["eef_position_mm"].max < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("states.npz", lambda file: file.write_bytes(b"PK")),
        ("states.npz", lambda file: np.savez(file, other=np.zeros(3))),
        ("states.npz", lambda file: np.savez(file, states=np.array([{}], dtype=object))),
        ("model.xml.gz", lambda file: file.write_bytes(file.read_bytes()[:99])),
        ("model.xml.gz", lambda file: file.write_bytes(gzip.compress(b"\xff\xfe<"))),
    ],
)
def test_damaged_extras_are_named(omron, name, write):
    folder = libero_forms.write_robocasa(omron, "dataset")
    write(folder / "extras/episode_000000" / name)
    result = first(folder)
    assert result.verdict == "unreadable" and name in result.reason


@pytest.mark.parametrize("path", ["raw", "raw/ep_1_2", "raw/ep_1_2/state_1_2.npz"])
def test_raw_recordings_are_pointed_to_the_gathering_script(path):
    Path("raw/ep_1_2").mkdir(parents=True)
    np.savez("raw/ep_1_2/state_1_2.npz", states=np.zeros((2, 3)))
    with pytest.raises(replay.ReplayError, match="gather_demonstrations_as_hdf5"):
        replay.verify(path)
