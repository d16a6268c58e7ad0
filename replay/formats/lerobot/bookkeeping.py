"""Holding each episode of a LeRobot dataset against the tables in `meta/`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from replay.core.errors import Unreadable
from replay.core.findings import Finding, ValueWarning
from replay.formats.lerobot.episode_table import EpisodeLocation, number_or_none, task_count
from replay.formats.lerobot.integrity import ListedEpisode, ListedVideo, fault, warning
from replay.formats.lerobot.stated_statistics import check_statistics

Columns = Mapping[str, Any]


@dataclass(frozen=True)
class Bookkeeping:
    """What a dataset states of itself, and where its episodes and videos were found."""

    meta: Path
    info: Mapping[str, Any]
    table: Mapping[int, Mapping[str, Any]]
    locations: Sequence[EpisodeLocation]
    warnings: Sequence[str]  # that the reader has of the whole dataset
    video_keys: Sequence[str]
    video: Callable[[str, int], tuple[Path, float] | None]
    listed_file: Callable[[int], Path]

    def check(
        self, episode: int, file: Path, rows: int, stored: Columns, ordered: Columns
    ) -> Iterator[Finding | ValueWarning]:
        """Check an episode whose columns are given as they are stored, and by `frame_index`."""
        listed, is_v3 = self.table.get(episode), "{episode_index" not in self.info["data_path"]
        yield from map(warning, self._warnings)
        if listed is None and self.table:
            yield warning("the episode table lacks some episodes")
        elif is_v3 and self._listed[episode : episode + 1] not in ([], [episode]):
            yield fault(f"row {episode} of the episode table is episode {self._listed[episode]}'s")
        names_file = is_v3 and listed and listed.get("data/file_index") is not None
        if names_file and self.listed_file(episode) != file:
            yield warning("the episode table names another data file than holds the episode")
        videos = [self._video_span(key, episode) for key in self.video_keys]
        first_row, fps = self._first_rows.get(episode), self.info["fps"]
        try:
            own = ListedEpisode(episode, rows, stored, listed, is_v3, first_row, fps, videos)
            yield from own.check()
            yield from self._unlisted_tasks(stored.get("task_index"))
            place = listed["place"] if listed else None
            yield from check_statistics(self.meta, episode, place, ordered)
        except Unreadable as error:
            yield warning(str(error).rstrip("."))

    def _unlisted_tasks(self, indices: Any) -> Iterator[ValueWarning]:
        if indices is None or indices.dtype.kind not in "iu" or self._task_count is None:
            return
        if ((indices < 0) | (indices >= self._task_count)).any():
            yield warning("task_index names a task that is not listed")

    @cached_property
    def _task_count(self) -> int | None:
        return task_count(self.meta)

    @cached_property
    def _listed(self) -> list[int]:
        return list(self.table)

    @cached_property
    def _warnings(self) -> Sequence[str]:
        lengths = [row.get("length") or 0 for row in self.table.values()]
        totals = [number_or_none(self.info.get(f"total_{key}")) for key in ("episodes", "frames")]
        is_whole = lengths and all(lengths) and len(lengths) >= (totals[0] or 0)
        if is_whole and None not in totals and totals != [len(lengths), sum(lengths)]:
            return [*self.warnings, "the totals in info.json are not those of the episode table"]
        return self.warnings

    @cached_property
    def _first_rows(self) -> dict[int, int]:
        """Return each episode's first row among all files, up to the first that may be absent."""
        by_file: dict[Path, dict[int, list[tuple[int, int]]]] = {}
        for episode, file, ranges in self.locations:
            known = {episode: ranges} if episode is not None and ranges else {}
            by_file.setdefault(file, {}).update(known)
        firsts: dict[int, int] = {}
        rows_before = 0
        for _, episodes in sorted(by_file.items()):
            expected = range(len(firsts), len(firsts) + max(len(episodes), 1))
            if sorted(episodes) != list(expected):
                break
            firsts |= {episode: rows_before + own[0][0] for episode, own in episodes.items()}
            rows_before += max(own[-1][1] for own in episodes.values())
        return firsts

    def _video_span(self, key: str, episode: int) -> ListedVideo:
        def span(of: int) -> list[Any]:
            names = "chunk_index", "file_index", "from_timestamp", "to_timestamp"
            return [self.table.get(of, {}).get(f"videos/{key}/{name}") for name in names]

        own, before, video = span(episode), span(episode - 1), self.video(key, episode)
        is_beside = own[:2] == before[:2] and None not in (*own[2:], *before[2:])
        earlier = (episode - 1, before[2], before[3]) if is_beside else None
        file, start_s = video or (None, own[2] or 0.0)
        is_shared = "{episode_index" not in (self.info["video_path"] or "")
        end_s = np.nan if is_shared and own[3] is None else own[3]
        return ListedVideo(key, file, start_s, end_s, earlier)
