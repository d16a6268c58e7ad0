"""Mistakes from public bug reports, and two real faults in others' recordings."""

import numpy as np
import pytest

import replay
from tests.support import planting as p

pytestmark = pytest.mark.slow


def diagnosed(field, name):
    (path,) = [*field.glob(f"*/{name}"), *field.glob(f"*/{name}.hdf5")]
    report = replay.diagnose(path, out="out")
    return path, report.causes, sorted(cause.kind for cause in report.causes)


@pytest.mark.parametrize(
    ("name", "kinds", "words"),
    [
        ("delta-taken-twice", ["absolute_vs_delta"], "subtracted once more"),
        ("delta-mask-off-by-one", ["absolute_vs_delta"], "deltas from the state"),
        ("deltas-from-chunk-start", ["absolute_vs_delta"], "of every 10 rows"),
        ("absolute-actions", ["absolute_vs_delta"], "absolute poses"),
        ("one-arm-early", ["time_shift"], "two steps early in"),
        ("gripper-as-angle", ["gripper"], "where its opening is declared"),
        ("signs-and-gripper-angle", ["axis_sign", "gripper"], "negated"),
        ("no-ops-filtered", ["dropped_steps"], "Idle actions were filtered"),
        ("base-action-turned", ["frame"], "the base's yaw"),
        ("rows-in-text-order", ["row_order"], "as text"),
        ("reaching-1.3", ["start_state"], "Row 0"),
        ("ur5e-1.5-late-actions", ["time_shift"], "one step late"),
    ],
)
def test_a_mistake_that_loses_nothing_is_named_and_undone(field, name, kinds, words):
    path, causes, named = diagnosed(field, name)
    assert named == kinds
    assert any(words in cause.message for cause in causes)
    assert replay.verify(path, config="out/convention.toml").exit_code == 0


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("action-is-state", "copied_state"),
        ("actions-from-state-differences", "copied_state"),
        ("actions-smoothed", "smoothed"),
        ("observation-held-for-a-chunk", "stale_observations"),
        ("gripper-binarised", "gripper"),
    ],
)
def test_a_mistake_that_loses_information_is_named_with_its_remedy(field, name, kind):
    _, (cause,), _ = diagnosed(field, name)
    assert cause.kind == kind and "Convert the source again" in cause.remedy


def test_declared_idle_actions_do_not_excuse_rows_in_which_the_arm_moved(data, field):
    diagnosed(field, "no-ops-filtered")
    lost = p.plant(data, "lift-ph", [p.rows_dropped(rows=[[12], [15]])], "faulty")
    assert replay.verify(lost, config="out/convention.toml").counts["mismatched"] == 2


def test_the_unexplained_says_which_columns_agree(data, tmp_path):
    log = p.load(data, "lift-ph")
    noise = np.random.default_rng(0).normal

    def with_noisy_turns(actions, _):
        actions[:, 3:6] = noise(0, 0.2, actions[:, 3:6].shape)
        return actions

    log.change_actions(with_noisy_turns)
    (cause,) = replay.diagnose(p.save(log, data, tmp_path / "a")).causes
    assert cause.kind == "unexplained"
    assert "position) agrees (lag 0, gain 1.00" in cause.message
    assert "rotation) is unrelated" in cause.message
    assert "The error is only in actions[3:6]" in cause.remedy


def test_the_proof_names_the_episodes_on_which_the_correction_was_chosen(field):
    _, (cause,), _ = diagnosed(field, "ur5e-1.5-late-actions")
    assert len(cause.episodes) == 3
    assert all(episode in cause.proof for episode in cause.episodes)
    assert "no other episode confirms it" in cause.proof


@pytest.mark.slow
def test_a_real_robots_dead_columns_are_named_by_their_owner(field):
    (cause,) = replay.diagnose(field / "lerobot/realman-lift").causes
    assert cause.kind == "unexplained"
    assert "only in action[15:16] (right's gripper), action[16:17] (lift)," in cause.remedy
