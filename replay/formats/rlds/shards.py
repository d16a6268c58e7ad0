"""Random access to the serialised examples in a TFDS shard."""

import struct
from functools import lru_cache
from pathlib import Path
from typing import Any

from crc32c import crc32c

from replay.core.errors import Unreadable, Unverifiable
from replay.core.limits import Limit

_HEADER = struct.Struct("<QI")  # length, and its checksum
_FOOTER = struct.Struct("<I")  # the payload's checksum
# ArrayRecord uses the Riegeli format: a series of chunks, interrupted by a header at the start
# of every 64 KiB block.
_CHUNK_HEADER = struct.Struct("<8xQ8xQQ")  # stored bytes; kind and records; unpacked bytes
_BLOCK_BYTES, _BLOCK_HEADER_BYTES = 1 << 16, 24


def _masked_crc(payload: bytes) -> int:
    crc = crc32c(payload)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(maxsize=8)
def _tfrecord_spans(path: Path, size: int, modified_ns: int) -> list[tuple[int, int]]:
    """Return the offset and length of each payload, up to the first damaged record."""
    spans, offset = [], 0
    with path.open("rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            length, checksum = _HEADER.unpack(header)
            end = offset + _HEADER.size + length + _FOOTER.size
            if checksum != _masked_crc(header[:8]) or end > size:
                break
            spans.append((offset + _HEADER.size, length))
            offset = file.seek(end)
    return spans


def read_tfrecord(path: Path, index: int) -> bytes:
    # Checksums matter here: a flipped bit must be reported as damage, not as wrong physics.
    status = path.stat()
    spans = _tfrecord_spans(path, status.st_size, status.st_mtime_ns)
    if index >= len(spans):
        raise Unreadable(f"{path} is cut short or damaged after {len(spans)} whole records.")
    offset, length = spans[index]
    Limit.RECORD_BYTES.check(length, f"{path}: record {index}")
    with path.open("rb") as file:
        file.seek(offset)
        payload = file.read(length)
        (checksum,) = _FOOTER.unpack(file.read(_FOOTER.size))
    if checksum != _masked_crc(payload):
        raise Unreadable(f"{path}: record {index} fails its checksum.")
    return payload


def _offset_after(offset: int, count: int) -> int:
    """Return the file offset after `count` bytes of a chunk, allowing for the block headers."""
    usable = _BLOCK_BYTES - _BLOCK_HEADER_BYTES
    headers = (count + (offset + usable - 1) % _BLOCK_BYTES) // usable
    return offset + count + headers * _BLOCK_HEADER_BYTES


def _largest_chunk_bytes(path: Path, size: int) -> int:
    """Return the decompressed size of the largest complete chunk.

    The ArrayRecord library would decompress a chunk of any size.
    """
    largest = offset = 0
    with path.open("rb") as file:
        while (end := _offset_after(offset, _CHUNK_HEADER.size)) <= size:
            file.seek(offset)
            header, block = bytearray(file.read(end - offset)), -offset % _BLOCK_BYTES
            del header[block : block + _BLOCK_HEADER_BYTES]
            stored, kind_and_records, unpacked = _CHUNK_HEADER.unpack(header)
            # A chunk is padded to at least one byte per record, and never ends in a block header.
            min_end = offset + (kind_and_records >> 8)
            if 0 < min_end % _BLOCK_BYTES <= _BLOCK_HEADER_BYTES:
                min_end += _BLOCK_HEADER_BYTES + 1 - min_end % _BLOCK_BYTES
            offset = max(_offset_after(offset, _CHUNK_HEADER.size + stored), min_end)
            largest = max(largest, unpacked) if offset <= size else largest
    return largest


@lru_cache(maxsize=2)
def _array_record_reader(path: Path, size: int, modified_ns: int) -> Any:
    """Open a reader. It is cached, because opening one reads the index of all its records."""
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError as error:
        raise Unverifiable(
            "Reading this shard needs the package array_record, which is missing. It is built for "
            "Linux only; elsewhere, use the dataset in TFRecord form."
        ) from error

    Limit.RECORD_BYTES.check(_largest_chunk_bytes(path, size), path)
    reader = ArrayRecordReader(str(path), "readahead_buffer_size:0,max_parallelism:0")
    if not reader.ok():
        reader.close()  # this raises the underlying error
    return reader


def read_array_record(path: Path, index: int) -> bytes:
    status = path.stat()
    try:
        reader = _array_record_reader(path.absolute(), status.st_size, status.st_mtime_ns)
        return bytes(reader.read([index])[0])
    except (RuntimeError, IndexError) as error:
        _array_record_reader.cache_clear()  # the reader would now fail on intact records too
        raise Unreadable(f"{path} is cut short or damaged: {error}") from error


def record_count(path: Path, file_format: str) -> int:
    status = path.stat()
    if file_format == "tfrecord":
        return len(_tfrecord_spans(path, status.st_size, status.st_mtime_ns))
    return int(
        _array_record_reader(path.absolute(), status.st_size, status.st_mtime_ns).num_records()
    )


SHARD_READERS = {"tfrecord": read_tfrecord, "array_record": read_array_record}
