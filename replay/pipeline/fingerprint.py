"""Digests of all that a result depends on, which tell whether it is still true."""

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
    """Equal for equal content in any process, which a pickle is not."""
    hashed = hashlib.sha256()
    for piece in _pieces(values):
        hashed.update(b"%d:%b" % (len(piece), piece))
    return hashed.hexdigest()[:32]


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, BaseModel):
        value = repr(value), sorted(value.model_fields_set)  # what is stated overrides
    elif is_dataclass(value):
        value = [getattr(value, own.name) for own in fields(value)]
    elif isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, set | frozenset):
        value = sorted(map(digest, value))
    elif isinstance(value, np.ndarray):
        value = f"{value.dtype} {value.shape}", value.tobytes()

    if isinstance(value, list | tuple):
        yield b"[%d" % len(value)
        for part in value:
            yield from _pieces(part)
    elif isinstance(value, bytes):
        yield value
    elif not callable(value):  # an image's loader: no verdict depends on images
        yield ascii(value).encode()


def actions_digest(actions: Floats) -> str | None:
    """It is stored in reports, so it must never change. A conversion to float32 leaves it alone."""
    with np.errstate(over="ignore"):
        rounded = (actions.astype(np.float32) + np.float32(0)).astype("<f4")  # -0 becomes 0
    hashed = hashlib.sha256(b"%d:" % len(actions) + rounded.tobytes())
    return hashed.hexdigest()[:32] if actions.size else None


@cache
def software() -> dict[str, str]:
    """Our own code counts by its text, since commits share a version."""
    sources = sorted(Path(replay.__file__).parent.rglob("*.py"))
    for name in ("configs", "envs"):
        sources += sorted(f for f in data_dir(name).rglob("*") if f.suffix in (".toml", ".xml"))
    own = digest([file.read_bytes() for file in sources])[:12]
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"replay-harness": f"{replay.__version__}+{own}", **libraries}


def model_files(loader: Loader, besides: Path | None) -> list[tuple[str, int, int]]:
    """The user's models and meshes, which an episode names but does not hold."""
    folders = [loader.assets]
    if environment := loader.environment:
        named = Path(str(loader.changes.recorder.env))
        folders.append(named.parent if named.is_file() else named)
        folders += [Path(model).parent for model in environment.model_files]
    files = {file for folder in filter(None, folders) for file in _files_under(folder)}
    files -= {besides and besides.resolve()}
    return [(str(file), (s := file.stat()).st_size, s.st_mtime_ns) for file in sorted(files)]


def _files_under(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder).resolve()
        subfolders[:] = [] if here in seen else [n for n in subfolders if not n.startswith(".")]
        seen.add(here)
        files = (here / name for name in names)
        yield from (f for f in files if f.suffix.lower() in _MODEL_SUFFIXES and f.is_file())
