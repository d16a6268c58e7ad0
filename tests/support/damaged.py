"""For each reader, a short dataset whose first episode is changed. The second stays sound."""

import json
import re
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.helpers import HUMAN
from tests.support import aloha_recorder, joint_faults, lerobot_files
from tests.support.faults import copy_hdf5, copy_rlds, first_rows

ROWS = 12
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


class Made(NamedTuple):
    folder: Path
    file: Path  # that holds the first episode, and no other
    action: str
    observation: str


def unchanged(columns):
    pass


def robosuite(data, folder, change):
    folder.mkdir(parents=True)
    source = data / "robosuite/lift-ph.hdf5"
    for name, own in (("a.hdf5", change), ("b.hdf5", unchanged)):
        copy_hdf5(source, folder / name, first_rows(ROWS), own, episodes=["demo_0"])
    return folder / "a.hdf5"


def _file_each(source, folder, change, start=0):
    folder.mkdir(parents=True)
    for name, own in (("episode0.hdf5", change), ("episode1.hdf5", unchanged)):
        columns = {n: v[start : start + ROWS] for n, v in joint_faults.read(source).items()}
        own(columns)
        aloha_recorder.write(folder / name, columns, sim=True)
    return folder / "episode0.hdf5"


def robotwin(data, folder, change):
    return _file_each(data / joint_faults.ROBOTWIN / "episode0.hdf5", folder, change, start=10)


def aloha(data, folder, change):
    return _file_each(data / "aloha/sim_transfer_cube_scripted/episode_0.hdf5", folder, change)


def _records(stored):
    while stored:
        (length,) = struct.unpack("<Q", stored[:8])
        yield stored[: 16 + length]
        stored = stored[16 + length :]


def _rlds(data, folder, change, container):
    """In a shard each."""
    changes = iter([change, unchanged])
    copy_rlds(data / HUMAN, folder, lambda columns: next(changes)(columns))
    (folder / "features.json").write_bytes((data / HUMAN / "features.json").read_bytes())
    (whole,) = folder.glob("*.tfrecord-*")
    info = json.loads((folder / "dataset_info.json").read_text())
    info |= {"name": "can", "fileFormat": container}
    info["splits"][0]["shardLengths"] = ["1", "1"]
    (folder / "dataset_info.json").write_text(json.dumps(info))
    shards = [folder / f"can-train.{container}-0000{index}-of-00002" for index in range(2)]
    for shard, record in zip(shards, _records(whole.read_bytes()), strict=True):
        if container == "tfrecord":
            shard.write_bytes(record)
        else:
            write_array_record(shard, [record[12:-4]])
    whole.unlink()
    return shards[0]


def write_array_record(file, records, group_size=1):
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(file), f"group_size:{group_size}")
    for record in records:
        writer.write(record)
    writer.close()


def tfrecord(data, folder, change):
    return _rlds(data, folder, change, "tfrecord")


def array_record(data, folder, change):
    return _rlds(data, folder, change, "array_record")


def _lerobot(source, folder, change, start=0):
    """A column that is too short ends in nulls, as a table's has to."""
    episodes = [{n: v[start : start + ROWS] for n, v in lerobot_files.read(source)[0].items()}] * 2
    stated = json.loads((source / "meta/info.json").read_text())
    options = {key: stated[key] for key in ("fps", "robot_type")}
    options["features"] = {name: stated["features"][name] for name in episodes[0]}
    if (modality := source / "meta/modality.json").exists():
        options["modality"] = json.loads(modality.read_text())
    change(first := {name: values.copy() for name, values in episodes[0].items()})
    rows = max(map(len, first.values()))
    episodes[0] = {
        name: values if len(values) == rows else [*values, *[None] * (rows - len(values))]
        for name, values in first.items()
    }
    lerobot_files.write(folder, episodes, "v2.1", **options)
    return sorted(folder.glob("data/*/*"))


def lerobot_v2(data, folder, change):
    return _lerobot(data / "lerobot/aloha-v3.0", folder, change)[0]


def lerobot_v3(data, folder, change):
    """With a modality.json."""
    files = _lerobot(data / "lerobot/canonical80-v3.0", folder, change, start=10)
    files = [file.rename(file.with_name(f"file-00{i}.parquet")) for i, file in enumerate(files)]
    template = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    edit_json(folder / "meta/info.json", codebase_version="v3.0", data_path=template)
    return files[0]


def edit_json(file, **changes):
    """None removes a key."""
    stated = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: value for key, value in stated.items() if value is not None}))


# How each is written, and the names of its actions and of an observation.
READERS = {
    "robosuite": (robosuite, "actions", "obs/robot0_eef_pos"),
    "robotwin": (robotwin, "action", "endpose/left_endpose"),
    "aloha": (aloha, "action", "observations/qpos"),
    "tfrecord": (tfrecord, "action", "observation/robot0_eef_pos"),
    "array_record": (array_record, "action", "observation/robot0_eef_pos"),
    "lerobot v2": (lerobot_v2, "action", lerobot_files.STATE),
    "lerobot v3": (lerobot_v3, "action", lerobot_files.STATE),
}


def make(data, reader, damage=None, folder="dataset"):
    """`damage(columns, action, observation)` is given the names of those two."""
    write, action, observation = READERS[reader]
    change = unchanged if damage is None else lambda c: damage(c, action, observation)
    return Made(Path(folder), write(data, Path(folder), change), action, observation)


def with_value(values, value):
    values = np.array(values, float)
    values[5, 0] = value
    return values


FINGER = "/x/robosuite/models/assets/grippers/meshes/panda_gripper/finger.stl"


def with_mesh_at(source, mesh, recorded_path):
    def move(xml):
        moved, count = re.subn(rf'file="[^"]*/{mesh}"', lambda _: f'file="{recorded_path}"', xml)
        assert count
        return moved

    return copy_hdf5(source, "a.hdf5", attributes={"model_file": move})
