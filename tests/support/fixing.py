"""Calling `replay.fix`, and reading or misstating a robosuite file's metadata."""

import json
import shutil
from pathlib import Path

import h5py

import replay
from tests.helpers import convention


def fix(path, text, out="fixed"):
    """Whether it succeeds or not, the dataset stays as it is and nothing half-written is left."""
    before = contents(path)
    try:
        return replay.fix(path, config=convention(text), out=out)
    finally:
        assert contents(path) == before
        assert not list(Path().rglob(".*partial*"))


def contents(path):
    files = [Path(path), *Path(path).rglob("*")]
    return {str(file.relative_to(path)): file.read_bytes() for file in files if file.is_file()}


def env_args(path, key="env_args"):
    with h5py.File(path) as file:
        return json.loads(file["data"].attrs[key])


def stating(source, key, change):
    shutil.copyfile(source, "a.hdf5")
    with h5py.File("a.hdf5", "a") as file:
        stated = json.loads(file["data"].attrs[key])
        change(stated)
        file["data"].attrs[key] = json.dumps(stated)
    return "a.hdf5"
