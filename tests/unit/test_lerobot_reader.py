"""Reading episodes from Parquet row groups."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from replay.formats.dataset import Dataset
from tests.support import lerobot_files as files


def test_episodes_come_whole_in_any_order_from_any_row_groups():
    random = np.random.default_rng(0)
    episodes = [{"action": random.normal(size=(n, 3))} for n in random.integers(1, 700, 12)]
    file = files.write("dataset", episodes) / "data/chunk-000/file-000.parquet"
    table = pq.read_table(file)
    for rows, group_size in ((np.arange(len(table)), 900), (random.permutation(len(table)), 9999)):
        pq.write_table(table.take(rows), file, row_group_size=group_size)
        source = Dataset(Path("dataset")).sources[0]
        for index in (*range(12), *random.integers(0, 12, 20)):
            stored = source.read(index).columns["action"]
            np.testing.assert_array_equal(stored, episodes[index]["action"].astype(np.float32))
