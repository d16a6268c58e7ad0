"""Corrected copies of HDF5 files. What no correction touches is copied by HDF5 itself."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from replay.conventions.sheet import Sheet, as_stored

_ROWS_AT_ONCE = 32  # of images, so that memory does not grow with an episode
_FILTERS = ("compression", "compression_opts", "shuffle", "fletcher32")

Sheets = Callable[[str], Sheet | None]  # by the path of an episode's group


def write_hdf5(
    source: Path, target: Path, sheets: Sheets, restate: Callable[[Any], Any] | None
) -> None:
    """`restate` changes robosuite's metadata."""
    with h5py.File(source, "r", locking=False) as old, h5py.File(target, "w") as new:
        lost_rows = _copy_group(old, new, sheets, None)
        if not isinstance(data := new.get("data"), h5py.Group):
            return
        if lost_rows and "total" in data.attrs:
            data.attrs.modify("total", data.attrs["total"] - lost_rows)
        if restate is not None:
            key = next((key for key in ("env_args", "env_info") if key in data.attrs), "env_args")
            data.attrs[key] = json.dumps(restate(data.attrs.get(key)), indent=4)


class _Episode:
    def __init__(self, group: h5py.Group, sheet: Sheet) -> None:
        self.prefix, self.sheet = group.name.rstrip("/") + "/", sheet
        self.rows = sheet.rows

    def kept(self, node: h5py.Dataset) -> slice:
        """What has not a row for each step, such as a camera's one matrix, stays whole."""
        is_by_step = bool(node.shape) and abs(len(node) - self.rows) <= 1
        if not is_by_step:
            return slice(None)
        return slice(self.sheet.lost_first, len(node) - self.sheet.lost_last)


def _copy_attributes(old: h5py.HLObject, new: h5py.HLObject) -> None:
    for key, value in old.attrs.items():
        new.attrs.create(key, value, dtype=old.attrs.get_id(key).dtype)


def _copy_group(old: h5py.Group, new: h5py.Group, sheets: Sheets, episode: _Episode | None) -> int:
    """Returns the rows that its episodes lost."""
    _copy_attributes(old, new)
    lost_rows = 0
    if episode is None and (sheet := sheets(old.name)) is not None:
        episode, lost_rows = _Episode(old, sheet), sheet.lost_first + sheet.lost_last
        if lost_rows and "num_samples" in new.attrs:
            new.attrs.modify("num_samples", new.attrs["num_samples"] - lost_rows)
    for name in old:
        link = old.get(name, getlink=True)
        if not isinstance(link, h5py.HardLink) and (episode is None or old.get(name) is None):
            new[name] = link
        elif isinstance(node := old[name], h5py.Group):
            lost_rows += _copy_group(node, new.create_group(name), sheets, episode)
        elif episode is None or not isinstance(node, h5py.Dataset):
            old.copy(node, new, name)
        else:
            _copy_dataset(node, new, name, episode)
    return lost_rows


def _copy_dataset(node: h5py.Dataset, group: h5py.Group, name: str, episode: _Episode) -> None:
    column = (group.name.rstrip("/") + f"/{name}").removeprefix(episode.prefix)
    changed: Mapping[str, Any] = episode.sheet.changed
    rows = range(len(node) if node.shape else 0)[episode.kept(node)]
    if column not in changed and (not node.shape or len(rows) == len(node)):
        group.copy(node, group, name)
        return
    values = as_stored(changed[column], node[()]) if column in changed else node
    filters = {key: getattr(node, key) for key in _FILTERS if node.chunks and np.prod(values.shape)}
    copy = group.create_dataset(name, (len(rows), *values.shape[1:]), values.dtype, **filters)
    for first in range(0, len(rows), _ROWS_AT_ONCE) if copy.size else ():
        own = rows[first : first + _ROWS_AT_ONCE]
        copy[first : first + len(own)] = values[own.start : own.stop]
    _copy_attributes(node, copy)
