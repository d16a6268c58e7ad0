"""Drawing a random sample of episodes, and estimating the fraction of all that are sound."""

import hashlib
import heapq
import math
from bisect import bisect_left

from replay.formats.dataset import Entry
from replay.report.model import Sample

_CONFIDENCE = 0.95


def draw(entries: list[Entry], size: int, seed: int) -> list[Entry]:
    """Return a random sample of the entries, which is the same on every machine.

    A larger sample contains every smaller one, so `--resume` can extend a sample.
    """

    def sort_key(entry: Entry) -> bytes:
        return hashlib.sha256(f"{seed}:{entry.position}".encode()).digest()

    drawn = {entry.position for entry in heapq.nsmallest(size, entries, key=sort_key)}
    return [entry for entry in entries if entry.position in drawn]


def estimate(sound: int, size: int, population: int, seed: int) -> Sample:
    """Return the exact confidence interval for sampling without replacement."""
    from scipy.stats import hypergeom  # slow to import

    tail, totals = (1 - _CONFIDENCE) / 2, range(population + 1)
    low = bisect_left(
        totals, True, key=lambda n: hypergeom.sf(sound - 1, population, n, size) > tail
    )
    end = bisect_left(totals, True, key=lambda n: hypergeom.cdf(sound, population, n, size) <= tail)
    return Sample(
        size=size,
        population=population,
        seed=seed,
        confidence=_CONFIDENCE,
        sound_low=low / population,
        sound_high=(end - 1) / population,
    )


def describe(sample: Sample) -> str:
    # Round outwards, so that a lower bound of 100% means that every episode is sound.
    low = math.floor(round(1000 * sample.sound_low, 6)) / 10
    high = math.ceil(round(1000 * sample.sound_high, 6)) / 10
    return (
        f"This is a sample of {sample.size} of {sample.population} episodes, with seed "
        f"{sample.seed}. With {sample.confidence:.0%} confidence, {low:g} to {high:g}% of them all "
        "would be found sound."
    )
