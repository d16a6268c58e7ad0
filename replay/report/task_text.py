"""What an episode's task was, in the dataset's own words."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

_NAMES = ("language_instruction", "instruction", "task_description", "lang", "task", "tasks")
_JSON_HOLDERS = ("ep_meta", "problem_info")  # of RoboCasa and LIBERO
_MOST_CHARACTERS = 500


def task_text(attributes: Mapping[str, Any]) -> str | None:
    for table in _tables(attributes):
        for name in _NAMES:
            value = table.get(name)
            parts = value if isinstance(value, list) else [value]
            text = "; ".join(part for part in parts if isinstance(part, str)).strip()
            if any(map(str.isalpha, text)):  # DROID joins empty instructions into "|  |"
                # HDF5 hands out bytes that are not UTF-8 as surrogates, which no file can hold.
                text = text.encode(errors="replace").decode()
                return text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS)
    return None


def _tables(attributes: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    yield attributes
    for name in _JSON_HOLDERS:
        table = None
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            table = json.loads(attributes[name])
        if isinstance(table, dict):
            yield table
