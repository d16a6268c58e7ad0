"""Making a plain copy of a dataset's folder, into which the corrected files are written."""

import os
import shutil
from pathlib import Path


def copy_tree(source: Path, target: Path, exclude: set[Path]) -> None:
    """Copy a folder, except for the files in `exclude`. The copy is always writable.

    Links to files are followed, because the Hugging Face cache consists of such links.
    """
    root, real_target = source.resolve(), target.resolve()

    def copy(folder: Path, new: Path, ancestors: tuple[Path, ...]) -> None:
        new.mkdir()
        for child in folder.iterdir():
            real = child.resolve() if child.exists() else None
            if real is None or child.name == ".git" or real == real_target:
                continue
            if child.is_file():
                if child not in exclude:
                    shutil.copyfile(child, new / child.name)
            elif child.is_symlink() and real.is_relative_to(root):
                # Keep the link: its episodes are read once, so a duplicate would stay uncorrected.
                (new / child.name).symlink_to(os.path.relpath(target / real.relative_to(root), new))
            elif child.is_dir() and not any(
                ancestor.is_relative_to(real) for ancestor in ancestors
            ):
                copy(child, new / child.name, (*ancestors, real))

    copy(source, target, (root,))
