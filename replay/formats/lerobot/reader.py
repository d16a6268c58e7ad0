"""LeRobot datasets, v2.0 to v3.0. The data files say which episodes there are, not the totals."""

import glob
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, PositiveFloat

from replay.core.arrays import Floats, Image
from replay.core.errors import Unreadable
from replay.core.limits import Limit
from replay.core.toml_files import validate
from replay.formats.base import Label, Record
from replay.formats.images import decode_frame, read_video_frame
from replay.formats.lerobot import parquet
from replay.formats.paths import natural_key, stays_inside
from replay.formats.text import parse_json, read_json, read_text

_PLACEHOLDER = re.compile(r"\{(\w+)(?::0?(\d{1,2})?d)?\}")
_BOOKKEEPING = {"timestamp", "frame_index", "episode_index", "index", "task_index"}
_TABLE_COLUMNS = re.compile("episode_index|length|tasks|videos/.*")
Runs = list[tuple[int, int]]


class _Info(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    fps: PositiveFloat
    data_path: str
    video_path: str | None = None
    chunks_size: int = 1000
    robot_type: str | None = None
    features: dict[str, dict[str, Any]] = {}


class Place(NamedTuple):
    episode: int | None  # None for a damaged file of unknown episodes
    file: Path
    runs: Runs | None  # None for the whole file


def _number(value: Any) -> Any:
    """None for what is no number."""
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number and abs(value) < 2**63 else None


def _json_lines(file: Path) -> Iterator[Any]:
    for number, line in enumerate(read_text(file).split("\n"), 1):
        try:
            if line.strip():
                yield parse_json(line, file)
        except ValueError as error:
            raise Unreadable(f"Line {number} of {file} is not valid JSON: {error}.") from error


def _listed_rows(file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    is_lines = file.suffix == ".jsonl"
    for row in _json_lines(file) if is_lines else parquet.read_rows(file, _TABLE_COLUMNS):
        try:
            episode = int(row["episode_index"])
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise Unreadable(f"{file} has a row without an 'episode_index'.") from error
        numbers = {key: _number(row[key]) for key in row if _TABLE_COLUMNS.fullmatch(key)}
        yield episode, numbers | {"tasks": row.get("tasks")}


class LeRobotSource:
    has_shared_reading = True

    def __init__(self, path: Path) -> None:
        self.path = self.home = path
        info_file, modality_file = path / "meta/info.json", path / "meta/modality.json"
        info = self._info = validate(_Info, read_json(info_file), info_file, Unreadable)
        self.videos = [k for k, v in info.features.items() if v.get("dtype") == "video"]
        video_paths = [(info.video_path or "").replace("{video_key}", key) for key in self.videos]
        for template in (info.data_path, info.video_path or "", *video_paths):
            if not stays_inside(template):
                raise Unreadable(f"{info_file}: the path '{template}' leaves the dataset.")
            Limit.TEMPLATE_FIELDS.check(len(_PLACEHOLDER.findall(template)), info_file)
        self._total = max(int(_number(getattr(info, "total_episodes", 0)) or 0), 0)
        self.format = f"LeRobot {getattr(info, 'codebase_version', '')}".strip()
        self._modality_file = modality_file
        self._modality = read_json(modality_file) if os.path.lexists(modality_file) else None
        self.notes: list[str] = []
        self.places = self._find_episodes()
        self._listed = self._read_episode_table()
        self._first_rows = [0]  # of each episode, for as long as the table knows every length
        while (length := self._listed.get(len(self._first_rows) - 1, {}).get("length")) is not None:
            self._first_rows.append(self._first_rows[-1] + length)
        self._note_absences()

    def _find_episodes(self) -> list[Place]:
        template = Path(self._info.data_path).as_posix()
        parts = _PLACEHOLDER.split(template)
        texts, keys = parts[::3], parts[1::3]
        pattern = re.sub(r"\*+", "*", "*".join(map(glob.escape, texts)))
        regex = "".join(
            re.escape(text) + (r"(\d{1,18})" if key else "")
            for text, key in zip(texts, [*keys, ""], strict=True)
        )
        names = glob.glob(pattern, root_dir=self.path)  # noqa: PTH207 - pathlib's rejects some
        places = []
        for name in sorted(names, key=natural_key):
            if not (match := re.fullmatch(regex, Path(name).as_posix())):
                continue
            file = self.path / name
            if "episode_index" in keys:
                places.append(Place(int(match[keys.index("episode_index") + 1]), file, None))
                continue
            try:
                places += [Place(e, file, runs) for e, runs in parquet.episode_runs(file).items()]
            except Unreadable:
                places.append(Place(None, file, None))
        if not places:
            raise Unreadable(f"{self.path} has no data: no episode is in a file like {template}.")
        return sorted(places, key=lambda place: (place.episode is None, place.episode))

    def _read_episode_table(self) -> dict[int, dict[str, Any]]:
        """Only lengths and the videos' places come from it, so a damaged one costs no more."""
        files = [file for file in [self.path / "meta/episodes.jsonl"] if os.path.lexists(file)]
        files += sorted(self.path.glob("meta/episodes/*/*.parquet"))
        try:
            return dict(row for file in files for row in _listed_rows(file))
        except Unreadable as error:
            self.notes.append(f"The episode table of {self.path} is damaged, and not used: {error}")
            return {}

    def _note_absences(self) -> None:
        """Without a list of the absent: the stated total may be anything."""
        present = [place.episode for place in self.places if place.episode is not None]
        found, listed = set(present), self._listed or range(self._total)
        if count := len(listed) - sum(episode in listed for episode in found):
            in_order = sorted(listed) if self._listed else listed
            first = list(islice((episode for episode in in_order if episode not in found), 5))
            self.notes.append(
                f"{count} of the {len(listed)} episodes that {self.path} lists are absent: "
                f"{', '.join(map(str, first))}{', ...' * (count > 5)} (missing from "
                f"{self._data_file(first[0])})"
            )
        for key in self.videos:
            if missing := sum(self.video(key, episode) is None for episode in present):
                self.notes.append(
                    f"The video {key} is absent for {missing} of the {len(present)} episodes "
                    f"in {self.path}."
                )

    def _data_file(self, episode: int) -> str:
        """Where it belongs. A file of many episodes is given by its template."""
        template = self._info.data_path
        return self._filled(template, "", episode) if "{episode_index" in template else template

    def _filled(self, template: str, key: str, episode: int) -> str:
        row, is_shared = self._listed.get(episode, {}), "{episode_index" not in template
        chunk = 0 if is_shared else episode // max(self._info.chunks_size, 1)

        def fill(match: re.Match[str]) -> str:
            if match[1] == "video_key":
                return key
            what = "chunk" if "chunk" in match[1] else "file" if "file" in match[1] else None
            number = row.get(f"videos/{key}/{what}_index", chunk if what == "chunk" else 0)
            return str(number if what else episode).zfill(int(match[2] or 0))

        return _PLACEHOLDER.sub(fill, template)

    def video(self, key: str, episode: int) -> tuple[Path, float] | None:
        """Its file, and the time in it at which the episode starts."""
        template = self._info.video_path or ""
        start_s = self._listed.get(episode, {}).get(f"videos/{key}/from_timestamp")
        if "{episode_index" not in template and start_s is None:
            if not 0 <= episode < len(self._first_rows):
                return None
            start_s = self._first_rows[episode] / self._info.fps
        relative = self._filled(template, key, episode)
        file = self.path / relative
        is_there = stays_inside(relative) and os.path.isfile(file)  # noqa: PTH113 - never raises
        return (file, start_s or 0.0) if is_there else None

    def __len__(self) -> int:
        return len(self.places)

    def mask_names(self) -> list[str]:
        return []

    def label(self, index: int) -> Label:
        place = self.places[index]
        if place.episode is None:
            return Label(place.file.relative_to(self.path).as_posix())
        return Label(f"episode_{place.episode}")

    def read(self, index: int) -> Record:
        episode, file, runs = self.places[index]
        if episode is None:
            parquet.episode_runs(file)  # which raises
        schema, rows_in_file = parquet.schema_and_rows(file)
        runs = runs or [(0, rows_in_file)]
        Limit.STEPS.check(sum(end - start for start, end in runs), f"{file}: episode {episode}")
        stored = parquet.ParquetColumns(file, schema.names, runs)
        rows = np.concatenate([np.arange(*run) for run in runs])
        order = np.arange(len(rows))
        if "frame_index" in stored and stored["frame_index"].shape == (len(rows), 1):
            frames = stored["frame_index"][:, 0]
            for row in np.flatnonzero(frames != frames)[:1]:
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
        names = [name for name in schema.names if name not in {*_BOOKKEEPING, *loaders}]
        for key in self.videos:
            if episode is not None and (video := self.video(key, episode)):
                starts_s = video[1] + times_s - 0.5 / self._info.fps
                loaders[key] = partial(_video_frame, video[0], starts_s)
        attributes = self._info.model_dump() | {
            "modality": self._modality,
            "modality_file": str(self._modality_file),
            "tasks": self._listed.get(episode or 0, {}).get("tasks"),
            "listed_length": self._listed.get(episode or 0, {}).get("length"),
        }
        columns: Mapping[str, Any] = parquet.ParquetColumns(file, names, runs, order)
        return Record(
            self.label(index).id, file, columns, loaders, attributes, rate_hz=self._info.fps
        )


def _check_row(row: int, count: int, file: Path) -> None:
    if not -count <= row < count:
        raise Unreadable(f"{file}: the episode has {count} rows, and no row {row}.")


def _stored_frame(file: Path, column: str, file_rows: Any, row: int) -> Image:
    _check_row(row, len(file_rows), file)
    cell = parquet.read_cells(file, column, [(int(file_rows[row]), int(file_rows[row]) + 1)])[0]
    stored = (cell.as_py() or {}).get("bytes")
    stored = stored if isinstance(stored, bytes) else b""
    return decode_frame(stored, f"{file}: row {row} of {column}", is_from_opencv=False)


def _video_frame(file: Path, starts_s: Floats, row: int) -> Image:
    _check_row(row, len(starts_s), file)
    return read_video_frame(file, float(starts_s[row]))
