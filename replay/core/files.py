"""Where shipped data and caches live, and how outputs are written."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from stat import S_ISREG

from platformdirs import user_cache_path

from replay.core.errors import ReplayError

_PACKAGE = Path(__file__).parents[1]
ENVIRONMENT_FILE, EMBODIMENT_FILE = "env.toml", "config.yml"  # ours, and RoboTwin's
DEFAULT_OUT = Path("replay-out")
MODEL_SUFFIXES = (".urdf", ".xml", ".mjcf")
_LFS_POINTER = b"version https://git-lfs"


def data_dir(name: str) -> Path:
    """Return the folder `envs` or `configs`, which a wheel holds inside the package."""
    in_wheel = _PACKAGE / "_data" / name
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / name


@cache
def package_dir(name: str) -> Path | None:
    """Return the folder of an installed package, without importing it."""
    spec = find_spec(name)
    # A namespace package, such as LIBERO's, has folders but no file of its own.
    return next(map(Path, spec.submodule_search_locations or ()), None) if spec else None


def cache_dir() -> Path:
    return user_cache_path("replay-harness")


def environment_file(path: Path) -> Path | None:
    """Return the file that describes the environment at `path`, a folder or that file itself."""
    names = ENVIRONMENT_FILE, EMBODIMENT_FILE
    folder = path.parent if path.name in names and path.is_file() else path
    return next((folder / name for name in names if (folder / name).is_file()), None)


def explain_unopened(file: Path) -> str | None:
    """Return why a file cannot be read, such as a broken link or a Git LFS pointer, or None."""
    try:
        if not S_ISREG(file.stat().st_mode):  # a pipe or a device might never end
            return f"{file} is not a file that can be opened."
        with file.open("rb") as opened:
            head = opened.read(len(_LFS_POINTER))
    except FileNotFoundError:
        if file.is_symlink():
            return f"{file} is a link to {file.readlink()}, which is missing."
        return f"{file} is missing."
    except OSError as error:
        return f"{file} is not a file that can be opened: {error.strerror}."
    if head == _LFS_POINTER:
        return f"{file} is a Git LFS pointer. Run `git lfs pull` to fetch the data."
    return None if head else f"{file} is empty."


def is_lfs_pointer(file: Path) -> bool:
    return "Git LFS pointer" in (explain_unopened(file) or "").removeprefix(str(file))


def _nearest_existing(folder: Path) -> Path:
    return next(filter(os.path.exists, (folder, *folder.absolute().parents)))


def is_writable(folder: Path) -> bool:
    """Return whether the folder can be written to, or could be created."""
    existing = _nearest_existing(folder)
    return existing.is_dir() and os.access(existing, os.W_OK)


def check_writable(folder: Path) -> None:
    """Raise if the folder is not writable. Nothing is created, so call it before a long run."""
    if not is_writable(folder):
        existing = _nearest_existing(folder)
        raise ReplayError(f"Cannot write to {folder}: {existing} is not a writable folder.")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a folder, and rename it to `path` on success."""
    partial = _partial(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            _remove(partial)
    except OSError as error:
        raise ReplayError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder beside `path`, for what is too large for the system's."""
    remove_abandoned(named := path.with_name(f"{path.name}.scratch"))
    folder = _partial(named)
    try:
        folder.mkdir(parents=True)
        yield folder
    finally:
        _remove(folder)


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")


def remove_partials(folder: Path, pid: int) -> None:
    """Delete the temporary files that `atomic_path` left in a process that was killed."""
    for partial in folder.glob(f".*.{pid}.partial.*"):
        partial.unlink(missing_ok=True)


def remove_abandoned(path: Path) -> None:
    """Delete what `atomic_path` left of `path` in processes that no longer run."""
    import psutil

    name = re.compile(rf"\.{re.escape(path.stem)}\.(\d{{1,9}})\.partial{re.escape(path.suffix)}")
    for partial in path.parent.iterdir() if path.parent.is_dir() else ():
        if (match := name.fullmatch(partial.name)) and not psutil.pid_exists(int(match[1])):
            _remove(partial)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
