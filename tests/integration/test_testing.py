"""`replay.testing` on recordings by stock robosuite."""

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from replay.testing import assert_replays, assert_round_trip, episode_from_arrays
from tests.helpers import convention
from tests.support.assertions import failure, with_values
from tests.support.faults import copy_hdf5, first_rows


def test_arrays_of_observations_under_other_names(stock):
    with h5py.File(stock()) as file:
        demo, env_args = file["data/demo_0"], file["data"].attrs["env_args"]
        columns = {"u": demo["actions"][()], "obs": {k: v[()] for k, v in demo["obs"].items()}}
        attributes = {"env_args": env_args, "model_file": demo.attrs["model_file"]}
    episode = episode_from_arrays(columns, attributes=attributes)
    assert "has no column 'actions'" in failure(assert_replays, episode)
    assert assert_replays(episode, config=convention('columns.actions = "u"')).exit_code == 0


@pytest.mark.slow
def test_a_rotation_may_come_back_written_another_way(stock):
    def the_long_way(turns_rad):
        return turns_rad * (1 - 2 * np.pi / Rotation.from_rotvec(turns_rad).magnitude()[:, None])

    source = stock(controller={"input_type": "absolute", "input_ref_frame": "world"})
    file = copy_hdf5(source, "a.hdf5", first_rows(20))
    assert assert_round_trip(file, with_values(np.s_[:, 3:6], the_long_way)).exit_code == 0
