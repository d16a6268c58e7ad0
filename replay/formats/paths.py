"""Paths that a dataset states, and their order.

Symbolic links among its files are followed wherever they lead, as a hub's cache is all links.
"""

import re
from pathlib import Path
from typing import Any


def natural_key(name: str) -> list[Any]:
    """Sorts `demo_2` before `demo_10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d{1,99})", name)]


def stays_inside(stated: str) -> bool:
    """Whether it names a place within any folder that it is joined to."""
    return not Path(stated).anchor and ".." not in Path(stated).parts and "\0" not in stated


def is_inside(file: Path, root: Path) -> bool:
    file, root = file.absolute(), root.absolute()
    if file.is_relative_to(root) and stays_inside(str(file.relative_to(root))):
        return True
    return file.name != ".." and file.parent.resolve().is_relative_to(root.resolve())
