"""Many episodes: workers and their failures, Ctrl-C, and samples."""

import os
import signal
from pathlib import Path

import psutil
import pytest

import replay
from tests.helpers import HUMAN, call_replay, mentions, run_python, run_replay
from tests.support.runs import (
    has_ended,
    many_episodes,
    outputs,
    started,
    stored,
    wait_for_results,
    wait_until,
    workers_of,
)

VERIFY = ("-m", "replay", "verify")
# A worker imports the script that started it, so the script can plant a fault in its reader.
PLANTED = """
import os, pathlib, signal, time
import replay
from replay.formats.hdf5.reader import Hdf5Source

read = Hdf5Source.read

def faulty_read(source, index):
    {fault}
    return read(source, index)

Hdf5Source.read = faulty_read
if __name__ == "__main__":
    raise SystemExit(replay.verify("a.hdf5", out="out", {options}).exit_code)
"""


def planted(fault, options):
    Path("script.py").write_text(PLANTED.format(fault=fault, options=options))
    return "script.py"


@pytest.mark.slow
def test_the_files_are_the_same_for_any_number_of_jobs(data):
    Path("tree").mkdir()
    many_episodes(data, "tree/a.hdf5", 5, faulty=[2])
    Path("tree/broken.hdf5").write_text("no")
    for name in (HUMAN, "lerobot/canonical80-v3.0"):
        Path("tree", Path(name).name).symlink_to(data / name)
    report = replay.verify("tree", out="one")
    assert [report.counts[own] for own in ("reproduced", "mismatched", "unreadable")] == [8, 1, 1]
    replay.verify("tree", out="two", jobs=2)
    assert outputs("one") == outputs("two")
    done = run_replay("verify", "tree", "--out", "two", "--jobs", 1, "--resume")
    assert "9 of 10 results were kept" in done.stderr
    assert outputs("one") == outputs("two")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.slow
def test_the_command_takes_the_cores_it_may_use_and_ctrl_c_ends_them_all(data, cores):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    file = many_episodes(data, "a.hdf5", 100)
    with started(
        *VERIFY,
        file,
        env=os.environ | {"OMP_NUM_THREADS": "64"},
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    ) as run:
        wait_for_results(run, "replay-out", 2)
        workers = workers_of(run)
        assert [own.environ()["OMP_NUM_THREADS"] for own in workers] == ["1"] * len(allowed)
        os.killpg(run.pid, signal.SIGINT)
        _, said = run.communicate()
        assert all(map(has_ended, workers))
    assert run.returncode == 130
    assert said == "replay: Interrupted. To continue, run it again with --resume.\n"
    assert [file.name for file in Path("replay-out").iterdir()] == ["resume.jsonl"]


@pytest.mark.slow
def test_ctrl_c_while_workers_start_shows_no_traceback(data):
    with started(*VERIFY, many_episodes(data, "a.hdf5", 100), "--jobs", 2) as run:
        wait_until(lambda: any(own.cpu_times().user > 0.1 for own in workers_of(run)))
        psutil.Process(run.pid).suspend()  # or it would end them before they could complain
        workers = workers_of(run)
        os.killpg(run.pid, signal.SIGINT)
        wait_until(lambda: all(own.status() != psutil.STATUS_RUNNING for own in workers))
        psutil.Process(run.pid).resume()
        _, said = run.communicate()
    assert (run.returncode, "Traceback" in said) == (130, False)


@pytest.mark.parametrize(
    ("count", "call"),
    [(6, "replay.verify('a.hdf5')"), (4, "replay.cli.app(['verify', 'a.hdf5'])")],
    ids=["from Python", "a tiny dataset"],
)
@pytest.mark.slow
def test_no_worker_is_started_by_default(data, count, call):
    many_episodes(data, "a.hdf5", count)
    Path("unguarded.py").write_text(f"import replay.cli\nprint('imported', flush=True)\n{call}")
    done = run_python("unguarded.py")
    assert (done.returncode, done.stdout.count("imported")) == (0, 1)


@pytest.mark.slow
def test_a_crash_and_a_hang_cost_one_episode_each_and_resume_tries_them_again(data):
    whole = replay.verify(many_episodes(data, "a.hdf5", 6), out="whole").episodes
    fault = "index == 1 and os.kill(os.getpid(), signal.SIGKILL); time.sleep(600 * (index == 4))"
    done = run_python(planted(fault, "timeout_s=6"))
    assert (done.returncode, done.stderr) == (2, "")
    report = replay.Report.model_validate(stored("out"))
    crashed, hung = report.episodes[1], report.episodes[4]
    assert (crashed.id, crashed.verdict, hung.verdict) == ("demo_1", "unreadable", "unreadable")
    assert "crashed (Killed" in crashed.reason
    assert "hung, and was stopped after 6 s" in hung.reason
    assert mentions(report.notes, "lost with their worker")
    assert all(report.episodes[own] == whole[own] for own in (0, 2, 3, 5))
    assert Path("out/keep.txt").read_text().split() == ["demo_0", "demo_2", "demo_3", "demo_5"]

    replay.verify("a.hdf5", out="out", resume=True)
    assert outputs("out") == outputs("whole")


def test_a_busy_worker_ends_when_its_parent_is_killed(data):
    many_episodes(data, "a.hdf5", 1)
    with started(planted("pathlib.Path('busy').touch(); time.sleep(600)", "timeout_s=900")) as run:
        wait_until(Path("busy").exists)
        (worker,) = workers_of(run)
        run.kill()
        wait_until(lambda: has_ended(worker), limit_s=60)


def test_workers_that_cannot_start_are_an_error_and_not_lost_episodes(data):
    many_episodes(data, "a.hdf5", 2)
    Path("script.py").write_text(
        "if __name__ != '__main__': raise SystemExit(7)\n"
        "import replay; replay.verify('a.hdf5', jobs=2)"
    )
    assert "No worker process starts: it crashed (exit code 7)" in run_python("script.py").stderr


@pytest.mark.slow
def test_a_sample_is_seeded_and_says_what_it_cannot(data):
    file = many_episodes(data, "a.hdf5", 12, faulty=range(0, 12, 2))
    whole = replay.verify(file, out="out", sample=99)
    assert (whole.sample.size, whole.sample.sound_low, whole.sample.sound_high) == (12, 0.5, 0.5)
    assert len(Path("out/keep.txt").read_text().split()) == 6

    def positions(**options):
        report = replay.verify(file, out="out", resume=True, **options)
        assert all(own == whole.episodes[own.position] for own in report.episodes)
        return [own.position for own in report.episodes]

    assert positions(sample=4) == positions(sample=4) != positions(sample=4, seed=1)
    assert set(positions(sample=4)) < set(positions(sample=6))
    assert set(positions(sample=2, episodes="9:")) < {9, 10, 11}

    done = call_replay("verify", file, "--out", "out", "--sample", 4, "--seed", 1)
    sample = stored("out")["sample"]
    assert (sample["size"], sample["population"], sample["seed"]) == (4, 12, 1)
    assert sample["sound_low"] < 0.5 < sample["sound_high"]
    assert "a sample of 4 of 12 episodes, with seed 1. With 95% confidence" in done.stdout
    assert "4 of the 12 episodes were checked" in Path("out/report.html").read_text()
    assert not Path("out/keep.txt").exists()
