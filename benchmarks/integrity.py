"""How much damage passes without a warning, how many harmless changes are blamed, and the cost.

    python -m benchmarks.integrity SHARED damage|harmless [SEED [DRAWS]]
    python -m benchmarks.integrity SHARED cost

Each draw changes one random episode of each recording, in memory, in each way.
"""

import sys
import time
import tracemalloc
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from replay.formats.dataset import Dataset, Entry
from replay.pipeline.duplicates import WithDuplicateWarnings
from replay.pipeline.job import Job
from replay.pipeline.load import Loader
from replay.report.model import EpisodeResult
from tests.support.damage import DAMAGE, HARMLESS

RECORDINGS = (
    "data/robosuite/* data/rlds/*-tfrecord data/rlds/robomimic* data/robotwin/* data/aloha/* "
    "data/lerobot/* field/robosuite/* field/libero/teleop/* field/libero/[ol]* field/libero/no* "
    "field/lerobot/*"
)
_LONGEST_ROWS = 400


def recordings(shared: Path) -> Iterator[tuple[Path, list[Entry], Job]]:
    for path in (p for pattern in RECORDINGS.split() for p in sorted(shared.glob(pattern))):
        loader = Loader.of(
            None, None, shared / "field/libero/assets" if "libero" in path.parts else None
        )
        entries = Dataset(path).entries
        loader.resolve_datasets(entries)
        yield path.relative_to(shared), entries, Job(loader, checks_metadata=False)


def changed(entry: Entry, change: Any, random: np.random.Generator) -> tuple[Entry, str]:
    record = entry.source.read(entry.index)
    columns = dict(record.columns)
    rows = len(columns[min(columns, key=lambda name: ("action" not in name, len(name)))])
    by_step = {n: v[:_LONGEST_ROWS] for n, v in columns.items() if abs(len(v) - rows) <= 1}
    new, description = change(by_step, random)
    return entry.with_record(replace(record, columns=columns | new)), description


def _warning_kinds(result: EpisodeResult) -> set[str]:
    return {warning.partition(":")[0] for warning in result.warnings}


def sweep(shared: Path, is_damage: bool, seed: int, draws: int) -> None:
    random, tried, wrong = np.random.default_rng(seed), Counter[str](), Counter[str]()
    for name, entries, job in recordings(shared):
        for entry in (entries[index] for index in random.integers(len(entries), size=draws)):
            whole = job.assess(changed(entry, lambda columns, _: (columns, ""), random)[0])[0]
            if not whole.is_sound:
                continue
            for change in DAMAGE if is_damage else HARMLESS:
                new, description = changed(entry, change, random)
                result = job.assess(new)[0]
                is_missed = result.is_sound and _warning_kinds(result) <= _warning_kinds(whole)
                is_blamed = result.verdict in ("mismatched", "unreadable")
                tried[change.__name__] += 1
                if result.internal_error or (is_missed if is_damage else is_blamed):
                    wrong[change.__name__] += 1
                    case = f"{name} {result.id}: {change.__name__}, {description}"
                    print(case, "" if is_missed and is_damage else result.reason, flush=True)
    for kind, count in (*tried.items(), ("all", tried.total())):
        print(f"{kind}: {wrong.get(kind, wrong.total() if kind == 'all' else 0)} of {count}")


def _seconds(job: Job, entries: Sequence[Entry]) -> float:
    start = time.process_time()
    for entry in entries:
        job.assess(entry)
    return time.process_time() - start


class _ManyResults(Sequence[EpisodeResult]):
    """Results that are made on access, as those in the journal are."""

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: Any) -> Any:
        digest = f"{range(len(self))[index] % 90_000 + 1:016x}"
        return EpisodeResult(
            id="", position=index, verdict="drifted", reason="", actions_digest=digest
        )


def cost(shared: Path) -> None:
    print("recording | ms an episode | added by the integrity checks")
    for name, entries, plain in recordings(shared):
        checked, with_s, without_s = replace(plain, checks_metadata=True), [], []
        for _ in range(4):
            with_s.append(_seconds(checked, entries[:2]))
            with patch("replay.pipeline.load.with_integrity_checks", lambda episode, *_: episode):
                without_s.append(_seconds(plain, entries[:2]))
        each_ms, added = 1000 * min(with_s) / len(entries[:2]), min(with_s) / min(without_s) - 1
        print(f"{name} | {each_ms:.0f} | {added:.0%}", flush=True)
    tracemalloc.start()
    count = sum(bool(result.warnings) for result in WithDuplicateWarnings(_ManyResults()))
    peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
    print(f"{count} duplicates among 100,000 episodes are found with a peak of {peak_mb:.1f} MB")


def main() -> None:
    shared, group, *numbers = sys.argv[1:]
    seed, draws = [*map(int, numbers), *(0, 3)[len(numbers) :]]
    if group == "cost":
        cost(Path(shared))
    else:
        sweep(Path(shared), group == "damage", seed, draws)


if __name__ == "__main__":
    main()
