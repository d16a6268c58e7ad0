"""RLDS datasets in a TFDS version folder, decoded by tensorflow-datasets without TensorFlow."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from replay.arrays import Image
from replay.errors import Unreadable
from replay.readers.base import Label, Record
from replay.readers.shards import SHARD_READERS

INFO_FILE = "dataset_info.json"
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_STEPS = "steps/"


@dataclass(frozen=True)
class _Shard:
    path: Path
    split: str
    first_index: int


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten nested dicts, or the TFDS features that mirror them."""
    if hasattr(tree, "keys") and isinstance(getattr(tree, "feature", tree), _branch_types()):
        for key in tree.keys():  # noqa: SIM118 - TFDS sequences cannot be iterated
            yield from _leaves(tree[key], f"{prefix}{key}/")
    else:
        yield prefix[:-1], tree


def _branch_types() -> tuple[type, ...]:
    from tensorflow_datasets.core.features.features_dict import FeaturesDict

    return (Mapping, FeaturesDict)


def _refuse_foreign_class(node: dict[str, Any]) -> dict[str, Any]:
    # TFDS would import whatever module a dataset names here.
    name = node.get("pythonClassName", node.get("type", ""))
    if "." in str(name) and not str(name).startswith("tensorflow_datasets.core.features."):
        raise ValueError(f"the feature class {name} is not part of tensorflow-datasets")
    return node


def _decode_image(feature: Any, encoded: Any, row: int) -> Image:
    return np.asarray(feature.decode_example_np(encoded[row]))


class RldsSource:
    def __init__(self, path: Path) -> None:
        self.path = self.home = path
        self.notes: list[str] = []
        self.has_shared_reading = False
        self._shards: list[_Shard] = []
        self._length = 0
        try:
            info = json.loads((path / INFO_FILE).read_bytes())
            self._container = info.get("fileFormat", "tfrecord")
            self._names = {"dataset": info["name"], "config": info.get("configName", "")}
            for split in info.get("splits", []):
                self._add_split(split)
            self._features_json = json.loads(
                (path / "features.json").read_bytes(), object_hook=_refuse_foreign_class
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
            raise Unreadable(f"{path}: the TFDS metadata cannot be read: {error!r}") from error
        if self._container not in SHARD_READERS:
            raise Unreadable(
                f"{path} is stored as {self._container}, not {' or '.join(SHARD_READERS)}."
            )
        self.format = f"RLDS ({self._container})"
        self._decoder: tuple[Any, dict[str, Any]] | None = None

    def _add_split(self, split: dict[str, Any]) -> None:
        lengths = [int(length) for length in split.get("shardLengths", [])]
        for number, length in enumerate(lengths):
            name = split.get("filepathTemplate", _DEFAULT_TEMPLATE)
            for key, value in {
                "DATASET": self._names["dataset"],
                "SPLIT": split["name"],
                "FILEFORMAT": self._container,
                "SHARD_X_OF_Y": f"{number:05d}-of-{len(lengths):05d}",
                "SHARD_INDEX": f"{number:05d}",
                "NUM_SHARDS": f"{len(lengths):05d}",
            }.items():
                name = name.replace(f"{{{key}}}", value)
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ValueError(f"the shard {name} lies outside the dataset")
            self._shards.append(_Shard(self.path / name, split["name"], self._length))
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
        except Unreadable:
            return Label(f"episode_{index}", frozenset(masks))
        # robomimic's filter masks become one boolean of the episode each.
        masks |= {key for key, value in record.attributes.items() if value is True}
        return Label(record.id, frozenset(masks))

    def read(self, index: int) -> Record:
        shard = self._shard(index)
        if not shard.path.is_file():
            raise Unreadable(f"The shard {shard.path} is missing.")
        try:
            example = SHARD_READERS[self._container](shard.path, index - shard.first_index)
            return self._decode(example, shard.path, index)
        except Unreadable:
            raise
        except Exception as error:  # TFDS and protobuf have no common base for bad input
            raise Unreadable(f"{shard.path}: episode {index} cannot be decoded: {error}") from error

    def _shard(self, index: int) -> _Shard:
        return self._shards[bisect_right(self._shards, index, key=lambda s: s.first_index) - 1]

    def _decode(self, example: bytes, file: Path, index: int) -> Record:
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core.example_parser import ExampleParserNp

        if self._decoder is None:
            top = tfds.features.FeatureConnector.from_json(self._features_json)
            self._decoder = ExampleParserNp(top.get_serialized_info()), dict(_leaves(top))
        parser, features = self._decoder

        # Whole columns at once: TFDS's own decoding goes step by step, images included.
        columns, image_loaders, attributes = {}, {}, dict(self._names)
        for key, stored in _leaves(parser.parse_example(example)):
            feature = features.get(key)
            name = key.removeprefix(_STEPS)
            if not key.startswith(_STEPS):
                value = stored.decode() if isinstance(stored, bytes) else stored
                attributes[key.rpartition("/")[2]] = value
            elif isinstance(feature, tfds.features.Image):
                image_loaders[name] = partial(_decode_image, feature, stored)
            elif isinstance(feature, tfds.features.Tensor) and feature.np_dtype != np.str_:
                packed = stored.dtype == object
                rows = [feature.decode_example_np(row) for row in stored] if packed else stored
                columns[name] = np.asarray(rows)
        episode_id = str(attributes.get("episode_id", f"episode_{index}"))
        return Record(episode_id, file, columns, image_loaders, attributes)
