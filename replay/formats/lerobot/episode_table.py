"""Reading a LeRobot dataset's table of episodes, which is JSONL in v2 and parquet in v3.0."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from replay.core.errors import Unreadable
from replay.formats.lerobot import parquet
from replay.formats.text import parse_json, read_text

_TABLE_COLUMNS = re.compile("episode_index|length|tasks|dataset_.*_index|(data|videos)/.*")
RowRanges = list[tuple[int, int]]  # each is the (start, end) of consecutive rows


class EpisodeLocation(NamedTuple):
    episode: int | None  # None for a damaged file whose episodes are unknown
    file: Path
    row_ranges: RowRanges | None  # None for the whole file


def read_episode_table(meta: Path) -> dict[int, dict[str, Any]]:
    """Return the table's rows by episode. `place` holds a parquet row's file and position in it."""
    files = [file for file in [meta / "episodes.jsonl"] if os.path.lexists(file)]
    files += sorted(meta.glob("episodes/*/*.parquet"))
    return dict(row for file in files for row in _episode_table_rows(file))


def task_count(meta: Path) -> int | None:
    """Return how many tasks are listed, or None if no list can be read."""
    try:
        if (meta / "tasks.parquet").exists():
            return parquet.schema_and_rows(meta / "tasks.parquet")[1]
        return sum(1 for _ in _json_lines(meta / "tasks.jsonl"))
    except Unreadable:
        return None


def number_or_none(value: Any) -> Any:
    """Return `value` if it is a finite number that fits in 64 bits, and otherwise None."""
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number and abs(value) < 2**63 else None


def _json_lines(file: Path) -> Iterator[Any]:
    for number, line in enumerate(read_text(file).split("\n"), 1):
        try:
            if line.strip():
                yield parse_json(line, file)
        except ValueError as error:
            raise Unreadable(f"Line {number} of {file} is not valid JSON: {error}.") from error


def _episode_table_rows(file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the index and the row of each episode in an episode table, JSONL or parquet."""
    is_lines = file.suffix == ".jsonl"
    rows = _json_lines(file) if is_lines else parquet.read_rows(file, _TABLE_COLUMNS)
    for position, row in enumerate(rows):
        try:
            episode = int(row["episode_index"])
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise Unreadable(f"{file} has a row without an 'episode_index'.") from error
        numbers = {key: number_or_none(row[key]) for key in row if _TABLE_COLUMNS.fullmatch(key)}
        yield (
            episode,
            numbers | {"tasks": row.get("tasks"), "place": None if is_lines else (file, position)},
        )
