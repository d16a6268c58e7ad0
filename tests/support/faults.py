"""Plants faults in copies of recordings, with code that shares nothing with the product.

A fault is a function that changes one episode's columns, given as a dict of arrays.
"""

import json
import re
import shutil
import struct
import zlib

import h5py
import numpy as np
from crc32c import crc32c


def _actions(columns):
    return columns["actions" if "actions" in columns else "action"]


def _gripper_columns(actions):
    return [6, 13] if actions.shape[1] == 14 else [-1]


def scaled(factor):
    def fault(columns):
        _actions(columns)[:] *= factor

    return fault


def late(columns):
    actions = _actions(columns)
    actions[1:] = actions[:-1].copy()


def gripper_flipped(columns):
    actions = _actions(columns)
    actions[:, _gripper_columns(actions)] *= -1


def row_removed(row, hide_in_clock=True):
    def fault(columns):
        clock = columns["states"][:, 0].copy() if "states" in columns else None
        for name in columns:
            columns[name] = np.delete(columns[name], row, axis=0)
        if clock is not None and hide_in_clock:
            columns["states"][:-1, 0] = clock[:-2]
            columns["states"][-1, 0] = clock[-2] * bool(clock[-1])

    return fault


def object_moved(row, qpos_index, shift_m=(0.02, 0, 0), rows=None):
    """In the states if there are any, and then the observations go, or they would tell on it."""

    def fault(columns):
        span = slice(row, None if rows is None else row + rows)
        if "states" in columns:
            states = columns["states"]
            states[span, 1 + qpos_index : 4 + qpos_index] += np.outer(states[span].any(1), shift_m)
        else:
            columns["observation/Can_pos"][span] += shift_m
        for name in list(columns):
            if re.search(r"obs.*/(object|.*_to_)", name) or ("states" in columns and "obs" in name):
                del columns[name]

    return fault


def without(*prefixes):
    def change(columns):
        for name in [name for name in columns if name.startswith(prefixes)]:
            del columns[name]

    return change


def first_rows(count, start=0):
    def change(columns):
        for name in columns:
            columns[name] = columns[name][start : start + count]

    return change


def copy_hdf5(source, target, *changes, episodes=None, attributes=None):
    """`attributes` replace those of the same name, or remove them if None."""

    def copy_attributes(old, new, own):
        given = {k: v for k, v in (attributes or {}).items() if (k == "model_file") == own}
        for key, value in (dict(old.attrs) | given).items():
            if value is not None:
                new.attrs[key] = value(old.attrs[key]) if callable(value) else value

    with h5py.File(source) as old, h5py.File(target, "w") as new:
        copy_attributes(old["data"], new.create_group("data"), own=False)
        for name in episodes or old["data"]:
            demo, keys = old["data"][name], []
            demo.visit(keys.append)
            columns = {
                key: demo[key][()]
                for key in keys
                if re.match("(next_)?obs/|actions$|states$|rewards$", key) and demo[key].ndim < 3
            }
            for change in changes:
                change(columns)
            group = new["data"].create_group(name)
            group.update(columns)
            copy_attributes(demo, group, own=True)
    return target


def _checksum(payload):
    crc = crc32c(payload)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def edit_examples(source, target, edit):
    """Copy a TFRecord version folder, passing each example's features to `edit`."""
    from tensorflow_datasets.proto import tf_example_pb2

    shutil.copytree(source, target, copy_function=shutil.copyfile)
    target.chmod(0o755)
    (shard,) = target.glob("*.tfrecord-*")
    stored, output = shard.read_bytes(), b""
    while stored:
        (length,) = struct.unpack("<Q", stored[:8])
        example = tf_example_pb2.Example.FromString(stored[12 : 12 + length])
        stored = stored[16 + length :]
        edit(example.features.feature)
        payload = example.SerializeToString()
        header = struct.pack("<Q", len(payload))
        output += header + _checksum(header) + payload + _checksum(payload)
    shard.write_bytes(output)
    return target


def edit_features(folder, edit):
    """Pass the top-level features of `features.json`, and the steps', to `edit`."""
    file = folder / "features.json"
    features = json.loads(file.read_text())
    top = features["featuresDict"]["features"]
    edit(top, top["steps"]["sequence"]["feature"]["featuresDict"]["features"])
    file.write_text(json.dumps(features))


def copy_rlds(source, target, *changes):
    removed = set()

    def edit(features):
        rows = len(features["steps/is_last"].int64_list.value)
        columns, stores = {}, {}
        for key in [key for key in features if key.startswith("steps/")]:
            kind = features[key].WhichOneof("kind")
            store = stores[key[6:]] = getattr(features[key], kind).value
            if kind != "bytes_list":
                columns[key[6:]] = np.array(store).reshape(rows, -1)
            elif "image" in key:
                columns[key[6:]] = np.array(list(store), dtype=object)
            else:
                columns[key[6:]] = np.array([np.frombuffer(zlib.decompress(row)) for row in store])
        for change in changes:
            change(columns)
        for name, store in stores.items():
            is_packed = isinstance(store[0], bytes) and "image" not in name
            del store[:]
            if name not in columns:
                removed.add(name)
                del features[f"steps/{name}"]
            elif is_packed:
                store.extend(zlib.compress(row.tobytes()) for row in columns[name])
            else:
                store.extend(columns[name].ravel().tolist())

    def forget_removed(top, steps):
        observations = steps["observation"]["featuresDict"]["features"]
        for name in removed:
            del (observations if "/" in name else steps)[name.rpartition("/")[2]]
        if not observations:
            del steps["observation"]

    edit_examples(source, target, edit)
    edit_features(target, forget_removed)
    return target


THROUGHOUT = {"scaled": scaled(0.97), "late": late, "gripper flipped": gripper_flipped}


def add(column, amount, rows=slice(20, None), axis=0):
    def fault(columns):
        columns[column][rows, axis] += amount

    return fault
