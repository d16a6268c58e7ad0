"""How the command scales with workers, episodes and their length, and whether it survives a kill.

python -m benchmarks.scale [EPISODES]

EPISODES is the size of the largest dataset, 2,000 by default. It needs Linux and two idle cores.
The episodes are short, which is the hard case: whatever is not physics weighs most there.
"""

import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import h5py

import replay
from benchmarks.speed import typical_seconds
from tests.support import recorder
from tests.support.runs import outputs, started, stored, workers_of

SHORT_STEPS, LONG_STEPS = 20, 100
KILLS = 10


class Cost(NamedTuple):
    seconds: float
    command_mb: float
    worker_mb: float


def verify(*arguments):
    return started("-m", "replay", "verify", *arguments, stdout=subprocess.DEVNULL)


def peak_mb(pid):
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) / 1024
    return 0


def cost(*commands):
    """Of running them side by side."""
    start_s, command_mb, worker_mb = time.perf_counter(), 0, 0
    with ExitStack() as stack:
        runs = [stack.enter_context(verify(*command)) for command in commands]
        while running := [run for run in runs if run.poll() is None]:
            command_mb = max(command_mb, *(peak_mb(run.pid) for run in running))
            workers = [worker for run in running for worker in workers_of(run)]
            worker_mb = max([worker_mb, *(peak_mb(worker.pid) for worker in workers)])
            time.sleep(0.1)
        assert all(run.returncode == 0 for run in runs), [run.communicate() for run in runs]
    return Cost(time.perf_counter() - start_s, command_mb, worker_mb)


def repeated(source, count):
    path = f"{count}.hdf5"
    with h5py.File(source) as old, h5py.File(path, "w") as new:
        demos = list(old["data"].values())
        new.create_group("data").attrs.update(old["data"].attrs)
        for number in range(count):
            old.copy(demos[number % len(demos)], new["data"], f"demo_{number}")
    return path


def row(measure, result, target, is_met):
    print(f"| {measure} | {result} | {target} | {'yes' if is_met else 'NO'} |", flush=True)
    return is_met


def two_workers(path, count):
    one_s, two_s = (cost((path, "--jobs", jobs, "--out", jobs)).seconds for jobs in (1, 2))
    halves = f":{count // 2}", f"{count // 2}:"
    apart_s = cost(*((path, "--jobs", 1, "--episodes", h, "--out", h) for h in halves)).seconds
    assert outputs("1") == outputs("2")
    return row(
        f"two workers against one, on {count} episodes",
        f"{one_s / two_s:.2f} times ({one_s:.0f} s to {two_s:.0f} s); "
        f"{apart_s / two_s:.0%} of two independent runs' {one_s / apart_s:.2f}",
        "1.8 times, or 90%",
        one_s / two_s >= 1.8 or apart_s / two_s >= 0.9,
    )


def more_episodes(source, count):
    few, many = (
        cost((repeated(source, own), "--jobs", 2, "--out", f"of-{own}"))
        for own in (count // 10, count)
    )
    measure, is_met = f"{count // 10} to {count} episodes", True
    for name, unit, before, after, most in zip(
        ("time", "peak memory of the command", "peak memory of a worker"),
        ("s", "MB", "MB"),
        few,
        many,
        (11, 1.2, 1.2),
        strict=True,
    ):
        result = f"{after / before:.2f} times ({before:.0f} to {after:.0f} {unit})"
        target = f"at most {most} times" + ", and under 1 GB" * (unit == "MB")
        is_within = after <= most * before and (unit == "s" or after < 1000)
        is_met &= row(f"{measure}: {name}", result, target, is_within)
    return is_met


def longer_episode():
    """In this process, so that no time for starting flatters the ratio."""
    paths = [
        recorder.record(f"{n}-steps.hdf5", "Lift", steps=n) for n in (LONG_STEPS, 10 * LONG_STEPS)
    ]
    assert all(replay.verify(path).exit_code == 0 for path in paths)
    calls = [lambda path=path: replay.verify(path) for path in paths]
    short_s, long_s = typical_seconds(*calls, repeats=5, pick=min)
    return row(
        f"an episode of {LONG_STEPS} to {10 * LONG_STEPS} steps: time",
        f"{long_s / short_s:.1f} times ({short_s:.2f} to {long_s:.2f} s)",
        "at most 11 times",
        long_s <= 11 * short_s,
    )


def killed_and_resumed(path):
    whole_s = cost((path, "--jobs", 2, "--out", "unbroken")).seconds
    chance, same, kept = random.Random(0), 0, []
    while len(kept) < KILLS:
        command = path, "--jobs", 2, "--out", (out := tempfile.mkdtemp(dir="."))
        with verify(*command) as run:
            time.sleep(chance.uniform(0, whole_s))
            if run.poll() is not None:
                continue
            chance.choice([os.kill, os.killpg])(run.pid, signal.SIGKILL)  # with its workers, or not
        with verify(*command, "--resume") as run:
            kept.append(int(re.search(r"Resumed: (\d+)", run.communicate()[1])[1]))
        same += outputs(out) == outputs("unbroken")
    return row(
        f"a run of {len(stored('unbroken')['episodes'])} episodes killed at random and resumed",
        f"{same} of {KILLS} the same, byte for byte; {min(kept)} to {max(kept)} results were kept",
        "all the same",
        same == KILLS,
    )


def main(count=2000):
    recorder.logging.disable(recorder.logging.WARNING)
    source = recorder.record("source.hdf5", "Lift", steps=SHORT_STEPS, episodes=5)
    assert replay.verify(source).exit_code == 0  # and the controller is compiled
    print("| measure | result | target | met |\n| --- | --- | --- | --- |")
    are_met = [
        two_workers(repeated(source, count // 4), count // 4),
        more_episodes(source, count),
        longer_episode(),
        killed_and_resumed(repeated(source, max(count // 20, 10))),
    ]
    return int(not all(are_met))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.exit(main(*map(int, sys.argv[1:])))
