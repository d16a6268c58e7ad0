"""The one-step replay takes its first steps from open loop, where that is still on the log."""

from unittest.mock import patch

import numpy as np
import pytest

from replay.backends.registry import make_replayer
from tests.helpers import first, first_episode
from tests.support.faults import copy_hdf5


def both_with_count(replayer):
    with patch.object(replayer.simulator, "play", wraps=replayer.simulator.play) as play:
        replays = replayer.both_replays()
    return *replays, sum(len(call.args[0]) for call in play.call_args_list)


def wrong_from(row):
    def change(columns):
        columns["actions"][row:, :3] *= 0.9

    return change


@pytest.mark.parametrize("task", ["Lift", pytest.param("PickPlaceCan", marks=pytest.mark.slow)])
def test_a_sound_episode_is_played_about_once(stock, task):
    replayer = make_replayer(first_episode(stock(task)))
    *_, played = both_with_count(replayer)
    assert played < 1.5 * len(replayer.episode.actions)


@pytest.mark.parametrize("row", [0, 13, 25])
def test_both_replays_are_those_that_are_played_apart(stock, row):
    file = copy_hdf5(stock("Lift"), "a.hdf5", wrong_from(row))
    replayer = make_replayer(first_episode(file))
    whole, stepped, played = both_with_count(replayer)
    np.testing.assert_array_equal(whole.qpos, replayer.open_loop().qpos)
    np.testing.assert_allclose(stepped.qpos, replayer.one_step().qpos, rtol=0, atol=1e-5)
    assert played < 2 * len(replayer.episode.actions) - row + 5
    assert first(file).verdict == "mismatched"
