"""Writing convention files for people to read, correct and commit."""

import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from replay.conventions.presets import folders_of
from replay.conventions.schema import Convention
from replay.core.files import atomic_path
from replay.core.text import printable

CONVENTION_FILE = "convention.toml"
_READING_HEADER = """\
# How replay-harness reads this dataset. Correct it, and pass it with --config.
# kind: joints, gripper, position, rotation, pose, twist, or values for what is not understood.
# of: an arm, its tool <arm>_eef, lift or base. Optional: encoding, scale (to metres or radians),
# and is_delta. Under [poses]: frame, rotation_6d, euler_axes and drive_arms.
"""
_PINNED_HEADER = """\
# How this dataset differs from what its format declares. Commit this file to pin that.
#   replay verify PATH --config convention.toml             checks the dataset against it
#   replay fix PATH --config convention.toml --out NEW      writes a corrected copy
"""
_WIDTH = 100


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_line(key, own) for key, own in value.items())} }}"
    if isinstance(value, list | tuple):
        items = [_inline(own) for own in value]
        if sum(map(len, items)) + 2 * len(items) < _WIDTH - 20 or len(items) < 2:
            return f"[{', '.join(items)}]"
        return "[\n" + "".join(f"    {item},\n" for item in items) + "]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()


def _line(key: str, value: Any) -> str:
    return f"{tomli_w.dumps({key: 0}).removesuffix(' = 0' + chr(10))} = {_inline(value)}"


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(printable(text), _WIDTH - 2)]


def _lines(
    data: dict[str, Any], convention: Convention, comments: Mapping[Any, str]
) -> Iterator[str]:
    """A part to a line, which TOML writers would spread over a table each."""
    tables = {name: own for name, own in data.items() if isinstance(own, dict)}
    yield from (_line(key, value) for key, value in data.items() if key not in tables)
    for name, table in tables.items():
        if table:
            yield from ("", *_comment(comments.get(name, "")), f"[{name}]")
            yield from (_line(key, value) for key, value in table.items())
    for index, correction in enumerate(convention.corrections):
        yield from ("", *_comment(comments.get(index, "")), "[[corrections]]")
        stated = {"do": correction.do} | correction.model_dump(exclude_defaults=True)
        last = sorted(stated, key=lambda key: key == "episodes")
        yield from (_line(key, stated[key]) for key in last)


def _write(
    file: Path,
    header: str,
    data: dict[str, Any],
    convention: Convention,
    comments: Mapping[Any, str],
) -> None:
    """A folder is named relative to the file, so that both can be committed."""
    for key, folder in folders_of(convention, Path()).items():
        relative = os.path.relpath(folder.resolve(), file.parent.resolve())
        data["recorder"][key] = Path(relative).as_posix()
    with atomic_path(file) as partial:
        text = header + "\n".join(_lines(data, convention, comments)) + "\n"
        partial.write_text(text, encoding="utf-8")


def write_convention(convention: Convention, file: Path) -> None:
    """All of how a dataset is read."""
    data = convention.model_dump(exclude_defaults=True, exclude={"corrections"})
    # A value that is the schema's default may still overrule the preset or the environment.
    stated = convention.model_dump(exclude_unset=True, include={"columns", "tolerances"})
    data |= stated
    _write(file, _READING_HEADER, data, convention, {})


def write_pinned_convention(
    changes: Convention, file: Path, comments: Mapping[int | str, str], uncured: Sequence[str]
) -> None:
    """Only what differs from the preset. `comments` are by correction's index or table's name."""
    data = changes.model_dump(exclude_unset=True, exclude_none=True, exclude={"corrections"})
    said = [f"No convention can mend this: {message}" for message in uncured]
    if not said and not comments and not changes.corrections:
        said = ["No fault was found."]
    header = _PINNED_HEADER + "".join(
        f"{line}\n" for text in said for line in ("#", *_comment(text))
    )
    _write(file, header, data, changes, comments)
