"""RLDS datasets in a TFDS version folder, decoded by tensorflow-datasets without TensorFlow."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from replay.core.arrays import Image
from replay.core.errors import Unreadable, Unverifiable
from replay.core.files import explain_unopened
from replay.core.findings import ValueWarning, WarningKind
from replay.core.limits import Limit
from replay.formats.base import Label, Record
from replay.formats.images import opened_image
from replay.formats.paths import stays_inside
from replay.formats.rlds.shards import SHARD_READERS, record_count
from replay.formats.text import json_levels, read_json

INFO_FILE, FEATURES_FILE = "dataset_info.json", "features.json"
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_STEPS = "steps/"
_PIECE_BYTES = 1 << 20
_MAX_DEFLATE_RATIO = 1032  # zlib's highest compression ratio


@dataclass(frozen=True)
class _Shard:
    path: Path
    split: str
    first_index: int
    length: int


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each leaf of nested dicts, or of nested TFDS features."""
    if hasattr(tree, "keys") and isinstance(getattr(tree, "feature", tree), _branch_types()):
        for key in tree.keys():  # noqa: SIM118 - TFDS sequences cannot be iterated
            yield from _leaves(tree[key], f"{prefix}{key}/")
    else:
        yield prefix[:-1], tree


def _branch_types() -> tuple[type, ...]:
    from tensorflow_datasets.core.features.features_dict import FeaturesDict

    return (Mapping, FeaturesDict)


def _read_features(file: Path) -> Any:
    features = read_json(file)
    for node in (
        node for level in json_levels(features) for node in level if isinstance(node, dict)
    ):
        # TFDS would import any module, and open any file, that a dataset names here.
        for name in (node.get("pythonClassName"), node.get("type")):
            is_class = isinstance(name, str) and "." in name
            if is_class and not str(name).startswith("tensorflow_datasets.core.features."):
                raise Unreadable(f"{file}: the class {name} is not part of tensorflow-datasets.")
        if any(isinstance(node.get(key), str) for key in ("names_file", "labels")):
            raise Unreadable(f"{file} takes labels from another file, which is not opened.")
    return features


def _decode_image(feature: Any, encoded: Any, origin: str, row: int) -> Image:
    if not -len(encoded) <= row < len(encoded):
        raise Unreadable(f"{origin} has {len(encoded)} rows, and no row {row}.")
    with opened_image(encoded[row], f"{origin}, row {row},") as image:
        image.load()  # TFDS decodes with OpenCV, which would silently pad a truncated image
    return np.asarray(feature.decode_example_np(encoded[row]))


def _check_unpacked_size(rows: list[bytes], origin: str) -> None:
    """Check the decompressed size of tensors that may be compressed, without keeping the data."""
    if _MAX_DEFLATE_RATIO * sum(map(len, rows)) <= Limit.RECORD_BYTES.most:
        return
    total = 0
    for row in rows:
        stream = zlib.decompressobj()
        with suppress(zlib.error):  # it is not compressed, or decoding will report the damage
            while piece := stream.decompress(row, _PIECE_BYTES):
                Limit.RECORD_BYTES.check(total := total + len(piece), origin)
                row = stream.unconsumed_tail


class RldsSource:
    def __init__(self, path: Path) -> None:
        self.path = self.home = path
        self.notes: list[str] = []
        self.has_shared_reading = False
        self._shards: list[_Shard] = []
        self._length = 0
        info, self._features_json = (
            read_json(path / INFO_FILE),
            _read_features(path / FEATURES_FILE),
        )
        try:
            self._file_format = str(info.get("fileFormat", "tfrecord"))
            self._names = {"dataset": info["name"], "config": info.get("configName", "")}
            for split in info["splits"]:
                self._add_split(split)
        except KeyError as error:
            raise Unreadable(f"{path / INFO_FILE} has no key {error}.") from error
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise Unreadable(f"{path / INFO_FILE} is malformed: {error}.") from error
        if not self._shards:
            raise Unreadable(f"{path / INFO_FILE} lists no shards: no split has 'shardLengths'.")
        if self._file_format not in SHARD_READERS:
            raise Unreadable(
                f"{path} is stored as {self._file_format}, not {' or '.join(SHARD_READERS)}."
            )
        self.format = f"RLDS ({self._file_format})"
        self._decoder: tuple[Any, dict[str, Any]] | None = None

    def _add_split(self, split: dict[str, Any]) -> None:
        lengths = [int(length) for length in split.get("shardLengths", [])]
        if min(lengths, default=0) < 0:
            raise ValueError("a shard's length is negative")
        Limit.EPISODES.check(self._length + sum(lengths), self.path / INFO_FILE)
        for number, length in enumerate(lengths):
            name = split.get("filepathTemplate", _DEFAULT_TEMPLATE)
            for key, value in {
                "DATASET": self._names["dataset"],
                "SPLIT": split["name"],
                "FILEFORMAT": self._file_format,
                "SHARD_X_OF_Y": f"{number:05d}-of-{len(lengths):05d}",
                "SHARD_INDEX": f"{number:05d}",
                "NUM_SHARDS": f"{len(lengths):05d}",
            }.items():
                name = name.replace(f"{{{key}}}", value)
            if not stays_inside(name):
                raise ValueError(f"the shard {name} lies outside the dataset")
            self._shards.append(_Shard(self.path / name, split["name"], self._length, length))
            self._length += length

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_decoder": None}

    def __len__(self) -> int:
        return self._length

    def mask_names(self) -> list[str]:
        flags = [key for key, value in self.read(0).attributes.items() if isinstance(value, bool)]
        return sorted({*flags, *(shard.split for shard in self._shards)})

    def label(self, index: int) -> Label:
        masks = {self._shard(index).split}
        try:
            record = self.read(index)
        except (Unreadable, Unverifiable):
            return Label(f"episode_{index}", frozenset(masks))
        # In RLDS, each of robomimic's filter masks is a boolean attribute of the episode.
        masks |= {key for key, value in record.attributes.items() if value is True}
        return Label(record.id, frozenset(masks))

    def read(self, index: int) -> Record:
        shard = self._shard(index)
        if cause := explain_unopened(shard.path):
            raise Unreadable(f"The shard {cause}")
        try:
            example = SHARD_READERS[self._file_format](shard.path, index - shard.first_index)
            return self._decode(example, shard.path, index)
        except (Unreadable, Unverifiable):
            raise
        except Exception as error:  # TFDS and protobuf share no exception class for bad input
            cause = " ".join(str(error).split())
            raise Unreadable(f"{shard.path}: episode {index} cannot be decoded: {cause}") from error

    def files_of(self, index: int) -> list[Path]:
        return [self._shard(index).path]

    def _shard(self, index: int) -> _Shard:
        return self._shards[bisect_right(self._shards, index, key=lambda s: s.first_index) - 1]

    def _make_decoder(self) -> tuple[Any, dict[str, Any]]:
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core.example_parser import ExampleParserNp

        try:
            top = tfds.features.FeatureConnector.from_json(deepcopy(self._features_json))
            return ExampleParserNp(top.get_serialized_info()), dict(_leaves(top))
        except Exception as error:  # TFDS has no single exception class for bad input
            cause = " ".join(str(error).split())[:300]
            raise Unreadable(f"{self.path / FEATURES_FILE} is malformed: {cause}") from error

    def _decode(self, example: bytes, file: Path, index: int) -> Record:
        import tensorflow_datasets as tfds

        parser, features = self._decoder = self._decoder or self._make_decoder()

        # Decode whole columns. TFDS's own decoder goes step by step, and decodes every image.
        columns, image_loaders, attributes, encoded_columns = {}, {}, dict(self._names), []
        for key, stored in _leaves(parser.parse_example(example)):
            feature = features.get(key)
            name = key.removeprefix(_STEPS)
            if not key.startswith(_STEPS):
                value = stored.decode(errors="replace") if isinstance(stored, bytes) else stored
                attributes[key.rpartition("/")[2]] = value
            elif isinstance(feature, tfds.features.Image):
                origin = f"{file}: '{name}' of episode {index}"
                frames = () if stored is None else stored
                image_loaders[name] = partial(_decode_image, feature, frames, origin)
            elif isinstance(feature, tfds.features.Text):
                for text in (
                    np.ravel(stored)[:1] if stored is not None else ()
                ):  # such as the task's
                    attributes.setdefault(
                        name.rpartition("/")[2], bytes(text).decode(errors="replace")
                    )
            elif isinstance(feature, tfds.features.Tensor) and feature.np_dtype != np.str_:
                if stored is None:
                    raise Unreadable(f"{file}: episode {index} has no column '{name}'.")
                columns[name] = np.asarray(stored)
                if stored.dtype == object:
                    encoded_columns.append(name)
        rows = [row for name in encoded_columns for row in columns[name].ravel()]
        _check_unpacked_size(rows, f"{file}: episode {index}")
        for name in encoded_columns:
            decode = features[_STEPS + name].decode_example_np
            try:
                columns[name] = np.asarray([decode(row) for row in columns[name]])
            except (ValueError, zlib.error) as error:
                raise Unreadable(
                    f"{file}: '{name}' of episode {index} does not fit {FEATURES_FILE}: {error}"
                ) from error
        episode_id = str(attributes.get("episode_id", f"episode_{index}"))
        check = partial(self._check_shard, self._shard(index))
        return Record(episode_id, file, columns, image_loaders, attributes, check_metadata=check)

    def _check_shard(self, shard: _Shard) -> Iterator[ValueWarning]:
        if (count := record_count(shard.path, self._file_format)) > shard.length:
            yield ValueWarning(
                WarningKind.METADATA,
                f"{shard.path.name} holds {count} episodes, and shardLengths in {INFO_FILE} lists "
                f"{shard.length}; the others are not checked, and TFDS skips or refuses them",
            )
