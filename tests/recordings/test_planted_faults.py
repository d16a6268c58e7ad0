"""Faults that are planted in real recordings are caught."""

import numpy as np
import pytest

import replay
from tests.helpers import HUMAN, ROBOMIMIC_RLDS, SAC, convention, first, mentions
from tests.support.faults import (
    THROUGHOUT,
    add,
    copy_hdf5,
    first_rows,
    gripper_flipped,
    late,
    object_moved,
    row_removed,
    scaled,
    without,
)
from tests.support.planted import planted

# For each recording: a row in mid-motion, and where the object's position starts in qpos.
REAL = {
    HUMAN: (17, None),
    SAC: (10, None),
    ROBOMIMIC_RLDS: (75, 30),
    "robosuite/can-mg.hdf5": (75, 30),
    "robosuite/lift-ph.hdf5": (25, 9),
    "robosuite/lift-mh-images.hdf5": (20, 9),
    "robosuite/lift-1.4.hdf5": (150, 9),
    "robosuite/two-arm-handover.hdf5": (60, 18),
}


@pytest.fixture(params=REAL)
def recording(request, data):
    return data / request.param, *REAL[request.param]


@pytest.mark.sweep
def test_the_copy_alone_is_sound(recording):
    assert planted(recording[0]).verdict in ("reproduced", "drifted")


@pytest.mark.parametrize("fault", THROUGHOUT)
@pytest.mark.sweep
def test_faults_throughout(recording, fault):
    assert planted(recording[0], THROUGHOUT[fault]).verdict == "mismatched"


@pytest.mark.sweep
def test_a_removed_row(recording):
    source, row, _ = recording
    episode = planted(source, row_removed(row))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", row)


@pytest.mark.sweep
def test_a_moved_object(recording):
    source, row, object_qpos = recording
    episode = planted(source, object_moved(row, object_qpos))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", row)


def test_a_removed_row_among_those_that_hidden_state_is_fitted_on(data):
    episode = planted(data / SAC, row_removed(3))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", 3)


@pytest.mark.slow
def test_a_row_removed_at_rest_shows_in_the_clock(data):
    episode = planted(data / "robosuite/lift-1.4.hdf5", row_removed(9, hide_in_clock=False))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", 9)


@pytest.mark.parametrize(
    ("column", "axis"),
    [
        ("obs/robot0_eef_pos", 2),
        ("obs/robot0_eef_quat", 1),
        ("obs/robot0_joint_pos", 3),
        ("obs/robot0_joint_pos_sin", 3),
        ("obs/robot0_joint_vel", 3),
        ("obs/robot0_gripper_qpos", 0),
        ("obs/object", 0),
        ("obs/object", 8),
    ],
)
def test_an_observation_that_contradicts_the_states(data, column, axis):
    episode = planted(data / "robosuite/lift-ph.hdf5", add(column, 0.003, axis=axis))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", 20)
    assert f"contradicts itself: at step 20, '{column[4:]}" in episode.reason


def test_next_observations_that_are_not_the_next(data):
    episode = planted(data / "robosuite/lift-ph.hdf5", add("next_obs/robot0_eef_pos", 0.003))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", 21)


@pytest.mark.parametrize(
    "column",
    ["Can_to_robot0_eef_pos", "Can_to_robot0_eef_quat", "object-state", "robot0_proprio-state"],
)
def test_a_derived_observation_that_contradicts_its_parts(data, column):
    episode = planted(data / HUMAN, add(f"observation/{column}", 0.003, slice(7, None)))
    assert (episode.verdict, episode.first_divergence) == ("mismatched", 7)
    assert column in episode.reason


@pytest.mark.parametrize("column", ["actions", "obs/robot0_joint_vel", "obs/extra"])
@pytest.mark.sweep
def test_one_coarse_column_does_not_widen_the_others_bars(data, column):
    def coarsen(columns):
        columns[column] = columns.get(column, columns["rewards"]).astype(np.float16)

    source = data / "robosuite/lift-ph.hdf5"
    assert planted(source, without("next_obs"), coarsen).verdict == "reproduced"
    for fault in (scaled(0.97), add("obs/robot0_eef_pos", 0.003)):
        assert planted(source, without("next_obs"), fault, coarsen).verdict == "mismatched"


def test_a_wrong_scale_in_three_steps(data):
    episode = planted(data / "robosuite/lift-ph.hdf5", first_rows(4), scaled(0.97))
    assert episode.verdict == "mismatched"


@pytest.mark.parametrize("fault", THROUGHOUT)
@pytest.mark.sweep
def test_open_loop_alone_catches_faults_before_contact(data, fault):
    episode = planted(data / "robosuite/lift-ph.hdf5", THROUGHOUT[fault], open_loop_only=True)
    assert episode.verdict == "mismatched"
    assert mentions(episode.unchecked, "one-step")


@pytest.mark.slow
def test_a_pinned_era_is_not_refitted(data):
    path = data / "robosuite/lift-1.4.hdf5"
    assert first(path, config=convention('recorder.robosuite = "1.5"')).verdict == "mismatched"


def test_one_faulty_episode_does_not_spoil_the_others(data):
    def fault(columns):
        if len(columns["actions"]) == 58:
            late(columns)

    report = replay.verify(copy_hdf5(data / "robosuite/lift-ph.hdf5", "a.hdf5", fault))
    assert [episode.verdict for episode in report.episodes] == ["reproduced", "mismatched"]
    assert report.exit_code == 1


def test_success_is_reported_beside_the_logs(data):
    episode = planted(data / "robosuite/lift-ph.hdf5", gripper_flipped)
    assert (episode.success.logged, episode.success.replayed) == (True, False)


def test_the_placed_tag_is_the_logs_success(data):
    def tag(columns):
        columns["tag:placed"][15] = 1

    episode = planted(data / HUMAN, tag)
    assert (episode.success.logged, episode.success.replayed) == (True, False)
