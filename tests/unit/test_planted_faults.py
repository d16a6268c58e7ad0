"""The consistency check on columns that are sampled between two rows."""

import numpy as np

from replay.checks.consistency import is_contradicted
from replay.core.check_inputs import RedundantColumn


def test_a_sample_between_rows_may_swing_back_after_a_fall_and_not_at_rest():
    latest = np.array([0, 0, 0.02, 0.02, 0.02, 0.02])[:, None] * np.ones(3)
    implied = np.vstack([latest[:1], latest[:-1]])
    for row, is_caught in ((3, False), (4, True), (1, True)):
        logged = implied + 0.002 * (np.arange(6) == row)[:, None]
        duplicate = RedundantColumn("can", "position", logged, implied, 0, latest=latest)
        assert is_contradicted(duplicate) == is_caught
