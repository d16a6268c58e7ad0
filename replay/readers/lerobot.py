"""LeRobot datasets, v2.0 to v3.0. The data files say which episodes there are, not the totals."""

import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, PositiveFloat

from replay.arrays import Floats, Image
from replay.errors import ReplayError, Unreadable
from replay.files import explain_unopened
from replay.readers import parquet
from replay.readers.base import Label, Record
from replay.readers.hdf5 import natural_key
from replay.readers.images import decode_frame, read_video_frame
from replay.toml_files import read_text, validate

_PLACEHOLDER = re.compile(r"\{(\w+)(?::0?(\d{1,2})?d)?\}")
_BOOKKEEPING = {"timestamp", "frame_index", "episode_index", "index", "task_index"}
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


def _read_json(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except ReplayError as error:
        raise Unreadable(str(error)) from error
    except (ValueError, RecursionError) as error:
        raise Unreadable(explain_unopened(file) or f"{file} is not valid JSON: {error}.") from error


class LeRobotSource:
    has_shared_reading = True

    def __init__(self, path: Path) -> None:
        self.path = self.home = path
        info_file, modality_file = path / "meta/info.json", path / "meta/modality.json"
        info = self._info = validate(_Info, _read_json(info_file), info_file, Unreadable)
        for template in (info.data_path, info.video_path or ""):
            if Path(template).is_absolute() or ".." in Path(template).parts:
                raise Unreadable(f"{info_file}: the path '{template}' leaves the dataset.")
        self.format = f"LeRobot {getattr(info, 'codebase_version', '')}".strip()
        self._modality = _read_json(modality_file) if modality_file.exists() else None
        self.videos = [k for k, v in info.features.items() if v.get("dtype") == "video"]
        self.notes: list[str] = []
        self.places = self._find_episodes()
        self._listed = self._read_episode_table()
        self._note_absences()

    def _find_episodes(self) -> list[Place]:
        template = self._info.data_path
        files = sorted(
            self.path.glob(_PLACEHOLDER.sub("*", template)), key=lambda f: natural_key(str(f))
        )
        parts = _PLACEHOLDER.split(template)
        regex = "".join(
            re.escape(text)
            + (r"(?P<episode>\d+)" if key == "episode_index" else r"\d+" * bool(key))
            for text, key in zip(parts[::3], [*parts[1::3], ""], strict=True)
        )
        places = []
        for file in files:
            if not (match := re.fullmatch(regex, file.relative_to(self.path).as_posix())):
                continue
            if "episode" in match.groupdict():
                places.append(Place(int(match["episode"]), file, None))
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
        rows: list[dict[str, Any]] = []
        lines = self.path / "meta/episodes.jsonl"
        try:
            if lines.exists():
                entries = [
                    json.loads(line) for line in read_text(lines).splitlines() if line.strip()
                ]
                rows += [
                    {k: row.get(k) for k in ("episode_index", "length", "tasks")} for row in entries
                ]
            for file in sorted(self.path.glob("meta/episodes/*/*.parquet")):
                with parquet.damage_of(file):
                    table = parquet.open_parquet(file)
                    wanted = re.compile("episode_index|length|tasks|videos/.*")
                    rows += table.read(
                        list(filter(wanted.fullmatch, table.schema_arrow.names))
                    ).to_pylist()
            return {int(row["episode_index"]): row for row in rows}
        except (ReplayError, ValueError, TypeError, KeyError, AttributeError) as error:
            self.notes.append(f"The episode table of {self.path} is damaged, and not used: {error}")
            return {}

    def _note_absences(self) -> None:
        present = [place.episode for place in self.places if place.episode is not None]
        listed = self._listed or range(getattr(self._info, "total_episodes", 0) or 0)
        if absent := sorted(set(listed) - set(present)):
            first = ", ".join(map(str, absent[:5])) + ", ..." * (len(absent) > 5)
            self.notes.append(
                f"{len(absent)} of the {len(listed)} episodes that {self.path} lists are "
                f"absent: {first}"
            )
        for key in self.videos:
            if missing := sum(self.video(key, episode) is None for episode in present):
                self.notes.append(
                    f"The video {key} is absent for {missing} of the {len(present)} episodes "
                    f"in {self.path}."
                )

    def video(self, key: str, episode: int) -> tuple[Path, float] | None:
        """Its file, and the time in it at which the episode starts."""
        row, template = self._listed.get(episode, {}), self._info.video_path or ""
        is_shared = "{episode_index" not in template
        chunk = 0 if is_shared else episode // max(self._info.chunks_size, 1)
        start_s = row.get(f"videos/{key}/from_timestamp")
        if is_shared and start_s is None:
            before = [self._listed.get(earlier, {}).get("length") for earlier in range(episode)]
            if None in before:
                return None
            start_s = sum(filter(None, before)) / self._info.fps

        def fill(match: re.Match[str]) -> str:
            if match[1] == "video_key":
                return key
            what = "chunk" if "chunk" in match[1] else "file" if "file" in match[1] else None
            number = row.get(f"videos/{key}/{what}_index", chunk if what == "chunk" else 0)
            return str(number if what else episode).zfill(int(match[2] or 0))

        relative = Path(_PLACEHOLDER.sub(fill, template))
        is_inside = not relative.is_absolute() and ".." not in relative.parts
        file = self.path / relative
        return (file, start_s or 0.0) if is_inside and file.is_file() else None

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
        with parquet.damage_of(file):
            opened = parquet.open_parquet(file)
        schema, runs = opened.schema_arrow, runs or [(0, opened.metadata.num_rows)]
        stored = parquet.Columns(file, schema.names, runs)
        rows = np.concatenate([np.arange(*run) for run in runs])
        order = np.arange(len(rows))
        if "frame_index" in stored and stored["frame_index"].shape == (len(rows), 1):
            order = np.argsort(stored["frame_index"][:, 0], kind="stable")
        times_s = np.arange(len(rows)) / self._info.fps
        if "timestamp" in stored and stored["timestamp"].dtype.kind == "f" and len(rows):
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
            "is_lerobot": True,
            "modality": self._modality,
            "tasks": self._listed.get(episode or 0, {}).get("tasks"),
            "listed_length": self._listed.get(episode or 0, {}).get("length"),
        }
        columns: Mapping[str, Any] = parquet.Columns(file, names, runs, order)
        return Record(self.label(index).id, file, columns, loaders, attributes)


def _check_row(row: int, count: int, file: Path) -> None:
    if not -count <= row < count:
        raise Unreadable(f"{file}: the episode has {count} rows, and no row {row}.")


def _stored_frame(file: Path, column: str, file_rows: Any, row: int) -> Image:
    _check_row(row, len(file_rows), file)
    cell = parquet.read_cells(file, column, [(int(file_rows[row]), int(file_rows[row]) + 1)])[0]
    stored = (cell.as_py() or {}).get("bytes") or b""
    return decode_frame(stored, f"{file}: row {row} of {column}", is_from_opencv=False)


def _video_frame(file: Path, starts_s: Floats, row: int) -> Image:
    _check_row(row, len(starts_s), file)
    return read_video_frame(file, float(starts_s[row]))
