"""Damage that no replay shows, sound layouts that look like damage, and columns left out."""

import shutil
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest

import replay
from replay.testing import assert_replays
from tests.helpers import SOUND, first, mentions
from tests.support import aloha_recorder, damage, eight_numbers

TWIN, ALOHA = "robotwin/adjust_bottle", "aloha/sim_transfer_cube_scripted"
LIFT = "robosuite/lift-ph.hdf5"


def case(field, name):
    return next(field.glob(f"cases/{name}*"))


def one_episode(path):
    return path if path.is_file() else sorted(path.rglob("*.hdf5"))[0]


def rewritten(path, change, without=()):
    """Return a copy of the first episode, after `change` has edited its columns, by name."""
    shutil.copyfile(one_episode(path), "copy.hdf5")
    with h5py.File("copy.hdf5", "a") as file:
        for name in list(file.get("data", ()))[1:]:
            del file["data"][name]
        group, names = next(iter(file["data"].values())) if "data" in file else file, []
        group.visit(names.append)
        arrays = [name for name in names if isinstance(group[name], h5py.Dataset)]
        columns = {n: group[n][()] for n in arrays if "rgb" not in n and n not in without}
        for name in arrays:
            del group[name]
        group.update(change(columns) or columns)
    return "copy.hdf5"


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("rows-in-text-order", "jumps by"),
        ("two-episodes-joined", "at step 143"),
        ("twenty-rows-removed", "at step 90"),
        ("poses-held-after-grasp", "is not updated on every row"),
        ("observation-held-for-a-chunk", "is not updated on every row"),
        ("nothing-moves", "frozen"),
        ("observations-in-another-group", "observations/object"),
        ("other-action-columns-wrong", "action_dict"),
        ("square-d1-nut-moved", "object[SquareNut_pos]' is 100 mm"),
    ],
)
def test_bad_cases_are_mismatched(field, name, words):
    result = first(case(field, name))
    assert result.verdict == "mismatched"
    assert words in result.reason


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("extra-states", "the last 49 rows of states"),
        ("extra-observation", "lang_emb: it does not have a row for each step"),
        ("rounded-to-4-decimals", "the log is rounded"),
        ("float16-stored-as-float32", "the last action"),
    ],
)
def test_sound_cases_pass_with_a_note(field, name, note):
    result = first(case(field, name))
    assert (result.verdict, result.warnings) == ("reproduced", [])
    assert mentions(result.unchecked, note)


def test_a_padded_end_and_duplicates_are_warned_of(field):
    assert first(case(field, "last-row-padded")).warnings == [
        "padding: the last 133 rows repeat the one before"
    ]
    duplicate = ["a duplicate: it has the same actions as demo_0"]
    report = replay.verify(case(field, "duplicates"))
    assert [result.warnings for result in report.episodes] == [[], *4 * [duplicate]]


@pytest.mark.sweep
@pytest.mark.parametrize("recording", [TWIN, ALOHA, LIFT])
@pytest.mark.parametrize("change", [damage.text_order, damage.joined, damage.stale, damage.frozen])
def test_damage_to_every_column_alike_is_mismatched(data, recording, change):
    random, without = np.random.default_rng(0), ["action"] if recording == TWIN else []
    path = rewritten(data / recording, lambda columns: change(columns, random)[0], without)
    assert first(path).verdict == "mismatched"


@pytest.mark.sweep
@pytest.mark.parametrize("recording", [LIFT, TWIN, ALOHA])
@pytest.mark.parametrize("change", damage.HARMLESS)
def test_harmless_changes_pass(data, recording, change):
    random = np.random.default_rng(0)
    assert first(rewritten(data / recording, lambda c: change(c, random)[0])).verdict in SOUND


def test_one_row_lost_from_targets_and_poses_alike_is_located(data):
    def lose(columns):
        return {name: np.delete(values, 25, axis=0) for name, values in columns.items()}

    result = first(rewritten(data / TWIN, lose, without=["action"]))
    assert (result.verdict, result.first_divergence) == ("mismatched", 25)


def test_a_coarse_log_is_neither_passed_nor_blamed(data):
    path = rewritten(data / LIFT, lambda columns: {n: v.round(2) for n, v in columns.items()})
    assert first(path).verdict == "unverifiable"


@pytest.mark.parametrize(("direction", "verdict"), [(1, "mismatched"), (-1, "drifted")])
def test_a_slow_fault_after_a_grasp_is_never_silent(data, direction, verdict):
    """The lifted tool runs ahead of its targets, or falls behind them as under a heavy load."""

    def drift(columns):
        poses = columns["endpose/right_endpose"]
        poses[:, 2] += direction * np.clip(np.arange(len(poses)) - 70, 0, 40) / 1000

    result = first(rewritten(data / TWIN, drift))
    assert result.verdict == verdict
    assert mentions([result.reason, *result.warnings], "mm from")


def test_a_gripper_that_is_flipped_in_every_copy_is_caught(data):
    def flip(columns):
        for name, values in columns.items():
            if name.endswith("gripper"):
                values[:] = 1 - values
            elif name in ("action", "joint_action/vector"):
                values[:, 6::7] = 1 - values[:, 6::7]

    assert "starts closed" in first(rewritten(data / TWIN, flip)).reason


def test_nan_rewards_and_a_false_claim_of_success_are_warned_of(data):
    def spoil(columns):
        columns["rewards"][3] = np.nan

    def claim(columns):
        return {name: values[:20] for name, values in columns.items()} | {"rewards": np.ones(20)}

    assert mentions(first(rewritten(data / LIFT, spoil)).warnings, "'rewards' is not a finite")
    assert mentions(first(rewritten(data / LIFT, claim)).warnings, "claims success")
    assert first(data / LIFT).warnings == []


def test_angles_that_wrap_are_warned_of(data):
    assert mentions(first(data / "lerobot/droid-v3.0").warnings, "wraps between two rows")


@pytest.mark.sweep
@pytest.mark.parametrize("recording", [LIFT, TWIN, ALOHA])
@pytest.mark.parametrize("seed", range(3))
def test_every_column_is_compared_or_listed(data, recording, seed):
    """Add and rename columns. Spoiling all that are not listed, one by one, has to be caught."""
    random, names = np.random.default_rng(seed), []

    def change(columns, spoiled=None):
        own = np.random.default_rng(seed)
        columns = {name: values[:30] for name, values in columns.items()}
        for group in ("", "obs/", "next_obs/", "observations/", "a/b/"):
            columns[f"{group}extra{own.integers(99)}"] = own.normal(
                size=(30, *own.integers(1, 6, seed))
            )
        kept = ("action", "states", "qpos", "endpose", "vector")
        optional = [name for name in columns if not any(word in name for word in kept)]
        for name in own.choice(optional, 3, replace=False):
            columns[f"{name}_renamed"] = columns.pop(name)
        names[:] = columns
        if spoiled:
            columns[spoiled] = columns[spoiled] + random.normal(size=columns[spoiled].shape)
        return columns

    result = first(rewritten(data / recording, change))
    assert result.verdict in SOUND
    words = set(" ".join(result.unchecked).translate(str.maketrans(",:()", "    ")).split())
    unlisted = [name for name in names if not {name, name.removeprefix("obs/")} & words]
    assert not mentions(unlisted, "extra")
    for name in unlisted:
        spoiled = first(rewritten(data / recording, lambda c, name=name: change(c, name)))
        assert spoiled.verdict not in SOUND, name


def test_assert_replays_names_what_it_did_not_compare_and_never_raises_for_it(data):
    with pytest.warns(UserWarning, match=r"(?s)robot0_eef_vel_lin.*dones, .*rewards"):
        assert_replays(data / LIFT, episodes="0")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert_replays(data / LIFT, episodes="0")


def test_a_guessed_meaning_that_never_fits_is_unchecked(field):
    def from_second_row(columns):
        return {name: values[1:] for name, values in columns.items()}

    result = first(rewritten(field / "robosuite/reaching-1.3.hdf5", from_second_row))
    assert result.verdict in SOUND
    assert mentions(result.unchecked, "target_pos: it is not the pose of target")


def test_absolute_actions_are_held_against_the_deltas(field):
    """The recording's deltas are 0.8 times too small, so undo that first."""

    def in_step(columns, wrong=0.0):
        columns["actions"][:, :3] /= 0.8
        columns["action_dict/rel_pos"] /= 0.8
        columns["actions_abs"][30:, 0] += wrong
        columns["action_dict/abs_pos"][30:, 0] += wrong
        return columns

    late = case(field, "late-with-action-dict")
    assert first(rewritten(late, in_step)).verdict in SOUND
    result = first(rewritten(late, lambda columns: in_step(columns, 0.02)))
    assert (result.verdict, result.first_divergence) == ("mismatched", 30)
    assert "actions_abs[0:3]" in result.reason


def test_fix_makes_the_other_forms_of_the_actions_again(field):
    late = case(field, "late-with-action-dict")
    assert [cause.kind for cause in replay.diagnose(late, out="why").causes] == ["scale"]
    assert replay.fix(late, config="why/convention.toml", out="fixed.hdf5").exit_code == 0
    with h5py.File(late) as old, h5py.File(Path("fixed.hdf5")) as new:
        for name, scale in (("actions_abs", 1), ("action_dict/rel_pos", 0.8)):
            before, after = (file["data/demo_0"][name][()] for file in (old, new))
            np.testing.assert_allclose(scale * after[1:], before[1:], atol=1e-3)


def test_an_arm_that_settles_from_its_reset_is_not_blamed(field):
    (episode,) = eight_numbers.cut_down(field / "libero/teleop/medical-2.hdf5")
    episode = {name: values[:60] for name, values in episode.items()}
    result = first(eight_numbers.write("settling", [episode]))
    assert result.is_sound and mentions(result.warnings, "jumps at step 1")
    episode["observation.state"][0, 2] += 0.1
    assert first(eight_numbers.write("elsewhere", [episode])).verdict == "mismatched"


@pytest.mark.slow
def test_a_servo_that_rings_after_a_far_first_target_is_not_blamed(data):
    actions = aloha_recorder.real_actions(data, aloha_recorder.CUBE)[:80]
    times = np.arange(0, 79, 1.5)
    faster = np.array([np.interp(times, np.arange(80), each) for each in actions.T]).T
    columns, _ = aloha_recorder.record(faster, aloha_recorder.STARTS[aloha_recorder.CUBE].values())
    assert np.abs(np.diff(columns["observations/qpos"], axis=0))[3].max() > 0.2
    aloha_recorder.write("a.hdf5", columns, sim=True)
    assert first("a.hdf5").is_sound
