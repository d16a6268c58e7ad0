"""Going through an HDF5 file without being led out of the dataset's folder.

Left to itself, HDF5 opens whatever file a link, a virtual dataset or external storage names.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from replay.core.errors import Unreadable
from replay.core.files import explain_unopened
from replay.core.limits import Limit
from replay.formats.paths import is_inside

Name = str | bytes  # h5py hands out bytes for a name that is not UTF-8
_MOST_LINKS = 16  # in a row, as HDF5 has it


def open_file(path: Path) -> h5py.File:
    # Locks fail on read-only and network file systems, and we never write.
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking flag" not in str(error):
            raise
    return h5py.File(path, "r")  # the caller's program has it open, and HDF5 wants the same flags


def as_text(name: Name) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def _as_bytes(name: Name) -> bytes:
    return name if isinstance(name, bytes) else name.encode()


def _is_hard(group: h5py.Group, name: bytes) -> bool:
    return bool(group.id.links.get_info(name).type == h5py.h5l.TYPE_HARD)


def follow(group: h5py.Group, path: Name, root: Path, links: int = 0) -> Any:
    """As `group.get(path)`, a link at a time."""
    stated = _as_bytes(path)
    node = group["/"] if stated.startswith(b"/") else group
    for name in (name for name in stated.split(b"/") if name not in (b"", b".")):
        if not isinstance(node, h5py.Group) or not node.id.links.exists(name):
            return None
        if _is_hard(node, name):
            node = node[name]
            continue
        subject = f"{node.file.filename}: the link '{as_text(name)}'"
        _check_chain(links := links + 1, subject)
        target = node.id.links.get_val(name)
        if isinstance(target, tuple):
            node, target = _other_file(node, os.fsdecode(target[0]), root, subject), target[1]
        if (node := follow(node, target, root, links)) is None:
            raise Unreadable(f"{subject} leads to {as_text(target)}, which is missing.")
    return node


def _check_chain(links: int, subject: str) -> None:
    if links > _MOST_LINKS:
        raise Unreadable(f"{subject} leads in a circle, or through over {_MOST_LINKS} links.")


def _check_file(file: Path, root: Path, subject: str) -> None:
    if not is_inside(file, root):
        raise Unreadable(
            f"{subject} leads to {file}, outside the dataset's folder. Pass a folder that holds "
            "both files."
        )
    if cause := explain_unopened(file):
        raise Unreadable(f"{subject} leads to another file. {cause}")


def _other_file(node: h5py.HLObject, stated: str, root: Path, subject: str) -> h5py.File:
    """The one that HDF5 would take: an absolute path that is gone stands for a neighbour."""
    folder = Path(node.file.filename).parent
    is_gone = Path(stated).is_absolute() and not os.path.lexists(stated)
    file = folder / (Path(stated).name if is_gone else stated)
    _check_file(file, root, subject)
    try:
        return open_file(file)
    except OSError as error:
        raise Unreadable(f"{subject} leads to {file}, which cannot be read: {error}") from error


def check_storage(array: h5py.Dataset, root: Path, links: int = 0) -> None:
    """Before even its shape is asked for. HDF5 would fill in zeros for a missing source."""
    storage = array.id.get_create_plist()
    is_virtual = storage.get_layout() == h5py.h5d.VIRTUAL
    if not is_virtual and not storage.get_external_count():
        return
    subject = f"{array.file.filename}: '{as_text(array.name)}'"
    _check_chain(links, subject)
    for index in range(storage.get_external_count()):
        _check_file(Path(os.fsdecode(storage.get_external(index)[0])), root, subject)
    for file, name in dict.fromkeys(
        (storage.get_virtual_filename(index), storage.get_virtual_dsetname(index))
        for index in range(storage.get_virtual_count() if is_virtual else 0)
    ):
        if "%" in file + name:
            raise Unreadable(f"{subject} names its sources by a pattern, which is not followed.")
        holder = array.file if file == "." else _other_file(array, file, root, subject)
        if not isinstance(source := follow(holder, name, root), h5py.Dataset):
            raise Unreadable(f"{subject} is made of {name} in {holder.filename}, which is missing.")
        check_storage(source, root, links + 1)


def walk(group: h5py.Group, subject: str) -> Iterator[tuple[bytes, h5py.Dataset | None]]:
    """Each array under the group once, by name. A link is not followed, and comes with None."""
    seen = {group.id}

    def members(parent: h5py.Group, prefix: bytes) -> Iterator[tuple[bytes, h5py.Dataset | None]]:
        Limit.NESTING.check(prefix.count(b"/"), subject)
        Limit.HDF5_MEMBERS.check(len(seen) + len(parent), subject)
        for name in sorted(parent.id):
            if not _is_hard(parent, name):
                yield prefix + name, None
            elif (node := parent[name]).id not in seen:
                seen.add(node.id)
                if isinstance(node, h5py.Group):
                    yield from members(node, prefix + name + b"/")
                elif isinstance(node, h5py.Dataset):
                    yield prefix + name, node

    return members(group, b"")
