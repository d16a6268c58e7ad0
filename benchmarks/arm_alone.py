"""False alarms and caught faults where only the eight numbers of LIBERO's state are logged.

Run as `python -m benchmarks.arm_alone SHARED [tuning|aside|rough|speed] [FAULT ...]`.
The thresholds were set on `tuning`, and on another seed of `rough`, which stock robosuite records.
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import replay
from tests.support import eight_numbers, lerobot_files
from tests.support.eight_numbers import first_fast_row, negated, row_removed, scaled, shifted

_LONGEST_ROWS = 400  # of an episode with a fault


def recordings(shared):
    """Return the episodes of both groups, by the name of their dataset."""
    data, field = shared / "data", shared / "field"
    popcorn = eight_numbers.cut_down(field / "libero/teleop/popcorn.hdf5", lag_s=0.002)
    medical = [
        eight_numbers.cut_down(field / f"libero/teleop/medical-{number}.hdf5", lag_s)[0]
        for number, lag_s in enumerate((0, 0.002, 0))
    ]
    scripted = list(map(negated(6), lerobot_files.read(field / "libero/lerobot-groot")))
    for episode in scripted:
        episode["action"][:, 6] = 2 * episode["action"][:, 6] + 1
    tfds = data / "rlds/can-tfrecord"
    tuning = {
        "lift-ph": eight_numbers.cut_down(data / "robosuite/lift-ph.hdf5"),
        "can-mg": eight_numbers.cut_down(data / "robosuite/can-mg.hdf5"),
        "can-sac": eight_numbers.cut_down(tfds / "synthetic_stochastic_sac_afe13968/1.0.0"),
        "teleoperated": [*popcorn[:2], medical[0]],
        "scripted": [scripted[index] for index in (0, 3, 5)],
    }
    aside = {
        "lift-mh": eight_numbers.cut_down(data / "robosuite/lift-mh-images.hdf5"),
        "lift-1.4": eight_numbers.cut_down(data / "robosuite/lift-1.4.hdf5", lag_s=0.002),
        "can-1.4": eight_numbers.cut_down(field / "robosuite/can-1.4.hdf5"),
        "can-human": eight_numbers.cut_down(tfds / "human_dc29b40a/1.0.0"),
        "teleoperated": [*popcorn[2:], *medical[1:]],
        "scripted": [scripted[index] for index in (1, 2, 4)],
    }
    return {"tuning": tuning, "aside": aside}


FAULTS = {
    **{f"actions times {factor}": scaled(factor) for factor in (0.9, 0.97, 0.98, 0.99, 1.1)},
    "one row late": shifted(1),
    "one row early": shifted(-1),
    **{f"axis {axis} negated": negated(axis) for axis in range(6)},
    "gripper flipped": negated(6),
    "a row removed": lambda episode: row_removed(first_fast_row(episode))(episode),
}


def rough_recordings(seed=2):
    """Return episodes with tremor and pressing, which begin in each of the recorders' ways."""
    from tests.support import recorder

    tasks = ["Lift", "PickPlaceCan", "NutAssemblySquare", "Door", "Stack"]
    starts, datasets = ["xml", "reset", "settled", "forced", "other-reset"], {}
    with tempfile.TemporaryDirectory() as folder:
        for index, task in enumerate(tasks):
            options = {"seed": 10 * seed + index, "start": starts[(index + seed) % len(starts)]}
            file = recorder.record(
                Path(folder, "a.hdf5"), task, steps=120, episodes=4, rough=True, **options
            )
            datasets[task] = eight_numbers.observed(file)
    return datasets


def speed(shared):
    """Print the time a step of verifying the same episodes with their scene and without."""

    def ms_a_step(path):
        replay.verify(path, episodes="0")  # so that the caches are warm
        started = time.process_time()
        steps = sum(episode.steps for episode in replay.verify(path).episodes)
        return 1000 * (time.process_time() - started) / steps

    print("| recording | scene, ms a step | arm | ratio |")
    originals = sorted((shared / "field/libero/original").iterdir())
    others = [
        "field/libero/teleop/popcorn.hdf5",
        "field/robosuite/can-1.4.hdf5",
        "data/robosuite/lift-1.4.hdf5",
        "data/robosuite/lift-ph.hdf5",
    ]
    for file in [*originals, *(shared / name for name in others)]:
        with tempfile.TemporaryDirectory() as folder:
            arm = eight_numbers.write(Path(folder, "dataset"), eight_numbers.cut_down(file))
            scene_ms, arm_ms = ms_a_step(file), ms_a_step(arm)
        print(f"| {file.stem[:30]} | {scene_ms:.2f} | {arm_ms:.2f} | {arm_ms / scene_ms:.2f} |")


def is_hidden(before, after):
    """Return whether a fault changes nothing that the controller takes."""
    same_rows = len(before["action"]) == len(after["action"])
    return same_rows and np.array_equal(*(np.clip(e["action"], -1, 1) for e in (before, after)))


def verdicts(episodes):
    with tempfile.TemporaryDirectory() as folder:
        return replay.verify(eight_numbers.write(Path(folder, "dataset"), episodes)).episodes


def main(shared, group="aside", *faults):
    if group == "speed":
        return speed(Path(shared))
    datasets = rough_recordings() if group == "rough" else recordings(Path(shared))[group]
    results = [(name, result) for name, each in datasets.items() for result in verdicts(each)]
    print("| sound |", dict(Counter(result.verdict for _, result in results)), "|")
    for name, result in results:
        if not result.is_sound:
            print("   ", name, result.id, result.reason)
    for fault, plant in FAULTS.items():
        if faults and not any(word in fault for word in faults):
            continue
        caught, missed = 0, []
        for name, episodes in datasets.items():
            short = [{k: v[:_LONGEST_ROWS] for k, v in episode.items()} for episode in episodes]
            faulty = [plant(e) for e in short if not is_hidden(e, plant(e))]
            for result in verdicts(faulty) if faulty else ():
                caught += result.verdict == "mismatched"
                missed += [] if result.verdict == "mismatched" else [f"{name} {result.position}"]
        print(f"| {fault} | {caught} of {caught + len(missed)} | {', '.join(missed)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
