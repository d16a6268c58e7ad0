"""Writing corrected copies of HDF5 files. Unchanged arrays are copied by HDF5 itself."""

import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from replay.core.errors import ReplayError
from replay.formats.base import MetadataUpdate, RecordChanges
from replay.formats.done_flags import DONE_FLAGS, move_done_flag
from replay.formats.hdf5.links import open_file

_ROWS_AT_ONCE = 32  # so that the images of a long episode are never all in memory
_FILTERS = ("compression", "compression_opts", "shuffle", "fletcher32")
_JPEG_LENGTHS = "compress_len"  # an array of ACT's, with the shape (cameras, steps)

ChangesByGroup = Mapping[str, Callable[[], RecordChanges | None]]


def write_hdf5(
    source: Path,
    target: Path,
    episodes: ChangesByGroup,
    restate: MetadataUpdate | None,
    left_out: Collection[str] = (),
) -> None:
    """Write a corrected copy of `source` to `target`.

    `episodes` maps each episode's group path to a function that returns its changes, or None if it
    stays unchanged. `left_out` names groups under `data`.
    """
    with open_file(source) as old, h5py.File(target, "w") as new:
        try:
            dropped_rows = _copy_group(old, new, episodes, {f"/data/{name}" for name in left_out})
            _remove_from_masks(new, left_out)
        except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
            raise ReplayError(f"{source} cannot be copied: {error}") from error
        if not isinstance(data := new.get("data"), h5py.Group):
            return
        _reduce_count(data, "total", dropped_rows)
        if restate is not None:
            key = next((key for key in ("env_args", "env_info") if key in data.attrs), "env_args")
            data.attrs[key] = json.dumps(restate(data.attrs.get(key)), indent=4)


def _copy_attributes(old: h5py.HLObject, new: h5py.HLObject) -> None:
    for key, value in old.attrs.items():
        new.attrs.create(key, value, dtype=old.attrs.get_id(key).dtype)


def _reduce_count(group: h5py.Group, key: str, rows: int) -> None:
    if rows and isinstance(group.attrs.get(key), np.number):
        group.attrs.modify(key, group.attrs[key] - rows)


def _start_group_copy(
    old: h5py.Group, new: h5py.Group, needs_content: Callable[[str], bool]
) -> list[str]:
    """Copy a group's attributes and links, and return the names of the members left to copy.

    A link within the file stays a link, unless `needs_content` says otherwise. The target of a link
    to another file is copied, so that nothing is ever written through the link.
    """
    _copy_attributes(old, new)
    names = []
    for name in old:
        link = old.get(name, getlink=True)
        is_dangling = old.get(name) is None
        if is_dangling and isinstance(link, h5py.HardLink):
            raise ValueError(f"{old.name.rstrip('/')}/{name} is damaged.")
        if is_dangling or (isinstance(link, h5py.SoftLink) and not needs_content(name)):
            new[name] = link
        else:
            names.append(name)
    return names


def _remove_from_masks(file: h5py.File, names: Collection[str]) -> None:
    if not names or not isinstance(masks := file.get("mask"), h5py.Group):
        return
    for key in list(masks):
        members = np.ravel(masks[key][()]).astype("S")
        del masks[key]
        masks[key] = members[~np.isin(members, [name.encode() for name in names])]


def _copy_group(
    old: h5py.Group, new: h5py.Group, episodes: ChangesByGroup, left_out: Collection[str]
) -> int:
    """Copy a group with all that it holds, and return the number of rows dropped from episodes."""
    if new.name in episodes and (changes := episodes[new.name]()) is not None:
        _copy_episode(old, new, changes, "")
        _reduce_count(new, "num_samples", changes.dropped_first + changes.dropped_last)
        return changes.dropped_first + changes.dropped_last

    def holds_episodes(name: str) -> bool:
        path = f"{new.name.rstrip('/')}/{name}"
        return path == "/data" or path in episodes

    dropped_rows = 0
    for name in _start_group_copy(old, new, holds_episodes):
        node = old[name]
        if f"{new.name}/{name}" in left_out:
            dropped_rows += int(node.attrs.get("num_samples", 0))
        elif isinstance(node, h5py.Group):
            dropped_rows += _copy_group(node, new.create_group(name), episodes, left_out)
        else:
            new.copy(node, name)
    return dropped_rows


def _copy_episode(old: h5py.Group, new: h5py.Group, changes: RecordChanges, prefix: str) -> None:
    for name in _start_group_copy(old, new, lambda name: False):
        if prefix + name in changes.removed:
            continue
        if isinstance(node := old[name], h5py.Group):
            _copy_episode(node, new.create_group(name), changes, f"{prefix}{name}/")
        elif isinstance(node, h5py.Dataset) and node.shape:
            _copy_column(node, new, name, prefix + name, changes)
        else:
            new.copy(node, name)


def _copy_column(
    node: h5py.Dataset, group: h5py.Group, name: str, column: str, changes: RecordChanges
) -> None:
    values = changes.as_stored(column) if column in changes.changed else node
    rows = range(len(values))[changes.kept(len(values))]
    if column == _JPEG_LENGTHS and node.ndim == 2:
        values, rows = node[:, changes.kept(node.shape[1])], range(len(node))
    elif column in DONE_FLAGS and rows.stop < len(values):
        values = move_done_flag(values[()], rows.stop)
    if values is node and len(rows) == len(node):
        group.copy(node, name)
        return
    shape = (len(rows), *values.shape[1:])
    copy = group.create_dataset(name, shape, values.dtype, **_storage_options(node, shape))
    rows_to_write = len(rows) if copy.size else 0
    for first in range(0, rows_to_write, _ROWS_AT_ONCE):
        batch = rows[first : first + _ROWS_AT_ONCE]
        if h5py.check_vlen_dtype(values.dtype):  # h5py mistakes rows of equal length for a matrix
            for row, cell in enumerate(values[batch.start : batch.stop], first):
                copy[row] = cell
        else:
            copy[first : first + len(batch)] = values[batch.start : batch.stop]
    _copy_attributes(node, copy)


def _storage_options(node: h5py.Dataset, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the options that store a copy with the original's filters and chunks.

    Chunks decide how fast a training loop reads, so they are kept as far as the shape allows.
    """
    if not node.chunks or not all(shape):
        return {}
    storage = {key: getattr(node, key) for key in _FILTERS}
    if len(shape) != node.ndim:
        return storage
    max_shape = [
        None if old is None else size for old, size in zip(node.maxshape, shape, strict=True)
    ]
    chunks = [min(chunk, size or chunk) for chunk, size in zip(node.chunks, max_shape, strict=True)]
    return storage | {"chunks": tuple(chunks), "maxshape": tuple(max_shape)}
