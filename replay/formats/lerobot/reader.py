"""The reader for LeRobot datasets, v2.0 to v3.0.

Episodes are found in the data files. The totals in the metadata are not trusted.
"""

import glob
import os
import re
from collections import ChainMap
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, PositiveFloat

from replay.core.arrays import Floats, Image
from replay.core.errors import Unreadable
from replay.core.limits import Limit
from replay.core.toml_files import validate
from replay.formats.base import Label, Record
from replay.formats.hub import HubFiles
from replay.formats.images import decode_frame, read_video_frame
from replay.formats.lerobot import parquet
from replay.formats.lerobot.bookkeeping import Bookkeeping
from replay.formats.lerobot.episode_table import EpisodeLocation, number_or_none, read_episode_table
from replay.formats.lerobot.extras import extra_files, read_extras
from replay.formats.paths import natural_key, stays_inside
from replay.formats.text import read_json

_PLACEHOLDER = re.compile(r"\{(\w+)(?::0?(\d{1,2})?d)?\}")
_INDEX_COLUMNS = {"timestamp", "frame_index", "episode_index", "index", "task_index"}
_ANY_DATA = "data/*/*.parquet"


class _Info(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    fps: PositiveFloat
    data_path: str
    video_path: str | None = None
    chunks_size: int = 1000
    robot_type: str | None = None
    features: dict[str, dict[str, Any]] = {}


def _episodes_in(file: Path) -> list[EpisodeLocation]:
    """Return the episodes of a file that may hold several."""
    try:
        ranges = parquet.episode_row_ranges(file)
    except Unreadable:
        return [EpisodeLocation(None, file, None)]
    return [EpisodeLocation(episode, file, row_ranges) for episode, row_ranges in ranges.items()]


class LeRobotSource:
    has_shared_reading = True

    def __init__(self, path: Path, hub: HubFiles | None = None) -> None:
        """With `hub`, only `meta/` has to be there, and the other files are those that it lists."""
        self.path = self.home = path
        self._hub = hub
        info_file, modality_file = path / "meta/info.json", path / "meta/modality.json"
        info = self._info = validate(_Info, read_json(info_file), info_file, Unreadable)
        self.videos = [k for k, v in info.features.items() if v.get("dtype") == "video"]
        video_paths = [(info.video_path or "").replace("{video_key}", key) for key in self.videos]
        for template in (info.data_path, info.video_path or "", *video_paths):
            if not stays_inside(template):
                raise Unreadable(f"{info_file}: the path '{template}' leaves the dataset.")
            Limit.TEMPLATE_FIELDS.check(len(_PLACEHOLDER.findall(template)), info_file)
        self._stated_total = max(int(number_or_none(getattr(info, "total_episodes", 0)) or 0), 0)
        self.format = f"LeRobot {getattr(info, 'codebase_version', '')}".strip()
        self._modality_file = modality_file
        self._modality = read_json(modality_file) if os.path.lexists(modality_file) else None
        self.notes: list[str] = []
        self._warnings: list[str] = []  # about the whole dataset, for each episode's result
        self._episode_table = self._read_episode_table()
        self.locations = self._find_episodes()
        self._first_rows = [0]  # of each episode, up to the first one without a listed length
        while (
            length := self._episode_table.get(len(self._first_rows) - 1, {}).get("length")
        ) is not None:
            self._first_rows.append(self._first_rows[-1] + length)
        self._note_missing()
        if hub and (count := sum(f.suffix == ".mp4" and not f.exists() for f in hub.under(path))):
            self.notes.append(
                f"The lengths of the videos that are not downloaded ({count}) were not checked. "
                f"To get them: {hub.download_command}"
            )
        self._bookkeeping = Bookkeeping(
            path / "meta",
            info.model_dump(),
            self._episode_table,
            self.locations,
            self._warnings,
            self.videos,
            self._video_at_hand,
            self._listed_file,
        )

    def _find_episodes(self) -> list[EpisodeLocation]:
        template = Path(self._info.data_path).as_posix()
        parts = _PLACEHOLDER.split(template)
        literals, keys = parts[::3], parts[1::3]
        pattern = re.sub(r"\*+", "*", "*".join(map(glob.escape, literals)))
        regex = "".join(
            re.escape(text) + (r"(\d{1,18})" if key else "")
            for text, key in zip(literals, [*keys, ""], strict=True)
        )
        names = glob.glob(pattern, root_dir=self.path)  # noqa: PTH207 - Path.glob is stricter
        if self._hub:
            names = [file.relative_to(self.path).as_posix() for file in self._hub.under(self.path)]
        locations = []
        for name in sorted(names, key=natural_key):
            if not (match := re.fullmatch(regex, Path(name).as_posix())):
                continue
            file = self.path / name
            if "episode_index" in keys:
                locations.append(
                    EpisodeLocation(int(match[keys.index("episode_index") + 1]), file, None)
                )
            else:
                locations += self._episodes_in(file)
        if self._hub and not locations:
            self._hub.fetch_all([f for f in self._hub.under(self.path) if f.match(_ANY_DATA)])
        if not locations and (
            files := sorted(self.path.glob(_ANY_DATA), key=lambda f: natural_key(str(f)))
        ):
            locations = [location for file in files for location in _episodes_in(file)]
            self.notes.append(
                f"{self.path}/meta/info.json contradicts the files: it puts the data in "
                f"{template}, and they are in {files[0].relative_to(self.path).as_posix()}. They "
                "were read from there, but LeRobot's own loader will not find them."
            )
            self._warnings.append("info.json puts the data files elsewhere than they are")
        if not locations:
            raise Unreadable(f"{self.path} has no data: no episode is in a file like {template}.")
        return sorted(locations, key=lambda location: (location.episode is None, location.episode))

    def _episodes_in(self, file: Path) -> list[EpisodeLocation]:
        """Return a shared file's episodes. On the Hub the table says which, so it is not opened."""
        if self._hub and self._listed_episodes.get(file):
            return [EpisodeLocation(episode, file, None) for episode in self._listed_episodes[file]]
        if self._hub:
            self._hub.fetch(file)
        return _episodes_in(file)

    @cached_property
    def _listed_episodes(self) -> dict[Path, list[int]]:
        by_file: dict[Path, list[int]] = {}
        for episode, row in self._episode_table.items():
            if row.get("data/file_index") is not None:
                by_file.setdefault(self._listed_file(episode), []).append(episode)
        # A table that names a file which is not there may be wrong about the others too.
        return by_file if self._hub and all(map(self._hub.has, by_file)) else {}

    def files_of(self, index: int) -> list[Path]:
        """Return the files that reading an episode needs, which its videos are not."""
        episode, file, _ = self.locations[index]
        return [file, *extra_files(self.path, episode or 0)]

    def _read_episode_table(self) -> dict[int, dict[str, Any]]:
        """Return the table's rows by episode. If it is damaged, add a note and go on without it."""
        try:
            return read_episode_table(self.path / "meta")
        except Unreadable as error:
            self.notes.append(f"The episode table of {self.path} is damaged, and not used: {error}")
            self._warnings.append("the episode table is damaged")
            return {}

    def _note_missing(self) -> None:
        """Add notes on missing episodes and videos.

        The missing episodes are never listed in full, because the stated total may be huge.
        """
        present = [location.episode for location in self.locations if location.episode is not None]
        found, listed = set(present), self._episode_table or range(self._stated_total)
        if count := len(listed) - sum(episode in listed for episode in found):
            in_order = sorted(listed) if self._episode_table else listed
            first = list(islice((episode for episode in in_order if episode not in found), 5))
            more = ", ..." if count > 5 else ""
            self.notes.append(
                f"{count} of the {len(listed)} episodes that {self.path} lists are absent: "
                f"{', '.join(map(str, first))}{more} (missing from "
                f"{self._data_file(first[0])})"
            )
        by_count: dict[int, list[str]] = {}
        for key in self.videos:
            if missing := sum(self.video(key, episode) is None for episode in present):
                by_count.setdefault(missing, []).append(key)
        for missing, keys in by_count.items():
            subject = f"videos {', '.join(keys)} are" if keys[1:] else f"video {keys[0]} is"
            self.notes.append(
                f"The {subject} absent for {missing} of the {len(present)} episodes in {self.path}."
            )

    def _data_file(self, episode: int) -> str:
        """Return the path of an episode's data file, as far as the metadata tells it."""
        template, row = self._info.data_path, self._episode_table.get(episode, {})
        if "{episode_index" in template or row.get("data/file_index") is not None:
            return self._fill_template(template, "", episode)
        return _PLACEHOLDER.sub("*", template)

    def _fill_template(self, template: str, key: str, episode: int) -> str:
        """Fill in a path template for an episode, and for the video `key` if it has one."""
        row, is_shared = self._episode_table.get(episode, {}), "{episode_index" not in template
        chunk = 0 if is_shared else episode // max(self._info.chunks_size, 1)

        def fill(match: re.Match[str]) -> str:
            if match[1] == "video_key":
                return key
            level = "chunk" if "chunk" in match[1] else "file" if "file" in match[1] else None
            owner = f"videos/{key}" if key else "data"
            number = row.get(f"{owner}/{level}_index", chunk if level == "chunk" else 0)
            return str(number if level else episode).zfill(int(match[2] or 0))

        return _PLACEHOLDER.sub(fill, template)

    def video(self, key: str, episode: int) -> tuple[Path, float] | None:
        """Return an episode's video file and its start time in it, or None if it is missing."""
        template = self._info.video_path or ""
        start_s = self._episode_table.get(episode, {}).get(f"videos/{key}/from_timestamp")
        if "{episode_index" not in template and start_s is None:
            if not 0 <= episode < len(self._first_rows):
                return None
            start_s = self._first_rows[episode] / self._info.fps
        relative = self._fill_template(template, key, episode)
        file = self.path / relative
        is_there = self._hub.has if self._hub else os.path.isfile  # which never raises
        return (file, start_s or 0.0) if stays_inside(relative) and is_there(file) else None

    def _video_at_hand(self, key: str, episode: int) -> tuple[Path, float] | None:
        video = self.video(key, episode)
        return video if video and video[0].exists() else None

    def __len__(self) -> int:
        return len(self.locations)

    def mask_names(self) -> list[str]:
        return []

    def label(self, index: int) -> Label:
        location = self.locations[index]
        if location.episode is None:
            return Label(location.file.relative_to(self.path).as_posix())
        return Label(f"episode_{location.episode}")

    def read(self, index: int) -> Record:
        episode, file, row_ranges = self.locations[index]
        if episode is None:
            parquet.episode_row_ranges(file)  # this raises the error that made the file unreadable
        elif not row_ranges and "{episode_index" not in self._info.data_path:
            row_ranges = parquet.episode_row_ranges(file).get(episode)
            if not row_ranges:
                raise Unreadable(f"The episode table puts episode {episode} in {file}, wrongly.")
        schema, rows_in_file = parquet.schema_and_rows(file)
        row_ranges = row_ranges or [(0, rows_in_file)]
        Limit.STEPS.check(
            sum(end - start for start, end in row_ranges), f"{file}: episode {episode}"
        )
        stored = parquet.ParquetColumns(file, schema.names, row_ranges)
        rows = np.concatenate([np.arange(*run) for run in row_ranges])
        order = np.arange(len(rows))
        if "frame_index" in stored and stored["frame_index"].shape == (len(rows), 1):
            frames = stored["frame_index"][:, 0]
            if (is_nan := frames != frames).any():
                row = is_nan.argmax()
                raise Unreadable(f"{file}: episode {episode} has no frame_index at row {row}.")
            order = np.argsort(frames, kind="stable")
        times_s = np.arange(len(rows)) / self._info.fps
        if (
            "timestamp" in stored
            and stored["timestamp"].dtype.kind == "f"
            and stored["timestamp"].size
        ):
            times_s = stored["timestamp"][order, 0] - stored["timestamp"].min()

        loaders: dict[str, Callable[[int], Image]] = {}
        for field in schema:
            if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
                loaders[field.name] = partial(_stored_frame, file, field.name, rows[order])
        names = [name for name in schema.names if name not in {*_INDEX_COLUMNS, *loaders}]
        for key in self.videos:
            if episode is not None and (video := self.video(key, episode)):
                starts_s = video[1] + times_s - 0.5 / self._info.fps
                loaders[key] = partial(_video_frame, self._hub, video[0], starts_s)
        attributes = self._info.model_dump() | {
            "modality": self._modality,
            "modality_file": str(self._modality_file),
            "tasks": self._episode_table.get(episode or 0, {}).get("tasks"),
        }
        columns: Mapping[str, Any] = parquet.ParquetColumns(file, names, row_ranges, order)
        states, scene = read_extras(self.path, episode or 0)
        if states:
            columns = ChainMap(states, cast(Any, columns))
        check = partial(self._bookkeeping.check, episode or 0, file, len(rows), stored, columns)
        name, attributes = self.label(index).id, attributes | scene
        return Record(
            name,
            file,
            columns,
            loaders,
            attributes,
            (),
            self._info.fps,
            check if len(rows) else tuple,
        )

    def _listed_file(self, episode: int) -> Path:
        return self.path / self._fill_template(self._info.data_path, "", episode)


def _check_row(row: int, count: int, file: Path) -> None:
    if not -count <= row < count:
        raise Unreadable(f"{file}: the episode has {count} rows, and no row {row}.")


def _stored_frame(file: Path, column: str, file_rows: Any, row: int) -> Image:
    _check_row(row, len(file_rows), file)
    cell = parquet.read_cells(file, column, [(int(file_rows[row]), int(file_rows[row]) + 1)])[0]
    stored = (cell.as_py() or {}).get("bytes")
    stored = stored if isinstance(stored, bytes) else b""
    return decode_frame(stored, f"{file}: row {row} of {column}", is_from_opencv=False)


def _video_frame(hub: HubFiles | None, file: Path, starts_s: Floats, row: int) -> Image:
    if hub:
        hub.fetch(file)
    _check_row(row, len(starts_s), file)
    return read_video_frame(file, float(starts_s[row]))
