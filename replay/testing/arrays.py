"""Episodes that are in memory and in no file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from replay.core.errors import ReplayError
from replay.formats.base import Label, Record
from replay.formats.dataset import Dataset

_NOWHERE = Path("<arrays>")


@dataclass(frozen=True)
class ArrayEpisode:
    """What `episode_from_arrays` returns. Its fields are not public."""

    record: Record


def episode_from_arrays(
    columns: Mapping[str, Any], *, attributes: Mapping[str, Any] | None = None, id: str = ""
) -> ArrayEpisode:
    """An episode with the columns, and the attributes, that an HDF5 file of it would have.

    For robosuite that is `actions` with `states` or `obs/...`, and `model_file` and `env_args`. For
    ALOHA it is `action` and `observations/qpos`. A convention file can give other names a meaning.
    A mapping within `columns` stands for a group.
    """
    arrays = {}
    for name, values in _flattened(columns):
        try:
            arrays[name] = np.array(values)
        except ValueError as error:
            raise ReplayError(f"The rows of '{name}' are of unequal width.") from error
        if not arrays[name].ndim:
            raise ReplayError(
                f"'{name}' is one value. Pass it in attributes, or give a row a step."
            )
    own = {key: _as_read(value) for key, value in (attributes or {}).items()}
    return ArrayEpisode(Record(id, _NOWHERE, arrays, {}, own))


def _flattened(columns: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, values in columns.items():
        if isinstance(values, Mapping):
            yield from _flattened(values, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", values


def _as_read(attribute: Any) -> Any:
    """As it would come from a file."""
    if isinstance(attribute, bytes):
        return attribute.decode(errors="replace")
    return np.array(attribute)[()] if isinstance(attribute, int | float) else attribute


class _Memory:
    path = home = _NOWHERE
    format = "arrays"
    has_shared_reading = False

    def __init__(self, episodes: Sequence[ArrayEpisode]) -> None:
        self.notes: list[str] = []
        self._records = [
            replace(own.record, id=own.record.id or f"episode_{index}")
            for index, own in enumerate(episodes)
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
    return Dataset(_NOWHERE, [_Memory(episodes)])
