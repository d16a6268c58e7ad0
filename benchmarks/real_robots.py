"""How fitted servos judge real robots: false alarms, planted faults, and speed.

    python -m benchmarks.real_robots SHARED tuned|aside [DRAWS]
    python -m benchmarks.real_robots SHARED speed

The thresholds were set on the first episodes of each dataset. `aside` uses the others.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import replay
from replay.formats.dataset import Dataset
from replay.pipeline.job import Job
from replay.pipeline.load import Loader
from tests.support.real_robots import FAULTS, STATE, RealDataset, random_fault

# By dataset: how many episodes were tuned on, and the joints that move in most of them.
DATASETS = {
    "field/lerobot/so101": (10, range(5)),
    "field/lerobot/two-arms-hands": (5, (7, 9, 10)),
    "field/lerobot/cr5-velocities": (5, range(4)),
    "data/lerobot/gr1-v2.0": (3, range(22, 29)),
    "data/lerobot/g1-v2.1": (0, range(7, 14)),
}


def judge(shared: Path, group: str, draws: int, folder: Path) -> None:
    print("dataset | blamed when left out of the fit | " + " | ".join(FAULTS))
    for name, (tuned, joints) in DATASETS.items():
        whole = RealDataset.read(shared / name)
        dataset = whole.only(range(tuned)) if group == "tuned" else whole
        judged = range(0 if group == "tuned" else tuned, len(dataset.episodes))
        if not judged:
            continue
        blamed = sum(_is_blamed_when_left_out(dataset, index, folder) for index in judged)
        random, caught = np.random.default_rng(0), Counter[str]()
        for kind in FAULTS:
            for _ in range(draws):
                index = random.choice(judged)
                fault = random_fault(kind, dataset.episodes[index][STATE], list(joints), random)
                report = replay.verify(dataset.changed(fault, [index]).write(folder / "faulty"))
                found = [e.position for e in report.episodes if e.verdict == "mismatched"]
                caught[kind] += found == [index]
        counts = " | ".join(f"{caught[kind]} of {draws}" for kind in FAULTS)
        print(f"{Path(name).name} | {blamed} of {len(judged)} | {counts}", flush=True)


def _is_blamed_when_left_out(dataset: RealDataset, index: int, folder: Path) -> bool:
    others = dataset.only([other for other in range(len(dataset.episodes)) if other != index])
    with TemporaryDirectory(dir=folder) as saved:
        replay.verify(others.write(folder / "others"), episodes="0", save_env=saved)
        (result,) = replay.verify(dataset.only([index]).write(folder / "one"), env=saved).episodes
    assert any("were saved" in note for note in result.assumed), result.assumed
    return not result.is_sound


def _seconds(work: Callable[[], object]) -> float:
    times_s = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - start)
    return min(times_s)


def speed(shared: Path, folder: Path) -> None:
    dataset = RealDataset.read(shared / "field/lerobot/so101")
    for count in (20, 2000):
        many = replace(dataset, episodes=dataset.episodes * (count // 20))
        entries = Dataset(many.write(folder / str(count))).entries
        fit_s = _seconds(lambda e=entries: Loader.of(None, None, None).resolve_datasets(e[:1]))
        print(f"so101, {count} episodes: the fit takes {fit_s:.2f} s")
    print("dataset | fit, s | reading, ms an episode | check, ms | ratio")
    for name in (*DATASETS, "field/lerobot/realman-lift"):
        entries, loader = Dataset(shared / name).entries, Loader.of(None, None, None)
        fit_s = _seconds(lambda e=entries: Loader.of(None, None, None).resolve_datasets(e))
        loader.resolve_datasets(entries)
        job = Job(loader)
        read_s = _seconds(
            lambda e=entries, own=loader: [own.episode(x, x.source.read(x.index)) for x in e]
        )
        check_s = _seconds(lambda e=entries, own=job: [own.assess(entry) for entry in e]) - read_s
        each_ms = " | ".join(f"{1000 * s / len(entries):.1f}" for s in (read_s, check_s))
        print(f"{Path(name).name} | {fit_s:.2f} | {each_ms} | {check_s / read_s:.1f}")


def main() -> None:
    shared, group = Path(sys.argv[1]), sys.argv[2]
    with TemporaryDirectory() as folder:
        if group == "speed":
            speed(shared, Path(folder))
        else:
            judge(shared, group, int(sys.argv[3]) if sys.argv[3:] else 40, Path(folder))


if __name__ == "__main__":
    main()
