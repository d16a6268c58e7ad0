"""Sorting paths, and checking that the paths that a dataset names stay inside it.

Symbolic links among a dataset's files are followed wherever they lead, because the Hugging Face
cache consists of such links.
"""

import re
from pathlib import Path
from typing import Any

HDF5_SUFFIXES = (".hdf5", ".h5")


def natural_key(name: str) -> list[Any]:
    """Return a key that sorts `demo_2` before `demo_10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d{1,99})", name)]


def stays_inside(path: str) -> bool:
    """Return whether a path stays inside any folder that it is joined to."""
    return not Path(path).anchor and ".." not in Path(path).parts and "\0" not in path


def is_inside(file: Path, root: Path) -> bool:
    file, root = file.absolute(), root.absolute()
    if file.is_relative_to(root) and stays_inside(str(file.relative_to(root))):
        return True
    return file.name != ".." and file.parent.resolve().is_relative_to(root.resolve())
