"""A plain copy of a dataset's folder, for the corrected files to go into."""

import os
import shutil
from pathlib import Path


def copy_tree(source: Path, target: Path, besides: set[Path]) -> None:
    """Links to files are followed, as a hub's cache is all links. The copy is always writable."""
    root, own = source.resolve(), target.resolve()

    def copy(folder: Path, new: Path, above: tuple[Path, ...]) -> None:
        new.mkdir()
        for child in folder.iterdir():
            real = child.resolve() if child.exists() else None
            if real is None or child.name == ".git" or real == own:
                continue
            if child.is_file():
                if child not in besides:
                    shutil.copyfile(child, new / child.name)
            elif child.is_symlink() and real.is_relative_to(root):
                # Its episodes are read once, so a second copy of them would stay uncorrected.
                (new / child.name).symlink_to(os.path.relpath(target / real.relative_to(root), new))
            elif child.is_dir() and not any(place.is_relative_to(real) for place in above):
                copy(child, new / child.name, (*above, real))

    copy(source, target, (root,))
