"""Correcting a copy of a LeRobot dataset: its data, its tables, its statistics and its videos."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from replay.conventions.sheet import Sheet
from replay.errors import ReplayError
from replay.fixing.statistics import Spool, statistics
from replay.readers import parquet
from replay.readers.lerobot import LeRobotSource, Place
from replay.toml_files import read_text

Statistics = dict[str, dict[str, list[Any]]]  # by column and key
_KEYS = ("min", "max", "mean", "std", "count", "q01", "q10", "q50", "q90", "q99")
_SAME_RATE = 0.01


@dataclass
class _Episode:
    """As it is in the copy."""

    rows: int
    lost_first: int
    lost_last: int
    lost_before: int  # in all earlier episodes
    statistics: Statistics = field(default_factory=dict)


class LeRobotCopy:
    def __init__(self, source: LeRobotSource, target: Path, rate_hz: float | None) -> None:
        """`target` is a plain copy so far."""
        self._source, self._target = source, target
        self._info = json.loads(read_text(source.path / "meta/info.json"))
        self._old_hz = float(self._info["fps"])
        self._rate_hz = rate_hz or self._old_hz
        self._episodes: dict[int, _Episode] = {}
        self._spools: dict[str, Spool] = defaultdict(Spool)
        self._changed: set[str] = set()
        self._lost = 0

    def _own(self, file: Path) -> Path:
        return self._target / file.relative_to(self._source.path)

    def write(self, sheets: Callable[[int], Sheet], restate: Callable[[Any], Any] | None) -> None:
        by_file: dict[Path, list[tuple[int, Place]]] = defaultdict(list)
        for index, place in enumerate(self._source.places):
            by_file[place.file].append((index, place))
        for file, places in by_file.items():
            self._rewrite(file, [(place, sheets(index)) for index, place in places])
        try:
            self._measure()
            self._write_statistics()
        finally:
            for spool in self._spools.values():
                spool.close()
        self._write_episode_tables()
        self._mend_videos()
        self._write_info(restate)

    def _rewrite(self, file: Path, episodes: list[tuple[Place, Sheet]]) -> None:
        with parquet.damage_of(file):
            table = pq.read_table(file)
            compression = pq.read_metadata(file).row_group(0).column(0).compression
        parts = [self._corrected(table, place, sheet) for place, sheet in episodes]
        if self._changed:
            codec = "NONE" if compression == "UNCOMPRESSED" else compression
            pq.write_table(pa.concat_tables(parts), self._own(file), compression=codec)

    def _corrected(self, table: pa.Table, place: Place, sheet: Sheet) -> pa.Table:
        assert place.episode is not None
        runs = place.runs or [(0, len(table))]
        table = pa.concat_tables(table.slice(start, end - start) for start, end in runs)
        if "frame_index" in table.column_names:
            table = table.take(np.argsort(_values(table, "frame_index")[:, 0], kind="stable"))
        for name, values in sheet.changed.items():
            table = self._with(table, name, values)
        first, lost = sheet.lost_first, sheet.lost_first + sheet.lost_last
        numbered = table.slice(0, len(table) - lost)  # rows keep their places and their times
        table = table.slice(first, len(table) - lost)
        for name in {"frame_index", "timestamp", "index"} & {*table.column_names}:
            old = _values(table, name)
            new = _values(numbered, name) - self._lost * (name == "index")
            if name == "timestamp" and self._runs_at(new) not in (None, self._rate_hz):
                new = new * self._old_hz / self._rate_hz
            table = table if np.array_equal(old, new) else self._with(table, name, new)
        self._episodes[place.episode] = _Episode(len(table), first, sheet.lost_last, self._lost)
        self._lost += lost
        if lost:
            self._changed |= {f.name for f in table.schema if parquet.holds_numbers(f.type)}
        return table

    def _runs_at(self, times_s: Any) -> float | None:
        """Which of the two rates some times have."""
        period_s = float(np.median(np.diff(times_s, axis=0))) if len(times_s) > 1 else 0.0
        rates = (self._rate_hz, self._old_hz)
        return next((hz for hz in rates if abs(hz * period_s - 1) < _SAME_RATE), None)

    def _with(self, table: pa.Table, name: str, values: Any) -> pa.Table:
        self._changed.add(name)
        old = table.schema.field(name)
        kind, leaf = getattr(old.type, "storage_type", old.type), parquet.leaf_type(old.type)
        if not pa.types.is_floating(leaf) and name not in ("frame_index", "index"):
            leaf = pa.float32()
        cells = pa.array(values.ravel()).cast(leaf, safe=False)
        if hasattr(kind, "value_field") or values.shape[1] > 1:
            cells = pa.FixedSizeListArray.from_arrays(cells, values.shape[1])
            if not pa.types.is_fixed_size_list(kind):
                cells = cells.cast(pa.list_(leaf))
        feature = self._info.get("features", {}).get(name, {})
        if values.shape[1] != _values(table.slice(0, 1), name).shape[1]:
            feature |= {"shape": [values.shape[1]], "names": None}
            table = table.replace_schema_metadata()  # which repeats the old width
        if leaf != parquet.leaf_type(old.type):
            feature["dtype"] = "float32"
            table = table.replace_schema_metadata()
        return table.set_column(
            table.schema.get_field_index(name), old.with_type(cells.type), cells
        )

    def _measure(self) -> None:
        """From the copy, an episode at a time."""
        copy = LeRobotSource(self._target)
        for place in copy.places if self._changed else ():
            rows = place.runs or [(0, self._episodes[place.episode or 0].rows)]
            stored = parquet.Columns(place.file, sorted(self._changed), rows)
            for name in {*stored} & {*parquet.open_parquet(place.file).schema_arrow.names}:
                values = stored[name].astype(float)
                self._spools[name].add(values)
                self._episodes[place.episode or 0].statistics[name] = statistics(values, _KEYS)

    def _write_statistics(self) -> None:
        if (file := self._target / "meta/stats.json").exists() and self._changed:
            stated = json.loads(read_text(file))
            for name in self._spools.keys() & stated.keys():
                stated[name] |= self._spools[name].statistics(stated[name])
            file.write_text(json.dumps(stated, indent=4), encoding="utf-8")

    def _lines(self, name: str) -> Iterator[tuple[dict[str, Any], _Episode]]:
        """Each row of a JSONL table, to be changed in place."""
        if (file := self._target / "meta" / name).exists() and self._changed:
            rows = [json.loads(line) for line in read_text(file).splitlines() if line.strip()]
            for row in (row for row in rows if row.get("episode_index") in self._episodes):
                yield row, self._episodes[row["episode_index"]]
            text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            file.write_text(text, encoding="utf-8")

    def _write_episode_tables(self) -> None:
        for row, episode in self._lines("episodes.jsonl"):
            row["length"] = episode.rows
        for row, episode in self._lines("episodes_stats.jsonl"):
            for name, own in episode.statistics.items():
                stated = row.get("stats", {}).get(name, {})
                stated |= {key: own[key] for key in stated.keys() & own.keys()}
        for file in self._target.glob("meta/episodes/*/*.parquet") if self._changed else ():
            with parquet.damage_of(file):
                table = pq.read_table(file)
                rows = table.to_pylist()
                for row in (row for row in rows if row.get("episode_index") in self._episodes):
                    self._mend_row(row, self._episodes[row["episode_index"]])
                fields = [
                    own.with_type(pa.list_(pa.float64()))
                    if _is_measured(own.name, self._changed)
                    else own
                    for own in table.schema
                ]
                pq.write_table(pa.Table.from_pylist(rows, pa.schema(fields)), file)

    def _mend_row(self, row: dict[str, Any], episode: _Episode) -> None:
        lost = episode.lost_first + episode.lost_last
        for key, value in row.items():
            parts = key.split("/")
            if key == "length":
                row[key] = episode.rows
            elif key in ("dataset_from_index", "dataset_to_index"):
                row[key] = value - episode.lost_before - lost * (key == "dataset_to_index")
            elif parts[0] == "stats":
                row[key] = episode.statistics.get("/".join(parts[1:-1]), {}).get(parts[-1], value)
            elif parts[0] == "videos" and parts[-1] in ("from_timestamp", "to_timestamp"):
                rows = episode.lost_first if parts[-1] == "from_timestamp" else -episode.lost_last
                row[key] = value * self._stretch("/".join(parts[1:-1])) + rows / self._rate_hz

    def _stretch(self, key: str) -> float:
        """By which the times of a video change with the rate."""
        if self._rate_hz == self._old_hz:
            return 1.0
        from imageio_ffmpeg import read_frames

        for file, _ in filter(None, (self._source.video(key, e) for e in self._episodes)):
            with closing(read_frames(str(file.absolute()), input_params=["-f", "mov"])) as frames:
                rate_hz = next(frames)["fps"]
            return 1.0 if abs(rate_hz / self._rate_hz - 1) < _SAME_RATE else rate_hz / self._rate_hz
        return 1.0

    def _mend_videos(self) -> None:
        """No frame is encoded anew. One that is left out stays in the file, and is not played."""
        is_shared = "{episode_index" not in (self._info.get("video_path") or "")
        for key in self._source.videos:
            stretch, done = self._stretch(key), set()
            for index, episode in self._episodes.items():
                skip_s = 0 if is_shared else episode.lost_first / self._rate_hz
                video = self._source.video(key, index)
                if video and video[0] not in done and (skip_s or stretch != 1):
                    done.add(video[0])
                    _retime(video[0], self._own(video[0]), stretch, skip_s)

    def _write_info(self, restate: Callable[[Any], Any] | None) -> None:
        info = self._info
        if self._rate_hz != self._old_hz:
            info["fps"] = int(self._rate_hz) if self._rate_hz.is_integer() else self._rate_hz
            for feature in info.get("features", {}).values():
                for own in (feature, feature.get("info") or {}, feature.get("video_info") or {}):
                    own |= dict.fromkeys({"fps", "video.fps"} & own.keys(), info["fps"])
        if self._lost and "total_frames" in info:
            info["total_frames"] -= self._lost
        if restate is not None:
            info["env_args"] = restate(info.get("env_args"))
        file = self._target / "meta/info.json"
        if info != json.loads(read_text(file)):
            file.write_text(json.dumps(info, indent=4, ensure_ascii=False), encoding="utf-8")


def _values(table: pa.Table, name: str) -> Any:
    return parquet.numbers(table[name].combine_chunks(), f"'{name}'")


def _is_measured(key: str, changed: set[str]) -> bool:
    parts = key.split("/")
    return parts[0] == "stats" and "/".join(parts[1:-1]) in changed and parts[-1] != "count"


def _retime(source: Path, target: Path, stretch: float, skip_s: float) -> None:
    from imageio_ffmpeg import get_ffmpeg_exe

    command = [get_ffmpeg_exe(), "-v", "error", "-y", "-f", "mov", "-itsscale", f"{stretch:.9f}"]
    command += ["-i", str(source.absolute()), "-c", "copy", "-output_ts_offset", f"{-skip_s:.6f}"]
    done = subprocess.run(
        [*command, "-f", "mp4", str(target.absolute())], capture_output=True, check=False
    )
    if done.returncode:
        raise ReplayError(f"Cannot copy {source}: {done.stderr.decode(errors='replace').strip()}")
