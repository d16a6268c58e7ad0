"""Reports that the release wrote still open, and today's reports hold every key of theirs."""

import json
from pathlib import Path

import pytest

import replay
from tests.integration.release import arm_recorder
from tests.integration.release.support import ENVS, REPORTS, exit_code, released_part

NAMES = ["verified", "diagnosed"]
VERDICTS = ("reproduced", "drifted", "mismatched", "unverifiable", "unreadable")
# These hold an entry for each channel or part that was compared.
OPEN_TABLES = ("open_loop", "one_step", "parts")


def stored(name):
    return json.loads((REPORTS / f"{name}.json").read_text())


def key_paths(value, path=()):
    """Return the path of every key that has a value, with the type of that value."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, (*path, "[]"))}
    if not isinstance(value, dict):
        return {path} if value is None else {path, (*path, type(value).__name__)}
    is_open = bool(path) and path[-1] in OPEN_TABLES
    items = (key_paths(item, (*path, "*" if is_open else key)) for key, item in value.items())
    return {path}.union(*items)


@pytest.mark.parametrize("name", NAMES)
def test_a_released_report_survives_a_round_trip(name):
    report = replay.Report.model_validate_json((REPORTS / f"{name}.json").read_text())
    assert released_part(json.loads(report.model_dump_json()), stored(name)) == stored(name)


def test_a_released_report_keeps_its_attributes():
    report = replay.Report.model_validate(stored("verified"))
    assert (report.schema_version, report.exit_code) == (1, 2)
    assert report.counts == dict.fromkeys(VERDICTS, 1)
    assert (report.sample.size, report.sample.population) == (5, 6)
    assert {own.verdict for own in report.episodes if own.is_sound} == {"reproduced", "drifted"}
    diagnosed = replay.Report.model_validate(stored("diagnosed"))
    for opened, data in ((report, stored("verified")), (diagnosed, stored("diagnosed"))):
        del data["schema"]
        pairs = [(opened, data), *zip(opened.episodes, data["episodes"], strict=True)]
        pairs += zip(opened.causes, data["causes"], strict=True)
        assert [key for own, keys in pairs for key in keys if not hasattr(own, key)] == []


@pytest.mark.parametrize("name", NAMES)
def test_a_released_report_opens_in_compare(name):
    assert exit_code("compare", REPORTS / f"{name}.json", REPORTS / f"{name}.json", "--strict") == 0
    data = stored(name)
    next(own for own in data["episodes"] if own["verdict"] == "drifted")["verdict"] = "mismatched"
    Path("worse.json").write_text(json.dumps(data))
    assert exit_code("compare", REPORTS / f"{name}.json", "worse.json") == 1


def test_verify_writes_what_the_release_wrote():
    runs = arm_recorder.write_each_verdict("runs")
    replay.verify(runs, env=ENVS / "arm", sample=5, seed=15, out=".")
    today, released = json.loads(Path("report.json").read_text()), stored("verified")
    assert key_paths(released) - key_paths(today) == set()
    assert today["schema"] == 1
    assert exit_code("compare", REPORTS / "verified.json", "report.json", "--strict") == 0


def test_diagnose_writes_what_the_release_wrote():
    runs = arm_recorder.write_each_verdict("runs")
    replay.diagnose(runs, env=ENVS / "arm", episodes="drifted,mismatched", out=".")
    today, released = json.loads(Path("report.json").read_text()), stored("diagnosed")
    released["causes"][0]["runner_up"] = None  # as it is wherever the runner-up is far off
    assert key_paths(released) - key_paths(today) == set()
    assert exit_code("compare", REPORTS / "diagnosed.json", "report.json", "--strict") == 0
    keys = ("id", "position", "steps", "verdict", "first_divergence", "success", "actions_digest")
    expected = [{key: own[key] for key in keys} for own in released["episodes"]]
    assert released_part(today["episodes"], expected) == expected
