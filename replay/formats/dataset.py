"""An ordered list of all episodes under a path, and selection from it by `--episodes`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from replay.core.errors import ReplayError, choices_hint
from replay.formats.base import Record, Source
from replay.formats.discover import find_sources
from replay.formats.hub import is_hub_path, open_hub
from replay.formats.hub_sources import HubSource, find_hub_sources

_RANGE = re.compile(r"(-?\d*):(-?\d*)")
_MASK_PREFIX = "mask:"


@dataclass(frozen=True)
class Entry:
    """The location of one episode."""

    position: int  # among all the episodes under the path
    source: Source
    index: int  # within the source
    prefix: str  # goes before the episode's id, if there are several sources
    # All sources with the same home, such as the files of one folder that each hold an episode.
    peers: Sequence[Source] = field(default=(), repr=False, compare=False)

    def full_id(self, local_id: str) -> str:
        return "/".join(part for part in (self.prefix, local_id) if part)

    def with_record(self, record: Record) -> "Entry":
        """Return an entry that reads as `record`, in place of the stored episode."""
        return replace(self, source=cast(Source, _Overlay(self.source, self.index, record)))


class _Overlay:
    """A source in which one episode's record is replaced."""

    def __init__(self, source: Source, index: int, record: Record) -> None:
        self._source, self._index, self._record = source, index, record

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def __len__(self) -> int:
        return len(self._source)

    def read(self, index: int) -> Record:
        return self._record if index == self._index else self._source.read(index)


class Dataset:
    """All episodes under a path, which may hold several sources."""

    def __init__(self, path: Path, sources: list[Source] | None = None) -> None:
        self._hub = None
        if is_hub_path(path):
            self._hub, path = open_hub(path)
            sources = find_hub_sources(self._hub, path)
        self.path = path  # on this machine
        self.sources = find_sources(path) if sources is None else sources
        self.entries: list[Entry] = []
        by_home: dict[Path, list[Source]] = {}
        for source in self.sources:
            (peers := by_home.setdefault(source.home, [])).append(source)
            prefix = "/".join(source.home.relative_to(path).parts) if len(self.sources) > 1 else ""
            first = len(self.entries)
            self.entries += [Entry(first + i, source, i, prefix, peers) for i in range(len(source))]

    def fetch(self, entries: Sequence[Entry]) -> None:
        """Download all at once what these episodes need, if they are on the Hub."""
        if self._hub:
            needed = (cast(HubSource, entry.source).files_of(entry.index) for entry in entries)
            self._hub.fetch_all([file for files in needed for file in files])

    def select(self, spec: str | None) -> list[Entry]:
        """Return the entries that `spec` selects, or all of them if it is None.

        It is a comma-separated list of positions (`3`), ranges (`0:10`), ids and masks
        (`mask:train`).
        """
        if spec is None:
            return self.entries
        terms = [term.strip() for term in spec.split(",") if term.strip()]
        positions = dict.fromkeys(position for term in terms for position in self._positions(term))
        if not positions:
            raise ReplayError(f"'{spec}' selects none of the {len(self.entries)} episodes.")
        return [self.entries[position] for position in positions]

    def _positions(self, term: str) -> list[int]:
        count = len(self.entries)
        if match := _RANGE.fullmatch(term):
            start, stop = (int(bound) if bound.strip("-") else None for bound in match.groups())
            return list(range(count)[start:stop])
        if re.fullmatch(r"-?\d+", term) and -count <= int(term) < count:
            return [int(term) % count]
        for name in (term, _MASK_PREFIX + term):
            if name in self._positions_by_name:
                return self._positions_by_name[name]
        if re.fullmatch(r"-?\d+", term):
            raise ReplayError(f"There is no episode at position {term}: there are {count}, from 0.")
        raise ReplayError(
            f"No episode or mask is named '{term}'. {choices_hint(term, self._positions_by_name)}"
        )

    @cached_property
    def _positions_by_name(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for entry in self.entries:
            label = entry.source.label(entry.index)
            masks = sorted(_MASK_PREFIX + mask for mask in label.masks)
            for name in dict.fromkeys([entry.full_id(label.id), label.id, *masks]):
                positions.setdefault(name, []).append(entry.position)
        return positions
