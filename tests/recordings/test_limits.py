"""Small files that declare enormous sizes, and datasets of very many episodes."""

import json
import os
import struct
import zlib
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import replay
from replay.core.limits import Limit
from replay.formats.dataset import Dataset
from replay.formats.rlds import shards
from tests.helpers import HUMAN, first, first_episode, mentions
from tests.support.damaged import ROWS, edit_json, make
from tests.support.faults import copy_hdf5, edit_examples, edit_features
from tests.support.limits import refused

HUGE = 10**12


def read_first(path="dataset"):
    record = Dataset(Path(path)).sources[0].read(0)
    return record, dict(record.columns)


@pytest.mark.parametrize(
    "array",
    [
        {"shape": (HUGE, 7), "dtype": "f8", "chunks": (8, 7)},
        {"shape": (HUGE, 0), "dtype": "f8"},
        {"shape": (2, HUGE), "dtype": "u1", "chunks": (1, 8)},
        {"shape": (9999,), "dtype": "S1000000", "chunks": (1,)},
        {"shape": (2,), "dtype": "u1", "maxshape": (None,), "chunks": (2**31,)},
    ],
)
def test_an_hdf5_shape(data, array):
    with h5py.File(make(data, "aloha").file, "a") as file:
        file.create_dataset("large", **array)
    with refused(Limit.NUMBERS):
        read_first()
    assert [e.verdict for e in replay.verify("dataset").episodes] == ["unreadable", "reproduced"]


def test_hdf5_arrays_count_together(data, monkeypatch):
    make(data, "aloha")
    monkeypatch.setattr(Limit.NUMBERS, "most", 14 * ROWS + 1)
    with refused(Limit.NUMBERS):
        read_first()


def test_a_raw_frame_and_a_mask(data):
    with h5py.File(make(data, "robosuite").file, "a") as file:
        shape = (ROWS, 10**6, 10**6, 3)
        file.create_dataset("data/demo_0/obs/top", shape, "u1", chunks=(1, 8, 8, 3))
        file.create_dataset("mask/train", (HUGE,), "S8", chunks=(8,))
    report = replay.verify("dataset")
    assert (report.exit_code, mentions(report.notes, "'mask' is past the limit")) == (0, True)
    episode = first_episode("dataset")
    with refused(Limit.NUMBERS):
        episode.image("top", 0)


def test_hdf5_groups(data, monkeypatch):
    with h5py.File(make(data, "aloha").file, "a") as file:
        file["observations/circle"] = file
    assert first("dataset").verdict == "reproduced"
    with h5py.File("dataset/episode0.hdf5", "a") as file:
        file.create_group("g/" * 2000)
    with refused(Limit.NESTING):
        read_first()
    monkeypatch.setattr(Limit.HDF5_MEMBERS, "most", 20)
    with refused(Limit.HDF5_MEMBERS):
        read_first()


def test_steps(data):
    with h5py.File(make(data, "aloha").file, "w") as file:
        for name in ("actions", "states"):
            file.create_dataset(name, (Limit.STEPS.most + 1, 1), "f4")
    with refused(Limit.STEPS):
        first_episode("dataset")


@pytest.mark.parametrize(
    ("limit", "most"),
    [(Limit.STEPS, ROWS - 1), (Limit.NUMBERS, 13 * ROWS), (Limit.PARQUET_VALUES, 13 * ROWS)],
)
def test_what_a_parquet_footer_declares(data, monkeypatch, limit, most):
    make(data, "lerobot v2")
    monkeypatch.setattr(limit, "most", most)
    with refused(limit):
        read_first()


def test_a_deeply_nested_parquet_column(data):
    made, cells = make(data, "lerobot v2"), pa.array(np.zeros(ROWS))
    for _ in range(300):
        cells = pa.ListArray.from_arrays(np.arange(ROWS + 1), cells)
    table = pq.read_table(made.file).append_column("deep", cells)
    pq.write_table(table, made.file, store_schema=False)
    deep, sound = replay.verify("dataset").episodes
    assert (deep.verdict, sound.verdict) == ("unreadable", "reproduced")
    assert str(made.file) in deep.reason and "nest" in deep.reason


def test_counts_of_episodes(data):
    edit_json(make(data, "lerobot v2", folder="a").folder / "meta/info.json", total_episodes=HUGE)
    assert mentions(replay.verify("a").notes, f"{HUGE - 2} of the {HUGE} episodes")
    info = make(data, "tfrecord").folder / "dataset_info.json"
    edit_json(info, splits=[{"name": "train", "shardLengths": [HUGE]}])
    with refused(Limit.EPISODES):
        read_first()


def test_json(data):
    info = make(data, "lerobot v2").folder / "meta/info.json"
    edit_json(info, data_path="{a}" * 30)
    with refused(Limit.TEMPLATE_FIELDS):
        read_first()
    edit_json(info, extra=json.loads("[" * 101 + "]" * 101))
    with refused(Limit.NESTING):
        read_first()
    os.truncate(info, Limit.TEXT_BYTES.most + 1)
    with refused(Limit.TEXT_BYTES):
        read_first()


def test_a_tfrecords_length(data):
    shard, length = make(data, "tfrecord").file, struct.pack("<Q", 2**32)
    shard.write_bytes(length + struct.pack("<I", shards._masked_crc(length)))
    os.truncate(shard, 2**33)
    with refused(Limit.RECORD_BYTES):
        read_first()


def test_compressed_tensors(data, monkeypatch):
    bomb = zlib.compress(bytes(10**7))

    def add(features):
        features["steps/packed"].bytes_list.value.extend([bomb] * 21)

    def describe(_, steps):
        tensor = {"dtype": "uint8", "encoding": "zlib", "shape": {"dimensions": [10**7]}}
        steps["packed"] = steps["action"] | {"tensor": tensor}

    edit_features(edit_examples(data / HUMAN, Path("dataset"), add), describe)
    monkeypatch.setattr(Limit.RECORD_BYTES, "most", 10**8)
    with refused(Limit.RECORD_BYTES):
        read_first()


def in_world(text):
    return f"<worldbody>{text}</worldbody>"


@pytest.mark.parametrize(
    ("added", "limit"),
    [
        (in_world("<body>" * 150 + "</body>" * 150), Limit.NESTING),
        (in_world('<replicate count="999">' * 3 + "</replicate>" * 3), Limit.MODEL_ELEMENTS),
        (in_world('<composite type="cable" count="9999 9999 1"/>'), Limit.MODEL_ELEMENTS),
        ('<size nuserdata="2000000000"/>', Limit.NUMBERS),
        ('<size nuser_geom="100000000"/>', Limit.NUMBERS),
        (
            '<asset><texture name="t" builtin="flat" width="99999" height="99999"/></asset>',
            Limit.NUMBERS,
        ),
        ('<option iterations="2000000000"/>', Limit.SOLVER_ITERATIONS),
        ('<option timestep="1e-12"/>', Limit.PHYSICS_STEPS),
    ],
)
def test_a_recorded_model(data, added, limit):
    attributes = {"model_file": lambda xml: xml.replace("</mujoco>", f"{added}</mujoco>")}
    result = first(copy_hdf5(make(data, "robosuite").file, "a.hdf5", attributes=attributes))
    assert result.verdict == "unreadable"
    assert result.reason.startswith("a.hdf5: ") and result.reason.endswith(f"{limit.unit}.")


def test_a_rate_at_which_an_action_would_never_end(data):
    edit_json(make(data, "lerobot v2").folder / "meta/info.json", fps=1e-9)
    assert Limit.PHYSICS_STEPS.unit in first("dataset").reason
