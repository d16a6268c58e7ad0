"""The `Source` protocol that every reader implements, and the records that it returns."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from replay.core.arrays import Image, Ints
from replay.core.findings import Finding, ValueWarning

# Takes a dataset's stored metadata (None if it has none) and returns the updated metadata.
MetadataUpdate = Callable[[Any], Any]


@dataclass(frozen=True)
class Record:
    """One episode as stored. Nested column names are joined with `/`."""

    id: str
    file: Path
    columns: Mapping[str, NDArray[Any]]
    image_loaders: Mapping[str, Callable[[int], Image]]
    attributes: Mapping[str, Any]
    links: tuple[str, ...] = ()  # the names of HDF5 links, which are not followed
    rate_hz: float | None = None  # if the format itself stores a rate
    # Holds what the format states of the episode, such as its length, against what is stored.
    check_metadata: Callable[[], Iterable[Finding | ValueWarning]] = tuple

    def __post_init__(self) -> None:
        """Sort columns by name, since protobuf lists keys in a different order in each process."""
        if isinstance(self.columns, dict):  # lazily read columns keep the file's order
            for name in ("columns", "image_loaders"):
                object.__setattr__(self, name, dict(sorted(getattr(self, name).items())))


class RecordChanges(Protocol):
    """The changes to a record that a writer has to store."""

    dropped_first: int  # the number of rows dropped at the start
    dropped_last: int  # and at the end, which is negative if there are more rows than before
    # For an episode of another motion, the stored row that is nearest to each new one. The changed
    # columns then have their new lengths.
    source_rows: Ints | None

    @property
    def removed(self) -> Collection[str]:
        """Return the columns and cameras that are left out."""

    @property
    def changed(self) -> Collection[str]:
        """Return the names of the columns that have new values."""

    def as_stored(self, column: str) -> NDArray[Any]:
        """Return all rows of a changed column, in the shape and type to store."""

    def kept(self, count: int) -> slice:
        """Return which rows to keep of a column that has `count` rows."""


@dataclass(frozen=True)
class Label:
    """The id and the masks by which an episode can be selected."""

    id: str
    masks: frozenset[str] = frozenset()


class Source(Protocol):
    """One dataset. It holds no open file, so it can be sent to another process."""

    path: Path
    home: Path  # the file or folder within which episode ids are unique
    format: str
    has_shared_reading: bool  # whether a sample of its episodes decides how to read all
    notes: list[str]  # about the whole dataset, such as which episodes are missing

    def __len__(self) -> int: ...

    def mask_names(self) -> list[str]: ...

    def label(self, index: int) -> Label:
        """Return the episode's label. This never raises, even for a damaged episode."""

    def read(self, index: int) -> Record:
        """Return the stored episode, or raise `Unreadable` if it is damaged."""
