"""Each kind of damage, for each reader: the file and the cause are named, and the rest goes on."""

import json
import os
import shutil
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import replay
from replay.backends.robosuite.assets import find_asset
from tests.helpers import HUMAN, first, first_episode, mentions
from tests.support.damaged import (
    FINGER,
    LFS_POINTER,
    READERS,
    ROWS,
    edit_json,
    make,
    with_mesh_at,
    with_value,
)
from tests.support.faults import copy_hdf5, edit_examples, edit_features, first_rows

each_reader = pytest.mark.parametrize("reader", READERS)


def reason_of_first(made):
    episodes = replay.verify(made.folder).episodes
    damaged, sound = sorted(episodes, key=lambda episode: episode.is_sound)
    assert sound.verdict == "reproduced"
    assert damaged.verdict in ("unreadable", "unverifiable")
    assert str(made.file) in damaged.reason
    assert damaged.internal_error is None
    return damaged.reason


def replaced_by(make_other):
    return lambda file: (file.unlink(), make_other(file))


FILE_DAMAGE = {
    "truncated": (
        lambda file: os.truncate(file, file.stat().st_size // 2),
        ("truncated", "cut short", "magic bytes not found"),
    ),
    "empty": (lambda file: file.write_bytes(b""), ("is empty",)),
    "pointer": (lambda file: file.write_bytes(LFS_POINTER), ("Git LFS pointer",)),
    "dead link": (replaced_by(lambda file: file.symlink_to("blob")), ("blob, which is missing",)),
    "pipe": (replaced_by(os.mkfifo), ("not a file",)),
}


@each_reader
@pytest.mark.parametrize("kind", FILE_DAMAGE)
def test_a_damaged_file(data, reader, kind):
    made, (damage, causes) = make(data, reader), FILE_DAMAGE[kind]
    damage(made.file)
    reason = reason_of_first(made)
    assert any(cause in reason for cause in causes)


def without_commands(columns, action, _):
    for name in [name for name in columns if "action" in name]:
        del columns[name]


def of_action(change):
    return lambda columns, action, _: columns.update({action: change(columns[action])})


def of_observation(change):
    return lambda columns, _, name: columns.update({name: change(columns[name])})


UNEQUAL, NARROW = ("actions but", "empty rows"), (" wide", "cannot reshape")
COLUMN_DAMAGE = {
    "no actions": (without_commands, ("has no column 'action", "has no such column")),
    "few actions": (of_action(lambda values: values[:-4]), UNEQUAL),
    "few observations": (of_observation(lambda values: values[:-4]), UNEQUAL),
    "NaN": (of_action(lambda values: with_value(values, np.nan)), ("NaN or huge at row 5",)),
    "infinity": (of_observation(lambda values: with_value(values, np.inf)), ("huge at row 5",)),
    "narrow actions": (of_action(lambda values: values[:-1, :2]), NARROW + UNEQUAL),
    "narrow observation": (of_observation(lambda values: values[:, :2]), NARROW + UNEQUAL),
    "one step": (lambda columns, *_: first_rows(1)(columns), ("nothing to compare",)),
}


@each_reader
@pytest.mark.parametrize("kind", COLUMN_DAMAGE)
def test_a_damaged_episode(data, reader, kind):
    damage, causes = COLUMN_DAMAGE[kind]
    reason = reason_of_first(make(data, reader, damage))
    assert any(cause in reason for cause in causes)


def test_an_episode_that_is_narrower_than_its_description(data):
    made = make(data, "lerobot v3", of_observation(lambda values: values[:, :40]))
    assert "is 40 wide" in reason_of_first(made)


def test_a_row_without_its_frame_index(data):
    made = make(data, "lerobot v2")
    table = pq.read_table(made.file)
    frames = pa.array([None if row == 3 else row for row in range(len(table))])
    table = table.set_column(table.column_names.index("frame_index"), "frame_index", frames)
    pq.write_table(table, made.file)
    assert "no frame_index at row 3" in reason_of_first(made)


def test_a_table_without_rows(data):
    made = make(data, "lerobot v2", lambda columns, *_: first_rows(0)(columns))
    assert "no rows" in reason_of_first(made)


@pytest.mark.parametrize("reader", ["tfrecord", "array_record"])
def test_a_missing_shard(data, reader):
    made = make(data, reader)
    made.file.unlink()
    assert "is missing" in reason_of_first(made)


def test_a_missing_parquet_file_is_noted_by_name(data):
    made = make(data, "lerobot v2")
    made.file.unlink()
    report = replay.verify(made.folder)
    assert [episode.verdict for episode in report.episodes] == ["reproduced"]
    assert mentions(report.notes, made.file.name)


@each_reader
@pytest.mark.sweep
def test_a_hubs_cache_under_a_path_in_other_scripts(data, reader):
    made, blobs = make(data, reader), Path("blobs").absolute()
    folder = made.folder.rename(
        os.fsdecode("数据 [v1] *é ".encode() + b"\xff" * ("array" not in reader))
    )
    blobs.mkdir()
    for index, file in enumerate([file for file in folder.rglob("*") if file.is_file()]):
        file.symlink_to(file.rename(blobs / str(index)))
    report = replay.verify(folder, out="résultat 1")
    assert [episode.verdict for episode in report.episodes] == ["reproduced"] * 2
    assert len(json.loads(Path("résultat 1/report.json").read_bytes())["episodes"]) == 2


METADATA_DAMAGE = {
    "is not valid JSON": lambda file: os.truncate(file, 40),
    "is empty": lambda file: file.write_bytes(b""),
    "Git LFS pointer": lambda file: file.write_bytes(LFS_POINTER),
    "UTF-8": lambda file: file.write_bytes(b'{"\xff": 1}'),
    "levels of nesting": lambda file: file.write_text("[" * 100_000),
    "which is missing": replaced_by(lambda file: file.symlink_to("blob")),
}
JSON_FILES = [
    ("tfrecord", "dataset_info.json"),
    ("tfrecord", "features.json"),
    ("lerobot v3", "meta/info.json"),
    ("lerobot v3", "meta/modality.json"),
]


def reason_beside_a_sound_dataset(data):
    make(data, "aloha", folder="tree/b")
    damaged, *sound = replay.verify("tree").episodes
    assert [episode.verdict for episode in sound[-2:]] == ["reproduced"] * 2
    assert damaged.verdict == "unreadable"
    return damaged.reason


@pytest.mark.parametrize(("reader", "name"), JSON_FILES)
def test_damaged_json(data, reader, name):
    file = make(data, reader, folder="tree/a").folder / name
    whole = file.read_bytes()
    for cause, damage in METADATA_DAMAGE.items():
        file.write_bytes(whole)
        damage(file)
        with pytest.raises(replay.ReplayError, match=f"{file}.* {cause}"):
            replay.verify("tree/a")
    assert str(file) in reason_beside_a_sound_dataset(data)


@pytest.mark.parametrize(
    ("reader", "name", "changes", "cause"),
    [
        (*JSON_FILES[0], {"splits": None}, "has no key 'splits'"),
        (*JSON_FILES[0], {"splits": [{"name": "train"}]}, "lists no shards"),
        (*JSON_FILES[0], {"splits": [{"name": "a", "shardLengths": [-1]}]}, "negative"),
        (*JSON_FILES[1], {"featuresDict": 3}, "is malformed"),
        (*JSON_FILES[2], {"data_path": None}, "data_path: Field required"),
        (*JSON_FILES[3], {"state": {"arm": {"start": 0}}}, "end: Field required"),
    ],
)
def test_a_missing_key(data, reader, name, changes, cause):
    edit_json(file := make(data, reader, folder="tree/a").folder / name, **changes)
    reason = reason_beside_a_sound_dataset(data)
    assert str(file) in reason and cause in reason


@pytest.mark.parametrize(("reader", "lost"), [("tfrecord", "*.json"), ("lerobot v2", "meta/*")])
def test_a_download_without_its_metadata_is_not_passed_over(data, reader, lost):
    for file in make(data, reader, folder="tree/a").folder.glob(lost):
        file.unlink()
    assert "info.json is missing" in reason_beside_a_sound_dataset(data)


def test_a_folder_that_cannot_be_listed_is_not_passed_over(data, monkeypatch):
    Path("tree/a").mkdir(parents=True)
    scandir, access = os.scandir, os.access

    def refuse(path):
        if Path(path).name == "a":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)  # since root may read anything
    monkeypatch.setattr(os, "access", lambda path, mode: path.name != "a" and access(path, mode))
    assert "tree/a is a folder that you have no permission" in reason_beside_a_sound_dataset(data)


def test_a_damaged_episode_table_is_named_and_odd_values_in_it_cost_nothing(data):
    folder = make(data, "lerobot v2").folder
    table = folder / "meta/episodes.jsonl"
    row = {"episode_index": 0, "length": "long", "tasks": ["one\u2028line"]}
    table.write_text(json.dumps(row, ensure_ascii=False), encoding="utf-8")
    edit_json(folder / "meta/info.json", total_episodes="two")
    report = replay.verify(folder)
    assert (report.exit_code, report.episodes[0].task) == (0, "one\u2028line")
    table.write_text('{"episode_index": 0}\n{"epis')
    assert mentions(replay.verify(folder).notes, f"Line 2 of {table} is not valid JSON")


def test_a_parquet_page_that_fails_its_checksum(data):
    made = make(data, "lerobot v2")
    table = pq.read_table(made.file)
    pq.write_table(table, made.file, compression="none", write_page_checksum=True)
    stored = bytearray(made.file.read_bytes())
    stored[stored.rindex(np.float32(table["action"][5][1].as_py()).tobytes())] ^= 1
    made.file.write_bytes(stored)
    assert "checksum" in reason_of_first(made)


def test_two_parquet_columns_of_one_name(data):
    made = make(data, "lerobot v2")
    table = pq.read_table(made.file)
    pq.write_table(table.append_column("action", pa.array(range(ROWS))), made.file)
    assert "several columns" in reason_of_first(made)


def test_damaged_masks_and_names_cost_no_episode(data):
    made = make(data, "robosuite")
    with h5py.File(made.file, "a") as file:
        file["mask"] = [1, 2]
        file["data"].move("demo_0", b"d\xe9mo" + b"1" * 5000)
    report = replay.verify(made.file)
    assert (report.exit_code, report.episodes[0].id[:8]) == (0, "d\\xe9mo1")
    assert mentions(report.notes, f"{made.file}: 'mask' is not a group")


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"model_file": lambda xml: xml[:5000]}, "XML is malformed"),
        ({"model_file": "<a>" * 5000 + "</a>" * 5000}, "XML is malformed"),
        ({"model_file": lambda xml: xml.replace("<asset", '<option timestep="0"/><asset')}, "is 0"),
        ({"env_args": "[1]"}, "not a JSON object"),
        ({"env_args": '{"controller_configs": {"body_parts": 3}}'}, "config is malformed"),
        ({"env_args": '{"controller_configs": {"type": "OSC_POSE", "kp": "x"}}'}, "kp"),
    ],
)
def test_damaged_robosuite_metadata(data, attributes, cause):
    made = make(data, "robosuite")
    copy_hdf5(made.folder / "b.hdf5", made.file, attributes=attributes)
    assert cause in reason_of_first(made)


def test_a_mesh_that_is_a_pointer(data):
    file = with_mesh_at(make(data, "robosuite").file, "finger.stl", "/lab/own.stl")
    Path("assets/own.stl.d/own.stl").mkdir(parents=True)
    Path("assets/own.stl").write_bytes(LFS_POINTER)
    assert "assets/own.stl is a Git LFS pointer" in first(file, assets="assets").reason
    shutil.copyfile(find_asset(FINGER, ()), "linked.stl")
    Path("links").mkdir()
    Path("links/own.stl").symlink_to("../linked.stl")
    assert first(file, assets="links").verdict == "reproduced"


def jpeg():
    noise = np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)
    Image.fromarray(noise).save(stored := BytesIO(), "JPEG")
    return stored.getvalue()


def frames_with_one_broken(rows):
    whole = jpeg()
    return [whole[: len(whole) // (1 + (row == 3))] for row in range(rows)]


def with_broken_frame(data, reader):
    if reader == "tfrecord":

        def edit(features):
            features["steps/image"].bytes_list.value[:] = frames_with_one_broken(21)

        return next(edit_examples(data / HUMAN, Path("dataset"), edit).glob("*tfrecord*"))
    frames = frames_with_one_broken(ROWS)
    columns = {
        "robotwin": {"observation/head_camera/rgb": np.array(frames)},
        "aloha": {"observations/images/top": np.array(frames).view(np.uint8).reshape(ROWS, -1)},
        "lerobot v2": {"observation.images.top": [{"bytes": frame} for frame in frames]},
    }
    return make(data, reader, lambda own, *_: own.update(columns[reader])).file


@pytest.mark.parametrize("reader", ["robotwin", "aloha", "tfrecord", "lerobot v2"])
def test_a_broken_jpeg_costs_only_its_frame(data, reader):
    file = with_broken_frame(data, reader)
    assert first("dataset").verdict == "reproduced"
    episode = first_episode("dataset")
    (camera,) = episode.cameras
    assert episode.image(camera, 4).shape == (32, 32, 3)
    with pytest.raises(replay.ReplayError, match=f"{file}.*row 3.* is not a whole JPEG"):
        episode.image(camera, 3)
    with pytest.raises(replay.ReplayError, match="no row 99"):
        episode.image(camera, 99)


def test_a_tfds_tensor_of_another_width_than_declared(data):
    def widen(_, steps):
        steps["action"]["tensor"]["shape"]["dimensions"] = ["8"]

    made = make(data, "tfrecord")
    edit_features(made.folder, widen)
    assert "steps/action: cannot reshape" in first(made.folder).reason
