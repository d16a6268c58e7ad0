"""HDF5 files: of many episodes under `data/`, as robosuite writes them, or of one episode."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from replay.arrays import Image
from replay.errors import Unreadable
from replay.readers.base import Label, Record, Source
from replay.readers.images import decode_frame, is_encoded


def natural_key(name: str) -> list[Any]:
    """Sorts `demo_2` before `demo_10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


@contextmanager
def _open(path: Path) -> Iterator[h5py.File]:
    try:
        # Locks fail on read-only and network file systems, and we never write.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
        raise Unreadable(f"{path} cannot be read as HDF5: {error}") from error


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _read_image(path: Path, dataset: str, row: int) -> Image:
    with _open(path) as file:
        if not -len(file[dataset]) <= row < len(file[dataset]):
            raise Unreadable(f"{path}: {dataset} has {len(file[dataset])} rows, and no row {row}.")
        stored = file[dataset][row]
    if np.ndim(stored) > 1:
        return np.asarray(stored)
    return decode_frame(bytes(stored), f"{path}: row {row} of {dataset}")


def _holds_images(node: h5py.Dataset) -> bool:
    if node.ndim > 2:
        return bool(np.prod(node.shape[1:]) > 16)  # more than a pose matrix
    is_bytes = node.dtype.kind in "SO" if node.ndim == 1 else node.dtype == np.uint8
    return is_bytes and node.size > 0 and any(is_encoded(bytes(node[row])) for row in (0, -1))


def _record(path: Path, name: str, group: h5py.Group) -> Record:
    columns, image_loaders = {}, {}
    attributes = {key: _text(v) for key, v in (*group.parent.attrs.items(), *group.attrs.items())}

    def collect(key: str, node: h5py.HLObject) -> None:
        if not isinstance(node, h5py.Dataset):
            return
        if not node.shape:
            attributes.setdefault(key, _text(node[()]))
        elif _holds_images(node):
            image_loaders[key] = partial(_read_image, path, node.name)
        else:
            columns[key] = node[()]

    group.visititems(collect)
    return Record(name, path, columns, image_loaders, attributes)


def open_hdf5(path: Path) -> Source:
    with _open(path) as file:
        has_many = isinstance(file.get("data"), h5py.Group)
        return Hdf5Source(path, file) if has_many else Hdf5Episode(path)


class Hdf5Episode:
    """As RoboTwin and ACT write them."""

    format = "HDF5, an episode a file"
    notes: list[str] = []
    has_shared_reading = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.home = path.parent

    def __len__(self) -> int:
        return 1

    def mask_names(self) -> list[str]:
        return []

    def label(self, index: int) -> Label:
        return Label(self.path.stem)

    def read(self, index: int) -> Record:
        with _open(self.path) as file:
            return _record(self.path, self.path.stem, file)


class Hdf5Source:
    format = "HDF5"
    notes: list[str] = []
    has_shared_reading = False

    def __init__(self, path: Path, file: h5py.File) -> None:
        self.path = self.home = path
        self._ids = sorted(file["data"], key=natural_key)
        self._masks = {
            name: {_text(member) for member in np.ravel(members[()])}
            for name, members in file.get("mask", {}).items()
        }

    def __len__(self) -> int:
        return len(self._ids)

    def mask_names(self) -> list[str]:
        return list(self._masks)

    def label(self, index: int) -> Label:
        name = self._ids[index]
        return Label(name, frozenset(mask for mask, ids in self._masks.items() if name in ids))

    def read(self, index: int) -> Record:
        name = self._ids[index]
        with _open(self.path) as file:
            group = file["data"][name]
            if not isinstance(group, h5py.Group):
                raise Unreadable(f"{self.path}: data/{name} is an array, not an episode.")
            return _record(self.path, name, group)
