"""`replay compare` on the reports of real recordings."""

import h5py
import numpy as np
import pytest

import replay
from replay.pipeline.fingerprint import actions_digest
from tests.helpers import ROBOMIMIC_RLDS, call_replay
from tests.support.faults import copy_hdf5
from tests.support.runs import compare, many_episodes


def test_a_converter_that_renumbers_rounds_loses_and_spoils(data):
    replay.verify(many_episodes(data, "a.hdf5", 4), out="a")

    def as_float32(columns):
        columns["actions"] = columns["actions"].astype(np.float32)

    with h5py.File(copy_hdf5("a.hdf5", "b.hdf5", as_float32), "a") as file:
        for number in range(4):
            file.move(f"data/demo_{number}", f"data/episode_{3 - number}")
    replay.verify("b.hdf5", out="b")
    code, said = compare("a", "b/report.json")
    assert (code, "under another id: 4" in said) == (0, True)

    with h5py.File("b.hdf5", "a") as file:
        del file["data/episode_3"]
        file["data/episode_1/obs/robot0_eef_pos"][10:] += 0.05
    replay.verify("b.hdf5", out="b")
    done = call_replay("compare", "a", "b")
    assert done.returncode == 1
    assert "lost: demo_0: was reproduced\n" in done.stdout
    assert "worse: demo_2 -> episode_1: was reproduced, is mismatched." in done.stdout
    assert "4 in A, 3 in B; 3 paired; 1 worse; 1 lost" in done.stdout


@pytest.mark.parametrize(
    ("original", "converted"),
    [
        ("robosuite/can-mg.hdf5", ROBOMIMIC_RLDS),
        ("robotwin", "lerobot/canonical80-v3.0"),
        ("aloha/sim_transfer_cube_scripted", "lerobot/aloha-v3.0"),
    ],
)
def test_real_episodes_have_the_same_digest_in_another_format(data, original, converted):
    first, second = (
        [actions_digest(own.actions) for own in replay.read_episodes(data / path)]
        for path in (original, converted)
    )
    assert first == second
    assert len(set(first) - {None}) == len(first) > 0
