"""The times of an MP4 file's frames, from its header. Starting ffmpeg would take far longer."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np

from replay.core.arrays import Floats, Ints
from replay.core.errors import Unreadable
from replay.core.limits import Limit

_CONTAINERS = (b"mdia", b"minf", b"stbl", b"edts")
_LEAVES = (b"hdlr", b"mdhd", b"elst", b"stts", b"ctts")
_MOST_BOXES = 100_000


def frame_times_s(file: Path) -> Floats | None:
    """Return when each frame is shown, or None for a fragmented file, whose header does not say."""
    status = file.stat()
    return _frame_times_s(file, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=8)
def _frame_times_s(file: Path, size: int, modified_ns: int) -> Floats | None:
    try:
        with file.open("rb") as opened:
            movie = dict(_boxes(opened, 0, size))[b"moov"]
            parts = list(_boxes(opened, *movie))
            if b"mvex" in dict(parts):
                return None
            tracks = [dict(_leaves(opened, span)) for kind, span in parts if kind == b"trak"]
            opened.seek(dict(parts)[b"mvhd"][0])
            movie_ticks_per_s = _ticks_per_s(opened.read(24))
        video = next(track for track in tracks if track[b"hdlr"][8:12] == b"vide")
        return _times_s(video, movie_ticks_per_s, file)
    except (KeyError, StopIteration, ValueError, IndexError, ZeroDivisionError, struct.error):
        raise Unreadable(f"{file} is cut short, or is no MP4 video") from None


def _boxes(file: IO[bytes], start: int, end: int) -> Iterator[tuple[bytes, tuple[int, int]]]:
    """Yield the type of each box between two offsets, and the offsets of its content."""
    for _ in range(_MOST_BOXES):
        if start + 8 > end:
            return
        file.seek(start)
        (length, kind), header = struct.unpack(">I4s", file.read(8)), 8
        if length == 1:
            (length,), header = struct.unpack(">Q", file.read(8)), 16
        length = length or end - start
        if length < header or start + length > end:
            raise ValueError("a box is cut short")
        yield kind, (start + header, start + length)
        start += length


def _leaves(
    file: IO[bytes], span: tuple[int, int], depth: int = 0
) -> Iterator[tuple[bytes, bytes]]:
    for kind, (start, end) in list(_boxes(file, *span)):
        if kind in _CONTAINERS and depth < len(_CONTAINERS):
            yield from _leaves(file, (start, end), depth + 1)
        elif kind in _LEAVES and (kind != b"hdlr" or depth == 1):
            Limit.NUMBERS.check((end - start) / 8, file.name)
            file.seek(start)
            yield kind, file.read(end - start)


def _ticks_per_s(header: bytes) -> int:
    return int(struct.unpack_from(">I", header, 20 if header[0] else 12)[0])


def _expanded(table: bytes, file: Path) -> Ints:
    """Return a value for each frame, from a table of counts and values."""
    counts, values = np.frombuffer(table[8:], ">i4").astype(np.int64).reshape(-1, 2).T
    Limit.NUMBERS.check(int(counts.sum()), file)
    return np.repeat(values, counts)


def _times_s(track: dict[bytes, bytes], movie_ticks_per_s: int, file: Path) -> Floats:
    durations = _expanded(track[b"stts"], file)
    ticks = np.cumsum(durations) - durations
    if b"ctts" in track:
        ticks += _expanded(track[b"ctts"], file)
    delay_s, edits = 0.0, track.get(b"elst", bytes(8))
    for length, first_tick, _ in struct.iter_unpack(">QqI" if edits[0] else ">IiI", edits[8:]):
        if first_tick >= 0:
            ticks = ticks[ticks >= first_tick] - first_tick
            break
        delay_s += length / movie_ticks_per_s
    return np.sort(ticks) * (1 / _ticks_per_s(track[b"mdhd"])) + delay_s
