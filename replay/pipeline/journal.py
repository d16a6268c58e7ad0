"""The journal, `resume.jsonl`, which gets a line of JSON for each result as it arrives.

The report is built from the journal too, so a run holds no results in memory.
"""

import io
import json
import os
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from pydantic import BaseModel

from replay.core.errors import ReplayError
from replay.core.files import atomic_path
from replay.formats.dataset import Entry
from replay.pipeline.job import Outcome
from replay.report.curves import Curves
from replay.report.model import EpisodeResult

JOURNAL_FILE = "resume.jsonl"
_HEADER = b'{"schema": 1}\n'
# For each episode's position, the byte offset and the length of its latest line.
LineSpans = dict[int, tuple[int, int]]


class Journal:
    def __init__(self, file: IO[bytes], spans: LineSpans, model: type[BaseModel]) -> None:
        self._file, self._spans, self._model = file, spans, model

    def __contains__(self, entry: Entry) -> bool:
        return entry.position in self._spans

    def __getitem__(self, entry: Entry) -> Outcome:
        return _parse_line(_line_at(self._file, *self._spans[entry.position]), self._model)[1]

    def add(self, entry: Entry, outcome: Outcome) -> None:
        line, end = _format_line(entry, outcome), self._file.seek(0, os.SEEK_END)
        try:
            written = 0
            while written < len(line):  # a full disk writes what fits, and fails the next write
                written += self._file.write(line[written:])
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(end)
            raise ReplayError(
                f"Cannot write {self._file.name}: {error.strerror}. Free some disk space, and "
                "continue with --resume."
            ) from error
        self._spans[entry.position] = end, len(line)


class Results(Sequence[Any]):
    """A sequence of results, each of which is read from the journal on access."""

    def __init__(self, journal: Journal, entries: list[Entry]) -> None:
        self._journal, self._entries = journal, entries

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Results(self._journal, self._entries[index])
        return self._journal[self._entries[index]].result


@contextmanager
def open_journal(
    folder: Path | None, entries: list[Entry], model: type[BaseModel] = EpisodeResult
) -> Iterator[Journal]:
    """Open the journal in `folder`, or in memory if there is no folder.

    It starts with the results that earlier runs saved for `entries`, so forgetting `--resume` loses
    nothing. It is always a new file, so two runs into one folder cannot mix their results.
    """
    if folder is None:
        yield Journal(io.BytesIO(), {}, model)
        return
    path = folder / JOURNAL_FILE
    with atomic_path(path) as partial, partial.open("wb") as new:
        new.write(_HEADER)
        spans, created = _carry_over(path, new, entries, model), os.fstat(new.fileno())
    with path.open("r+b", buffering=0) as file:
        if not os.path.samestat(created, os.fstat(file.fileno())):
            raise ReplayError(f"Another run is writing to {folder}. Give each its own --out.")
        yield Journal(file, spans, model)


def mismatched_before(folder: Path | None, entries: list[Entry]) -> set[int]:
    """Return the positions of the entries that a run into `folder` last found mismatched."""
    if folder is None or not (path := folder / JOURNAL_FILE).is_file():
        return set()
    positions, found = {_entry_key(entry): entry.position for entry in entries}, set()
    with path.open("rb") as old:
        for line in old:
            with suppress(ValueError, KeyError, TypeError):  # truncated, or of another dataset
                stored = json.loads(line)
                found.discard(position := positions[stored["place"]])
                found.update([position] if stored["result"]["verdict"] == "mismatched" else [])
    return found


def _carry_over(
    path: Path, new: IO[bytes], entries: list[Entry], model: type[BaseModel]
) -> LineSpans:
    """Copy the latest line of each entry from the old journal to `new`, and return their spans."""
    if not path.is_file():
        return {}
    positions = {_entry_key(entry): entry.position for entry in entries}
    spans: LineSpans = {}
    with path.open("rb") as old:
        if old.readline(len(_HEADER)) != _HEADER:
            return {}
        for line in old:
            with suppress(ValueError, KeyError, TypeError):  # truncated, or of another dataset
                if line.endswith(b"\n"):
                    spans[positions[_parse_line(line, model)[0]]] = (
                        old.tell() - len(line),
                        len(line),
                    )
        for position, span in spans.items():
            spans[position] = new.tell(), new.write(_line_at(old, *span))
    return spans


def _line_at(file: IO[bytes], offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)


def _entry_key(entry: Entry) -> str:
    """Return a key for an entry that survives moving the dataset, or adding files beside it."""
    return f"{entry.prefix}:{entry.source.path.name}:{entry.index}"


def _format_line(entry: Entry, outcome: Outcome) -> bytes:
    curves = getattr(outcome.result, "curves", Curves())
    stored = outcome._asdict() | {
        "place": _entry_key(entry),
        "result": outcome.result.model_dump(),
        "curves": [curves.open_loop, curves.one_step, curves.rows, curves.stride_rows],
        "points": [curves.values.shape, b64encode(curves.values.tobytes()).decode()],
    }
    return json.dumps(stored, separators=(",", ":")).encode() + b"\n"


def _parse_line(line: bytes, model: type[BaseModel]) -> tuple[str, Outcome]:
    stored = json.loads(line)
    (open_loop, one_step, rows, stride_rows), (shape, points) = stored["curves"], stored["points"]
    curves = Curves(tuple(open_loop), tuple(one_step), rows, stride_rows)
    values = np.frombuffer(b64decode(points), curves.values.dtype).reshape(shape)
    result = model(**stored["result"], curves=replace(curves, values=values))
    return stored["place"], Outcome(result, stored["note"], stored["fingerprint"])
