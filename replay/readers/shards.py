"""Random access to the serialised examples in a TFDS shard."""

import struct
from functools import lru_cache
from pathlib import Path

from crc32c import crc32c

from replay.errors import Unreadable

_HEADER = struct.Struct("<QI")  # length, and its checksum
_FOOTER = struct.Struct("<I")  # the payload's checksum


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
    with path.open("rb") as file:
        file.seek(offset)
        payload = file.read(length)
        (checksum,) = _FOOTER.unpack(file.read(_FOOTER.size))
    if checksum != _masked_crc(payload):
        raise Unreadable(f"{path}: record {index} fails its checksum.")
    return payload


def read_array_record(path: Path, index: int) -> bytes:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(path))
    try:
        try:
            return bytes(reader.read([index])[0])
        finally:
            reader.close()
    except (RuntimeError, IndexError) as error:
        raise Unreadable(f"{path} is cut short or damaged: {error}") from error


SHARD_READERS = {"tfrecord": read_tfrecord, "array_record": read_array_record}
