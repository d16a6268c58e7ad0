"""Bringing a LeRobot dataset's episode tables and statistics up to date with its corrected rows."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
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


class Cut(NamedTuple):
    """An episode's rows in the copy, and those that it lost at each end."""

    rows: int
    first: int
    last: int
    lost_before: int  # in all earlier episodes


class Span(NamedTuple):
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Meta:
    cuts: Mapping[int, Cut]  # by episode
    spools: Mapping[str, Spool]  # by changed column
    spans: Mapping[str, Mapping[int, Span]]  # by video and episode

    def write(self, folder: Path) -> list[str]:
        """Returns a note on each file that is left stale."""
        menders: dict[Path, Callable[[Path], None]] = {
            folder / "stats.json": self._mend_statistics,
            folder / "episodes.jsonl": self._mend_lines,
            folder / "episodes_stats.jsonl": self._mend_lines,
            **dict.fromkeys(folder.glob("episodes/*/*.parquet"), self._mend_table),
        }
        notes = [
            f"meta/{file.name} is not LeRobot's own, and is as it was. Compute it again."
            for file in sorted(folder.glob("*stats*"))
            if file not in menders
        ]
        for file in filter(Path.exists, menders):
            try:
                menders[file](file)
            except (ReplayError, ValueError, TypeError, KeyError, AttributeError):
                notes.append(f"{file.relative_to(folder.parent)} is damaged, and is as it was.")
        return notes

    def _measured(self, stated: Row, episode: int | None = None) -> Row:
        """Statistics by column and key."""
        return {
            name: self.spools[name].measure(own, episode) if name in self.spools else own
            for name, own in stated.items()
        }

    def _mend_statistics(self, file: Path) -> None:
        text = json.dumps(self._measured(json.loads(read_text(file))), indent=4)
        file.write_text(text, encoding="utf-8")

    def _mend_lines(self, file: Path) -> None:
        olds = [json.loads(line) for line in read_text(file).split("\n") if line.strip()]
        rows = [dict(row) for row in olds]
        for row in rows:
            self._mend_counts(row)
            if "stats" in row:
                row["stats"] = self._measured(row["stats"], row["episode_index"])
        if rows != olds:
            text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            file.write_text(text, encoding="utf-8")

    def _mend_table(self, file: Path) -> None:
        with parquet.damage_of(file):
            table = parquet.open_parquet(file).read()
            olds = table.to_pylist()
            rows = [self._mended_row(dict(row)) for row in olds]
            for name in dict.fromkeys(name for row in rows for name in row):
                cells = [row.get(name) for row in rows]
                if name not in table.column_names:
                    table = table.append_column(name, pa.array(cells))
                elif cells != [row[name] for row in olds]:
                    table = table.set_column(table.column_names.index(name), name, pa.array(cells))
            if rows != olds:
                pq.write_table(table, file)

    def _mended_row(self, row: Row) -> Row:
        episode = row["episode_index"]
        self._mend_counts(row)
        stated: dict[str, Row] = defaultdict(dict)
        for key in (key for key in row if key.startswith("stats/")):
            name, _, statistic = key.removeprefix("stats/").rpartition("/")
            stated[name][statistic] = row[key]
        for name, own in self._measured(stated, episode).items():
            row |= {f"stats/{name}/{statistic}": value for statistic, value in own.items()}
        # Also where the table had none: a start no longer follows from the earlier lengths.
        for key, spans in self.spans.items():
            if episode in spans:
                row[f"videos/{key}/from_timestamp"] = spans[episode].start_s
                row[f"videos/{key}/to_timestamp"] = spans[episode].end_s
        return row

    def _mend_counts(self, row: Row) -> None:
        episode = row["episode_index"]
        if cut := self.cuts.get(episode):
            before, lost = cut.lost_before, cut.first + cut.last
        else:  # it is absent or damaged, and still follows those before it
            earlier = (own for index, own in self.cuts.items() if index < episode)
            before, lost = sum(own.first + own.last for own in earlier), 0
        counts = {"length": lost, "dataset_from_index": before, "dataset_to_index": before + lost}
        row |= {key: row[key] - rows for key, rows in counts.items() if row.get(key) is not None}
