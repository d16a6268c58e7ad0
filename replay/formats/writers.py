"""Which formats can be rewritten, which settings each can store, and the choice of writer."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from replay.core.errors import ReplayError
from replay.formats.base import MetadataUpdate, RecordChanges, Source
from replay.formats.discover import DamagedSource
from replay.formats.hdf5.reader import Hdf5Episode, Hdf5Source
from replay.formats.hdf5.writer import write_hdf5
from replay.formats.lerobot.reader import LeRobotSource
from replay.formats.lerobot.writer import LeRobotCopy


def is_rewritable(source: Source) -> bool:
    return isinstance(source, Hdf5Episode | Hdf5Source | LeRobotSource | DamagedSource)


def check_rewritable(source: Source) -> None:
    if not is_rewritable(source):
        raise ReplayError(
            f"{source.path} is {source.format}, which cannot be rewritten here. Make the "
            "convention's corrections in its builder and build it again, or in your input "
            "pipeline: replay.read_episodes(path, config=...) yields the corrected actions."
        )


def can_hold_controller(source: Source) -> bool:
    return not isinstance(source, Hdf5Episode)


def can_hold_rate(source: Source) -> bool:
    """Return whether the format stores a rate outside the controller's settings."""
    return isinstance(source, LeRobotSource)


def can_hold_new_images(source: Source) -> bool:
    """Return whether frames are stored as arrays, which a copy can replace."""
    return not isinstance(source, LeRobotSource)


def can_lose_episodes(source: Source) -> bool:
    """Return whether episodes can be left out. LeRobot's would all have to be renumbered."""
    return not isinstance(source, LeRobotSource)


def video_files(source: Source) -> set[Path]:
    if not isinstance(source, LeRobotSource):
        return set()
    episodes = [location.episode or 0 for location in source.locations]
    videos = (source.video(key, episode) for key in source.videos for episode in episodes)
    return {video[0] for video in videos if video}


def write_copy(
    source: Source,
    target: Path,
    corrections: Sequence[Callable[[], RecordChanges | None]],
    restate: MetadataUpdate | None,
    rate_hz: float | None,
    left_out: Collection[str] = (),
) -> list[str]:
    """Write a corrected copy of `source`, and return notes for the user.

    `corrections` has a function for each episode, which returns its changes or None. `left_out`
    has the ids of episodes that an HDF5 file is to lose.
    """
    if isinstance(source, LeRobotSource):
        copy = LeRobotCopy(source, target, rate_hz)
        copy.write(corrections, restate)
        return copy.notes
    groups = {_group_path(source, index): correct for index, correct in enumerate(corrections)}
    write_hdf5(source.path, target, groups, restate, left_out)
    return []


def _group_path(source: Source, index: int) -> str:
    return "/" if isinstance(source, Hdf5Episode) else f"/data/{source.label(index).id}"
