"""Small files that declare enormous sizes, and datasets of very many episodes."""

import cProfile
import struct
import sys
import zlib
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from replay.core.limits import Limit
from replay.formats.dataset import Dataset
from replay.formats.images import decode_frame
from replay.formats.rlds import shards
from tests.support import lerobot_files
from tests.support.damaged import write_array_record
from tests.support.limits import refused


def test_the_documented_limits_are_these():
    page = (Path(__file__).parents[2] / "docs/bad-input.md").read_text(encoding="utf-8")
    assert [limit for limit in Limit if f"{limit.most:,} {limit.unit}" not in page] == []


@pytest.mark.parametrize("group_size", [1, 7])
def test_an_array_records_unpacked_size(monkeypatch, group_size):
    """The large one comes last, after chunks that start at all kinds of places in a block."""
    random = np.random.default_rng(group_size)
    records = [random.bytes(size) for size in random.integers(0, 9000, 700)]
    write_array_record(file := Path("dataset"), [*records, bytes(10**6)], group_size)
    monkeypatch.setattr(Limit.RECORD_BYTES, "most", 10**6 - 1)
    with refused(Limit.RECORD_BYTES):
        shards.read_array_record(file, 0)
    monkeypatch.setattr(Limit.RECORD_BYTES, "most", 10**6 + 99)
    assert shards.read_array_record(file, 699) == records[699]


@pytest.mark.parametrize("side", [9000, 10_000, 60_000])
def test_an_images_header(side):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">II5B", side, side, 8, 2, 0, 0, 0))
    with refused(Limit.PIXELS):
        decode_frame(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"), "dataset")


def many_in_lerobot(count):
    """A row group each, as LeRobot writes them, and a shared video that only lengths place."""
    options = {"video_path": "{video_key}.mp4", "features": {"top": {"dtype": "video"}}}
    folder = lerobot_files.write(f"{count}", [{"action": np.zeros((1, 2))}], **options)
    table = pa.table({"episode_index": np.arange(count), "action": np.zeros(count)})
    pq.write_table(table, next(folder.glob("data/*/*")), row_group_size=1)
    rows = (f'{{"episode_index": {index}, "length": 1}}\n' for index in range(count))
    (folder / "meta/episodes.jsonl").write_text("".join(rows))
    return folder


def work_per_episode(count):
    """Return the function calls made and the bytes read, for each of that many episodes."""
    folder, process = many_in_lerobot(count), psutil.Process()
    before = process.io_counters().read_chars
    with cProfile.Profile() as profile:
        for entry in Dataset(folder).entries:
            assert len(entry.source.read(entry.index).columns["action"]) == 1
    calls = sum(function.callcount for function in profile.getstats())
    return np.array([calls, process.io_counters().read_chars - before]) / count


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes that are read")
def test_the_work_of_reading_an_episode_does_not_grow_with_the_dataset():
    work_per_episode(1)  # imports the reader, which is not to be counted
    few, many = work_per_episode(50), work_per_episode(750)
    assert (many < 2 * few).all()


def test_reading_keeps_few_files_open():
    lerobot_files.write("tree/a", [{"action": np.zeros((1, 2))}] * 50, "v2.1")
    for index in range(50):
        with h5py.File(f"tree/{index}.hdf5", "w") as file:
            file["action"] = [[0.0]]
    before = len(list(Path("/dev/fd").iterdir()))
    records = [entry.source.read(entry.index) for entry in Dataset(Path("tree")).entries]
    assert sum(len(record.columns["action"]) for record in records) == 100
    assert len(list(Path("/dev/fd").iterdir())) <= before + 4
