"""The statistics that a LeRobot dataset states, by which policies normalise, against its data."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replay.core.arrays import Floats
from replay.core.errors import Unreadable
from replay.core.findings import ValueWarning
from replay.formats.lerobot import parquet
from replay.formats.lerobot.integrity import warning
from replay.formats.text import parse_json, read_json

Statistics = Mapping[str, Any]  # by column, and then by name
_COLUMNS = ("action", "actions", "observation.state", "state")
_MEASURES: dict[str, Callable[..., Any]] = {"min": np.min, "max": np.max, "mean": np.mean}
_SAME_WITHIN = 1e-3  # of the column's largest value
_MOST_DEVIATIONS = (
    20  # by which a dataset may vary more than an episode does in most of its numbers
)


def check_statistics(
    meta: Path, episode: int, place: tuple[Path, int] | None, columns: Mapping[str, NDArray[Any]]
) -> Iterator[ValueWarning]:
    """`place` is the file and the row of the episode in a v3.0 table."""
    for name in (name for name in _COLUMNS if name in columns):
        values = columns[name]
        if values.dtype.kind != "f" or not values.size or not np.isfinite(values).all():
            continue
        try:
            whole, own = _of_dataset(meta).get(name, {}), _of_episode(meta, episode, place, name)
            if _is_stale(own, values) or _is_elsewhere(whole, values):
                yield warning(f"the statistics of '{name}' are not those of its values")
        except (Unreadable, ValueError, TypeError, AttributeError, KeyError):
            yield warning(f"the statistics of '{name}' are damaged, or have another width")


def _numbers(stated: Statistics, key: str, values: Floats) -> Floats:
    return np.asarray(stated[key], float).reshape(values.shape[1])


def _is_stale(stated: Statistics, values: Floats) -> bool:
    limit = _SAME_WITHIN * np.abs(values).max()
    return any(
        not np.allclose(_numbers(stated, key, values), measure(values, axis=0), 0, limit)
        for key, measure in _MEASURES.items()
        if key in stated
    )


def _is_elsewhere(stated: Statistics, values: Floats) -> bool:
    """Return whether an episode leaves the dataset's stated range, or is lost in it."""
    if "min" not in stated or "max" not in stated:
        return False
    low, high = (_numbers(stated, key, values) for key in ("min", "max"))
    limit = _SAME_WITHIN * np.abs(values).max()
    is_inside = ((values >= low - limit) & (values <= high + limit)).all()
    sizes = np.abs(values).max(axis=0)
    is_dwarfed = np.maximum(-low, high)[sizes > 0] > _MOST_DEVIATIONS * sizes[sizes > 0]
    return not is_inside or bool(is_dwarfed.size and is_dwarfed.mean() > 0.75)


def _version(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return file.stat().st_size, file.stat().st_mtime_ns
    return None


def _of_dataset(meta: Path) -> Statistics:
    version = _version(file := meta / "stats.json")
    return _read_whole(file, version) if version else {}


@lru_cache(maxsize=2)
def _read_whole(file: Path, version: tuple[int, int]) -> Any:
    return read_json(file)


def _of_episode(meta: Path, episode: int, place: tuple[Path, int] | None, name: str) -> Statistics:
    if place is not None:
        (file, row), keys = place, {key: f"stats/{name}/{key}" for key in _MEASURES}
        names = parquet.schema_and_rows(file)[0].names
        return {
            key: parquet.read_cells(file, column, [(row, row + 1)])[0].as_py()
            for key, column in keys.items()
            if column in names
        }
    version = _version(file := meta / "episodes_stats.jsonl")
    offsets = _line_offsets(file, version) if version else ()
    if episode >= len(offsets):
        return {}
    with file.open("rb") as opened:
        opened.seek(offsets[episode])
        line = parse_json(opened.readline().decode("utf-8-sig"), file)
    return dict(line["stats"].get(name, {})) if line["episode_index"] == episode else {}


@lru_cache(maxsize=2)
def _line_offsets(file: Path, version: tuple[int, int]) -> NDArray[np.int64]:
    """Return where each line starts, so that a large file need not stay in memory."""
    with file.open("rb") as opened:
        lengths = np.array([(len(line), bool(line.strip())) for line in opened]).reshape(-1, 2).T
    return np.asarray((np.cumsum(lengths[0]) - lengths[0])[lengths[1] > 0])
