"""Episodes that are built from arrays in memory, without a file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from replay.core.errors import ReplayError
from replay.formats.base import Label, Record
from replay.formats.dataset import Dataset

_NO_PATH = Path("<arrays>")


@dataclass(frozen=True)
class ArrayEpisode:
    """The result of `episode_from_arrays`. Its fields are not public."""

    record: Record


def episode_from_arrays(
    columns: Mapping[str, Any], *, attributes: Mapping[str, Any] | None = None, id: str = ""
) -> ArrayEpisode:
    """Return an episode with the columns and attributes that its HDF5 file would have.

    For robosuite the columns are `actions` with `states` or `obs/...`, and the attributes are
    `model_file` and `env_args`. For ALOHA the columns are `action` and `observations/qpos`. A
    convention file can give other names a meaning. A mapping within `columns` stands for an HDF5
    group.
    """
    arrays = {}
    for name, values in _flattened(columns):
        try:
            arrays[name] = np.array(values)
        except ValueError as error:
            raise ReplayError(f"The rows of '{name}' are of unequal width.") from error
        if not arrays[name].ndim:
            raise ReplayError(
                f"'{name}' is one value. Pass it in attributes, or give it one row per step."
            )
    converted = {key: _as_read(value) for key, value in (attributes or {}).items()}
    return ArrayEpisode(Record(id, _NO_PATH, arrays, {}, converted))


def _flattened(columns: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, values in columns.items():
        if isinstance(values, Mapping):
            yield from _flattened(values, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", values


def _as_read(attribute: Any) -> Any:
    """Convert an attribute to the type that it would have if it were read from an HDF5 file."""
    if isinstance(attribute, bytes):
        return attribute.decode(errors="replace")
    return np.array(attribute)[()] if isinstance(attribute, int | float) else attribute


class _MemorySource:
    """A `Source` of episodes that are held in memory."""

    path = home = _NO_PATH
    format = "arrays"
    has_shared_reading = False

    def __init__(self, episodes: Sequence[ArrayEpisode]) -> None:
        self.notes: list[str] = []
        self._records = [
            replace(episode.record, id=episode.record.id or f"episode_{index}")
            for index, episode in enumerate(episodes)
        ]

    def __len__(self) -> int:
        return len(self._records)

    def mask_names(self) -> list[str]:
        return []

    def label(self, index: int) -> Label:
        return Label(self._records[index].id)

    def read(self, index: int) -> Record:
        return self._records[index]


def dataset_of(episodes: Sequence[Any]) -> Dataset:
    if not all(isinstance(episode, ArrayEpisode) for episode in episodes):
        raise ReplayError("Pass a path, or episodes that episode_from_arrays has made.")
    return Dataset(_NO_PATH, [_MemorySource(episodes)])
