"""Finding the datasets under a path, by their content."""

import os
from pathlib import Path

import h5py

from replay.errors import ReplayError, Unreadable
from replay.files import explain_unopened
from replay.readers.base import Label, Record, Source
from replay.readers.hdf5 import natural_key, open_hdf5
from replay.readers.rlds import INFO_FILE, RldsSource

_HDF5_SUFFIXES = (".hdf5", ".h5")
_LEROBOT_INFO = "meta/info.json"


class DamagedSource:
    """Stands for a dataset that cannot be opened, so that those beside it are still verified."""

    format = "unreadable"
    notes: list[str] = []
    has_shared_reading = False

    def __init__(self, path: Path, reason: str) -> None:
        self.path = self.home = path
        self._reason = reason

    def __len__(self) -> int:
        return 1

    def mask_names(self) -> list[str]:
        return []

    def label(self, index: int) -> Label:
        return Label("")

    def read(self, index: int) -> Record:
        raise Unreadable(self._reason)


def find_sources(path: Path) -> list[Source]:
    if not path.exists():
        raise ReplayError(f"{path} does not exist.")
    if not path.is_dir():
        return [_open(path)]
    places = sorted(_places_under(path), key=lambda place: natural_key(str(place)))
    if not places:
        raise Unreadable(
            f"{path} holds no dataset that can be read: no HDF5 file, no TFDS folder with a "
            f"{INFO_FILE}, and no LeRobot folder with a {_LEROBOT_INFO}."
        )
    sources: list[Source] = []
    for place in places:
        try:
            sources.append(_open(place))
        except Unreadable as error:
            if len(places) == 1:
                raise
            sources.append(DamagedSource(place, str(error)))
    return sources


def _places_under(root: Path) -> list[Path]:
    places, seen = [], set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        here = Path(folder)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if here.resolve() in seen:
            subfolders.clear()
        elif INFO_FILE in files or "features.json" in files or (here / _LEROBOT_INFO).is_file():
            places.append(here)
            subfolders.clear()
        else:
            visible = [here / name for name in files if not name.startswith(".")]
            # The suffix counts too, or a broken download would be passed over in silence.
            places += [f for f in visible if f.suffix.lower() in _HDF5_SUFFIXES or _is_hdf5(f)]
        seen.add(here.resolve())
    return places


def _is_hdf5(file: Path) -> bool:
    return os.access(file, os.R_OK) and bool(h5py.is_hdf5(file))


def _open(place: Path) -> Source:
    if (place / _LEROBOT_INFO).is_file():
        from replay.readers.lerobot import LeRobotSource  # pyarrow is slow to import

        return LeRobotSource(place)
    if place.is_dir():
        return RldsSource(place)
    if _is_hdf5(place):
        return open_hdf5(place)
    if cause := explain_unopened(place):
        raise Unreadable(cause)
    for folder in place.absolute().parents:
        if (folder / _LEROBOT_INFO).is_file():
            raise Unreadable(
                f"{place} is one file of a LeRobot dataset. Pass its folder, {folder}."
            )
    if (place.parent / INFO_FILE).exists():
        raise Unreadable(f"{place} is one file of a TFDS dataset. Pass its folder, {place.parent}.")
    raise Unreadable(f"{place} is not an HDF5 file.")
