"""Corrected copies of HDF5 files. What no correction touches is copied by HDF5 itself."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from replay.core.errors import ReplayError
from replay.formats.base import RecordChanges, Restate
from replay.formats.done_flags import DONE_FLAGS, still_ending
from replay.formats.hdf5.links import open_file

_ROWS_AT_ONCE = 32  # of images, so that memory does not grow with an episode
_FILTERS = ("compression", "compression_opts", "shuffle", "fletcher32")
_JPEG_LENGTHS = "compress_len"  # ACT's, which has a row for each camera and a column for each step

Episodes = Mapping[str, Callable[[], RecordChanges | None]]


def write_hdf5(
    source: Path,
    target: Path,
    episodes: Episodes,
    restate: Restate | None,
) -> None:
    """`episodes` are by their groups' paths, and give no sheet if they stay as they are."""
    with open_file(source) as old, h5py.File(target, "w") as new:
        try:
            lost_rows = _copy_file(old, new, episodes)
        except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
            raise ReplayError(f"{source} cannot be copied: {error}") from error
        if not isinstance(data := new.get("data"), h5py.Group):
            return
        _count_down(data, "total", lost_rows)
        if restate is not None:
            key = next((key for key in ("env_args", "env_info") if key in data.attrs), "env_args")
            data.attrs[key] = json.dumps(restate(data.attrs.get(key)), indent=4)


def _copy_attributes(old: h5py.HLObject, new: h5py.HLObject) -> None:
    for key, value in old.attrs.items():
        new.attrs.create(key, value, dtype=old.attrs.get_id(key).dtype)


def _count_down(group: h5py.Group, key: str, rows: int) -> None:
    if rows and isinstance(group.attrs.get(key), np.number):
        group.attrs.modify(key, group.attrs[key] - rows)


def _members(old: h5py.Group, new: h5py.Group, needed: Callable[[str], bool]) -> list[str]:
    """Those left to copy. A link within the file stays one, unless its content is `needed`.

    What a link to another file leads to is copied, so that nothing is ever written through it.
    """
    _copy_attributes(old, new)
    names = []
    for name in old:
        link = old.get(name, getlink=True)
        leads_nowhere = old.get(name) is None
        if leads_nowhere and isinstance(link, h5py.HardLink):
            raise ValueError(f"{old.name.rstrip('/')}/{name} is damaged.")
        if leads_nowhere or (isinstance(link, h5py.SoftLink) and not needed(name)):
            new[name] = link
        else:
            names.append(name)
    return names


def _copy_file(old: h5py.Group, new: h5py.Group, episodes: Episodes) -> int:
    """Returns the rows that its episodes lost."""
    if new.name in episodes and (sheet := episodes[new.name]()) is not None:
        _copy_episode(old, new, sheet, "")
        _count_down(new, "num_samples", sheet.lost_first + sheet.lost_last)
        return sheet.lost_first + sheet.lost_last

    def holds_episodes(name: str) -> bool:
        path = f"{new.name.rstrip('/')}/{name}"
        return path == "/data" or path in episodes

    lost_rows = 0
    for name in _members(old, new, holds_episodes):
        if isinstance(node := old[name], h5py.Group):
            lost_rows += _copy_file(node, new.create_group(name), episodes)
        else:
            new.copy(node, name)
    return lost_rows


def _copy_episode(old: h5py.Group, new: h5py.Group, sheet: RecordChanges, prefix: str) -> None:
    for name in _members(old, new, lambda name: False):
        if isinstance(node := old[name], h5py.Group):
            _copy_episode(node, new.create_group(name), sheet, f"{prefix}{name}/")
        elif isinstance(node, h5py.Dataset) and node.shape:
            _copy_column(node, new, name, prefix + name, sheet)
        else:
            new.copy(node, name)


def _copy_column(
    node: h5py.Dataset, group: h5py.Group, name: str, column: str, sheet: RecordChanges
) -> None:
    values = sheet.as_stored(column) if column in sheet.changed else node
    rows = range(len(node))[sheet.kept(len(node))]
    if column == _JPEG_LENGTHS and node.ndim == 2:
        values, rows = node[:, sheet.kept(node.shape[1])], range(len(node))
    elif column in DONE_FLAGS and rows.stop < len(node):
        values = still_ending(values[()], rows.stop)
    if values is node and len(rows) == len(node):
        group.copy(node, name)
        return
    shape = (len(rows), *values.shape[1:])
    copy = group.create_dataset(name, shape, values.dtype, **_storage(node, shape))
    for first in range(0, len(rows), _ROWS_AT_ONCE) if copy.size else ():
        own = rows[first : first + _ROWS_AT_ONCE]
        if h5py.check_vlen_dtype(values.dtype):  # h5py takes rows of one length for a matrix
            for place, cell in enumerate(values[own.start : own.stop], first):
                copy[place] = cell
        else:
            copy[first : first + len(own)] = values[own.start : own.stop]
    _copy_attributes(node, copy)


def _storage(node: h5py.Dataset, shape: tuple[int, ...]) -> dict[str, Any]:
    """Chunks decide how fast a training loop reads, so they stay as far as the shape allows."""
    if not node.chunks or not all(shape):
        return {}
    storage = {key: getattr(node, key) for key in _FILTERS}
    if len(shape) != node.ndim:
        return storage
    most = [None if old is None else size for old, size in zip(node.maxshape, shape, strict=True)]
    chunks = [min(chunk, size or chunk) for chunk, size in zip(node.chunks, most, strict=True)]
    return storage | {"chunks": tuple(chunks), "maxshape": tuple(most)}
