"""`--source`: converted datasets against their originals."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import replay
from replay.testing import assert_replays
from tests.helpers import call_replay, first, mentions
from tests.support import eight_numbers, lerobot_files
from tests.support.lerobot_files import STATE

LIFT, ROBOTWIN = "robosuite/lift-ph.hdf5", "robotwin/adjust_bottle"


def groot(field, change=lambda episode: episode, episodes=(4,)):
    folder = field / "libero/lerobot-groot"
    modality = json.loads((folder / "meta/modality.json").read_text())
    stored = lerobot_files.read(folder)
    return eight_numbers.write("dataset", [change(stored[e]) for e in episodes], modality=modality)


def robotwin(data, change=lambda episode: episode):
    """Convert as RoboTwin's own script does: the targets of each row, and those of the next."""
    episodes = []
    for file in sorted((data / ROBOTWIN).rglob("*.hdf5"), reverse=True):
        with h5py.File(file) as opened:
            vector = opened["joint_action/vector"][()]
        episodes.append(change({STATE: vector[:-1], "action": vector[1:]}))
    return lerobot_files.write("dataset", episodes, fps=50, robot_type="aloha")


def unnamed_lift(data, change=lambda episode: episode):
    with h5py.File(data / LIFT) as file:
        demo = file["data/demo_1"]
        state = np.hstack(
            [demo[f"obs/robot0_{n}"] for n in ("eef_pos", "eef_quat", "gripper_qpos")]
        )
        return lerobot_files.write(
            "dataset", [change({STATE: state, "action": demo["actions"][()]})]
        )


def in_state(span, change):
    def changed(episode):
        state = episode[STATE].copy()
        state[:, span] = change(state[:, span])
        return episode | {STATE: state}

    return changed


def early(values):
    return np.vstack([values[1:], values[-1:]])


def constant(values):
    return values[:1]


def wxyz_for_xyzw(rotation_vectors):
    xyzw = Rotation.from_rotvec(rotation_vectors).as_quat()
    return Rotation.from_quat(xyzw[:, [3, 0, 1, 2]]).as_rotvec()


def rows(index):
    return lambda episode: {name: values[index] for name, values in episode.items()}


def arms_swapped(episode):
    return {name: np.roll(values, 7, axis=1) for name, values in episode.items()}


def test_episodes_are_paired_by_content_and_the_lost_ones_listed(field):
    folder = groot(field, rows(slice(12, 120)), episodes=(4, 0))
    report = replay.verify(folder, source=field / "libero/no-noops")
    assert [result.is_sound for result in report.episodes] == [True, True]
    sources = [result.source for result in report.episodes]
    assert "bowl" in sources[0] and sources[0].endswith("demo_1")
    assert "soup" in sources[1] and sources[1].endswith("demo_0")
    (note,) = report.notes
    assert "lost 4 episodes" in note and not any(source in note for source in sources)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "change",
    [
        in_state(slice(3, 6), wxyz_for_xyzw),
        in_state(slice(0, 8), early),
        in_state(slice(0, 3), early),
        in_state(slice(6, 8), early),
        in_state(slice(2, 3), constant),
        in_state(slice(6, 8), lambda fingers: 0 * fingers),
        in_state(slice(0, 8), constant),
        in_state(slice(0, 3), lambda positions: positions + 0.01),
        eight_numbers.scaled(0.99),
        eight_numbers.shifted(1),
        eight_numbers.row_removed(75),
        in_state(slice(0, 8), lambda state: (state + 0.05 * np.eye(8)[2]).round(4)),
        lambda episode: {name: np.vstack([v, v[::-1] * 0.9]) for name, v in episode.items()},
    ],
    ids=[
        "wxyz",
        "early",
        "position",
        "fingers",
        "constant",
        "zero",
        "frozen",
        "offset",
        "scaled",
        "late",
        "removed",
        "rounded-offset",
        "joined",
    ],
)
def test_a_wrong_column_of_libero_is_mismatched(field, change):
    result = first(groot(field, change), source=field / "libero/no-noops")
    assert result.verdict == "mismatched" and result.source.endswith("demo_1"), result.reason


def test_robotwins_joints_alone_are_verified_only_with_their_source(data):
    folder = robotwin(data)
    assert first(folder).verdict == "unverifiable"
    report = replay.verify(folder, source=data / ROBOTWIN)
    assert [result.verdict for result in report.episodes] == ["reproduced"] * 2
    assert report.episodes[0].environment == "aloha-agilex" and not report.notes
    assert mentions(report.episodes[0].warnings, "50 Hz")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "change",
    [
        arms_swapped,
        in_state(slice(0, 14), early),
        in_state(slice(0, 14), constant),
        in_state(slice(0, 14), np.degrees),
        lambda episode: episode | {"action": episode[STATE]},
        rows(np.r_[:40, 60:90]),
        rows(np.r_[:40, 50:60, 40:50, 60:90]),
    ],
    ids=["swapped", "early", "constant", "degrees", "late", "removed", "reordered"],
)
def test_a_wrong_conversion_of_robotwin_is_mismatched(data, change):
    assert replay.verify(robotwin(data, change), source=data / ROBOTWIN).counts["mismatched"] == 2


def test_columns_without_names_are_found_in_the_source(data):
    result = first(unnamed_lift(data), source=data / LIFT)
    assert (result.verdict, result.evidence, result.source) == ("reproduced", "scene", "demo_1")
    assert mentions(result.assumed, f"whatever they mean: {STATE}[0:9]")
    result = first(unnamed_lift(data, in_state(slice(3, 7), early)), source=data / LIFT)
    assert result.verdict == "mismatched" and f"{STATE}[3:7]" in result.reason
    result = first(unnamed_lift(data, in_state(slice(7, 9), np.cos)), source=data / LIFT)
    assert mentions(result.unchecked, f"{STATE}[7:9]")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("change", "verdict", "cause"),
    [
        (in_state(slice(3, 7), constant), "mismatched", "keeps the first value"),
        (in_state(slice(0, 9), np.zeros_like), "unverifiable", "none of the observations"),
        (in_state(slice(2, 3), lambda z: np.nan * z), "mismatched", "not a number"),
        (in_state(slice(0, 3), lambda x: early(early(early(x)))), "mismatched", "3 rows later"),
        (in_state(slice(0, 9), lambda x: early(x).round(4)), "mismatched", "1 row later"),
        (in_state(slice(0, 3), lambda x: x + (x == x[20])), "mismatched", "not at step 20"),
        (lambda e: e | {"action": early(e["action"])}, "mismatched", "shifted against"),
    ],
    ids=["constant", "zero", "nan", "early", "rounded-early", "one-row", "actions-early"],
)
def test_wrong_columns_without_names_are_not_passed(data, change, verdict, cause):
    result = first(unnamed_lift(data, change), source=data / LIFT)
    assert result.verdict == verdict and cause in result.reason


@pytest.mark.sweep
@pytest.mark.parametrize(
    "stored",
    [lambda joints: np.pad(joints, ((0, 0), (0, 23))), lambda joints: joints.round(4)],
    ids=["padded", "rounded"],
)
def test_numbers_that_are_equal_by_chance_do_not_pair_rows(data, stored):
    source = data / "robosuite/lift-1.4.hdf5"
    with h5py.File(source) as file:
        demo = file["data/demo_1"]
        episode = {STATE: stored(demo["states"][:, 1:10]), "action": demo["actions"][()]}
    assert first(lerobot_files.write("dataset", [episode]), source=source).is_sound


@pytest.mark.slow
def test_a_conversion_may_round_or_use_float16(data, field):
    rounded = groot(field, lambda episode: {name: v.round(4) for name, v in episode.items()})
    assert first(rounded, source=field / "libero/no-noops").is_sound
    shutil.rmtree(rounded)
    halved = robotwin(data, lambda e: {name: np.float32(np.float16(v)) for name, v in e.items()})
    assert first(halved, source=data / ROBOTWIN).is_sound


def test_converted_states_are_compared_with_the_sources(data):
    shutil.copyfile(data / LIFT, "converted.hdf5")
    with h5py.File("converted.hdf5", "r+") as file:
        file["data/demo_1/states"][30, 1:8] += 0.3
    results = {r.id: r for r in replay.verify("converted.hdf5", source=data / LIFT).episodes}
    assert "at step 30, states[1]" in results.pop("demo_1").reason
    assert [result.is_sound for result in results.values()] == [True]


def test_rounded_numbers_still_find_their_original(data):
    folder = unnamed_lift(data, lambda episode: {k: v.round(4) for k, v in episode.items()})
    assert first(folder, source=data / LIFT).source == "demo_1"


def test_an_episode_without_an_original_is_listed_and_not_passed(data, field):
    report = replay.verify(groot(field), source=data / LIFT)
    assert report.exit_code == 3 and mentions(report.notes, "No original was found for 1 episode")


def test_a_regenerated_dataset_is_verified_on_its_own(field):
    result = first(field / "libero/lerobot-openpi", source=field / "libero/original")
    assert result.is_sound and mentions(result.unchecked, "another run of its actions")


def test_a_source_that_does_not_exist_is_a_usage_error(data):
    done = call_replay("verify", data / LIFT, "--source", "absent")
    assert (done.returncode, done.stderr) == (2, "replay: absent does not exist.\n")


@pytest.mark.slow
def test_the_command_with_workers_and_resume(field):
    arguments = (
        field / "libero/lerobot-groot",
        "--source",
        field / "libero/no-noops",
        "--out",
        "out",
    )
    assert call_replay("verify", *arguments, "--jobs", 2).returncode == 0
    assert all(e["source"] for e in json.loads(Path("out/report.json").read_text())["episodes"])
    assert "6 of 6 results were kept" in call_replay("verify", *arguments, "--resume").stderr
    without_source = arguments[0], *arguments[3:]
    assert "0 of 6 results were kept" in call_replay("verify", *without_source, "--resume").stderr


@pytest.mark.slow
def test_the_diagnosis_and_the_assertion_take_a_source(data, field):
    source = field / "libero/no-noops"
    assert assert_replays(groot(field), source=source).exit_code == 0
    with pytest.raises(AssertionError, match=r"0\.8 times"):
        assert_replays(groot(field, eight_numbers.scaled(0.8)), source=source)
    folder = robotwin(data, lambda e: e | {"action": np.roll(e["action"], 7, axis=1)})
    report = replay.diagnose(folder, source=data / ROBOTWIN, out="out")
    assert [cause.kind for cause in report.causes] == ["column_order"]
    assert (
        replay.verify(folder, source=data / ROBOTWIN, config="out/convention.toml").exit_code == 0
    )
