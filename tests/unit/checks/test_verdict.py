"""From findings, open loop and the simulator's limitations to a verdict."""

import pytest

from replay.checks.verdict import NoReplay, judge
from replay.core.check_inputs import Conclusion, Limitation
from replay.core.findings import Finding, FindingKind
from tests.support.arrays import CUBE, TOOL, checked, missing

CERTAIN = [Finding(FindingKind.CONTRADICTION, 7, "Two columns disagree.")]
LEAVES_AT_40 = missing((TOOL, slice(40, None), 6))
PRESSING = [("left's gripper", "table", slice(28, 33))]
CASES = {
    Conclusion.AGREEMENT: ("reproduced", {}),
    Conclusion.DRIFT: ("drifted", {"open_loop": LEAVES_AT_40, "touching": PRESSING}),
    Conclusion.UNEXPLAINED_DRIFT: ("mismatched", {"open_loop": LEAVES_AT_40}),
    Conclusion.FINDING: ("mismatched", {"predicted": missing((TOOL, 30, 1))}),
}


@pytest.mark.parametrize("conclusion", CASES)
@pytest.mark.parametrize("prevented", [*CASES, Conclusion.PASS, Conclusion.MISMATCH])
def test_a_limitation_prevents_only_the_conclusions_that_it_names(conclusion, prevented):
    verdict, options = CASES[conclusion]
    plain = judge([], checked(**options))
    limited = judge([], checked(**options, limitations=(Limitation(prevented, "Supply more."),)))
    assert plain.verdict == verdict
    if conclusion in prevented:
        assert (limited.verdict, limited.reason) == ("unverifiable", f"Supply more. {plain.reason}")
    else:
        assert limited == plain


def test_drift_names_its_step_and_the_contact_before_it():
    _, _, step, event = judge([], checked(open_loop=LEAVES_AT_40, touching=PRESSING))
    assert (step, event.step, event.between) == (40, 29, ("left's gripper", "table"))


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"touching": [("left's gripper", "table", slice(50, 55))]}, "mismatched"),
        ({"touching": [("left's gripper", "left's gripper", slice(28, 33))]}, "mismatched"),
        ({"at_limit": slice(28, 33)}, "drifted"),
        ({"touching": PRESSING, "with_one_step": False}, "unverifiable"),
    ],
    ids=["later contact", "gripper closed on itself", "joint limit", "open loop only"],
)
def test_what_can_explain_a_drift(options, verdict):
    assert judge([], checked(open_loop=LEAVES_AT_40, **options)).verdict == verdict


def test_an_object_that_nothing_touched_cannot_drift():
    moved = missing((CUBE, slice(40, None), 6))
    assert judge([], checked(open_loop=moved, at_limit=slice(28, 33))).verdict == "mismatched"


def test_the_earliest_finding_gives_the_step():
    episode = checked(missing((TOOL, 50, 1), (CUBE, 20, 30)))
    assert judge([], episode).first_divergence == 20


@pytest.mark.parametrize(("row", "verdict"), [(20, "mismatched"), (40, "unverifiable")])
def test_unstable_physics_excuses_only_later_findings(row, verdict):
    assert judge([], checked(missing((TOOL, row, 1)), unstable_step=30)).verdict == verdict


@pytest.mark.parametrize(
    "replay",
    [
        NoReplay("There is no model."),
        checked(),
        checked(unstable_step=2),
        checked(limitations=(Limitation(Conclusion.MISMATCH, "Supply more."),)),
    ],
    ids=["no replay", "sound replay", "unstable", "limited"],
)
def test_nothing_excuses_a_finding_that_needs_no_model(replay):
    assert judge(CERTAIN, replay)[:3] == ("mismatched", "Two columns disagree.", 7)


def test_an_episode_without_a_replay_never_passes():
    assert judge([], NoReplay("There is no model.")).verdict == "unverifiable"
    assert judge(CERTAIN, NoReplay("It is cut off.", is_unreadable=True)).verdict == "unreadable"
