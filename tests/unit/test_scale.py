"""The confidence interval of a sample, and the options of a large run."""

from math import comb

import pytest

import replay
from replay.pipeline.sampling import describe, estimate


def test_the_interval_covers_the_truth_95_times_in_100_whatever_it_is():
    population, size = 60, 15
    intervals = [estimate(sound, size, population, 0) for sound in range(size + 1)]
    coverages = [
        sum(
            comb(truth, sound) * comb(population - truth, size - sound)
            for sound, own in enumerate(intervals)
            if own.sound_low <= truth / population <= own.sound_high
        )
        / comb(population, size)
        for truth in range(population + 1)
    ]
    assert 0.95 <= min(coverages) < 0.97


def test_a_clean_sample_does_not_clear_the_dataset():
    assert "96.3 to 100%" in describe(estimate(100, 100, 100_000, 0))  # 0.025 ** (1 / 100)


@pytest.mark.parametrize(
    "options",
    [{"jobs": 0}, {"sample": 0}, {"timeout_s": 0}, {"timeout_s": float("nan")}, {"resume": True}],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(replay.ReplayError, match=next(iter(options)).removesuffix("_s")):
        replay.verify("a.hdf5", **options)
