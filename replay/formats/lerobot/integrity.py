"""A LeRobot episode's indices, timestamps and videos, against its rows.

What LeRobot's own loader would silently read wrongly is a finding, and the rest a warning. In v3.0
that loader takes rows by `index` and by the table's `dataset_from_index`, and in v2 by the table's
lengths. It takes frames by `timestamp`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from replay.core.arrays import Floats
from replay.core.errors import Unreadable
from replay.core.files import is_lfs_pointer
from replay.core.findings import Finding, FindingKind, ValueWarning, WarningKind
from replay.formats.lerobot.mp4 import frame_times_s

Row = Mapping[str, Any]
_LOADER_TOLERANCE_S = 1e-4
_SAME_LENGTH_ROWS = 1.5


def fault(reason: str, step: int | None = None) -> Finding:
    return Finding(FindingKind.WRONG_METADATA, step, f"LeRobot would load it wrongly: {reason}.")


def warning(details: str) -> ValueWarning:
    return ValueWarning(WarningKind.METADATA, details)


class ListedVideo(NamedTuple):
    key: str
    file: Path | None  # None if it is absent
    start_s: float
    end_s: float | None  # None for the file's end, and NaN if it is not known
    earlier: tuple[int, float, float] | None  # the episode before it in the file, and its span


@dataclass(frozen=True)
class ListedEpisode:
    """What a dataset states of one episode, beside what its data file holds."""

    episode: int
    rows: int
    columns: Mapping[str, NDArray[Any]]  # in the order in which they are stored
    listed: Row | None  # its row of the episode table
    is_v3: bool
    first_row: int | None  # among all rows of the dataset, if none before it is absent
    fps: float
    videos: list[ListedVideo]

    def _column(self, name: str) -> Floats | None:
        values = self.columns.get(name)
        is_usable = values is not None and values.shape == (self.rows, 1) and values.dtype != object
        return values[:, 0].astype(float) if values is not None and is_usable else None

    def check(self) -> Iterator[Finding | ValueWarning]:
        yield from self._table()
        yield from self._indices()
        yield from (results := list(self._timestamps()))
        if not any(isinstance(result, Finding) for result in results):
            for video in self.videos:
                yield from self._video(video)

    def _table(self) -> Iterator[Finding | ValueWarning]:
        listed, index = self.listed or {}, self._column("index")
        start, end = (listed.get(f"dataset_{name}_index") for name in ("from", "to"))
        has_span = self.is_v3 and start is not None and end is not None
        if (length := listed.get("length")) not in (None, self.rows):
            reason = f"the episode table lists {length} rows, and there are {self.rows}"
            yield warning(reason) if has_span else fault(reason)
        if self.is_v3 and start is not None and end is not None:
            first = (
                self.first_row
                if self.first_row is not None
                else start
                if index is None
                else index[0]
            )
            if (start, end) != (first, first + self.rows):
                yield fault(
                    f"the episode table puts it in rows {start} to {end}, and it is in rows "
                    f"{first:.0f} to {first + self.rows:.0f}"
                )

    def _indices(self) -> Iterator[Finding | ValueWarning]:
        frames, index, owners = map(self._column, ("frame_index", "index", "episode_index"))
        if owners is not None and (owners != self.episode).any():
            yield fault(
                f"its file's episode_index is not {self.episode}", _first(owners != self.episode)
            )
        if frames is not None and (is_back := np.diff(frames) < 0).any():
            yield fault("its rows are not stored in the order of frame_index", _first(is_back) + 1)
        elif frames is not None and (frames != np.arange(self.rows)).any():
            yield warning("frame_index does not count from 0 in steps of 1, so rows may be lost")
        if index is not None:
            first = index[0] if self.first_row is None else self.first_row
            if (is_off := index != first + np.arange(self.rows)).any():
                reason = "the column 'index' does not count the dataset's rows"
                yield fault(reason, _first(is_off)) if self.is_v3 else warning(reason)

    @property
    def _times_s(self) -> Floats:
        times_s = self._column("timestamp")
        return np.arange(self.rows) / self.fps if times_s is None else times_s

    def _timestamps(self) -> Iterator[Finding | ValueWarning]:
        times_s = self._times_s
        if (is_stuck := ~(np.diff(times_s) > 0)).any():
            reason = "its timestamps do not increase"
            is_wrong = self.videos and (is_stuck.mean() > 0.5 or any(v.file for v in self.videos))
            yield fault(reason, _first(is_stuck) + 1) if is_wrong else warning(reason)
        elif np.abs(times_s - np.arange(self.rows) / self.fps).max() > _tolerance_s(times_s):
            yield warning(f"the timestamps are not those of {self.fps:.4g} rows a second, from 0")

    def _video(self, video: ListedVideo) -> Iterator[Finding | ValueWarning]:
        row_s, times_s = 1 / self.fps, self._times_s
        needed_s, name = times_s[-1] - times_s[0] + row_s, f"the video {video.key}"
        blame = fault if video.file else warning
        if video.earlier and video.start_s < video.earlier[2] - row_s / 2:
            if video.start_s + needed_s > video.earlier[1] + row_s / 2:
                yield blame(f"its part of {name} overlaps that of episode {video.earlier[0]}")
            else:
                yield warning(f"in {name}, an episode comes before the one that is listed earlier")
        stated_s = None if video.end_s is None else video.end_s - video.start_s
        if stated_s is not None and stated_s < needed_s - _SAME_LENGTH_ROWS * row_s:
            yield blame(f"its part of {name} lasts {stated_s:.4g} s, and its rows {needed_s:.4g} s")
        elif video.file is not None:
            yield from self._frames(video, video.file, needed_s)

    def _frames(
        self, video: ListedVideo, file: Path, needed_s: float
    ) -> Iterator[Finding | ValueWarning]:
        name, row_s = f"the video {video.key}", 1 / self.fps
        if is_lfs_pointer(file):
            yield warning(f"{name} is a Git LFS pointer; git lfs pull fetches it")
            return
        try:
            frames_s = frame_times_s(file)
        except (Unreadable, OSError) as error:
            yield fault(str(error).rstrip("."))
            return
        if frames_s is None:
            return
        frame_s = np.ptp(frames_s) / (len(frames_s) - 1) if len(frames_s) > 1 else row_s
        length_s = frames_s[-1] + frame_s if len(frames_s) else 0.0
        if length_s < video.start_s + needed_s - row_s / 2 - max(frame_s - row_s, 0):
            end_s = video.start_s + needed_s
            yield fault(f"{name} lasts {length_s:.4g} s, and its rows end at {end_s:.4g} s")
            return
        own_s = (length_s if video.end_s is None else video.end_s) - video.start_s
        if own_s > needed_s + _SAME_LENGTH_ROWS * row_s:
            yield warning(f"{name} is longer than the episode, so the two may be out of step")
        wanted_s = video.start_s + self._times_s
        nearest = np.searchsorted((frames_s[1:] + frames_s[:-1]) / 2, wanted_s)
        if np.abs(frames_s[nearest] - wanted_s).max() > _tolerance_s(self._times_s):
            yield warning(f"{name} has no frame at some timestamps, which LeRobot's loader refuses")


def _tolerance_s(times_s: Floats) -> float:
    return _LOADER_TOLERANCE_S + float(np.spacing(np.float32(min(abs(times_s[-1]), 1e9))))


def _first(flags: NDArray[np.bool_]) -> int:
    return int(flags.argmax())
