"""A real scheduler and two workers, on this machine's loopback."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from distributed import Client

import replay
from replay.pipeline.fingerprint import software
from tests.helpers import run_python
from tests.support.runs import (
    has_ended,
    many_episodes,
    outputs,
    started,
    wait_for_results,
    wait_until,
    workers_of,
)

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
IMPATIENT_COMMAND = """
from unittest.mock import patch
from replay.cli import main

with patch("replay.pipeline.cluster._CONNECT_TIMEOUT_S", 0.5):
    main()
"""


@contextmanager
def cluster(folder, *worker_options):
    """It starts in a folder of its own, where the run's relative paths mean nothing."""
    file = folder / "scheduler.json"
    options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with ExitStack() as stack:

        def dask(*arguments):
            return stack.enter_context(started("-m", "dask", *arguments, *LOOPBACK, **options))

        scheduler = dask("scheduler", "--port", 0, "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        own = ("--nthreads", 1, "--local-directory", folder)
        workers = [dask("worker", address, *own, option) for option in worker_options]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(len(workers), timeout=300)
        yield address, scheduler, workers


@pytest.mark.slow
def test_two_workers_of_which_one_is_killed(data, tmp_path_factory, monkeypatch):
    file = many_episodes(data, "a.hdf5", 60, faulty=[3])
    replay.verify(file, out="here")
    folder = tmp_path_factory.mktemp("dask")
    with cluster(folder, "--nanny", "--no-nanny") as (address, scheduler, (survivor, victim)):
        verify = ("-m", "replay", "verify", file, "--scheduler", address)
        with started(*verify, "--out", "there") as run:
            wait_until(lambda: len(workers_of(survivor)) == 2 and workers_of(victim))
            wait_for_results(run, "there", 3)
            helpers = workers_of(survivor)[1:] + workers_of(victim)
            victim.kill()
            assert not Path("there/report.json").exists()
            _, said = run.communicate()
        assert (run.returncode, said) == (1, "")
        assert outputs("there") == outputs("here")
        wait_until(lambda: all(map(has_ended, helpers)), limit_s=60)

        with monkeypatch.context() as patch:
            patch.setitem(software(), "mujoco", "2.1")
            with pytest.raises(replay.ReplayError, match=r"has mujoco 3.*this run has 2\.1"):
                replay.verify(file, episodes="0", scheduler=address)

        with started(*verify, "--out", "cut") as run:
            wait_for_results(run, "cut", 1)
            scheduler.kill()
            _, said = run.communicate()
        assert run.returncode == 2
        assert "has gone" in said and "Traceback" not in said


@pytest.mark.slow
def test_a_scheduler_that_is_not_there(data):
    file = many_episodes(data, "a.hdf5", 1)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # it does not listen, and nothing else can
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        done = run_python("-c", IMPATIENT_COMMAND, "verify", file, "--scheduler", address)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert done.stderr.startswith("replay: No Dask scheduler answers at '127.0.0.1:")


@pytest.mark.parametrize("address", ["none://127.0.0.1:1", "tcp://127.0.0.1:port"])
def test_what_is_no_address(data, address):
    with pytest.raises(replay.ReplayError, match="No Dask scheduler"):
        replay.verify(many_episodes(data, "a.hdf5", 1), scheduler=address)


def test_without_dask_the_extra_is_named(data):
    Path("absent").mkdir()
    Path("absent/distributed.py").write_text("raise ImportError")
    path = os.pathsep.join(["absent", *filter(None, [os.environ.get("PYTHONPATH")])])
    file = many_episodes(data, "a.hdf5", 1)
    done = run_python("-m", "replay", "verify", file, "--scheduler", "none://", PYTHONPATH=path)
    assert (done.returncode, "'.[dask]'" in done.stderr) == (2, True)
