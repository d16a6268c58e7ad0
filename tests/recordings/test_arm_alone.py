"""Recordings of one Panda, cut down to the tool's pose and the fingers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import replay
from replay.testing import assert_replays, assert_round_trip, faults
from tests.helpers import HUMAN, SAC, first, mentions
from tests.support import eight_numbers, lerobot_files
from tests.support.eight_numbers import first_fast_row, negated, row_removed, scaled, shifted
from tests.support.faults import copy_hdf5, without
from tests.support.lerobot_files import STATE

LIFT = "data/robosuite/lift-ph.hdf5"
RECORDINGS = [
    LIFT,
    "data/robosuite/lift-mh-images.hdf5",
    "data/robosuite/lift-1.4.hdf5",
    "data/robosuite/can-mg.hdf5",
    f"data/{HUMAN}",
    f"data/{SAC}",
    "field/robosuite/can-1.4.hdf5",
    "field/libero/teleop/popcorn.hdf5",
    "field/libero/teleop/medical-0.hdf5",
]
FAULTS = {
    "scaled": scaled(0.9),
    "late": shifted(1),
    "negated": negated(1),
    "flipped": negated(6),
    "removed": lambda episode: row_removed(first_fast_row(episode))(episode),
}


@pytest.fixture
def cut_down(data, field):
    return lambda name: eight_numbers.cut_down(data.parent / name)


def verified(episodes, **options):
    return replay.verify(eight_numbers.write("dataset", episodes, **options)).episodes


@pytest.mark.sweep
@pytest.mark.parametrize("name", RECORDINGS)
def test_sound_recordings_pass(cut_down, name):
    for result in verified(cut_down(name)):
        assert (result.is_sound, result.evidence) == (True, "arm"), result.reason


@pytest.mark.sweep
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", [LIFT, "field/robosuite/can-1.4.hdf5", f"data/{HUMAN}"])
def test_planted_faults_are_caught(cut_down, name, fault):
    # A keyboard's actions go far beyond 1, where clipping would hide a scale.
    clipped = map(eight_numbers.with_actions(lambda actions: actions.clip(-1, 1)), cut_down(name))
    results = verified(list(map(FAULTS[fault], clipped)))
    assert {result.verdict for result in results} == {"mismatched"}


def held(columns, row):
    def changed(episode):
        state = episode[STATE].copy()
        state[row:, columns] = state[row, columns]
        return episode | {STATE: state}

    return changed


def published(field, index):
    return lerobot_files.read(field / "libero/lerobot-groot")[index]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "fault",
    [
        held(slice(0, 8), 20),
        held(slice(0, 8), 70),
        held(slice(3, 6), 0),
        held(slice(6, 8), 0),
        eight_numbers.with_actions(lambda a: np.r_[a[:60], a[60:] * ([-1] * 6 + [1])]),
    ],
    ids=["frozen", "frozen-in-a-grasp", "rotation", "fingers", "negated-in-a-grasp"],
)
def test_gross_faults_are_not_taken_for_contacts(field, fault):
    assert verified([fault(published(field, 0))])[0].verdict == "mismatched"


@pytest.mark.slow
def test_a_start_in_motion_is_not_blamed(field):
    spans = slice(60, None), slice(20, 32), slice(20, 25)
    results = verified([{k: v[span] for k, v in published(field, 4).items()} for span in spans])
    assert [result.verdict for result in results] == ["drifted", "unverifiable", "unverifiable"]


def test_the_solved_joints_are_the_recorded_ones(data, cut_down):
    from replay.backends.registry import make_log

    recorded = next(replay.read_episodes(data.parent / LIFT)).states[:, 1:8]
    episode = next(replay.read_episodes(eight_numbers.write("dataset", cut_down(LIFT))))
    assert_allclose(make_log(episode).states.qpos[20:, :7], recorded[20:], atol=0.01)


@pytest.mark.slow
def test_an_unknown_base_is_fitted_and_hides_no_fault(cut_down):
    moved = [e | {STATE: e[STATE] + [0.3, -0.2, 0.13, 0, 0, 0, 0, 0]} for e in cut_down(LIFT)]
    for result in verified(moved):
        (note,) = (note for note in result.assumed if "base is at" in note)
        base_m = [float(number) for number in note.split("(")[1].split(")")[0].split(",")]
        assert result.is_sound
        assert_allclose(base_m, [-0.26, -0.2, 1.042], atol=0.015)
    for fault in ("scaled", "late", "negated"):
        assert {r.verdict for r in verified(list(map(FAULTS[fault], moved)))} == {"mismatched"}


@pytest.mark.slow
def test_doubtful_joints_are_not_blamed_on_the_data(cut_down):
    """These start in the middle of violent motion, on which the unknown joints matter most."""
    trimmed = [{k: v[30:] for k, v in e.items()} for e in cut_down("data/robosuite/can-mg.hdf5")]
    assert "mismatched" not in {result.verdict for result in verified(trimmed)}


def test_an_arm_that_never_moves_is_not_passed(cut_down):
    (episode, _) = cut_down(LIFT)
    still = {
        STATE: np.tile(episode[STATE][40], (30, 1)),
        "action": np.tile([0.0] * 6 + [-1], (30, 1)),
    }
    assert "frozen" in verified([still])[0].reason
    still[STATE][::2, 6] += 1e-6
    (result,) = verified([still])
    assert result.verdict == "unverifiable" and "too little" in result.reason


def test_every_second_row_is_not_taken_for_a_mistyped_rate(cut_down):
    halved = [{name: values[::2] for name, values in e.items()} for e in cut_down(LIFT)]
    assert {result.verdict for result in verified(halved, fps=10)} == {"mismatched"}


def test_a_gripper_of_0_and_1_is_read_one_way_only(cut_down):
    for sign, is_sound in ((-1, True), (1, False)):
        change = eight_numbers.with_actions(
            lambda a, s=sign: np.c_[a[:, :6], (1 + s * a[:, 6]) / 2]
        )
        assert [r.is_sound for r in verified(list(map(change, cut_down(LIFT))))] == [is_sound] * 2


def test_eight_numbers_of_another_robot_are_not_taken_for_a_pandas(cut_down):
    other = [
        e | {STATE: np.c_[e[STATE][:, :6], 0 * e[STATE][:, 6], 25 * e[STATE][:, 6]]}
        for e in cut_down(LIFT)
    ]
    assert {result.verdict for result in verified(other)} == {"unverifiable"}


@pytest.mark.sweep
@pytest.mark.parametrize(
    "dropped",
    [("obs/object",), ("obs/object", "obs/robot0_joint_vel"), ("obs/robot0_joint",)],
    ids=["joints and speeds", "joints", "pose and objects"],
)
def test_observations_without_the_whole_scene(data, dropped):
    gone = without("states", "next_obs", *dropped)
    result = first(copy_hdf5(data.parent / LIFT, "a.hdf5", gone))
    assert (result.is_sound, result.evidence) == (True, "arm"), result.reason
    assert mentions(result.unchecked, "the objects")

    def slower(columns):
        columns["actions"] = columns["actions"] * [*[0.96] * 6, 1]

    assert first(copy_hdf5(data.parent / LIFT, "b.hdf5", gone, slower)).verdict == "mismatched"


@pytest.mark.parametrize("case", ["pose-only.hdf5", "trimmed-without-velocities.hdf5"])
def test_the_fields_cases_are_sound(field, case):
    assert all(result.is_sound for result in replay.verify(field / "cases" / case).episodes)


def test_a_fitted_start_speed_hides_no_fault(field):
    def slower(columns):
        columns["actions"] = columns["actions"] * [*[0.97] * 6, 1]

    file = copy_hdf5(field / "cases/trimmed-without-velocities.hdf5", "a.hdf5", slower)
    assert first(file).verdict == "mismatched"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "kind"),
    [("scaled", "scale"), ("late", "time_shift"), ("negated", "axis_sign"), ("flipped", "gripper")],
)
def test_the_diagnosis_names_a_fault_and_the_fixed_copy_passes(cut_down, fault, kind):
    folder = eight_numbers.write("dataset", [FAULTS[fault](e) for e in cut_down(LIFT)])
    assert [cause.kind for cause in replay.diagnose(folder, out="out").causes] == [kind]
    assert replay.fix(folder, config="out/convention.toml", out="fixed").exit_code == 0


@pytest.mark.slow
def test_the_diagnosis_keeps_the_gripper_of_0_and_1(field):
    episodes = lerobot_files.read(field / "libero/lerobot-groot")[3:5]
    report = replay.diagnose(eight_numbers.write("dataset", list(map(shifted(1), episodes))))
    assert [cause.kind for cause in report.causes] == ["time_shift"]


def test_the_wrapper_plays_the_arm(field):
    episode = next(replay.read_episodes(field / "libero/lerobot-openpi"))
    env = replay.ReplayWrapper(replay.make_env(episode), episode)
    env.reset()
    infos = [env.step()[-1] for _ in range(30)]
    moved_m = (
        infos[-1]["logged"]["robot0_eef_position_m"] - infos[0]["logged"]["robot0_eef_position_m"]
    )
    assert np.linalg.norm(moved_m) > 0.15 and infos[-1]["error"]["eef_position_mm"] < 1.5


@pytest.mark.slow
def test_the_assertions_and_the_video(field):
    folder = field / "cases/pose-only.hdf5"
    assert assert_replays(folder).exit_code == 0
    with pytest.raises(AssertionError, match="axis_sign"):
        assert_round_trip(folder, faults.negated(0))
    (result,) = replay.verify(folder, episodes="0", videos="all", out="out").episodes
    assert result.video.endswith(".mp4")
