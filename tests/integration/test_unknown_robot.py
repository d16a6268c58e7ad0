"""Stock robosuite's Panda, verified without its model."""

import imageio.v2 as imageio
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import replay
from replay.backends.fitted.chain import Chain
from tests.helpers import call_replay, first, mentions
from tests.support import joint_faults as faults
from tests.support import lerobot_files as files
from tests.support.lerobot_files import STATE, slices
from tests.support.withheld_panda import PARTS, dataset, extracted, live, rows_of


@pytest.fixture(scope="module")
def recording(stock):
    return stock("Lift", steps=150, episodes=4)


@pytest.fixture(scope="module")
def states(recording):
    return extracted(recording)


@pytest.mark.slow
def test_the_saved_fit_predicts_unseen_episodes(states):
    done = call_replay("verify", dataset(states[:2], folder="seen"), "--save-env", "fit")
    assert (done.returncode, "saved in fit" in done.stdout) == (0, True)
    report = replay.verify(dataset(states[2:]), env="fit")
    assert report.counts["reproduced"] == 2
    for result in report.episodes:
        assert result.open_loop["eef_position_mm"].max < 0.1
        assert result.open_loop["eef_rotation_deg"].max < 0.02
        assert not result.one_step
        assert "fitted, and no dynamics" in result.reason
        assert mentions(result.unchecked, "a joint's sign or zero")
        assert mentions(result.assumed, "first two columns")
        assert mentions(result.unchecked, "a copy of the state of row t+3")
    assert call_replay("verify", "seen", "--save-env", "fit").returncode == 2


@pytest.mark.slow
def test_poses_that_were_sampled_before_the_joints_are_allowed_for(recording):
    for result in replay.verify(dataset(live(recording))).episodes:
        assert result.verdict == "reproduced"
        assert result.open_loop["eef_position_mm"].median < 0.05
        assert mentions(result.assumed, "ms before its joints")


def added(column, rows, index, by):
    def change(episodes):
        episodes[1][column][rows, index] += by

    return change


def changed(column, own, fault):
    def change(episodes):
        episodes[1][column][:, own] = fault(episodes[1][column][:, own])

    return change


@pytest.mark.parametrize(
    "change",
    [
        added(STATE, slice(None), 7, 0.004),
        added(STATE, 70, 9, 0.002),
        added(STATE, slice(None), 3, 0.02),
        added("action", slice(60, None), 8, 0.02),
        changed(STATE, slice(7, 16), faults.late),
        changed(STATE, slice(10, 16), files.transposed),
        changed("action", slice(10, 16), files.transposed),
        changed("action", slice(0, 7), np.negative),
        changed("action", slice(None), lambda a: faults.late(faults.late(faults.late(a)))),
    ],
)
@pytest.mark.slow
def test_a_fault_in_one_episode_is_found_in_that_one(states, change):
    report = replay.verify(dataset(states[:4], change))
    verdicts = [result.verdict for result in report.episodes]
    assert verdicts == ["reproduced", "mismatched", "reproduced", "reproduced"]


@pytest.mark.slow
def test_the_answer_depends_on_neither_selection_nor_workers(states):
    path = dataset(states[:3])
    whole = replay.verify(path, jobs=2).episodes
    assert whole[2:] == replay.verify(path, episodes="2").episodes


@pytest.mark.slow
def test_the_fit_is_drawn_as_a_stick_figure(states):
    result = first(dataset([s[:40] for s in states]), videos="all")
    with imageio.get_reader(result.video) as video:
        start, end = video.get_data(0)[:480], video.get_data(39)[:480]
    assert (np.abs(start.astype(int) - end) > 40).any(axis=2).mean() > 0.005


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda s: s[0] + 0.01 * (s - s[0]), "too little"),
        (lambda s: np.hstack([s[:, :7], s[::-1, 7:]]), "No chain"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_fitted_is_not_passed(states, change, words):
    report = replay.verify(dataset([change(s) for s in states[:3]]))
    assert report.counts["unverifiable"] == 3
    assert words in report.episodes[0].reason


@pytest.mark.parametrize(
    ("factors", "unit"),
    [
        (np.r_[np.ones(7), np.full(3, 1000), np.ones(6)], "millimetres"),
        (np.r_[np.full(7, np.degrees(1)), np.ones(9)], "degrees"),
    ],
)
@pytest.mark.slow
def test_units_show_in_their_range(states, factors, unit):
    result = first(dataset([s * factors for s in states[:3]]))
    assert result.verdict == "reproduced" and mentions(result.assumed, unit)
    assert result.open_loop["eef_position_mm"].max < 0.1


@pytest.mark.slow
def test_actions_of_unknown_meaning_leave_the_verdict_open(states):
    episodes = [
        {STATE: s, "action": np.random.default_rng(0).normal(size=(len(s), 7))} for s in states
    ]
    path = files.write("dataset", episodes[:2], modality={"state": PARTS, "action": slices(osc=7)})
    assert "Only the state could be checked" in first(path).reason


def joints_only(states, action, **entry):
    parts = {"arm_joints": {"start": 0, "end": 7, **entry}}
    episodes = [{STATE: s, "action": action(s[:, :7])} for s in states[:2]]
    return files.write("dataset", episodes, modality={"state": PARTS, "action": parts})


@pytest.mark.parametrize(
    ("action", "is_absolute", "verdict"),
    [
        (lambda q: 2 * (faults.early(q) - q), False, "reproduced"),
        (np.zeros_like, False, "mismatched"),
        (lambda q: 0.01 * (faults.early(q) - q), False, "mismatched"),
        (lambda q: 0 * q + q.mean(axis=0), True, "mismatched"),
        (
            lambda q: faults.early(q) + (abs(np.arange(len(q)) - 70) < 8)[:, None],
            True,
            "mismatched",
        ),
    ],
)
@pytest.mark.slow
def test_the_state_has_to_be_seen_to_follow(states, action, is_absolute, verdict):
    assert first(joints_only(states, action, absolute=is_absolute)).verdict == verdict


@pytest.mark.slow
def test_actions_that_hold_only_poses_are_checked_in_rotation_too(states):
    def only_poses(episodes):
        for episode in episodes:
            episode["action"][:, :7] = 0
        episodes[1]["action"][:, 10:] = files.transposed(episodes[1]["action"][:, 10:])

    report = replay.verify(dataset(states[:2], only_poses))
    assert [result.verdict for result in report.episodes] == ["reproduced", "mismatched"]


@pytest.mark.slow
def test_a_joint_that_wraps_is_no_fault(states):
    def wrap(episodes):
        for episode in episodes:
            episode[STATE][:, 5] = (episode[STATE][:, 5] + np.pi) % (2 * np.pi) - np.pi

    assert states[0][:, 5].min() < np.pi < states[0][:, 5].max()
    assert first(dataset(states[:2], wrap)).verdict != "mismatched"


def test_a_saved_fit_does_not_judge_a_joint_that_it_never_saw_move():
    random = np.random.default_rng(0)
    truth = Chain(random.normal(0, 0.3, (17, 3)), np.zeros(8), np.array([1.0, 0, 0, 0]))

    def recorded(moving):
        inputs = np.sin(np.outer(np.arange(200), random.uniform(0.01, 0.08, 8))) * moving
        position_m, wxyz = truth.poses(inputs)
        return [rows_of(inputs[:, :7], position_m, Rotation.from_quat(np.roll(wxyz, -1, 1)))]

    replay.verify(dataset(recorded([1, 1, 0, 1, 1, 1, 1, 0])), save_env="fit")
    for third, verdict in ((0, "reproduced"), (1, "unverifiable")):
        assert first(dataset(recorded([1, 1, third, 1, 1, 1, 1, 0])), env="fit").verdict == verdict
