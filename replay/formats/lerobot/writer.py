"""Correcting a copy of a LeRobot dataset: its data, its videos, and then its metadata."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from replay.core.arrays import Ints
from replay.core.errors import ReplayError, Unreadable
from replay.core.toml_files import read_text
from replay.formats.base import MetadataUpdate, RecordChanges
from replay.formats.done_flags import DONE_FLAGS, move_done_flag
from replay.formats.lerobot import parquet
from replay.formats.lerobot.episode_table import EpisodeLocation
from replay.formats.lerobot.metadata_writer import MetadataUpdater, RowCounts, VideoSpan
from replay.formats.lerobot.reader import LeRobotSource
from replay.formats.lerobot.statistics import Spool
from replay.formats.lerobot.tables import values_of, with_language_times, with_values
from replay.formats.lerobot.video_timing import frame_rate_hz, retime
from replay.formats.text import json_number

_RATE_TOLERANCE = 0.01  # relative
_Correct = Callable[[], RecordChanges | None]


class LeRobotCopy:
    """Applies corrections to `target`, which must already be a plain copy of the source."""

    def __init__(self, source: LeRobotSource, target: Path, rate_hz: float | None) -> None:
        self._source, self._target = source, target
        self._info = json.loads(read_text(source.path / "meta/info.json"))
        self._old_hz = float(self._info["fps"])
        self._rate_hz = rate_hz or self._old_hz
        self._row_counts: dict[int, RowCounts] = {}  # by episode
        # Where the episodes are in the copy, by the original's file.
        self._locations: dict[Path, list[EpisodeLocation]] = {}
        self._changed: set[str] = set()  # the columns whose statistics are stale
        # The new (dtype, width) of each column for which a correction changed them.
        self._new_types: dict[str, set[tuple[str, int]]] = defaultdict(set)
        self._dropped_rows = 0
        self._removed: set[str] = set()
        self.notes: list[str] = []

    def _in_copy(self, file: Path) -> Path:
        return self._target / file.relative_to(self._source.path)

    def write(self, corrections: Sequence[_Correct], restate: MetadataUpdate | None) -> None:
        """Correct the copy.

        `corrections` has a function for each episode, which returns its changes or None.
        """
        by_file: dict[Path, list[tuple[EpisodeLocation, _Correct]]] = defaultdict(list)
        for location, correct in zip(self._source.locations, corrections, strict=True):
            by_file[location.file].append((location, correct))
        for file, episodes in by_file.items():
            episodes.sort(key=lambda episode: episode[0].row_ranges or [])
            self._rewrite(file, [(location, correct()) for location, correct in episodes])
        spans = {
            key: self._update_video(key) for key in self._source.videos if key not in self._removed
        }
        if self._changed or self._rate_hz != self._old_hz:
            with TemporaryDirectory(dir=self._target, prefix=".") as folder:
                metadata = MetadataUpdater(
                    self._row_counts, self._spools(Path(folder)), spans, self._removed
                )
                self.notes += metadata.write(self._target / "meta")
        self._write_info(restate)

    def _rewrite(
        self, file: Path, episodes: list[tuple[EpisodeLocation, RecordChanges | None]]
    ) -> None:
        try:
            with parquet.errors_as_unreadable(file):
                stored = parquet.open_parquet(file)
                table = stored.read()
        except Unreadable:
            if any(changes for _, changes in episodes):  # otherwise it is already reported
                raise
            return
        locations = [
            location._replace(row_ranges=location.row_ranges or [(0, len(table))])
            for location, _ in episodes
        ]
        if locations[0].episode is None or not len(table):
            return
        old_tables = [_rows_of(table, location) for location in locations]
        new_tables = [
            self._corrected(old, location.episode or 0, changes)
            for old, (location, changes) in zip(old_tables, episodes, strict=True)
        ]
        self._locations[file] = locations
        if all(new is old for new, old in zip(new_tables, old_tables, strict=True)):
            return
        if not all(new.schema.equals(new_tables[0].schema) for new in new_tables):
            raise _mixed_types_error(file)
        codec = stored.metadata.row_group(0).column(0).compression.replace("UNCOMPRESSED", "NONE")
        with pq.ParquetWriter(
            self._in_copy(file), new_tables[0].schema, compression=codec
        ) as writer:
            for new in new_tables:  # one row group per episode, as LeRobot writes them
                writer.write_table(new)
        ends = np.cumsum([len(new) for new in new_tables]).tolist()
        self._locations[file] = [
            location._replace(row_ranges=[(end - len(new), end)])
            for location, new, end in zip(locations, new_tables, ends, strict=True)
        ]

    def _corrected(self, table: pa.Table, episode: int, changes: RecordChanges | None) -> pa.Table:
        """Return an episode's corrected rows, or the same table object if nothing changes.

        Even an episode without corrections gets the new rate and the new row indices.
        """
        first, last = (changes.dropped_first, changes.dropped_last) if changes else (0, 0)
        if changes is not None and changes.source_rows is not None:
            return self._of_another_motion(table, episode, changes, changes.source_rows)
        table = self._without(table, changes.removed) if changes else table
        numeric = {field.name for field in table.schema if parquet.holds_numbers(field.type)}
        if changes is not None:
            for name in changes.changed:
                table = self._with_column(table, name, changes.as_stored(name))
        if last:
            for name in numeric & {*DONE_FLAGS}:
                flags = move_done_flag(values_of(table, name), len(table) - last)
                table = self._with_column(table, name, flags)
        rows = len(table) - first - last
        leading_rows = table.slice(0, rows)  # the episode keeps its first index and timestamp
        if first or last:
            table = table.slice(first, rows)
            self._changed |= numeric
        for name in numeric & {"frame_index", "timestamp", "index"}:
            new = values_of(leading_rows, name)
            if name == "index" and new.min() >= self._dropped_rows:  # else it is per episode
                new = new - self._dropped_rows
            if name == "timestamp" and rows > 1:
                with np.errstate(divide="ignore"):
                    scale = self._time_scale(1 / np.median(np.diff(new, axis=0)))
                skipped_s = float(values_of(table, name)[0, 0] - new[0, 0])
                table = with_language_times(table, scale, skipped_s)
                new = (new * scale).astype(values_of(table, name).dtype)
            if not np.array_equal(values_of(table, name), new):
                table = self._with_column(table, name, new)
        self._row_counts[episode] = RowCounts(rows, first, last, self._dropped_rows)
        self._dropped_rows += first + last
        return table

    def _without(self, table: pa.Table, names: Collection[str]) -> pa.Table:
        self._removed.update(names)
        present = [name for name in table.column_names if name in names]
        return table.drop_columns(present).replace_schema_metadata() if present else table

    def _of_another_motion(
        self, table: pa.Table, episode: int, changes: RecordChanges, source_rows: Ints
    ) -> pa.Table:
        """Return new rows, without the videos, which show the old ones."""
        old = self._without(table, [*changes.removed, *self._source.videos])
        table, counter = old.take(source_rows), np.arange(len(source_rows))[:, None]
        numeric = {field.name for field in table.schema if parquet.holds_numbers(field.type)}
        self._changed |= numeric
        for name in changes.changed:
            if name not in numeric:
                raise ReplayError(
                    f"'{name}' is stored outside the tables, and cannot be rewritten."
                )
            table = self._with_column(table, name, changes.as_stored(name))
        for name in numeric & {"frame_index", "timestamp", "index"}:
            first = values_of(old, name)[:1]
            new = first + (counter / self._rate_hz if name == "timestamp" else counter)
            new -= (
                self._dropped_rows if name == "index" and first.min() >= self._dropped_rows else 0
            )
            table = self._with_column(table, name, new.astype(first.dtype))
        self._row_counts[episode] = RowCounts(
            len(table), 0, changes.dropped_last, self._dropped_rows
        )
        self._dropped_rows += changes.dropped_last
        return table

    def _time_scale(self, measured_hz: float) -> float:
        """Return the factor for timestamps that run at `measured_hz`.

        It is 1 unless they run at the old rate, since they may already be at the true one.
        """
        off_old_rate, off_new_rate = (
            abs(measured_hz / rate_hz - 1) for rate_hz in (self._old_hz, self._rate_hz)
        )
        is_at_old_rate = off_old_rate < min(off_new_rate, _RATE_TOLERANCE)
        return self._old_hz / self._rate_hz if is_at_old_rate else 1.0

    def _with_column(self, table: pa.Table, name: str, values: Any) -> pa.Table:
        """Return the table with new values in a column, and record that the column changed."""
        self._changed.add(name)
        new = with_values(table, name, values)
        old = values_of(table.slice(0, 1), name)
        if (values.dtype, values.shape[1]) == (old.dtype, old.shape[1]):
            return new
        self._new_types[name].add((values.dtype.name, values.shape[1]))
        return new.replace_schema_metadata()  # the metadata would still state the old type

    def _spools(self, folder: Path) -> dict[str, Spool]:
        """Read the changed columns back from the copy, for their statistics.

        This takes a second pass, because which columns change is only known after the last episode.
        """
        spools = {name: Spool(folder / str(index)) for index, name in enumerate(self._changed)}
        for file, locations in self._locations.items():
            stored = parquet.open_parquet(self._in_copy(file))
            table = stored.read([name for name in stored.schema_arrow.names if name in spools])
            if not table.num_columns:
                continue
            for location in locations:
                rows = _rows_of(table, location)
                for name in rows.column_names:
                    with suppress(Unreadable):  # the episode is already reported
                        values = values_of(rows, name)
                        if self._new_types[name] - {(values.dtype.name, values.shape[1])}:
                            raise _mixed_types_error(file)
                        spools[name].add(location.episode or 0, values.astype(float))
        return spools

    def _update_video(self, key: str) -> dict[int, VideoSpan]:
        """Retime a video's files, and return the new span of each episode that shares a file."""
        if not self._dropped_rows and self._rate_hz == self._old_hz:
            return {}
        is_shared = "{episode_index" not in (self._info.get("video_path") or "")
        time_scales: dict[Path, float] = {}
        spans, failures = {}, []
        for episode in (location.episode for location in self._source.locations):
            if episode is None or not (video := self._source.video(key, episode)):
                continue
            (file, start_s), counts = video, self._row_counts.get(episode)
            skip_s = counts.dropped_first / self._rate_hz if counts else 0.0
            if file not in time_scales:
                time_scales[file] = 1.0
                try:
                    time_scales[file] = self._retime(file, 0.0 if is_shared else skip_s)
                except Unreadable as error:
                    failures.append(error)
            if is_shared and counts:
                start_s = start_s * time_scales[file] + skip_s
                spans[episode] = VideoSpan(start_s, start_s + counts.rows / self._rate_hz)
        if failures:
            self.notes.append(
                f"{len(failures)} files of the video {key} are as they were, and out of sync with "
                f"the copy's rows. {failures[0]}"
            )
        return spans

    def _retime(self, file: Path, skip_s: float) -> float:
        time_scale = 1.0 if self._rate_hz == self._old_hz else self._time_scale(frame_rate_hz(file))
        if skip_s or time_scale != 1:
            retime(file, self._in_copy(file), time_scale, skip_s, self._rate_hz)
        return time_scale

    def _write_info(self, restate: MetadataUpdate | None) -> None:
        info = self._info
        features = info.get("features", {})
        for name in self._removed:
            features.pop(name, None)
        if self._removed.issuperset(self._source.videos) and info.get("total_videos"):
            info["total_videos"] = 0
        for name, new_types in self._new_types.items():
            if name not in features:
                continue
            for dtype, width in new_types:
                features[name]["dtype"] = dtype
                if np.prod(features[name].get("shape") or 0) != width:
                    features[name] |= {"shape": [width], "names": None}
        if self._rate_hz != self._old_hz:
            info["fps"] = json_number(self._rate_hz)
            for feature in features.values():
                sections = (feature, feature.get("info") or {}, feature.get("video_info") or {})
                for section in sections:
                    section |= dict.fromkeys({"fps", "video.fps"} & section.keys(), info["fps"])
        if isinstance(info.get("total_frames"), int):
            info["total_frames"] -= self._dropped_rows
        if restate is not None:
            info["env_args"] = restate(info.get("env_args"))
        file = self._target / "meta/info.json"
        if info != json.loads(read_text(file)):
            file.write_text(json.dumps(info, indent=4, ensure_ascii=False), encoding="utf-8")


def _rows_of(table: pa.Table, location: EpisodeLocation) -> pa.Table:
    """Return an episode's rows in the order in which the reader returns them."""
    table = pa.concat_tables(
        table.slice(start, end - start) for start, end in location.row_ranges or ()
    )
    if "frame_index" in table.column_names:
        table = table.take(np.argsort(values_of(table, "frame_index").ravel(), kind="stable"))
    return table


def _mixed_types_error(file: Path) -> ReplayError:
    return ReplayError(
        f"The corrections would give a column of {file} another type or width in some episodes "
        "than in others, and LeRobot has one for all. Correct all episodes, or remove the others."
    )
