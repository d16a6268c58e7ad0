"""`replay compare` on small reports that the tests write."""

import json
from pathlib import Path

import numpy as np
import pytest

import replay
from replay.pipeline.fingerprint import actions_digest
from tests.support.runs import compare

VERDICTS = ("reproduced", "drifted", "mismatched", "unverifiable", "unreadable")


def episode(name, verdict="reproduced", digest=None, **keys):
    return {
        "id": name,
        "verdict": verdict,
        **({"actions_digest": digest} if digest else {}),
        **keys,
    }


def between(before, after, *options):
    for name, episodes in (("a.json", before), ("b.json", after)):
        Path(name).write_text(json.dumps({"schema": 1, "episodes": episodes}))
    return compare("a.json", "b.json", *options)


def test_the_digest_is_that_of_stored_reports_and_tells_actions_apart():
    actions = np.array([[0.1, -0.0], [0.0, 3.0]])
    assert (
        actions_digest(actions)
        == actions_digest(np.abs(actions))
        == "ea6526738fbe20110e148528951bac22"
    )
    others = [actions[::-1], actions.reshape(4, 1), actions * 1.00001]
    assert len({actions_digest(own) for own in (actions, *others)}) == 4
    assert actions_digest(actions[:0]) is None


@pytest.mark.parametrize("after", VERDICTS)
@pytest.mark.parametrize("before", VERDICTS)
def test_a_change_that_ends_unsound_is_a_regression(before, after):
    code, said = between([episode("a"), episode("b", before)], [episode("a"), episode("b", after)])
    is_regression = after not in VERDICTS[:2] and after != before
    assert (code, "worse: b" in said) == (int(is_regression), is_regression)


@pytest.mark.parametrize(("verdict", "code"), list(zip(VERDICTS, [0, 0, 1, 1, 1], strict=True)))
def test_a_new_episode_has_to_be_sound(verdict, code):
    assert between([episode("a")], [episode("a"), episode("b", verdict)])[0] == code


def test_nothing_verified_is_no_pass():
    unverified = [episode("a", "unverifiable")]
    assert between(unverified, unverified)[0] == between([], [])[0] == 3
    assert between([episode("a")], [])[0] == 1


def test_renumbering_does_not_hide_a_lost_episode():
    before = [episode("0", digest="x"), episode("1", digest="y"), episode("2", digest="z")]
    after = [episode("0", digest="x"), episode("1", digest="z"), episode("2", digest="w")]
    code, said = between(before, after)
    assert (code, "lost: 1:" in said, "new: 2:" in said) == (1, True, True)
    code, said = between(before[:2], [episode("0", digest="w"), episode("2", digest="y")])
    assert (code, "lost: 0:" in said) == (1, True)


def test_an_episode_that_another_overwrote_is_lost():
    before = [episode("0", digest="x"), episode("1", digest="y")]
    code, said = between(before, [episode("0", digest="x"), episode("1", digest="x")])
    assert (code, "lost: 1:" in said) == (1, True)


@pytest.mark.parametrize(("steps", "kind"), [(10, "worse"), (53, "worse"), (58, "weaker")])
def test_an_episode_that_was_cut_short(steps, kind):
    code, said = between([episode("a", steps=59)], [episode("a", steps=steps)])
    assert (code, f"{kind}: a: had 59 steps, has {steps}" in said) == (int(kind == "worse"), True)


def test_a_task_that_is_no_longer_solved_is_weaker():
    before, after = ([episode("a", "drifted", success={"replayed": own})] for own in (True, False))
    assert [between(before, own, "--strict")[0] for own in (before, after)] == [0, 1]


def test_other_actions_under_the_same_ids_are_paired():
    code, said = between([episode("a", "mismatched", "x")], [episode("a", digest="y")])
    assert (code, "better: a" in said, "with other actions: 1" in said) == (0, True, True)


def test_copies_of_an_episode_each_need_a_partner_in_any_order():
    before = [episode("a", digest="x"), episode("b", "mismatched", "x")]
    after = [episode("c", "mismatched", "x"), episode("d", digest="x")]
    assert [between(before, own)[0] for own in (after, after[1:])] == [0, 1]


def test_a_report_without_digests_is_paired_by_id():
    code, said = between([episode("a")], [episode("a", digest="x", of_a_later_release=1)])
    assert (code, "A has no digests" in said) == (0, True)
    assert between([episode("a")], [episode("b")])[0] == 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"verdict": "drifted"}, "was reproduced, is drifted"),
        ({"open_loop": {}}, "no longer compared: gripper_mm"),
        ({"one_step": {}}, "no longer measured one step at a time"),
        ({"one_step": {"gripper_mm": {"median": 0.2}}}, "grew from 1e-06 to 0.2"),
        ({"tolerances": {"gripper_mm": 50}}, "grew from 5 to 50"),
        ({"one_step": {"gripper_mm": {"median": 0.001}}}, None),
    ],
)
def test_a_weaker_episode_is_listed_and_fails_only_if_strict(changes, words):
    errors = {"gripper_mm": {"median": 1e-6, "max": None}}
    before = episode("a", open_loop=errors, one_step=errors, tolerances={"gripper_mm": 5})
    code, said = between([before], [before | changes])
    assert code == 0
    assert words in said if words else "weaker" not in said
    assert between([before], [before | changes], "--strict")[0] == bool(words)


def test_names_stay_text():
    _, said = between([episode("[bold]\x1b[2J\nNo regression.")], [])
    assert r"lost: [bold]\x1b[2J\nNo regression." in said


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "is missing"),
        (b"", "is empty"),
        (b"\x89HDF\r\n", "not a report"),
        (b'{"schema": 1, "episodes": [', "not valid JSON"),
        (b'{"a":' * 5000, "not valid JSON"),
        (b'{"fps": 30}', "schema"),
        (b'{"schema": 2, "episodes": []}', "schema"),
        (b'{"schema": 1, "episodes": [{"id": "a", "verdict": "fine"}]}', "episodes.0.verdict"),
    ],
    ids=["absent", "empty", "binary", "cut", "deep", "other JSON", "later", "no verdict"],
)
def test_what_is_no_report_is_refused(content, words):
    if content is not None:
        Path("a.json").write_bytes(content)
    with pytest.raises(replay.ReplayError, match=f"a.json .*{words}"):
        compare("a.json", "a.json")
