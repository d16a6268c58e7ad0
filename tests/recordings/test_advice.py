"""The headline, `--strict`, and the commands that a run advises, each of which is run here."""

import html
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

import replay
from tests.helpers import HUMAN, call_replay, first
from tests.support.fixing import fix
from tests.support.runs import many_episodes, stored

LIFT = "robosuite/lift-ph.hdf5"


def commands(text):
    return re.findall(r"(?m)(?:^  |: )replay ((?:verify|diagnose|fix) .*)$", text)


def page(folder="replay-out"):
    return html.unescape(Path(folder, "report.html").read_text().partition('id="data"')[0])


def test_one_headline_in_the_terminal_the_page_and_junit(data):
    many_episodes(data, "a.hdf5", 12, faulty=[1])
    with h5py.File("a.hdf5", "a") as file:
        del file["data/demo_2/actions"]
    done = call_replay("verify", "a.hdf5", "--episodes", "0:4", "--junit", "j.xml")
    headline = (
        "3 of the 12 episodes were checked (evidence: scene): 1 is mismatched, 1 is unreadable, "
        "2 are sound. 8 were not looked at."
    )
    assert all(headline in text for text in (done.stdout, page(), Path("j.xml").read_text()))


def test_strict_fails_on_a_warning_and_on_what_cannot_be_verified(field):
    for name, lenient in (("cases/duplicates.hdf5", 0), ("lerobot/two-so101-ticks", 3)):
        options = field / name, "--episodes", "0:2", "--junit", "j.xml"
        assert call_replay("verify", *options).returncode == lenient
        assert call_replay("verify", *options, "--strict").returncode == 1
        assert "<failure" in Path("j.xml").read_text()


def test_a_shared_reason_is_printed_once_and_a_long_one_is_cut(data):
    many_episodes(data, "a.hdf5", 4)
    with h5py.File("a.hdf5", "a") as file:
        for demo in file["data"].values():
            demo.attrs["model_file"] = demo.attrs["model_file"].encode().replace(b"e", b"\xff")
    done = call_replay("verify", "a.hdf5")
    (reason,) = {episode["reason"] for episode in stored("replay-out")["episodes"]}
    assert len(reason) <= 700
    assert "and 3 more" in done.stdout
    assert len(done.stdout) < 4000


@pytest.mark.slow
def test_the_advice_leads_from_one_bad_episode_in_forty_to_a_sound_copy(data):
    path = many_episodes(data, "it's a file.hdf5", 40, faulty=[17])
    (advised,) = commands(call_replay("verify", path, "--jobs", 1, "--out", "my out").stdout)
    assert f"replay {advised.partition(' --out')[0]}" in page("my out")  # which may be moved
    diagnosed = call_replay(*shlex.split(advised))
    assert [cause["episodes"] for cause in stored("my out")["causes"]] == [["demo_17"]]
    verify, correct = commands(diagnosed.stdout)
    assert all(f"replay {command}" in page("my out") for command in (verify, correct))
    done = call_replay(*shlex.split(verify), "--jobs", 1)
    assert "1 is sound only with the corrections in my out/convention.toml, 39 are" in done.stdout
    assert (done.returncode, call_replay(*shlex.split(correct), "--jobs", 1).returncode) == (0, 0)


@pytest.mark.slow
def test_a_plain_diagnosis_looks_at_what_verify_has_found(data):
    many_episodes(data, "a.hdf5", 120, faulty=[52])
    sampled = call_replay("diagnose", "a.hdf5", "--out", "first")
    assert re.search(r"No fault was found in the \d+ that were checked", sampled.stdout)
    (everything,) = commands(sampled.stdout)
    assert call_replay(*shlex.split(everything), "--jobs", 1).returncode == 1
    assert call_replay("diagnose", "a.hdf5").returncode == 1


def test_fix_is_not_advised_for_a_format_that_it_cannot_write(data):
    Path("wrong.toml").write_text(
        'version = 1\n[[corrections]]\ndo = "rescale"\ncolumns = ["action[0:6]"]\nscale = 0.5\n'
    )
    done = call_replay("diagnose", data / HUMAN, "--config", "wrong.toml")
    (verify,) = commands(done.stdout)
    assert call_replay(*shlex.split(verify)).returncode == 0


def test_no_option_is_asked_for_that_was_passed(field):
    path = field / "robosuite/two-arx5-custom.hdf5"
    assert "Pass the folder that holds them with --assets." in first(path).reason
    Path("meshes").mkdir()
    assert first(path, assets="meshes").reason.endswith(". --assets meshes was used.")


def test_an_empty_file_does_not_stop_a_diagnosis(data):
    Path("folder").mkdir()
    many_episodes(data, "folder/b.hdf5", 2, faulty=[0, 1])
    Path("folder/a.hdf5").touch()
    h5py.File("folder/c.hdf5", "w").close()
    with h5py.File("folder/d.hdf5", "w") as file:
        file.create_group("data/demo_0")
    report = replay.diagnose("folder")
    assert [cause.kind for cause in report.causes] == ["scale"]
    assert report.counts["unreadable"] == 3


def test_no_fault_is_ruled_out_where_nothing_was_checked(field):
    done = call_replay("diagnose", field / "lerobot/two-so101-ticks")
    assert "No fault was found" not in done.stdout
    assert "0 of the 10 episodes were checked" in done.stdout


def test_drift_without_the_object_is_not_put_down_to_rounding(data):
    (result,) = replay.diagnose(data / "aloha/sim_insertion_human").episodes
    assert "object that the replay lacks" in result.drift.message


def test_fix_refuses_to_relabel_the_controller_of_sound_data(data):
    with pytest.raises(replay.ReplayError, match="would only relabel"):
        fix(data / LIFT, '[controller]\ninput_type = "absolute"', "fixed.hdf5")
    assert not Path("fixed.hdf5").exists()


def test_fix_removes_the_partial_copy_of_a_run_that_was_killed(data):
    shutil.copyfile(data / LIFT, "a.hdf5")
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        Path(f".fixed.{ended.pid}.partial.hdf5").touch()
    fix("a.hdf5", '[[corrections]]\ndo = "skip_start"\nrows = 1', "fixed.hdf5")
    assert not list(Path().glob(".fixed*"))
