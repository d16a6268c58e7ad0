"""Each kind of fault is planted in a real recording, named, and undone."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import replay
from tests.helpers import mentions, run_replay
from tests.support import planting as p
from tests.support.faults import copy_hdf5, scaled


def diagnosed(data, name, *faults, seed=1, episodes=None):
    path, is_lossy = p.plant(data, name, faults, seed, Path("faulty"), episodes)
    return path, is_lossy, replay.diagnose(path, out="out")


def kinds(report):
    return [cause.kind for cause in report.causes]


def assert_undone(path):
    report = replay.verify(path, config="out/convention.toml")
    assert all(episode.is_sound for episode in report.episodes), report.episodes


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("lift-ph", [p.start_state]),
        ("lift-ph", [p.absolute_poses]),
        ("lift-ph", [p.action_frame]),
        ("lift-ph", [p.euler_actions]),
        ("lift-ph", [p.normalized]),
        ("lift-ph", [p.rate_misstated]),
        ("lift-ph", [p.gains_misstated]),
        ("lift-ph", [p.rows_dropped]),
        ("lift-ph", [p.observation_units, p.column_order]),
        ("rlds-human", [p.quaternion_order]),
        ("rlds-human", [p.actions_shifted, p.axis_sign]),
        ("robotwin", [p.observation_frame]),
        ("robotwin", [p.subsampled]),
        ("robotwin", [p.joint_deltas, p.gripper]),
        ("robotwin-stock", [p.action_units]),
        ("robotwin-stock", [p.observed_rotations, p.action_units]),
        ("robotwin-stock", [p.observed_rotations, p.joint_deltas]),
        ("canonical80", [p.observed_rotations]),
        ("aloha-cube", [p.scaled, p.actions_shifted]),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(f.__name__ for f in value),
)
@pytest.mark.sweep
def test_a_planted_fault_is_named_and_its_convention_passes(data, name, faults):
    path, is_lossy, report = diagnosed(data, name, *faults)
    assert sorted(kinds(report)) == sorted(p.KINDS[fault] for fault in faults)
    assert report.exit_code == 1
    if is_lossy:
        assert "Convert the source again" in report.causes[0].remedy
        assert replay.verify(path, config="out/convention.toml").exit_code == 1
    else:
        assert_undone(path)


@pytest.mark.slow
def test_euler_angles_in_a_frame_that_is_turned_far_are_read_in_their_order(data):
    faults = p.observed_rotations, p.observation_frame
    path, _, report = diagnosed(data, "robotwin", *faults, seed=920138837)
    assert kinds(report) == ["rotation_encoding", "frame"]
    assert "rpy, about fixed axes" in report.causes[0].message
    assert_undone(path)


@pytest.mark.parametrize(
    ("name", "fault"), [("lift-ph", p.other_episodes), ("robotwin", p.smooth_noise)]
)
@pytest.mark.slow
def test_foreign_actions_are_unexplained(data, name, fault):
    path, _, report = diagnosed(data, name, fault)
    assert kinds(report) == ["unexplained"]
    assert replay.verify(path, config="out/convention.toml").exit_code == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fault", "seed"),
    [
        ("aloha-cube", p.normalized, 669584926),
        ("aloha-human", p.normalized, 910063174),
        ("aloha-human", p.normalized, 1520069852),  # with grippers whose motors saturate
        ("aloha-cube", p.joint_deltas, 581333888),
        ("rlds-can-mg", p.action_frame, 7817980),
    ],
)
def test_actions_are_restored_to_the_last_digits_that_matter(data, name, fault, seed):
    path, _, report = diagnosed(data, name, fault, seed=seed)
    assert kinds(report) == [p.KINDS[fault]]
    assert_undone(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "faults", "seed"),
    [
        ("robotwin-stock", [p.gripper, p.axis_sign], 1631921820),
        ("robotwin-stock", [p.axis_sign, p.observation_units], 262580377),
        ("robotwin-stock", [p.quaternion_order, p.normalized], 583406683),
        ("robotwin-stock", [p.observation_frame, p.scaled], 2),
        ("robotwin-stock", [p.scaled], 1846839518),  # and not `gripper` in the copies
        ("rlds-human", [p.action_frame, p.scaled], 1959040566),  # a quarter turn
        ("rlds-human", [p.absolute_poses, p.observation_frame], 1429342714),
        ("rlds-sac", [p.action_frame], 953986068),  # along the hand's axes, as observed
        ("canonical80", [p.gripper], 1497302911),  # of the actions, and not of the state
        ("lerobot-aloha", [p.actions_shifted, p.rate_misstated], 1664841251),
        ("handover", [p.action_frame, p.euler_actions], 777695717),  # turned, and then encoded
        ("rlds-can-mg", [p.action_frame, p.normalized], 531727945),
        ("rlds-can-mg", [p.euler_actions, p.normalized], 1092820629),
        ("lift-mh", [p.absolute_poses, p.column_order], 1996013093),  # the gripper first
        ("rlds-human", [p.absolute_poses, p.column_order], 2),  # the rotation first
        ("lift-1.4", [p.gripper], 2140231069),  # 0, 0 and its 1 are no position
        ("can-mg", [p.start_state, p.action_units], 1334622449),  # and not a scale beside a unit
        ("robotwin-stock", [p.start_state, p.observation_frame], 296909501),
    ],
)
def test_a_fault_does_not_pass_for_another(data, name, faults, seed):
    path, _, report = diagnosed(data, name, *faults, seed=seed)
    assert sorted(kinds(report)) == sorted(p.KINDS[fault] for fault in faults)
    assert_undone(path)


def test_another_origin_is_not_called_a_normalisation_that_fits_the_noise(data):
    path, _, report = diagnosed(data, "robotwin", p.observation_frame, seed=244273868)
    (cause,) = report.causes
    assert (cause.kind, cause.tied_with) == ("frame", ["normalized"])
    assert_undone(path)


@pytest.mark.slow
def test_drift_gets_no_cause_but_a_reason(data):
    report = replay.diagnose(data / "robosuite/can-mg.hdf5")
    assert (report.causes, report.exit_code) == ([], 0)
    drifts = [episode.drift for episode in report.episodes if episode.verdict == "drifted"]
    assert drifts and all("A nudge of 1e-06 rad" in drift.message for drift in drifts)


@pytest.mark.slow
def test_a_drift_against_an_unlogged_object_is_not_put_down_to_chaos(data):
    report = replay.diagnose(data / p.RECORDINGS["aloha-cube"])
    drift = report.episodes[0].drift
    assert (report.causes, drift.nudge_diverges_as_far, drift.mujoco_is_likely) == (
        [],
        False,
        False,
    )
    assert "an object that the replay lacks" in drift.message


def test_a_scale_that_no_list_holds_is_measured(data):
    path = copy_hdf5(data / "robosuite/lift-ph.hdf5", "a.hdf5", scaled(0.7342))
    (cause,) = replay.diagnose(path).causes
    assert "0.7342 times what they should be" in cause.message


def test_a_fault_of_some_episodes_leaves_the_others_alone(data):
    path, _, report = diagnosed(data, "lift-ph", p.axis_sign, episodes=[1])
    (cause,) = report.causes
    faulty = [episode.id for episode in report.episodes if episode.verdict == "mismatched"]
    assert (cause.kind, cause.episodes, len(faulty)) == ("axis_sign", faulty, 1)
    assert "1 of the 2 episodes" in cause.message
    assert_undone(path)


@pytest.mark.slow
def test_episodes_with_different_faults_each_get_their_own(data):
    def change(columns):
        columns["actions"][:, 0 if len(columns["actions"]) == 58 else 6] *= -1

    path = copy_hdf5(data / "robosuite/lift-ph.hdf5", "a.hdf5", change)
    report = replay.diagnose(path, out="out")
    named = {cause.kind: cause.episodes for cause in report.causes}
    assert named == {"axis_sign": ["demo_1"], "gripper": ["demo_0"]}
    assert_undone(path)


@pytest.mark.slow
def test_a_large_dataset_is_sampled_and_the_convention_covers_the_rest(data):
    with h5py.File(data / "robosuite/lift-ph.hdf5") as source, h5py.File("a.hdf5", "w") as file:
        file.create_group("data").attrs.update(source["data"].attrs)
        for index in range(300):
            source.copy(f"data/demo_{index % 2}", file["data"], f"demo_{index}")
            if index % 3 == 0:
                file[f"data/demo_{index}/actions"][:, 1] *= -1
    report = replay.diagnose("a.hdf5", out="out")
    assert kinds(report) == ["axis_sign"]
    assert len(report.episodes) < 60 and mentions(report.notes, "of the 300 episodes")
    assert not Path("out/keep.txt").exists()
    seen = {episode.position for episode in report.episodes}
    unseen = [next(i for i in range(own, 300, 3) if i not in seen) for own in (0, 1)]
    checked = replay.verify(
        "a.hdf5", config="out/convention.toml", episodes=",".join(map(str, unseen))
    )
    assert checked.counts["reproduced"] == 2


def test_the_command_speaks_plainly_and_its_advice_works(data):
    def late(columns):
        columns["actions"] = np.roll(columns["actions"], 1, axis=0)

    path = copy_hdf5(data / "robosuite/lift-ph.hdf5", "my data.hdf5", late)
    done = run_replay("diagnose", path, "--episodes", "0", "--videos", "failed", "--out", "out")
    assert done.returncode == 1
    assert "Actions are one step late: action[t] produced observation[t]." in done.stdout
    before_mm, after_mm = re.search(r"falls from ([\d.]+) mm to ([\d.]+) mm", done.stdout).groups()
    assert float(before_mm) > 1000 * float(after_mm)
    assert "runner-up" in done.stdout
    assert "replay verify 'my data.hdf5' --config out/convention.toml" in done.stdout
    assert "# Actions are one step late" in Path("out/convention.toml").read_text()
    assert len(list(Path("out/videos").glob("*.mp4"))) == 1
    assert_undone(path)


def test_no_cause_is_fitted_to_a_few_steps(data):
    log = p.load(data, "lift-ph")
    log.change_columns("", lambda values: values[:3])
    log.change_actions(lambda actions, _: 0.3 - actions[::-1])
    (cause,) = replay.diagnose(p.save(log, data, Path("a"))).causes
    assert cause.kind == "unexplained" and "too few steps" in cause.message


@pytest.mark.slow
def test_a_fault_of_the_observations_is_named_though_the_actions_are_foreign(data):
    _, _, report = diagnosed(data, "lift-ph", p.quaternion_order, p.other_episodes)
    assert kinds(report) == ["quaternion_order", "unexplained"]
