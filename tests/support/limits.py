"""Asserting that a dataset is refused for its size."""

import tracemalloc
from contextlib import contextmanager

import pytest

import replay


@contextmanager
def refused(limit):
    """Without a large array having been made."""
    tracemalloc.start()
    try:
        with pytest.raises(replay.ReplayError, match=f"past the limit of .* {limit.unit}") as error:
            yield
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert "dataset" in str(error.value)
