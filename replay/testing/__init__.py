"""Regression tests of action conventions, for your own test suite. See docs/testing.md."""

from replay.testing import faults
from replay.testing.arrays import episode_from_arrays
from replay.testing.checks import assert_replays, assert_round_trip

__all__ = ["assert_replays", "assert_round_trip", "episode_from_arrays", "faults"]
