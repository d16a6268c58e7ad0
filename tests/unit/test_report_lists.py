"""The outputs that scripts and CI read: `keep.txt` and JUnit XML."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from replay.report.junit import write_junit
from replay.report.model import Cause, EpisodeResult, Report
from replay.report.writing import write_report

VERDICTS = ["reproduced", "mismatched", "drifted", "unverifiable", "unreadable"]
AWKWARD = '<a b="c">&amp;]]>\'\x00\x1b[2J\ufffe\nまた'


def report_of(verdicts, ids=None, **fields):
    episodes = [
        EpisodeResult(id=name, position=position, verdict=verdict, reason=f"Why {name}.")
        for position, (name, verdict) in enumerate(zip(ids or verdicts, verdicts, strict=True))
    ]
    return Report(path="data", versions={}, tolerances={}, episodes=episodes, **fields)


def suite_of(report):
    write_junit(report, Path("junit.xml"))
    return ElementTree.parse("junit.xml").find("testsuite")


def totals(suite):
    return [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]


def kept(report):
    write_report(report, Path("report.json"))
    return Path("keep.txt").read_text(encoding="utf-8").splitlines()


def test_only_sound_episodes_are_kept():
    assert kept(report_of(VERDICTS)) == ["reproduced", "drifted"]
    assert kept(report_of(["mismatched"])) == []


def test_an_id_that_a_bad_episode_shares_is_not_kept():
    assert kept(report_of(VERDICTS[:3], ["a", "a", "b"])) == ["b"]


def test_an_id_takes_one_line_and_is_otherwise_unchanged():
    ids = ["a\nb\u2028c", "掴む\u3000<1>"]
    assert kept(report_of(["drifted"] * 2, ids)) == [r"a\nb\u2028c", ids[1]]


def test_a_file_name_that_is_not_utf8_is_spelled_out_alike_everywhere():
    report, spelled = report_of(["drifted"], ["caf\udce9"]), r"caf\udce9"
    assert kept(report) == [spelled]
    assert Report.model_validate_json(Path("report.json").read_bytes()).episodes[0].id == spelled
    assert suite_of(report).find("testcase").get("name") == spelled


def test_a_sample_leaves_the_list_of_the_whole_alone():
    kept(report_of(VERDICTS))
    write_report(report_of(["mismatched"]), Path("report.json"), keep_list=False)
    assert Path("keep.txt").read_text() == "reproduced\ndrifted\n"


def test_each_verdict_has_its_junit_outcome():
    suite = suite_of(report_of(VERDICTS))
    outcomes = [case[0].tag for case in suite.iter("testcase")]
    assert outcomes == ["system-out", "failure", "system-out", "skipped", "error"]
    # JUnit's schema allows no count of skipped tests here.
    assert ElementTree.parse("junit.xml").getroot().keys() == ["tests", "failures", "errors"]
    assert totals(suite) == [5, 1, 1, 1]


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ([], [1, 0, 1, 0]),
        (["unverifiable"], [2, 0, 1, 1]),
        (["unverifiable", "drifted"], [2, 0, 0, 1]),
    ],
)
def test_a_run_is_green_only_if_something_was_verified(verdicts, expected):
    assert totals(suite_of(report_of(verdicts))) == expected


def test_the_xml_is_valid_whatever_the_text_holds():
    causes = [Cause(kind="scale", message=AWKWARD)]
    report = report_of(["mismatched"], [AWKWARD], notes=[AWKWARD], causes=causes)
    report.path = AWKWARD
    name = suite_of(report).find("testcase").get("name")
    assert name == r"""<a b="c">&amp;]]>'\x00\x1b[2J\ufffe\nまた"""


def test_a_failure_holds_its_own_causes():
    details = {"proof": "It falls.", "runner_up": "A lag.", "remedy": "Shift them."}
    causes = [
        Cause(kind="time_shift", message="Late.", episodes=["a"], tied_with=["frame"], **details),
        Cause(kind="units", message="Degrees."),
    ]
    suite = suite_of(report_of(["mismatched"] * 2, ["a", "b"], causes=causes))
    first, second = (failure.text for failure in suite.iter("failure"))
    assert all(text in first for text in ["Why a.", "Late.", "frame", *details.values()])
    assert "Degrees." in second
    assert "Late." not in second
