"""What every reader provides."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from replay.core.arrays import Image

Restate = Callable[[Any], Any]  # from a dataset's stored metadata, or None, to the new


@dataclass(frozen=True)
class Record:
    """One episode as stored. Nested column names are joined with `/`."""

    id: str
    file: Path
    columns: Mapping[str, NDArray[Any]]
    image_loaders: Mapping[str, Callable[[int], Image]]
    attributes: Mapping[str, Any]
    links: tuple[str, ...] = ()  # names that only point elsewhere, and are not followed
    rate_hz: float | None = None  # where the container itself states one

    def __post_init__(self) -> None:
        """Sort by name: protocol buffers list their keys in another order in each process."""
        if isinstance(self.columns, dict):  # lazy columns keep the order of their file
            for name in ("columns", "image_loaders"):
                object.__setattr__(self, name, dict(sorted(getattr(self, name).items())))


class RecordChanges(Protocol):
    """What a writer needs to know of a corrected record."""

    lost_first: int  # rows that are left out at the start
    lost_last: int

    @property
    def changed(self) -> Collection[str]:
        """Return the names of the columns that have new values."""

    def as_stored(self, column: str) -> NDArray[Any]:
        """Return all rows of a changed column, in the shape and type to store."""

    def kept(self, count: int) -> slice:
        """Return the rows to keep of a column that has `count` of them."""


@dataclass(frozen=True)
class Label:
    """What an episode can be selected by."""

    id: str
    masks: frozenset[str] = frozenset()


class Source(Protocol):
    """One dataset. It holds no open file, so it can be sent to another process."""

    path: Path
    home: Path  # within which its ids are unique
    format: str
    has_shared_reading: bool  # whether a sample of its episodes decides how all are read
    notes: list[str]  # on the whole of it, such as what is absent

    def __len__(self) -> int: ...

    def mask_names(self) -> list[str]: ...

    def label(self, index: int) -> Label:
        """Never fails: a damaged episode still has a name."""

    def read(self, index: int) -> Record:
        """Raises `Unreadable` if the episode is damaged."""
