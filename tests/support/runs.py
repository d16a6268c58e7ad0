"""Datasets of many short episodes, and runs that a test can watch and disturb."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import psutil
from typer.testing import CliRunner

from replay.cli import app
from tests.support.faults import copy_hdf5, first_rows

OUTPUTS = ("report.json", "report.html", "keep.txt")


def many_episodes(data, path, count, faulty=()):
    """Beginnings of a real episode, of 20 lengths. The `faulty` have their actions halved."""
    copy_hdf5(data / "robosuite/lift-ph.hdf5", path, first_rows(40), episodes=["demo_0"])
    with h5py.File(path, "a") as file:
        whole, names = file["data/demo_0"], []
        file.move("data/demo_0", "whole")
        whole.visit(names.append)
        columns = {name: whole[name][()] for name in names if name[-3:] != "obs"}
        for number in range(count):
            demo = file.create_group(f"data/demo_{number}")
            demo.update({name: values[: 20 + number % 20] for name, values in columns.items()})
            demo.attrs.update(whole.attrs)
            if number in faulty:
                demo["actions"][:, :6] /= 2
        del file["whole"]
    return path


def outputs(folder):
    return {name: Path(folder, name).read_bytes() for name in OUTPUTS}


def stored(folder):
    return json.loads(Path(folder, "report.json").read_text())


def wait_until(condition, limit_s=300):
    deadline_s = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"The condition did not come true in {limit_s} s.")
        time.sleep(0.02)


def wait_for_results(run, folder, count):
    file = Path(folder, "resume.jsonl")

    def has_enough():
        assert run.poll() is None, run.communicate()
        return file.exists() and file.read_bytes().count(b"\n") > count

    wait_until(has_enough)


@contextmanager
def started(*arguments, **options):
    """Python, in a process group of its own as a shell would start it."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def workers_of(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "--multiprocessing-fork" in child.cmdline():
                found.append(child)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def compare(*arguments):
    done = CliRunner().invoke(app, ["compare", *arguments], catch_exceptions=False)
    return done.exit_code, done.stdout
