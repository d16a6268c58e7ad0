"""How long it takes to list 100,000 episodes, and to open one of them, in each layout."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from replay.formats.dataset import Dataset
from tests.support import lerobot_files

EPISODES, ROWS, OPENED = 100_000, 20, 200
VIDEO = {"top": {"dtype": "video"}}


def one_hdf5_file(folder):
    with h5py.File(folder / "demos.hdf5", "w") as file:
        file["data/demo_0/action"] = np.zeros((ROWS, 2))
        data, first = file["data"], file["data/demo_0"]
        for index in range(1, EPISODES):
            data[f"demo_{index}"] = first


def an_hdf5_file_each(folder):
    with h5py.File(folder / "episode0.hdf5", "w") as file:
        file["action"] = np.zeros((ROWS, 2))
    stored = (folder / "episode0.hdf5").read_bytes()
    for index in range(EPISODES):
        (folder / f"episode{index}.hdf5").write_bytes(stored)


def lerobot_v2(folder):
    options = {"video_path": "{episode_index}.mp4", "features": VIDEO}
    lerobot_files.write(folder, [{"action": np.zeros((ROWS, 2))}], "v2.1", **options)
    stored = next(folder.glob("data/*/*")).read_bytes()
    for index in range(EPISODES):
        (folder / f"data/chunk-000/episode_{index:06d}.parquet").write_bytes(stored)


def lerobot_v3(folder):
    options = {"video_path": "{video_key}.mp4", "features": VIDEO}
    lerobot_files.write(folder, [{"action": np.zeros((ROWS, 2))}], **options)
    for number, rows in enumerate(np.split(np.arange(EPISODES * ROWS), 10)):
        table = pa.table({"episode_index": rows // ROWS, "action": np.zeros(len(rows))})
        file = folder / f"data/chunk-000/file-{number:03d}.parquet"
        pq.write_table(table, file, row_group_size=ROWS)
    lines = (f'{{"episode_index": {index}, "length": {ROWS}}}\n' for index in range(EPISODES))
    (folder / "meta/episodes.jsonl").write_text("".join(lines))


def main():
    for write in (one_hdf5_file, an_hdf5_file_each, lerobot_v2, lerobot_v3):
        with TemporaryDirectory() as folder:
            write(Path(folder))
            start_s = time.process_time()
            entries = Dataset(Path(folder)).entries
            listed_s = time.process_time()
            for entry in entries[-OPENED:]:
                entry.source.read(entry.index).columns["action"]
            each_ms = 1000 * (time.process_time() - listed_s) / OPENED
        listing = f"{len(entries)} episodes listed in {listed_s - start_s:.1f} s"
        print(f"{write.__name__}: {listing}, and opened in {each_ms:.1f} ms each")


if __name__ == "__main__":
    main()
