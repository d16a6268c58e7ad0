"""A dataset's text and JSON, within the limits."""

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
    """Raises `ValueError` for what is not JSON."""
    Limit.TEXT_BYTES.check(len(text), origin)
    try:
        parsed = json.loads(text)
    except RecursionError:
        Limit.NESTING.check(float("inf"), origin)
        raise
    for depth, _ in enumerate(levels(parsed), 1):
        Limit.NESTING.check(depth, origin)
    return parsed


def levels(parsed: Any) -> Iterator[list[Any]]:
    """The objects and arrays at each depth."""
    members = [parsed]
    while level := [member for member in members if isinstance(member, dict | list)]:
        yield level
        members = [m for own in level for m in (own.values() if isinstance(own, dict) else own)]


def json_number(value: float) -> int | float:
    return int(value) if value.is_integer() else value
