"""Updating a LeRobot dataset's episode tables and statistics to match its corrected rows."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from replay.core.errors import ReplayError
from replay.core.toml_files import read_text
from replay.formats.lerobot import parquet
from replay.formats.lerobot.statistics import Spool

Row = dict[str, Any]


class RowCounts(NamedTuple):
    """The number of rows that an episode has in the copy, and the numbers that were dropped."""

    rows: int
    dropped_first: int
    dropped_last: int
    dropped_before: int  # from all earlier episodes


class VideoSpan(NamedTuple):
    """The times at which an episode starts and ends in a video that several episodes share."""

    start_s: float
    end_s: float


@dataclass(frozen=True)
class MetadataUpdater:
    """Updates the files in `meta/` of a corrected copy."""

    row_counts: Mapping[int, RowCounts]  # by episode
    spools: Mapping[str, Spool]  # by changed column
    spans: Mapping[str, Mapping[int, VideoSpan]]  # by video and episode
    removed: Collection[str]  # columns and videos

    def write(self, folder: Path) -> list[str]:
        """Update the files in `folder`, and return a note for each one that is left out of date."""
        updaters: dict[Path, Callable[[Path], None]] = {
            folder / "stats.json": self._update_statistics,
            folder / "modality.json": self._update_modality,
            folder / "episodes.jsonl": self._update_jsonl,
            folder / "episodes_stats.jsonl": self._update_jsonl,
            **dict.fromkeys(folder.glob("episodes/*/*.parquet"), self._update_table),
        }
        notes = [
            f"meta/{file.name} is not a LeRobot file, and was not updated. Compute it again."
            for file in sorted(folder.glob("*stats*"))
            if file not in updaters
        ]
        for file in filter(Path.exists, updaters):
            try:
                updaters[file](file)
            except (ReplayError, ValueError, TypeError, KeyError, AttributeError):
                notes.append(f"{file.relative_to(folder.parent)} is damaged, and is as it was.")
        return notes

    def _recomputed(self, stored: Row, episode: int | None = None) -> Row:
        """Return the stored statistics by column, with those of the changed columns recomputed."""
        return {
            name: self.spools[name].statistics(old, episode) if name in self.spools else old
            for name, old in stored.items()
            if name not in self.removed
        }

    def _update_statistics(self, file: Path) -> None:
        text = json.dumps(self._recomputed(json.loads(read_text(file))), indent=4)
        file.write_text(text, encoding="utf-8")

    def _update_modality(self, file: Path) -> None:
        """Remove the entries whose column or video is gone."""
        stated = json.loads(read_text(file))
        kept = {
            table: {
                name: entry
                for name, entry in entries.items()
                if (entry.get("original_key") or f"observation.images.{name}") not in self.removed
            }
            for table, entries in stated.items()
            if self.removed and table in ("state", "action", "video")
        }
        if stated | kept != stated:
            file.write_text(json.dumps(stated | kept, indent=4, ensure_ascii=False), "utf-8")

    def _update_jsonl(self, file: Path) -> None:
        old_rows = [json.loads(line) for line in read_text(file).split("\n") if line.strip()]
        rows = [dict(row) for row in old_rows]
        for row in rows:
            self._update_counts(row)
            if "stats" in row:
                row["stats"] = self._recomputed(row["stats"], row["episode_index"])
        if rows != old_rows:
            text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            file.write_text(text, encoding="utf-8")

    def _update_table(self, file: Path) -> None:
        with parquet.errors_as_unreadable(file):
            table = parquet.open_parquet(file).read()
            old_rows = table.to_pylist()
            rows = [self._updated_row(dict(row)) for row in old_rows]
            for name in dict.fromkeys(name for row in rows for name in row):
                cells = [row.get(name) for row in rows]
                if name not in table.column_names:
                    table = table.append_column(name, pa.array(cells))
                elif cells != [row[name] for row in old_rows]:
                    table = table.set_column(table.column_names.index(name), name, pa.array(cells))
            gone = tuple(f"{kind}/{name}/" for name in self.removed for kind in ("stats", "videos"))
            if rows != old_rows or gone:
                kept = [name for name in table.column_names if not name.startswith(gone)]
                pq.write_table(table.select(kept), file)

    def _updated_row(self, row: Row) -> Row:
        episode = row["episode_index"]
        self._update_counts(row)
        stored: dict[str, Row] = defaultdict(dict)
        for key in (key for key in row if key.startswith("stats/")):
            name, _, statistic = key.removeprefix("stats/").rpartition("/")
            stored[name][statistic] = row[key]
        for name, statistics in self._recomputed(stored, episode).items():
            row |= {f"stats/{name}/{statistic}": value for statistic, value in statistics.items()}
        # Add timestamps even if the table had none: they no longer follow from the lengths.
        for key, spans in self.spans.items():
            if episode in spans:
                row[f"videos/{key}/from_timestamp"] = spans[episode].start_s
                row[f"videos/{key}/to_timestamp"] = spans[episode].end_s
        return row

    def _update_counts(self, row: Row) -> None:
        episode = row["episode_index"]
        if counts := self.row_counts.get(episode):
            dropped_before = counts.dropped_before
            dropped = counts.dropped_first + counts.dropped_last
        else:  # the episode is missing or damaged, but its indices still move with earlier ones
            earlier = (other for index, other in self.row_counts.items() if index < episode)
            dropped_before = sum(other.dropped_first + other.dropped_last for other in earlier)
            dropped = 0
        reductions = {
            "length": dropped,
            "dataset_from_index": dropped_before,
            "dataset_to_index": dropped_before + dropped,
        }
        row |= {
            key: row[key] - rows for key, rows in reductions.items() if row.get(key) is not None
        }
