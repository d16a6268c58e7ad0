"""Traversing an HDF5 file without following a link out of the dataset's folder.

By default HDF5 opens any file that a link, a virtual dataset or external storage names.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from replay.core.errors import BrokenLink, Unreadable
from replay.core.files import explain_unopened
from replay.core.limits import Limit
from replay.formats.paths import is_inside

Name = str | bytes  # h5py returns bytes for a name that is not UTF-8
_MAX_LINKS = 16  # in one chain, which is also HDF5's limit


def open_file(path: Path) -> h5py.File:
    # Locks fail on read-only and network file systems, and we never write.
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking flag" not in str(error):
            raise
    # The calling program already has the file open, and HDF5 requires the same flags.
    return h5py.File(path, "r")


def as_text(name: Name) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def _as_bytes(name: Name) -> bytes:
    return name if isinstance(name, bytes) else name.encode()


def _is_hard_link(group: h5py.Group, name: bytes) -> bool:
    return bool(group.id.links.get_info(name).type == h5py.h5l.TYPE_HARD)


def follow(group: h5py.Group, path: Name, root: Path, link_count: int = 0) -> Any:
    """Return `group.get(path)`, but check that each link on the way stays under `root`."""
    path_bytes = _as_bytes(path)
    node = group["/"] if path_bytes.startswith(b"/") else group
    for name in (name for name in path_bytes.split(b"/") if name not in (b"", b".")):
        if not isinstance(node, h5py.Group) or not node.id.links.exists(name):
            return None
        if _is_hard_link(node, name):
            node = node[name]
            continue
        subject = f"{node.file.filename}: the link '{as_text(name)}'"
        _check_link_count(link_count := link_count + 1, subject)
        target = node.id.links.get_val(name)
        if isinstance(target, tuple):
            node, target = _open_linked_file(node, os.fsdecode(target[0]), root, subject), target[1]
        if (node := follow(node, target, root, link_count)) is None:
            raise Unreadable(f"{subject} leads to {as_text(target)}, which is missing.")
    return node


def _check_link_count(link_count: int, subject: str) -> None:
    if link_count > _MAX_LINKS:
        raise Unreadable(f"{subject} leads in a circle, or through over {_MAX_LINKS} links.")


def _check_file(file: Path, root: Path, subject: str) -> None:
    if not is_inside(file, root):
        raise BrokenLink(
            f"{subject} leads to {file}, outside the dataset's folder. Pass a folder that holds "
            "both files."
        )
    if cause := explain_unopened(file):
        raise BrokenLink(f"{subject} leads to another file. {cause}")


def _open_linked_file(node: h5py.HLObject, linked_path: str, root: Path, subject: str) -> h5py.File:
    """Open the file that a link names.

    As in HDF5, an absolute path that does not exist means the file of that name in the linking
    file's folder.
    """
    folder = Path(node.file.filename).parent
    is_missing = Path(linked_path).is_absolute() and not os.path.lexists(linked_path)
    file = folder / (Path(linked_path).name if is_missing else linked_path)
    _check_file(file, root, subject)
    try:
        return open_file(file)
    except OSError as error:
        raise Unreadable(f"{subject} leads to {file}, which cannot be read: {error}") from error


def check_storage(array: h5py.Dataset, root: Path, link_count: int = 0) -> None:
    """Check that the files behind a virtual or external array exist and lie under `root`.

    Call this before even reading the array's shape. HDF5 would return zeros for a missing file.
    """
    storage = array.id.get_create_plist()
    is_virtual = storage.get_layout() == h5py.h5d.VIRTUAL
    if not is_virtual and not storage.get_external_count():
        return
    subject = f"{array.file.filename}: '{as_text(array.name)}'"
    _check_link_count(link_count, subject)
    for index in range(storage.get_external_count()):
        _check_file(Path(os.fsdecode(storage.get_external(index)[0])), root, subject)
    for file, name in dict.fromkeys(
        (storage.get_virtual_filename(index), storage.get_virtual_dsetname(index))
        for index in range(storage.get_virtual_count() if is_virtual else 0)
    ):
        if "%" in file + name:
            raise Unreadable(f"{subject} names its sources by a pattern, which is not followed.")
        source_file = array.file if file == "." else _open_linked_file(array, file, root, subject)
        if not isinstance(source := follow(source_file, name, root), h5py.Dataset):
            raise Unreadable(
                f"{subject} is made of {name} in {source_file.filename}, which is missing."
            )
        check_storage(source, root, link_count + 1)


def walk(group: h5py.Group, subject: str) -> Iterator[tuple[bytes, h5py.Dataset | None]]:
    """Yield each array under `group` once, with its path. Links are not followed and yield None."""
    seen = {group.id}

    def members(parent: h5py.Group, prefix: bytes) -> Iterator[tuple[bytes, h5py.Dataset | None]]:
        Limit.NESTING.check(prefix.count(b"/"), subject)
        Limit.HDF5_MEMBERS.check(len(seen) + len(parent), subject)
        for name in sorted(parent.id):
            if not _is_hard_link(parent, name):
                yield prefix + name, None
            elif (node := parent[name]).id not in seen:
                seen.add(node.id)
                if isinstance(node, h5py.Group):
                    yield from members(node, prefix + name + b"/")
                elif isinstance(node, h5py.Dataset):
                    yield prefix + name, node

    return members(group, b"")
