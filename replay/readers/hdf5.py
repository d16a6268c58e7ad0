"""HDF5 demonstrations as robosuite, robomimic and MimicGen write them: `data/<episode>/...`."""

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
from replay.readers.base import Label, Record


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
    return value.decode() if isinstance(value, bytes) else value


def _read_image(path: Path, dataset: str, row: int) -> Image:
    with _open(path) as file:
        return np.asarray(file[dataset][row])


class Hdf5Source:
    format = "HDF5"

    def __init__(self, path: Path) -> None:
        self.path = path
        with _open(path) as file:
            if not isinstance(file.get("data"), h5py.Group):
                raise Unreadable(
                    f"{path} is not a robosuite, robomimic or MimicGen file: it has no group "
                    f"'data', only {', '.join(list(file)[:8]) or 'an empty root'}."
                )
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
        columns, image_loaders = {}, {}

        def collect(key: str, node: h5py.HLObject) -> None:
            if not isinstance(node, h5py.Dataset) or not node.shape:
                return
            if node.ndim > 2 and np.prod(node.shape[1:]) > 16:  # more than a pose matrix
                image_loaders[key] = partial(_read_image, self.path, node.name)
            else:
                columns[key] = node[()]

        with _open(self.path) as file:
            group = file["data"][name]
            if not isinstance(group, h5py.Group):
                raise Unreadable(f"{self.path}: data/{name} is an array, not an episode.")
            group.visititems(collect)
            attributes = {
                key: _text(value)
                for key, value in (*group.parent.attrs.items(), *group.attrs.items())
            }
        return Record(name, self.path, columns, image_loaders, attributes)
