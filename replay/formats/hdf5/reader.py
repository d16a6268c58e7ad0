"""Readers for HDF5 files with many episodes under `data/` (robosuite's layout), or with one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from replay.core.arrays import Image
from replay.core.errors import Unreadable
from replay.core.limits import Limit
from replay.formats.base import Label, Record, Source
from replay.formats.hdf5.links import Name, as_text, check_storage, follow, open_file, walk
from replay.formats.images import decode_frame, is_encoded
from replay.formats.paths import natural_key


class _EpisodeGroup(NamedTuple):
    """The file and the path of groups that hold an episode."""

    file: Path
    root: Path  # the folder that links may not leave
    groups: tuple[Name, ...] = ()


@contextmanager
def _errors_as_unreadable(subject: object) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
        raise Unreadable(f"{subject} cannot be read as HDF5: {error}") from error


@contextmanager
def _open(location: _EpisodeGroup) -> Iterator[list[Any]]:
    """Open the file, and yield it followed by each group on the path to the episode."""
    with _errors_as_unreadable(location.file), open_file(location.file) as file:
        nodes = [file]
        for name in location.groups:
            nodes.append(follow(nodes[-1], name, location.root))
            if not isinstance(nodes[-1], h5py.Group):
                path = "/".join(map(as_text, location.groups))
                raise Unreadable(f"{location.file}: {path} is an array, not an episode.")
        yield nodes


def _decode_if_bytes(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _number_count(array: h5py.Dataset, shape: Sequence[int] | None) -> int:
    """Return how many 8-byte numbers a part of `array` with this shape takes, rounding items up."""
    return prod(max(side, 1) for side in shape or ()) * -(-array.dtype.itemsize // 8)


def _check_size(array: h5py.Dataset, shape: Sequence[int] | None, subject: str) -> None:
    """Check the size of a read. A chunk is decompressed whole, however little of it is read."""
    Limit.NUMBERS.check(
        max(_number_count(array, shape), _number_count(array, array.chunks)), subject
    )


def _read_image(location: _EpisodeGroup, key: bytes, row: int) -> Image:
    with _open(location) as nodes:
        array = follow(nodes[-1], key, location.root)
        name = as_text(array.name)
        origin = f"{location.file}: row {row} of {name}"
        check_storage(array, location.root)
        if not -len(array) <= row < len(array):
            raise Unreadable(f"{location.file}: {name} has {len(array)} rows, and no row {row}.")
        _check_size(array, array.shape[1:], origin)
        stored = array[row]
    return np.asarray(stored) if np.ndim(stored) > 1 else decode_frame(bytes(stored), origin)


def _holds_images(array: h5py.Dataset, subject: str) -> bool:
    if array.ndim == 3 and array.dtype.kind == "f" and "action" in as_text(array.name):
        return False  # chunks of actions
    if array.ndim > 2:
        return prod(array.shape[1:]) > 16  # more than a pose matrix
    is_bytes = array.dtype.kind in "SO" if array.ndim == 1 else array.dtype == np.uint8
    if not is_bytes or not all(array.shape):
        return False
    _check_size(array, array.shape[1:], subject)
    return any(is_encoded(bytes(array[row])) for row in (0, -1))


def _read(location: _EpisodeGroup, name: str) -> Record:
    """Read an episode. Scalars become attributes, and images are left to be loaded on demand."""
    columns, image_loaders, links, count = {}, {}, [], 0
    with _open(location) as nodes:
        group = nodes[-1]
        parent = nodes[-2] if location.groups and nodes[-2].file == group.file else group.parent
        attributes = {
            key: _decode_if_bytes(v) for key, v in (*parent.attrs.items(), *group.attrs.items())
        }
        for stored_key, array in walk(group, f"{location.file}: {name}"):
            key = as_text(stored_key)
            subject = f"{location.file}: '{key}' of {name}"
            if array is None:
                links.append(key)
                continue
            with _errors_as_unreadable(subject):
                check_storage(array, location.root)
                if array.shape and _holds_images(array, subject):
                    image_loaders[key] = partial(_read_image, location, stored_key)
                    continue
                _check_size(array, array.shape, subject)
                Limit.NUMBERS.check(count := count + _number_count(array, array.shape), subject)
                if array.shape:
                    columns[key] = array[()]
                else:
                    attributes.setdefault(key, _decode_if_bytes(array[()]))
    return Record(name, location.file, columns, image_loaders, attributes, tuple(links))


def open_hdf5(path: Path, root: Path) -> Source:
    """Return the source for an HDF5 file. Files that it links to are read only under `root`."""
    with _open(_EpisodeGroup(path, root)) as (file,):
        has_many = isinstance(follow(file, "data", root), h5py.Group)
        return Hdf5Source(path, file, root) if has_many else Hdf5Episode(path, root)


class Hdf5Episode:
    """A file that holds one episode, as RoboTwin and ACT write them."""

    format = "HDF5, an episode a file"
    notes: list[str] = []
    has_shared_reading = False

    def __init__(self, path: Path, root: Path) -> None:
        self.path, self.home, self._root = path, path.parent, root

    def __len__(self) -> int:
        return 1

    def mask_names(self) -> list[str]:
        return []

    def files_of(self, index: int) -> list[Path]:
        return [self.path]

    def label(self, index: int) -> Label:
        return Label(self.path.stem)

    def read(self, index: int) -> Record:
        return _read(_EpisodeGroup(self.path, self._root), self.path.stem)


class Hdf5Source:
    """A file that holds a group for each episode under `data/`, and may hold masks."""

    format = "HDF5"
    has_shared_reading = False

    def __init__(self, path: Path, file: h5py.File, root: Path) -> None:
        self.path = self.home = path
        self.notes: list[str] = []
        self._root = root
        data = follow(file, "data", root)
        Limit.EPISODES.check(len(data), path)
        self._names: list[Name] = sorted(data, key=lambda name: natural_key(as_text(name)))
        try:
            self._masks = dict(self._read_masks(file))
        except Unreadable as error:
            self._masks = {}
            self.notes.append(f"The masks are not used. {error}")

    def _read_masks(self, file: h5py.File) -> Iterator[tuple[str, set[Any]]]:
        subject, count = f"{self.path}: 'mask'", 0
        with _errors_as_unreadable(subject):
            group = follow(file, "mask", self._root)
            if not isinstance(group, h5py.Group | None):
                raise Unreadable(f"{subject} is not a group.")
            for name in group or ():
                if not isinstance(members := follow(group, name, self._root), h5py.Dataset):
                    raise Unreadable(f"{subject} holds '{as_text(name)}', which is no list of ids.")
                check_storage(members, self._root)
                _check_size(members, members.shape, subject)
                Limit.EPISODES.check(count := count + (members.size or 0), subject)
                yield as_text(name), {_decode_if_bytes(member) for member in np.ravel(members[()])}

    def __len__(self) -> int:
        return len(self._names)

    def mask_names(self) -> list[str]:
        return list(self._masks)

    def label(self, index: int) -> Label:
        name = as_text(self._names[index])
        return Label(name, frozenset(mask for mask, ids in self._masks.items() if name in ids))

    def read(self, index: int) -> Record:
        name = self._names[index]
        return _read(_EpisodeGroup(self.path, self._root, ("data", name)), as_text(name))
