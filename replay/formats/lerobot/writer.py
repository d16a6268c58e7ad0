"""Correcting a copy of a LeRobot dataset: its data, its videos, and then what `meta/` says."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from replay.core.errors import ReplayError, Unreadable
from replay.core.toml_files import read_text
from replay.formats.base import RecordChanges, Restate
from replay.formats.done_flags import DONE_FLAGS, still_ending
from replay.formats.lerobot import parquet
from replay.formats.lerobot.metadata_writer import Cut, Meta, Span
from replay.formats.lerobot.reader import LeRobotSource, Place
from replay.formats.lerobot.statistics import Spool
from replay.formats.lerobot.tables import values_of, with_values
from replay.formats.lerobot.video_timing import frame_rate_hz, retime
from replay.formats.text import json_number

_SAME_RATE = 0.01


class LeRobotCopy:
    def __init__(self, source: LeRobotSource, target: Path, rate_hz: float | None) -> None:
        """`target` is a plain copy so far."""
        self._source, self._target = source, target
        self._info = json.loads(read_text(source.path / "meta/info.json"))
        self._old_hz = float(self._info["fps"])
        self._rate_hz = rate_hz or self._old_hz
        self._cuts: dict[int, Cut] = {}  # by episode
        self._places: dict[Path, list[Place]] = {}  # in the copy, by the original's file
        self._changed: set[str] = set()  # the columns whose statistics are stale
        self._forms: dict[str, set[tuple[str, int]]] = defaultdict(set)  # of the corrected ones
        self._lost = 0
        self.notes: list[str] = []

    def _own(self, file: Path) -> Path:
        return self._target / file.relative_to(self._source.path)

    def write(
        self, sheets: Sequence[Callable[[], RecordChanges | None]], restate: Restate | None
    ) -> None:
        """`sheets` are by episode, and give none for one that stays as it is."""
        by_file: dict[Path, list[tuple[Place, Callable[[], RecordChanges | None]]]] = defaultdict(
            list
        )
        for place, sheet in zip(self._source.places, sheets, strict=True):
            by_file[place.file].append((place, sheet))
        for file, episodes in by_file.items():
            episodes.sort(key=lambda episode: episode[0].runs or [])
            self._rewrite(file, [(place, sheet()) for place, sheet in episodes])
        spans = {key: self._mend_video(key) for key in self._source.videos}
        if self._changed or self._rate_hz != self._old_hz:
            with TemporaryDirectory(dir=self._target, prefix=".") as folder:
                meta = Meta(self._cuts, self._spools(Path(folder)), spans)
                self.notes += meta.write(self._target / "meta")
        self._write_info(restate)

    def _rewrite(self, file: Path, episodes: list[tuple[Place, RecordChanges | None]]) -> None:
        try:
            with parquet.damage_of(file):
                stored = parquet.open_parquet(file)
                table = stored.read()
        except Unreadable:
            if any(sheet for _, sheet in episodes):  # else it has been noted, and stays as it is
                raise
            return
        places = [own._replace(runs=own.runs or [(0, len(table))]) for own, _ in episodes]
        if places[0].episode is None or not len(table):
            return
        olds = [_rows_of(table, place) for place in places]
        news = [
            self._corrected(old, place.episode or 0, sheet)
            for old, (place, sheet) in zip(olds, episodes, strict=True)
        ]
        self._places[file] = places
        if all(new is old for new, old in zip(news, olds, strict=True)):
            return
        if not all(new.schema.equals(news[0].schema) for new in news):
            raise _unlike(file)
        codec = stored.metadata.row_group(0).column(0).compression.replace("UNCOMPRESSED", "NONE")
        with pq.ParquetWriter(self._own(file), news[0].schema, compression=codec) as writer:
            for new in news:  # a row group each, as LeRobot writes them
                writer.write_table(new)
        ends = np.cumsum([len(new) for new in news]).tolist()
        self._places[file] = [
            place._replace(runs=[(end - len(new), end)])
            for place, new, end in zip(places, news, ends, strict=True)
        ]

    def _corrected(self, table: pa.Table, episode: int, sheet: RecordChanges | None) -> pa.Table:
        """The very same table if nothing changes. Any episode follows the new rate and numbers."""
        first, last = (sheet.lost_first, sheet.lost_last) if sheet else (0, 0)
        numeric = {field.name for field in table.schema if parquet.holds_numbers(field.type)}
        if sheet is not None:
            for name in sheet.changed:
                table = self._with(table, name, sheet.as_stored(name))
        for name in numeric & {*DONE_FLAGS} if last else ():
            table = self._with(table, name, still_ending(values_of(table, name), len(table) - last))
        rows = len(table) - first - last
        numbered = table.slice(0, rows)  # an episode starts at the number and time that it did
        if first or last:
            table = table.slice(first, rows)
            self._changed |= numeric
        for name in numeric & {"frame_index", "timestamp", "index"}:
            new = values_of(numbered, name)
            if name == "index" and new.min() >= self._lost:  # else it counts within the episode
                new = new - self._lost
            if name == "timestamp" and rows > 1:
                with np.errstate(divide="ignore"):
                    new = new * self._stretch(1 / np.median(np.diff(new, axis=0)))
                new = new.astype(values_of(table, name).dtype)
            if not np.array_equal(values_of(table, name), new):
                table = self._with(table, name, new)
        self._cuts[episode] = Cut(rows, first, last, self._lost)
        self._lost += first + last
        return table

    def _stretch(self, measured_hz: float) -> float:
        """By which times at that rate change. They may already be at the true one."""
        old, new = (abs(measured_hz / rate_hz - 1) for rate_hz in (self._old_hz, self._rate_hz))
        return self._old_hz / self._rate_hz if old < min(new, _SAME_RATE) else 1.0

    def _with(self, table: pa.Table, name: str, values: Any) -> pa.Table:
        self._changed.add(name)
        new = with_values(table, name, values)
        old = values_of(table.slice(0, 1), name)
        if (values.dtype, values.shape[1]) == (old.dtype, old.shape[1]):
            return new
        self._forms[name].add((values.dtype.name, values.shape[1]))
        return new.replace_schema_metadata()  # which repeats the old type

    def _spools(self, folder: Path) -> dict[str, Spool]:
        """From the copy, since only its last episode tells which columns have changed."""
        spools = {name: Spool(folder / str(index)) for index, name in enumerate(self._changed)}
        for file, places in self._places.items():
            stored = parquet.open_parquet(self._own(file))
            table = stored.read([name for name in stored.schema_arrow.names if name in spools])
            for place in places if table.num_columns else ():
                rows = _rows_of(table, place)
                for name in rows.column_names:
                    with suppress(Unreadable):  # its episode has been noted
                        values = values_of(rows, name)
                        if self._forms[name] - {(values.dtype.name, values.shape[1])}:
                            raise _unlike(file)
                        spools[name].add(place.episode or 0, values.astype(float))
        return spools

    def _mend_video(self, key: str) -> dict[int, Span]:
        """Returns where each episode now is, in a file that episodes share."""
        if not self._lost and self._rate_hz == self._old_hz:
            return {}
        is_shared = "{episode_index" not in (self._info.get("video_path") or "")
        stretches: dict[Path, float] = {}
        spans, failures = {}, []
        for episode in (place.episode for place in self._source.places):
            if episode is None or not (video := self._source.video(key, episode)):
                continue
            (file, start_s), cut = video, self._cuts.get(episode)
            skip_s = cut.first / self._rate_hz if cut else 0.0
            if file not in stretches:
                stretches[file] = 1.0
                try:
                    stretches[file] = self._retime(file, 0.0 if is_shared else skip_s)
                except Unreadable as error:
                    failures.append(error)
            if is_shared and cut:
                start_s = start_s * stretches[file] + skip_s
                spans[episode] = Span(start_s, start_s + cut.rows / self._rate_hz)
        if failures:
            self.notes.append(
                f"{len(failures)} files of the video {key} are as they were, and out of step with "
                f"the copy's rows. {failures[0]}"
            )
        return spans

    def _retime(self, file: Path, skip_s: float) -> float:
        stretch = 1.0 if self._rate_hz == self._old_hz else self._stretch(frame_rate_hz(file))
        if skip_s or stretch != 1:
            retime(file, self._own(file), stretch, skip_s)
        return stretch

    def _write_info(self, restate: Restate | None) -> None:
        info = self._info
        features = info.get("features", {})
        for name, forms in self._forms.items():
            for dtype, width in forms if name in features else ():
                features[name]["dtype"] = dtype
                if np.prod(features[name].get("shape") or 0) != width:
                    features[name] |= {"shape": [width], "names": None}
        if self._rate_hz != self._old_hz:
            info["fps"] = json_number(self._rate_hz)
            for feature in features.values():
                for own in (feature, feature.get("info") or {}, feature.get("video_info") or {}):
                    own |= dict.fromkeys({"fps", "video.fps"} & own.keys(), info["fps"])
        if isinstance(info.get("total_frames"), int):
            info["total_frames"] -= self._lost
        if restate is not None:
            info["env_args"] = restate(info.get("env_args"))
        file = self._target / "meta/info.json"
        if info != json.loads(read_text(file)):
            file.write_text(json.dumps(info, indent=4, ensure_ascii=False), encoding="utf-8")


def _rows_of(table: pa.Table, place: Place) -> pa.Table:
    """In the order that the reader gives them."""
    table = pa.concat_tables(table.slice(start, end - start) for start, end in place.runs or ())
    if "frame_index" in table.column_names:
        table = table.take(np.argsort(values_of(table, "frame_index").ravel(), kind="stable"))
    return table


def _unlike(file: Path) -> ReplayError:
    return ReplayError(
        f"The corrections would give a column of {file} another type or width in some episodes "
        "than in others, and LeRobot has one for all. Correct all episodes, or remove the others."
    )
