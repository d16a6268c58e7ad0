"""The worker pool, with a job that stands in for a replay."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

TIMEOUT_S = 4
SCRIPT = f"""
import time
from pathlib import Path
from replay.pipeline import workers

class WaitingJob:
    video_dir = Path("videos")

    def run(self, entry, fingerprint):
        print("busy", flush=True)
        while not Path("go").exists():
            time.sleep(0.01)
        return "finished"

if __name__ == "__main__":
    workers._COMPILE_ALLOWANCE_S = 0
    setup = workers.WorkerSetup.of(workers.Workload(WaitingJob(), [None]), Path(), {TIMEOUT_S})
    print(workers.WorkerPool(setup).run(workers.EpisodeTask(0)))
"""


@pytest.mark.slow
def test_a_run_that_is_suspended_past_its_timeout_loses_no_episode(tmp_path):
    Path(tmp_path, "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as run:
        assert run.stdout.readline() == "busy\n"
        os.killpg(run.pid, signal.SIGSTOP)
        time.sleep(TIMEOUT_S + 0.5)
        os.killpg(run.pid, signal.SIGCONT)
        time.sleep(0.2)  # the parent wakes first, and sees no reply yet
        Path(tmp_path, "go").touch()
        assert run.stdout.read() == "finished\n"
