"""Reading a dataset's text and JSON files, with limits on their size and nesting."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replay.core.errors import Unreadable
from replay.core.files import explain_unopened
from replay.core.limits import Limit


def read_text(file: Path) -> str:
    if cause := explain_unopened(file):
        raise Unreadable(cause)
    try:
        Limit.TEXT_BYTES.check(file.stat().st_size, file)
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise Unreadable(f"{file} cannot be read as UTF-8 text: {error}.") from error


def read_json(file: Path) -> Any:
    text = read_text(file)
    try:
        return parse_json(text, file)
    except ValueError as error:
        raise Unreadable(f"{file} is not valid JSON: {error}.") from error


def parse_json(text: str, origin: object) -> Any:
    """Parse JSON within the limits, or raise `ValueError` if the text is not JSON."""
    Limit.TEXT_BYTES.check(len(text), origin)
    try:
        parsed = json.loads(text)
    except RecursionError:
        Limit.NESTING.check(float("inf"), origin)
        raise
    for depth, _ in enumerate(json_levels(parsed), 1):
        Limit.NESTING.check(depth, origin)
    return parsed


def json_levels(parsed: Any) -> Iterator[list[Any]]:
    """Yield a list of the JSON objects and arrays at each depth, outermost first."""
    members = [parsed]
    while level := [member for member in members if isinstance(member, dict | list)]:
        yield level
        members = [
            child for node in level for child in (node.values() if isinstance(node, dict) else node)
        ]


def json_number(value: float) -> int | float:
    """Return a whole number as an int, so that it is written as 30 and not 30.0."""
    return int(value) if value.is_integer() else value
