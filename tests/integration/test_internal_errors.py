"""An exception of ours fails the run, keeps its traceback, and is never blamed on the data."""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import replay
from replay.backends.robosuite.backend import RobosuiteBackend
from replay.cli import main


@pytest.fixture
def lift(stock):
    return stock("Lift", episodes=2)


def plant_a_bug(monkeypatch, method, episode_id=None):
    original = getattr(RobosuiteBackend, method)

    def with_a_bug(self, subject, *others):
        if episode_id in (None, subject.id):
            raise AttributeError("no such thing")
        return original(self, subject, *others)

    monkeypatch.setattr(RobosuiteBackend, method, with_a_bug)


def assert_is_ours(message):
    assert "internal error (AttributeError: no such thing)" in message
    file = Path(re.search(r"traceback in (\S+\.txt)", message)[1])
    assert "in with_a_bug" in file.read_text()
    return file


@pytest.mark.parametrize("method", ["decode", "make_replayer"])
def test_one_episode_is_not_judged_and_the_run_fails(lift, monkeypatch, method):
    first_id = next(replay.read_episodes(lift)).id
    plant_a_bug(monkeypatch, method, first_id)
    report = replay.verify(lift, out="out", junit="junit.xml")
    stopped, other = report.episodes
    assert (stopped.verdict, other.is_sound, report.exit_code) == ("unverifiable", True, 2)
    assert assert_is_ours(stopped.reason).parent == Path("out")
    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert (suite.get("errors"), suite.get("skipped")) == ("1", "0")
    assert "stopped by an internal error" in Path("out/report.html").read_text()

    monkeypatch.setattr(RobosuiteBackend, method, ORIGINALS[method])
    assert replay.verify(lift, out="out", resume=True).exit_code == 0


ORIGINALS = dict(vars(RobosuiteBackend))


def test_episodes_with_one_error_share_one_file(lift, monkeypatch):
    plant_a_bug(monkeypatch, "make_replayer")
    assert len({assert_is_ours(result.reason) for result in replay.verify(lift).episodes}) == 1


@pytest.mark.parametrize(("command", "method"), [("inspect", "describe"), ("render", "decode")])
def test_a_command_exits_with_2_and_shows_no_traceback(lift, monkeypatch, capsys, command, method):
    plant_a_bug(monkeypatch, method)
    monkeypatch.setattr(sys, "argv", ["replay", command, str(lift)])
    with pytest.raises(SystemExit) as stop:
        main()
    printed = "".join(capsys.readouterr())
    assert (stop.value.code, "Traceback" in printed) == (2, False)
    assert_is_ours(printed)
