"""Memory for one episode of a large LeRobot file, and the time to fit an unknown robot.

python -m benchmarks.lerobot
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import replay
from benchmarks.speed import pin_to_one_core
from replay.demo.mobile import write_mobile_dataset
from tests.support import lerobot_files as files
from tests.support import recorder
from tests.support import withheld_panda as panda

EPISODES = 1000
_PEAK_MB = """
import re, sys, replay
assert replay.verify(sys.argv[1], episodes=sys.argv[2]).exit_code == 0
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024)
"""


def peak_mb(path, episode):
    command = [sys.executable, "-c", _PEAK_MB, path, str(episode)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def memory(folder):
    """The others are noise, which parquet cannot compress, in one row group with the real one."""
    write_mobile_dataset(folder / "demo")
    (episode,), random = files.read(folder / "demo"), np.random.default_rng(0)
    options = {"robot_type": "mobile-bimanual"}
    options["modality"] = json.loads((folder / "demo/meta/modality.json").read_text())
    others = [
        {name: values + random.normal(0, 1e-7, values.shape) for name, values in episode.items()}
        for _ in range(EPISODES - 1)
    ]
    alone = files.write(folder / "alone", [episode], **options)
    many = files.write(folder / "many", [*others, episode], **options)
    size_mb = sum(file.stat().st_size for file in many.glob("data/*/*")) / 2**20
    peak_mb(alone, 0)  # compiles, if it has to
    alone_mb, many_mb = peak_mb(alone, 0), peak_mb(many, EPISODES - 1)
    print(
        f"peak memory: {alone_mb:.0f} MB alone, {many_mb:.0f} MB as the last of {EPISODES} in a "
        f"file of {size_mb:.0f} MB: {many_mb / alone_mb:.2f} times"
    )


def fitting(folder):
    path = recorder.record(folder / "panda.hdf5", "Lift", steps=150, episodes=4)
    for name, states in (("stored states", panda.extracted(path)), ("live", panda.live(path))):
        seen = panda.dataset(states[:2], folder=folder / "seen")
        unseen = panda.dataset(states[2:], folder=folder / "unseen")
        start = time.perf_counter()
        replay.verify(seen, save_env=folder / name)
        seconds = time.perf_counter() - start
        results = replay.verify(unseen, env=folder / name).episodes
        worst_mm = max(result.open_loop["eef_position_mm"].max for result in results)
        print(f"fit to observations from {name}: {seconds:.1f} s; unseen within {worst_mm:.2g} mm")


def main():
    pin_to_one_core()
    recorder.logging.disable(recorder.logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        memory(Path(name))
        fitting(Path(name))


if __name__ == "__main__":
    main()
