"""Finding the datasets under a path, and recognising their formats by content."""

import os
import re
from pathlib import Path

import h5py

from replay.core.errors import ReplayError, Unreadable
from replay.core.files import explain_unopened
from replay.formats.base import Label, Record, Source
from replay.formats.hdf5.reader import open_hdf5
from replay.formats.paths import HDF5_SUFFIXES, natural_key
from replay.formats.rlds.reader import FEATURES_FILE, INFO_FILE, RldsSource

LEROBOT_INFO = "meta/info.json"
LEROBOT_DATA = "data/chunk-*/*.parquet"
TFDS_SHARD = re.compile(r".*\.(tfrecord|array_record)-\d+-of-\d+")
_HUB_PAGE = re.compile(r"https?:/+huggingface\.co/datasets/([^/]+/[^/?#]+)")
_RAW_STATES = "state_*.npz"
_RAW_ADVICE = (
    "holds robosuite's raw ep_* recordings. Their actions are pickled, and a pickle is never "
    "opened. Gather them into an HDF5 file with gather_demonstrations_as_hdf5, from robosuite's "
    "scripts/collect_human_demonstrations.py."
)


class DamagedSource:
    """A stand-in for a dataset that cannot be opened, so that the others are still verified."""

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
    """Open every dataset at or under `path`."""
    if match := _HUB_PAGE.match(path.as_posix()):
        raise ReplayError(f"For a dataset on the Hub, pass hf://datasets/{match[1]}")
    if not path.exists():
        cause = explain_unopened(path) if path.is_symlink() else f"{path} does not exist."
        raise ReplayError(cause)
    if not path.is_dir():
        return [open_source(path, path.parent)]
    candidates = sorted(_dataset_paths(path), key=lambda candidate: natural_key(str(candidate)))
    if not candidates and any(path.glob(f"**/{_RAW_STATES}")):
        raise Unreadable(f"{path} {_RAW_ADVICE}")
    if not candidates:
        raise Unreadable(
            f"{path} holds no dataset that can be read: no HDF5 file, no TFDS folder with a "
            f"{INFO_FILE}, and no LeRobot folder with a {LEROBOT_INFO}."
        )
    sources: list[Source] = []
    for candidate in candidates:
        try:
            sources.append(open_source(candidate, path))
        except Unreadable as error:
            if len(candidates) == 1:
                raise
            sources.append(DamagedSource(candidate, str(error)))
    return sources


def _dataset_paths(root: Path) -> list[Path]:
    """Return the files and folders that look like datasets.

    Incomplete downloads are included, so that they are reported and not silently skipped.
    """
    found, seen = [], set()

    def keep_unreadable_folder(error: OSError) -> None:
        if (folder := Path(error.filename)).name != "lost+found":
            found.append(folder)

    for folder, subfolders, files in os.walk(
        root, onerror=keep_unreadable_folder, followlinks=True
    ):
        here = Path(folder)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if here.resolve() in seen:
            subfolders.clear()
        elif INFO_FILE in files or FEATURES_FILE in files or os.path.lexists(here / LEROBOT_INFO):
            found.append(here)
            subfolders.clear()
        else:
            visible = [here / name for name in files if not name.startswith(".")]
            found += [f for f in visible if f.suffix.lower() in HDF5_SUFFIXES or _is_hdf5(f)]
            if any(map(TFDS_SHARD.fullmatch, files)) or (
                "data" in subfolders and _is_lerobot(here)
            ):
                found.append(here)
        seen.add(here.resolve())
    return found


def _is_hdf5(file: Path) -> bool:
    return os.access(file, os.R_OK) and file.is_file() and bool(h5py.is_hdf5(file))


def _is_lerobot(folder: Path) -> bool:
    return os.path.lexists(folder / LEROBOT_INFO) or any(folder.glob(LEROBOT_DATA))


def open_source(path: Path, root: Path) -> Source:
    """Open a dataset with the reader for its format, or explain why it cannot be read."""
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises without permission
        if not os.access(path, os.R_OK | os.X_OK):
            raise Unreadable(f"{path} is a folder that you have no permission to read.")
        if not _is_lerobot(path):
            return RldsSource(path)
        from replay.formats.lerobot.reader import LeRobotSource  # pyarrow is slow to import

        return LeRobotSource(path)
    if _is_hdf5(path):
        return open_hdf5(path, root)
    if cause := explain_unopened(path):
        raise Unreadable(cause)
    if path.absolute().match(f"ep_*/{_RAW_STATES}"):
        raise Unreadable(f"{path.parent} {_RAW_ADVICE}")
    for folder in path.absolute().parents:
        if (folder / LEROBOT_INFO).is_file():
            raise Unreadable(f"{path} is one file of a LeRobot dataset. Pass its folder, {folder}.")
    if (path.parent / INFO_FILE).exists():
        raise Unreadable(f"{path} is one file of a TFDS dataset. Pass its folder, {path.parent}.")
    raise Unreadable(f"{path} is not an HDF5 file.")
