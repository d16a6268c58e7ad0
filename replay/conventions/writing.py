"""Write convention files for people to read, correct and commit."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Item

from replay.conventions.presets import folders_of
from replay.conventions.schema import Convention
from replay.core.files import atomic_path
from replay.core.text import printable

CONVENTION_FILE = "convention.toml"
_FULL_HEADER = """\
# How replay-harness reads this dataset. Correct it, and pass it with --config.
# kind: joints, gripper, other_joints, position, rotation, pose, twist, or values if not understood.
# of: an arm, its tool <arm>_eef, lift or base. Optional: encoding, scale (to metres or radians),
# is_delta, is_velocity and start_index. Under [poses]: frame, rotation_6d, euler_axes, drive_arms.
"""
_PINNED_HEADER = """\
# How this dataset differs from what its format declares. Commit this file with the dataset.
#   replay verify PATH --config convention.toml             checks the dataset against it
#   replay fix PATH --config convention.toml --out NEW      writes a corrected copy
"""
_COMMENT_WIDTH = 98
_MAX_ARRAY_WIDTH = 80  # a longer array gets a line for each item


def write_convention(convention: Convention, file: Path) -> None:
    """Write every setting with which a dataset is read."""
    settings = convention.model_dump(exclude_defaults=True, exclude={"corrections"})
    # A value that equals the schema's default may still override the preset or the environment.
    settings |= convention.model_dump(exclude_unset=True, include={"columns", "tolerances"})
    _write(file, _FULL_HEADER, settings, convention, {})


def write_pinned_convention(
    changes: Convention,
    file: Path,
    comments: Mapping[int | str, str],
    uncorrectable: Sequence[str],
) -> None:
    """Write only the settings that differ from the preset.

    The keys of `comments` are corrections' indices or tables' names. The faults in `uncorrectable`
    are listed in the header.
    """
    settings = changes.model_dump(exclude_unset=True, exclude_none=True, exclude={"corrections"})
    remarks = [f"No convention can correct this: {fault}" for fault in uncorrectable]
    if not remarks and not comments and not changes.corrections:
        remarks = ["No fault was found."]
    header = _PINNED_HEADER + "".join(f"#\n{_comment(remark)}" for remark in remarks)
    _write(file, header, settings, changes, comments)


def _write(
    file: Path,
    header: str,
    settings: dict[str, Any],
    convention: Convention,
    comments: Mapping[int | str, str],
) -> None:
    # Folders are stored relative to the file, so that both can be committed and moved together.
    for key, folder in folders_of(convention, Path()).items():
        relative = os.path.relpath(folder.resolve(), file.parent.resolve())
        settings["recorder"][key] = Path(relative).as_posix()
    tables = {name: value for name, value in settings.items() if isinstance(value, dict)}
    sections = [header + _key_values({k: v for k, v in settings.items() if k not in tables})]
    for name, table in tables.items():
        if table:
            sections.append(f"{_comment(comments.get(name, ''))}[{name}]\n{_key_values(table)}")
    for index, correction in enumerate(convention.corrections):
        fields = {"do": correction.do} | correction.model_dump(exclude_defaults=True)
        if "episodes" in fields:  # the list can be long, so it goes last
            fields["episodes"] = fields.pop("episodes")
        comment = _comment(comments.get(index, ""))
        sections.append(f"{comment}[[corrections]]\n{_key_values(fields)}")
    with atomic_path(file) as partial:
        partial.write_text("\n".join(sections), encoding="utf-8")


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(printable(text), _COMMENT_WIDTH))


def _key_values(table: Mapping[str, Any]) -> str:
    return tomlkit.dumps({key: _inline(value) for key, value in table.items()})


def _inline(value: Any) -> Item:
    """Return `value` as a TOML item that follows its key, and never becomes a table of its own."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(item) for key, item in value.items()})
        return table
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array.multiline(len(array) > 1 and len(array.as_string()) >= _MAX_ARRAY_WIDTH)
    return tomlkit.item(value)
