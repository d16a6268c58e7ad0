"""Finding the meshes and textures of a recorded XML on this machine."""

import os
import posixpath
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from replay.backends.physics.model_caches import model_cache
from replay.core.files import package_dir

# Installed packages whose assets recordings refer to. None of them is imported.
_PACKAGES = ("robosuite", "robosuite_models", "mimicgen", "mimicgen_envs", "libero", "robocasa")
_LIBERO_NAMES = ("libero", "chiliocosm")  # the second is in the paths of the official files


@model_cache(4)
def _files_by_name(folder: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for file in sorted(folder.resolve().rglob("*.*")):
        if file.is_file():
            files.setdefault(file.name, []).append(file)
    return files


@model_cache(4096)
def find_asset(recorded: str, asset_dirs: Sequence[Path]) -> Path | None:
    """Return the local file for a path in a recorded XML, or None.

    Only installed packages and `asset_dirs` are searched. The recorded path is never opened.
    """
    parts = posixpath.normpath(recorded.replace("\\", "/")).split("/")
    installed, installed_depth = _find_in_packages(parts)
    shared = {
        file: _common_suffix_length(parts, file.parts)
        for folder in asset_dirs
        for file in _files_by_name(folder).get(parts[-1], [])
    }
    depth = max(shared.values(), default=0)
    best = [file for file in shared if shared[file] == depth]
    # A user's file replaces an installed one only if at least as much of its path matches.
    if len({file.read_bytes() for file in best}) == 1 and depth >= installed_depth:
        return best[0]
    return installed


def _libero_asset_folders() -> list[Path]:
    """Return where LIBERO keeps its assets, and where hf-libero downloads them to."""
    package = package_dir("libero")
    installed = [package / "libero/assets", package / "assets"] if package else []
    return [*installed, Path.home() / ".cache/libero/assets"]


def _common_suffix_length(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _find_in_packages(parts: list[str]) -> tuple[Path | None, int]:
    """Return the file in an installed package, and how many parts follow `assets` in its path."""
    if "assets" not in parts:
        return None, 0
    split = len(parts) - parts[::-1].index("assets")
    head, tail = parts[:split], parts[split:]
    candidates = []
    for name in _PACKAGES:
        if name in head and (package := package_dir(name)):
            starts = [index + 1 for index, part in enumerate(head) if part == name]
            candidates += [package.joinpath(*parts[start:]) for start in starts]
    if any(name in head for name in _LIBERO_NAMES):
        candidates += [folder.joinpath(*tail) for folder in _libero_asset_folders()]
    if head[-2:] == ["models", "assets"] and (robosuite := package_dir("robosuite")):
        renamed = ["bases" if part == "mounts" else part for part in tail]
        candidates.append(robosuite.joinpath("models", "assets", *renamed))
    found = next(filter(os.path.isfile, candidates), None)  # Path.is_file raises for a long name
    return found, len(tail) if found else 0
