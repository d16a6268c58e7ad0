"""Each kind of fault is planted in a real recording, named, and undone."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import replay
from tests.helpers import call_replay, mentions
from tests.support import planting as p
from tests.support.faults import copy_hdf5, scaled


def diagnosed(data, name, *faults, episodes=None):
    path = p.plant(data, name, faults, "faulty", episodes)
    return path, replay.diagnose(path, out="out")


def kinds(report):
    return [cause.kind for cause in report.causes]


def assert_undone(path):
    report = replay.verify(path, config="out/convention.toml")
    assert all(episode.is_sound for episode in report.episodes), report.episodes


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        (
            "lift-ph",
            [
                p.start_state(
                    offsets=[("states", 10, [-0.0964, 0.0518]), ("states", 10, [0.0852, 0.0512])]
                )
            ],
        ),
        ("lift-ph", [p.absolute_poses()]),
        ("lift-ph", [p.action_frame(turn=p.rotation_deg([30.42, -119.96, 83.34]))]),
        ("lift-ph", [p.euler_actions(axes="XYZ")]),
        ("lift-ph", [p.normalized(to="-1 to 1", with_grippers=True)]),
        ("lift-ph", [p.rate_misstated(rate_hz=25)]),
        ("lift-ph", [p.gains_misstated(kp=221)]),
        ("lift-ph", [p.rows_dropped(rows=[[8, 53], [15, 19, 42]])]),
        (
            "lift-ph",
            [p.observation_units(per_metre=1000), p.column_order(order=[6, 0, 1, 2, 3, 4, 5])],
        ),
        ("rlds-human", [p.quaternion_order()]),
        ("rlds-human", [p.axis_sign(indices=[1]), p.actions_shifted(steps=-2)]),
        (
            "robotwin",
            [p.observation_frame(turn=p.yaw(-33.07), origin_m=[-0.2634, -0.1073, 0.4588])],
        ),
        ("robotwin", [p.subsampled(stride=2)]),
        (
            "robotwin",
            [p.joint_deltas(from_state=True, with_grippers=True), p.gripper(scale=-1, offset=1)],
        ),
        ("robotwin-stock", [p.action_units(units="degrees")]),
        (
            "robotwin-stock",
            [p.observed_rotations(encoding="euler"), p.action_units(units="degrees")],
        ),
        (
            "robotwin-stock",
            [p.joint_deltas(from_state=False), p.observed_rotations(encoding="euler")],
        ),
        ("canonical80", [p.observed_rotations(encoding="transposed")]),
        ("aloha-cube", [p.scaled(factor=0.6173, part="arms"), p.actions_shifted(steps=-2)]),
    ],
    ids=p.case_id,
)
@pytest.mark.sweep
def test_a_planted_fault_is_named_and_its_convention_passes(data, name, faults):
    path, report = diagnosed(data, name, *faults)
    assert sorted(kinds(report)) == sorted(fault.kind for fault in faults)
    assert report.exit_code == 1
    if any(fault.is_lossy for fault in faults):
        assert "Convert the source again" in report.causes[0].remedy
        assert replay.verify(path, config="out/convention.toml").exit_code == 1
    else:
        assert_undone(path)


@pytest.mark.slow
def test_euler_angles_in_a_frame_that_is_turned_far_are_read_in_their_order(data):
    turn = p.rotation_deg([-149.62, -15.93, 87.38])
    frame = p.observation_frame(turn=turn, origin_m=[-0.6942, -0.0683, 0.5549])
    path, report = diagnosed(data, "robotwin", frame, p.observed_rotations(encoding="euler"))
    assert kinds(report) == ["rotation_encoding", "frame"]
    assert "rpy, about fixed axes" in report.causes[0].message
    assert_undone(path)


# Frequencies and phases from 2 to 25, in no order.
WAVES = 2 + np.arange(168).reshape(2, 2, 3, 14) ** 2 * 0.618 % 23


@pytest.mark.parametrize(
    ("name", "fault"),
    [("lift-ph", p.other_episodes()), ("robotwin", p.smooth_noise(waves=WAVES))],
    ids=["lift-ph-other_episodes", "robotwin-smooth_noise"],
)
@pytest.mark.slow
def test_foreign_actions_are_unexplained(data, name, fault):
    path, report = diagnosed(data, name, fault)
    assert kinds(report) == ["unexplained"]
    assert replay.verify(path, config="out/convention.toml").exit_code == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("aloha-cube", [p.normalized(to="z-scores", with_grippers=True)]),
        ("aloha-cube", [p.joint_deltas(from_state=False)]),
        ("rlds-can-mg", [p.action_frame(turn=p.yaw(-100.73))]),
    ],
    ids=p.case_id,
)
def test_actions_are_restored_to_the_last_digits_that_matter(data, name, faults):
    path, report = diagnosed(data, name, *faults)
    assert kinds(report) == [fault.kind for fault in faults]
    assert_undone(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("robotwin-stock", [p.gripper(scale=2, offset=-1), p.axis_sign(indices=[1])]),
        ("robotwin-stock", [p.axis_sign(indices=[9]), p.observation_units(per_metre=100)]),
        ("robotwin-stock", [p.quaternion_order(), p.normalized(to="0 to 1", with_grippers=False)]),
        (
            "robotwin-stock",
            [
                p.observation_frame(turn=p.yaw(0), origin_m=[0.1401, 0.32, -0.4369]),
                p.scaled(factor=0.7076, part="arms"),
            ],
        ),
        # The copies of the gripper's command are not blamed.
        ("robotwin-stock", [p.scaled(factor=2.2454, part="all")]),
        # A quarter turn.
        ("rlds-human", [p.action_frame(turn=p.yaw(90)), p.scaled(factor=1.9644, part="arms")]),
        # Along the hand's axes, as observed.
        ("rlds-sac", [p.action_frame(turn="tool")]),
        # The actions are blamed, and not the state.
        ("canonical80", [p.gripper(scale=-2, offset=1)]),
        ("lerobot-aloha", [p.actions_shifted(steps=1), p.rate_misstated(rate_hz=40)]),
        # Turned, and then encoded.
        (
            "handover",
            [
                p.action_frame(turn=p.rotation_deg([0.75, 54.51, -10.69])),
                p.euler_actions(axes="xyz"),
            ],
        ),
        (
            "rlds-can-mg",
            [p.action_frame(turn="tool"), p.normalized(to="0 to 1", with_grippers=True)],
        ),
        (
            "rlds-can-mg",
            [p.euler_actions(axes="xyz"), p.normalized(to="z-scores", with_grippers=False)],
        ),
        # The gripper first.
        ("lift-mh", [p.absolute_poses(), p.column_order(order=[6, 0, 1, 2, 3, 4, 5])]),
        # The rotation first.
        ("rlds-human", [p.absolute_poses(), p.column_order(order=[3, 4, 5, 0, 1, 2, 6])]),
        # Two idle columns and a gripper of 1 are not a position.
        ("lift-1.4", [p.gripper(scale=-0.5, offset=0.5)]),
        # No scale is named beside the unit.
        (
            "can-mg",
            [
                p.start_state(
                    offsets=[("states", 1, [0.0329, -0.0683]), ("states", 1, [0.0661, -0.0799])]
                ),
                p.action_units(units="millimetres and degrees"),
            ],
        ),
        (
            "robotwin-stock",
            [
                p.start_state(
                    offsets=[
                        ("endpose/left_endpose", 0, [0.0878, 0.0822, -0.0639]),
                        ("endpose/left_endpose", 0, [0.0978, -0.0504, -0.0708]),
                    ]
                ),
                p.observation_frame(turn=p.yaw(0), origin_m=[0.3972, 0.67, 0.6431]),
            ],
        ),
    ],
    ids=p.case_id,
)
def test_a_fault_does_not_pass_for_another(data, name, faults):
    path, report = diagnosed(data, name, *faults)
    assert sorted(kinds(report)) == sorted(fault.kind for fault in faults)
    assert_undone(path)


@pytest.mark.slow
def test_a_normalisation_is_named_although_saturated_motors_hide_its_last_digits(data):
    _, report = diagnosed(data, "aloha-human", p.normalized(to="0 to 1", with_grippers=True))
    assert kinds(report)[0] == "normalized" and {*kinds(report)} <= {"normalized", "unexplained"}


@pytest.mark.slow
def test_another_origin_is_not_called_a_normalisation_that_fits_the_noise(data):
    moved = p.observation_frame(turn=p.yaw(0), origin_m=[-0.6234, -0.5061, -0.5712])
    path, report = diagnosed(data, "robotwin", moved)
    (cause,) = report.causes
    assert (cause.kind, cause.tied_with) == ("frame", [])
    assert_undone(path)


@pytest.mark.slow
def test_drift_gets_no_cause_but_a_reason(data):
    report = replay.diagnose(data / "robosuite/can-mg.hdf5")
    assert (report.causes, report.exit_code) == ([], 0)
    drifts = [episode.drift for episode in report.episodes if episode.verdict == "drifted"]
    assert drifts and all("A nudge of 1e-06 rad" in drift.message for drift in drifts)


@pytest.mark.slow
def test_a_drift_against_an_unlogged_object_is_not_put_down_to_chaos(data):
    report = replay.diagnose(data / p.RECORDINGS["aloha-human"])
    drift = report.episodes[0].drift
    assert (report.causes, drift.nudge_diverges_as_far, drift.mujoco_is_likely) == (
        [],
        False,
        False,
    )
    assert "an object that the replay lacks" in drift.message


@pytest.mark.slow
def test_a_scale_that_no_list_holds_is_measured(data):
    path = copy_hdf5(data / "robosuite/lift-ph.hdf5", "a.hdf5", scaled(0.7342))
    (cause,) = replay.diagnose(path).causes
    assert "0.7342 times what they should be" in cause.message


@pytest.mark.slow
def test_a_fault_of_some_episodes_leaves_the_others_alone(data):
    path, report = diagnosed(data, "lift-ph", p.axis_sign(indices=[2]), episodes=[1])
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
    assert len(report.episodes) < 60 and mentions(report.notes, "Only a sample")
    assert not Path("out/keep.txt").exists()
    seen = {episode.position for episode in report.episodes}
    unseen = [next(i for i in range(own, 300, 3) if i not in seen) for own in (0, 1)]
    checked = replay.verify(
        "a.hdf5", config="out/convention.toml", episodes=",".join(map(str, unseen))
    )
    assert checked.counts["reproduced"] == 2


@pytest.mark.slow
def test_the_command_speaks_plainly_and_its_advice_works(data):
    def late(columns):
        columns["actions"] = np.roll(columns["actions"], 1, axis=0)

    path = copy_hdf5(data / "robosuite/lift-ph.hdf5", "my data.hdf5", late)
    done = call_replay("diagnose", path, "--episodes", "0", "--videos", "failed", "--out", "out")
    assert done.returncode == 1
    assert "Actions are one step late: action[t] produced observation[t]." in done.stdout
    assert re.search(r"falls from [\d.]+ mm to under 0.001 mm", done.stdout)
    assert "runner-up" not in done.stdout  # since none comes near
    assert "chosen on all the replayed rows of demo_0; no other episode" in " ".join(
        done.stdout.split()
    )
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
    _, report = diagnosed(data, "lift-ph", p.quaternion_order(), p.other_episodes())
    assert kinds(report) == ["quaternion_order", "unexplained"]
