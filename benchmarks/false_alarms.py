"""How often sound recordings from another simulator are blamed, and how far their steps miss.

python -m benchmarks.false_alarms OTHER_PYTHON [SEED]

OTHER_PYTHON has robosuite 1.4 or 1.5 on any MuJoCo, h5py and SciPy. It records rough episodes,
with tremor and pressing, which the installed MuJoCo then has to judge.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import replay

EPISODES = {
    "PickPlaceCan": 20,
    "NutAssemblySquare": 20,
    "Lift": 10,
    "Stack": 10,
    "Door": 10,
    "ToolHang": 10,
}
RECORDER = Path(__file__).parents[1] / "tests" / "support" / "recorder.py"


def main(python, seed="0"):
    with tempfile.TemporaryDirectory() as folder:
        jobs = [
            {"path": f"{folder}/{task}.hdf5", "task": task, "episodes": count, "steps": 120}
            | {"rough": True, "seed": int(seed) + number}
            for number, (task, count) in enumerate(EPISODES.items())
        ]
        subprocess.run([python, RECORDER, json.dumps(jobs)], check=True, capture_output=True)
        report = replay.verify(folder)
    print(report.counts)
    for kind in ("eef_position_mm", "gripper_mm", "object_position_mm"):
        worst = max(e.one_step[kind].max for e in report.episodes if kind in e.one_step)
        print(f"worst single step, {kind}: {worst:.2f}")
    for episode in report.episodes:
        if episode.verdict not in ("reproduced", "drifted"):
            print(episode.id, episode.verdict, episode.reason)


if __name__ == "__main__":
    main(*sys.argv[1:])
