"""Finding the datasets in a repository on the Hub, while downloading as little as possible."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from replay.core.errors import BrokenLink, NotDownloaded, Unreadable
from replay.formats.base import Label, Record, Source
from replay.formats.discover import (
    LEROBOT_DATA,
    LEROBOT_INFO,
    TFDS_SHARD,
    DamagedSource,
    open_source,
)
from replay.formats.hdf5.reader import Hdf5Episode
from replay.formats.hub import HubFiles
from replay.formats.paths import HDF5_SUFFIXES, natural_key
from replay.formats.rlds.reader import FEATURES_FILE, INFO_FILE, RldsSource


class HubSource:
    """A source that fetches an episode's files before it reads them."""

    def __init__(self, source: Any, hub: HubFiles) -> None:
        self._source, self._hub = source, hub

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # also while it is unpickled
            raise AttributeError(name)
        return getattr(self._source, name)

    def __len__(self) -> int:
        return len(self._source)

    def files_of(self, index: int) -> list[Path]:
        """Return what is still to fetch. Some sources needed all their files to be opened."""
        return self._source.files_of(index) if hasattr(self._source, "files_of") else []

    def label(self, index: int) -> Label:
        if isinstance(self._source, RldsSource):  # whose ids are inside its records
            self._fetch(index)
        return cast(Label, self._source.label(index))

    def read(self, index: int) -> Record:
        self._fetch(index)
        with _without_links(self._hub):
            return cast(Record, self._source.read(index))

    def _fetch(self, index: int) -> None:
        for file in self.files_of(index):
            self._hub.fetch(file)


@contextmanager
def _without_links(hub: HubFiles) -> Iterator[None]:
    try:
        yield
    except BrokenLink as error:
        raise NotDownloaded(
            f"An HDF5 file of {hub.repository} links to another, which is not followed on the Hub. "
            f"Download them, and pass the folder: {hub.download_command} --local-dir dataset"
        ) from error


def find_hub_sources(hub: HubFiles, root: Path) -> list[Source]:
    """Find what `discover.find_sources` would in a local copy, incomplete datasets included."""
    files = hub.under(root)
    lerobot = {file.parents[1] for file in files if file.match(LEROBOT_INFO)}
    lerobot |= {file.parents[2] for file in files if file.match(LEROBOT_DATA)}
    lerobot = {folder for folder in lerobot if folder.is_relative_to(root)}
    tfds = {
        file.parent
        for file in files
        if file.name in (INFO_FILE, FEATURES_FILE) or TFDS_SHARD.fullmatch(file.name)
    }
    sources = [_opened(hub, folder, _open_lerobot) for folder in lerobot]
    sources += [_opened(hub, folder, _open_tfds) for folder in tfds - lerobot]
    folders, alike = lerobot | tfds, dict[object, list[Path]]()
    for file in files:
        if file.suffix.lower() in HDF5_SUFFIXES and folders.isdisjoint(file.parents):
            alike.setdefault((file.parent, re.sub(r"\d+", "0", file.name)), []).append(file)
    for group in alike.values():
        sources += _hdf5_sources(hub, group, root.parent if root in group else root)
    if not sources:
        where = f"{hub.repository}/{root.relative_to(hub.snapshot).as_posix()}".removesuffix("/.")
        raise Unreadable(f"{where} holds no HDF5 file, TFDS folder or LeRobot dataset.")
    sources.sort(key=lambda source: natural_key(str(source.path)))
    return [cast(Source, HubSource(source, hub)) for source in sources]


def _opened(hub: HubFiles, path: Path, opener: Callable[[HubFiles, Path], Source]) -> Source:
    try:
        with _without_links(hub):
            return opener(hub, path)
    except Unreadable as error:
        return DamagedSource(path, str(error))


def _open_lerobot(hub: HubFiles, folder: Path) -> Source:
    from replay.formats.lerobot.reader import LeRobotSource  # pyarrow is slow to import

    hub.fetch_all(hub.under(folder / "meta"))
    return LeRobotSource(folder, hub)


def _open_tfds(hub: HubFiles, folder: Path) -> Source:
    hub.fetch_all([file for file in hub.under(folder) if file.suffix in (".json", ".txt")])
    return RldsSource(folder)


def _hdf5_sources(hub: HubFiles, files: list[Path], root: Path) -> list[Source]:
    """Open files that differ only in their number. If the first holds one episode, so do all."""

    def opened(file: Path) -> Source:
        return _opened(hub, file, lambda *_: open_source(file, root))

    hub.fetch(files[0])
    if isinstance(opened(files[0]), Hdf5Episode):
        return [Hdf5Episode(file, root) for file in files]
    hub.fetch_all([*files, *hub.under(files[0].parent / "models")])
    return list(map(opened, files))
