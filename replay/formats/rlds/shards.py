"""Random access to the serialised examples in a TFDS shard."""

import struct
from functools import lru_cache
from pathlib import Path
from typing import Any

from crc32c import crc32c

from replay.core.errors import Unreadable
from replay.core.limits import Limit

_HEADER = struct.Struct("<QI")  # length, and its checksum
_FOOTER = struct.Struct("<I")  # the payload's checksum
# ArrayRecord is Riegeli: chunks, which a header interrupts at the start of every block.
_CHUNK_HEADER = struct.Struct("<8xQ8xQQ")  # stored bytes; kind and records; unpacked bytes
_BLOCK_BYTES, _BLOCK_HEADER_BYTES = 1 << 16, 24


def _masked_crc(payload: bytes) -> int:
    crc = crc32c(payload)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(maxsize=8)
def _tfrecord_spans(path: Path, size: int, modified_ns: int) -> list[tuple[int, int]]:
    """The offset and length of each payload, as far as the file is whole."""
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


def _advanced(offset: int, count: int) -> int:
    """Where that many bytes of a chunk end."""
    usable = _BLOCK_BYTES - _BLOCK_HEADER_BYTES
    headers = (count + (offset + usable - 1) % _BLOCK_BYTES) // usable
    return offset + count + headers * _BLOCK_HEADER_BYTES


def _largest_chunk_bytes(path: Path, size: int) -> int:
    """Unpacked, and as far as the file is whole. The library would unpack one of any size."""
    largest = offset = 0
    with path.open("rb") as file:
        while (end := _advanced(offset, _CHUNK_HEADER.size)) <= size:
            file.seek(offset)
            header, block = bytearray(file.read(end - offset)), -offset % _BLOCK_BYTES
            del header[block : block + _BLOCK_HEADER_BYTES]
            stored, kind_and_records, unpacked = _CHUNK_HEADER.unpack(header)
            # A chunk is padded to a byte a record, and never ends within a block's header.
            least = offset + (kind_and_records >> 8)
            if 0 < least % _BLOCK_BYTES <= _BLOCK_HEADER_BYTES:
                least += _BLOCK_HEADER_BYTES + 1 - least % _BLOCK_BYTES
            offset = max(_advanced(offset, _CHUNK_HEADER.size + stored), least)
            largest = max(largest, unpacked) if offset <= size else largest
    return largest


@lru_cache(maxsize=2)
def _array_record_reader(path: Path, size: int, modified_ns: int) -> Any:
    """Kept, since opening one reads the index of all its records."""
    from array_record.python.array_record_module import ArrayRecordReader

    Limit.RECORD_BYTES.check(_largest_chunk_bytes(path, size), path)
    reader = ArrayRecordReader(str(path), "readahead_buffer_size:0,max_parallelism:0")
    if not reader.ok():
        reader.close()  # which raises the cause
    return reader


def read_array_record(path: Path, index: int) -> bytes:
    status = path.stat()
    try:
        reader = _array_record_reader(path.absolute(), status.st_size, status.st_mtime_ns)
        return bytes(reader.read([index])[0])
    except (RuntimeError, IndexError) as error:
        _array_record_reader.cache_clear()  # it would fail for the sound records too
        raise Unreadable(f"{path} is cut short or damaged: {error}") from error


SHARD_READERS = {"tfrecord": read_tfrecord, "array_record": read_array_record}
