"""Digests of everything that a result depends on, which show whether it is still valid."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

import replay
from replay.core.arrays import Floats
from replay.core.files import data_dir
from replay.pipeline.load import Loader

_LIBRARIES = ("mujoco", "robosuite", "gym-aloha", "numba", "numpy", "scipy")
_MODEL_SUFFIXES = {".dae", ".glb", ".mjcf", ".msh", ".obj", ".ply", ".png", ".stl", ".urdf", ".xml"}


def digest(*values: Any) -> str:
    """Return a hash of the values' content. Unlike a pickle's, it is the same in every process."""
    hashed = hashlib.sha256()
    for piece in _serialise(values):
        hashed.update(b"%d:%b" % (len(piece), piece))
    return hashed.hexdigest()[:32]


def _serialise(value: Any) -> Iterator[bytes]:
    if isinstance(value, BaseModel):
        value = repr(value), sorted(value.model_fields_set)  # set fields override presets
    elif is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    elif isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, set | frozenset):
        value = sorted(map(digest, value))
    elif isinstance(value, np.ndarray):
        value = f"{value.dtype} {value.shape}", value.tobytes()

    if isinstance(value, list | tuple):
        yield b"[%d" % len(value)
        for part in value:
            yield from _serialise(part)
    elif isinstance(value, bytes):
        yield value
    elif not callable(value):  # image loaders are skipped: no verdict depends on images
        yield ascii(value).encode()


def actions_digest(actions: Floats) -> str | None:
    """Return a hash of the actions that a conversion to float32 does not change.

    It is stored in reports, so the way in which it is computed must never change.
    """
    with np.errstate(over="ignore"):
        rounded = (actions.astype(np.float32) + np.float32(0)).astype("<f4")  # -0 becomes 0
    hashed = hashlib.sha256(b"%d:" % len(actions) + rounded.tobytes())
    return hashed.hexdigest()[:32] if actions.size else None


@cache
def software() -> dict[str, str]:
    """Return the versions of the software that results depend on.

    This package's version includes a hash of its source, since many commits share one number.
    """
    sources = sorted(Path(replay.__file__).parent.rglob("*.py"))
    for name in ("configs", "envs"):
        sources += sorted(f for f in data_dir(name).rglob("*") if f.suffix in (".toml", ".xml"))
    source_hash = digest([file.read_bytes() for file in sources])[:12]
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"replay-harness": f"{replay.__version__}+{source_hash}", **libraries}


def model_files(loader: Loader, exclude: Path | None) -> list[tuple[str, int, int]]:
    """Return the path, size and modification time of each of the user's model and mesh files."""
    folders = [loader.assets]
    if environment := loader.environment:
        named = Path(str(loader.changes.recorder.env))
        folders.append(named.parent if named.is_file() else named)
        folders += [Path(model).parent for model in environment.model_files]
    files = {file for folder in filter(None, folders) for file in _files_under(folder)}
    files -= {exclude and exclude.resolve()}
    return [(str(file), (s := file.stat()).st_size, s.st_mtime_ns) for file in sorted(files)]


def _files_under(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder).resolve()
        subfolders[:] = [] if here in seen else [n for n in subfolders if not n.startswith(".")]
        seen.add(here)
        files = (here / name for name in names)
        yield from (f for f in files if f.suffix.lower() in _MODEL_SUFFIXES and f.is_file())
