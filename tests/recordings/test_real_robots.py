"""Datasets of real robots, verified by their path alone."""

from dataclasses import replace
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest

import replay
from tests.helpers import call_replay, convention, first, mentions
from tests.support.real_robots import (
    ACTION,
    FAULTS,
    STATE,
    RealDataset,
    random_fault,
    scaled,
    shifted,
    swapped,
)

ARM = list(range(5))


@pytest.fixture(scope="module")
def so101(field):
    return RealDataset.read(field / "lerobot/so101").only(range(6))


@pytest.fixture(scope="module")
def two_arms(so101):
    """Each arm plays another episode of the SO-101."""
    pairs = zip(so101.episodes[:3], so101.episodes[3:], strict=True)
    episodes = [{n: np.hstack([a[n][:780], b[n][:780]]) for n in a} for a, b in pairs]
    names = {
        n: [f"{s}_{j}" for s in ("left", "right") for j in own] for n, own in so101.names.items()
    }
    return replace(so101, episodes=episodes, names=names)


def verdicts(dataset, **options):
    path = dataset.write() if isinstance(dataset, RealDataset) else dataset
    return [result.verdict for result in replay.verify(path, **options).episodes]


def blamed(dataset, **options):
    found = verdicts(dataset, **options)
    assert set(found) <= {"reproduced", "drifted", "mismatched"}, found
    return [index for index, verdict in enumerate(found) if verdict == "mismatched"]


def test_so101_is_sound_and_its_stop_is_named(field):
    report = replay.verify(field / "lerobot/so101")
    assert all(e.is_sound and e.evidence == "response" for e in report.episodes)
    assert "'wrist_flex.pos' meets a stop at 92.7 deg" in report.episodes[0].reason
    result = report.episodes[1]
    assert result.verdict == "reproduced" and "eef_position_mm" not in result.open_loop
    assert result.one_step["joint_deg"].median < result.open_loop["joint_deg"].median < 2
    assert mentions(result.assumed, "in degrees") and mentions(result.unchecked, "every episode")


@pytest.mark.slow
def test_realmans_two_faults_are_named_and_its_arms_agree_with_their_poses(field):
    result = first(field / "lerobot/realman-lift")
    assert result.verdict == "mismatched" and "RightGripper.pos' stays at 0," in result.reason
    assert "'Lift.position' goes from 6 to 47.7, while its command stays at 0." in result.reason
    assert set(result.open_loop["eef_position_mm"].parts) == {"left", "right"}

    def mended(state, action):
        action[:, 16], action[:, 15] = np.r_[state[3:, 16], state[-3:, 16]], 0
        return state, action

    assert blamed(RealDataset.read(field / "lerobot/realman-lift").changed(mended)) == []


def test_one_verdict_names_the_joint_that_is_held_and_only_the_hand_is_a_copy(field):
    for result in replay.verify(field / "lerobot/two-arms-hands").episodes:
        assert result.verdict == "drifted" and "'right.joint_2.pos' meets a stop" in result.reason
        (copies,) = [note for note in result.unchecked if "a copy of" in note]
        assert copies.startswith(
            "in actions[24:34] (right_hand), each action is a copy of the next"
        )


def test_two_arms_in_ticks_that_copy_the_next_state(field):
    path = field / "lerobot/two-so101-ticks"
    assert "arm1, 6 joints; arm2, 6 joints" in call_replay("inspect", path).stdout
    for result in replay.verify(path).episodes:
        assert result.verdict == "unverifiable" and mentions(result.assumed, "ticks")
        assert all(w in result.reason for w in ("copy of the next state", "policy", "--source"))


def test_velocities_are_read_as_velocities(field):
    for result in replay.verify(field / "lerobot/cr5-velocities").episodes:
        assert result.is_sound and mentions(result.assumed, "action[0:6] are velocities")
        assert mentions(result.unchecked, "action[6:7]")


def test_a_misnamed_file_is_read_and_reported(field):
    report = replay.verify(field / "lerobot/r1-misnamed-file")
    assert report.exit_code == 0 and mentions(report.notes, "contradicts the files")


@pytest.mark.parametrize(
    ("case", "evidence", "words"),
    [
        ("ee-dot-names", "response", "as axis_angle"),
        ("eef-9d", "response", "kinematics were fitted"),
        ("action-chunks", "arm", "each row holds 10 actions"),
        ("padded-to-32", "arm", "padded with zeros"),
    ],
)
@pytest.mark.sweep
def test_other_layouts_are_understood(field, case, evidence, words):
    for result in replay.verify(field / "cases" / case).episodes:
        assert (result.is_sound, result.evidence) == (True, evidence)
        assert mentions(result.assumed, words)
        assert mentions(result.warnings, "mean of two later states") == (evidence == "response")


def test_a_chunk_that_disagrees_with_the_following_rows_is_caught(field):
    def change(state, action):
        action[100, 3 * 14 + 2] += 0.05
        return state, action

    chunks = RealDataset.read(field / "cases/action-chunks").changed(change)
    for dataset in (chunks, replace(chunks, robot_type=None)):
        result = first(dataset.write())
        assert result.verdict == "mismatched" and "chunk" in result.reason


@pytest.mark.parametrize(
    ("name", "state_by", "action_by"),
    [
        ("field/lerobot/so101", 5, 5),
        ("field/lerobot/cr5-velocities", 0, 6),
        ("field/lerobot/realman-lift", 17, 8),
        ("field/lerobot/two-arms-hands", 14, 24),
        ("field/lerobot/two-so101-ticks", 6, 6),
        ("field/lerobot/r1-misnamed-file", 6, 6),
        ("field/cases/eef-9d", 9, 10),
        ("field/cases/ee-dot-names", 6, 6),
        ("field/cases/action-chunks", 7, 7),
        ("field/cases/padded-to-32", 7, 7),
        ("data/lerobot/gr1-v2.0", 22, 7),
        ("data/lerobot/g1-v2.1", 14, 7),
    ],
)
@pytest.mark.sweep
def test_neither_names_nor_order_change_a_verdict(field, name, state_by, action_by):
    dataset = RealDataset.read(field.parent / name)
    dataset = dataset.only(range(min(len(dataset.episodes), 8)))
    expected = verdicts(dataset)
    assert verdicts(dataset.without_names()) == expected
    if "padded" in name:  # with zeros between its arms it is not ALOHA, and so has no model
        assert blamed(dataset.rotated(state_by, action_by)) == []
    else:
        assert verdicts(dataset.rotated(state_by, action_by)) == expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.sweep
def test_a_fault_in_one_episode_is_found_in_that_one_alone(so101, kind, seed):
    random = np.random.default_rng([seed, FAULTS.index(kind)])
    index = int(random.integers(6))
    fault = random_fault(kind, so101.episodes[index][STATE], ARM, random)
    assert blamed(so101.changed(fault, [index])) == [index]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (scaled(1, -1), "'shoulder_lift.pos' moves against"),
        (scaled(2, 0.6), "'elbow_flex.pos'"),
        (scaled(ARM, 0.9), "times as far"),
        (scaled(0, 1, 12), "'shoulder_pan.pos' stays 12"),
        (scaled(2, 0), "its command stays at 0"),
        (scaled(ARM, np.pi / 180), "while its command goes from"),
        (shifted(5), "before they ask it"),
        (swapped(1, 2), "'shoulder_lift.pos'"),
        (lambda state, action: (state * (1, 1, 0, 1, 1, 1), action), "'elbow_flex.pos' stays at 0"),
        (lambda state, action: (state, (action - state) * (1, 1, -1, 1, 1, 1)), "moves against"),
    ],
)
@pytest.mark.sweep
def test_the_fit_absorbs_no_fault_that_all_episodes_share(so101, change, words):
    faulty = so101.changed(change)
    assert words in first(faulty.write()).reason
    assert blamed(faulty) == blamed(faulty.without_names()) == list(range(6))


@pytest.mark.parametrize("change", [scaled(5, -1, 100), scaled(5, 0.01)])
@pytest.mark.sweep
def test_a_gripper_may_have_its_own_unit_but_only_one(so101, change):
    assert mentions(first(so101.changed(change).write()).assumed, "in another unit")
    assert blamed(so101.changed(change)) == []
    assert blamed(so101.changed(change, [2])) == [2]


def test_arms_that_are_swapped_in_the_actions(two_arms):
    assert blamed(two_arms) == []
    faulty = two_arms.changed(swapped(slice(0, 6), slice(6, 12)))
    assert blamed(faulty) == blamed(faulty.without_names()) == [0, 1, 2]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda s, a: (s, s), "a copy of the state of its own row"),
        (lambda s, a: (s, shifted(-4)(s, s)[1]), "a copy of the state of row t+4"),
        (lambda s, a: (s, np.diff(s, axis=0, append=s[-1:])), "change from row t to row t+1"),
        (lambda s, a: (s, 20 * np.gradient(s, axis=0)), "change from row t-1 to row t+1"),
    ],
)
@pytest.mark.sweep
def test_a_copy_is_named_with_its_row(so101, change, words):
    for result in replay.verify(so101.changed(change).write()).episodes:
        assert result.verdict == "unverifiable" and words in result.reason


def test_normalised_deltas_pass_once_their_scale_is_stated(so101):
    path = so101.changed(lambda state, action: (state, (action - state) / 50)).write()
    assert set(verdicts(path)) == {"unverifiable"} and "--write-config" in first(path).reason
    call_replay("inspect", path, "--write-config", "pinned.toml")
    assert blamed(path, config="pinned.toml") == []


def test_a_leader_may_lack_a_joint(so101):
    names = {
        STATE: so101.names[STATE],
        ACTION: [f"leader_joint_{i}" for i in range(4)] + ["gripper"],
    }
    short = replace(so101.changed(lambda s, a: (s, np.delete(a, 2, 1))), names=names)
    assert mentions(first(short.write()).unchecked, "nothing commands its index 2")
    assert blamed(short) == [] and blamed(short.changed(scaled(2, -1), [1])) == [1]


def test_a_column_for_each_joint(so101):
    def scalars(dataset):
        episodes = [
            {
                f"{column}.{n}": rows[:, i]
                for column, rows in e.items()
                for i, n in enumerate(so101.names[STATE])
            }
            for e in dataset.episodes
        ]
        return replace(dataset, episodes=episodes, names={})

    assert verdicts(scalars(so101)) == verdicts(so101)
    call_replay("inspect", scalars(so101).write(), "--write-config", "pinned.toml")
    assert blamed(scalars(so101.changed(shifted(2), [4])), config="pinned.toml") == [4]


def test_real_aloha_files_and_other_hdf5_layouts(two_arms):
    faulty = two_arms.changed(shifted(-2), [1])
    assert blamed(faulty.write_hdf5("aloha", "observations/qpos", "action", sim=False)) == [1]
    assert blamed(faulty.write_hdf5("own", "robot/joint_positions", "commands")) == [1]
    options = {"save_env": "fit", "episodes": "0"}
    assert mentions(replay.verify("aloha", **options).notes, "saved in fit")


def test_mobile_aloha_with_its_base(two_arms):
    """The first file says nothing of being real, and only its encoders' steps show it."""

    def as_aloha(state, action):
        wide = (np.radians(np.insert(v, [5, 11], v[:, [10, 4]], 1)) for v in (state, action))
        state, action = wide
        return state, np.hstack([action, np.full((len(action), 2), 0.1)])

    dataset = replace(two_arms.changed(as_aloha), names={}, robot_type="aloha")
    for options in ({}, {"env": "aloha"}):
        result = first(dataset.write(), **options)
        assert (result.is_sound, result.evidence) == (True, "response")
        assert mentions(result.unchecked, "action[14:16]")
        assert ("eef_position_mm" in result.open_loop) == bool(options)


def test_a_converted_real_dataset_is_held_to_its_source(two_arms):
    source = two_arms.write_hdf5("source", "observations/qpos", "action", sim=False)
    converted = replace(two_arms, fps=50)
    assert blamed(converted.changed(lambda s, a: (s[40:], a[40:])), source=source) == []
    for change in (lambda s, a: (s, shifted(-1)(s, s)[1]), scaled(5, -1, 100)):
        assert blamed(converted.changed(change), source=source) == [0, 1, 2]


def test_a_saved_fit_judges_other_episodes(so101):
    replay.verify(so101.only(range(5)).write("seen"), save_env="fit", episodes="0")
    assert [file.name for file in Path("fit").iterdir()] == ["env.toml"]
    unseen = so101.only([5])
    assert mentions(first(unseen.write(), env="fit").assumed, "saved in fit")
    assert blamed(unseen, env="fit") == []
    # Alone, an episode cannot show that its actions are early.
    assert blamed(unseen.changed(shifted(-2))) == []
    assert blamed(unseen.changed(shifted(-2)), env="fit") == [0]


def test_a_model_adds_millimetres_and_changes_no_verdict(field, so101, two_arms):
    folder = field / "robots/so101"
    for dataset, how in (
        (so101, "by name"),
        (so101.without_names(), "by order"),
        (two_arms, "by name"),
    ):
        report = replay.verify(dataset.write(), env=folder)
        assert [result.verdict for result in report.episodes] == verdicts(dataset)
        result = report.episodes[1]
        assert mentions(result.assumed, how) and mentions(result.assumed, "gripper_frame_link")
        assert 1 < result.open_loop["eef_position_mm"].median < 15


def test_an_environment_with_other_servos_blames_no_real_episode(field, so101):
    joints = ", ".join(f'"{name[:-4]}"' for name in so101.names[STATE][:5])
    Path("robot").mkdir()
    Path("robot/env.toml").write_text(
        f'version = 1\nmodel = "{field}/robots/so101/so101_new_calib.urdf"\nrate_hz = 20\n'
        f"servo = {{ kp = 1000, kv = 50 }}\n[arms.arm]\njoints = [{joints}]\n"
        'tool.body = "gripper_frame_link"\nfingers.gripper = [0, 1.7]\n'
    )
    assert verdicts(so101, env="robot") == verdicts(so101)
    assert mentions(first(so101.write(), env="robot").assumed, "gives only the geometry")


def test_an_mjcf_of_two_arms_and_a_model_that_does_not_fit(two_arms):
    def arm(side):
        links = [
            f'<body name="{side}{i}" pos="0 .1 .1"><joint name="{side}_{i}"/><geom size=".02"/>'
            for i in range(5)
        ]
        return "".join(links) + "</body>" * 5

    Path("pair.xml").write_text(
        f"<mujoco><worldbody>{arm('right')}{arm('left')}</worldbody></mujoco>"
    )
    assert mentions(first(two_arms.write(), env="pair.xml").assumed, "left has left_0, left_1")
    Path("short.xml").write_text(
        '<mujoco><worldbody><body><joint name="a"/><geom size="1"/></body></worldbody></mujoco>'
    )
    result = first(two_arms.write(), env="short.xml")
    assert result.is_sound and mentions(result.assumed, "short is not used")
    with pytest.raises(replay.ReplayError, match="several models"):
        replay.verify("dataset", env=".")


def test_a_tighter_tolerance_convicts_nothing(so101):
    assert set(verdicts(so101, config=convention("[tolerances]\njoint_rad = 0.005"))) == {"drifted"}


@pytest.mark.parametrize(
    ("change", "episodes", "kind"),
    [
        (shifted(2), [1], "time_shift"),
        (scaled(1, -1), None, "axis_sign"),
        (swapped(1, 2), None, "column_order"),
        (scaled(ARM, np.pi / 180), None, "units"),
    ],
)
@pytest.mark.sweep
def test_the_diagnosis_names_the_fault_and_its_copy_passes(so101, change, episodes, kind):
    path = so101.changed(change, episodes).write()
    assert [cause.kind for cause in replay.diagnose(path, out="out").causes] == [kind]
    assert replay.fix(path, config="out/convention.toml", out="fixed").exit_code == 0


def test_the_diagnosis_sees_a_fault_at_the_end_of_a_long_episode_and_names_its_joint(so101):
    def at_twice_the_rate(*tables):
        rows = np.arange(len(tables[0]))
        halves = np.arange(2 * len(rows) - 1) / 2
        return [np.column_stack([np.interp(halves, rows, c) for c in t.T]) for t in tables]

    def negated_late(state, action):
        action[900:, 1] *= -1
        return state, action

    long = replace(so101.changed(at_twice_the_rate), fps=2 * so101.fps)
    report = replay.diagnose(long.changed(negated_late, [2]).write())
    (cause,) = report.causes
    assert (report.exit_code, cause.kind, cause.episodes) == (1, "unexplained", ["episode_2"])
    assert "implies, action[1:2] (arm's joints) is unrelated" in cause.message
    assert cause.message.count("unrelated") == 1 and "(arm's gripper) agrees" in cause.message


@pytest.mark.slow
def test_videos_show_the_curves_with_a_camera_a_model_or_a_correction(data, field, so101):
    short = so101.changed(lambda state, action: (state[100:220], action[100:220]))
    files = [
        first(data / "lerobot/gr1-v2.0", videos="all", out="camera").video,
        first(short.write(), videos="all", out="model", env=field / "robots/so101").video,
        replay.diagnose(short.changed(scaled(1, -1)).write(), episodes="0", videos="all")
        .episodes[0]
        .video,
    ]
    for file in files:
        with imageio.get_reader(file) as video:
            start, later = (video.get_data(row).astype(int)[100:] for row in (0, 100))
        is_log_blue = (start[..., 2] > 200) & (start[..., 0] < 60)
        assert is_log_blue.sum() > 200 and (np.abs(start - later) > 40).any(axis=2).sum() > 200
    assert call_replay("render", "dataset", "--style", "demo").returncode == 3


@pytest.mark.slow
def test_the_page_charts_the_joints_in_their_own_unit(so101, visit):
    page = visit(replay.verify(so101.write(), episodes="0"))
    assert page.locator(".plot[data-kind=joint_deg] .trace").count() == 2
    assert "largest error, deg" in page.inner_text("body") and " mm" not in page.inner_text(
        "#errors"
    )
