"""Finding the description of an episode's task among the dataset's attributes."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

_TASK_KEYS = ("language_instruction", "instruction", "task_description", "lang", "task", "tasks")
_JSON_ATTRIBUTES = ("ep_meta", "problem_info")  # RoboCasa's and LIBERO's
_MAX_CHARACTERS = 500


def task_text(attributes: Mapping[str, Any]) -> str | None:
    for table in _tables(attributes):
        for name in _TASK_KEYS:
            value = table.get(name)
            parts = value if isinstance(value, list) else [value]
            text = "; ".join(part for part in parts if isinstance(part, str)).strip()
            if any(map(str.isalpha, text)):  # DROID joins empty instructions into "|  |"
                # h5py returns invalid UTF-8 as surrogates, which cannot be written to a file.
                text = text.encode(errors="replace").decode()
                return text[:_MAX_CHARACTERS] + "…" if len(text) > _MAX_CHARACTERS else text
    return None


def _tables(attributes: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    yield attributes
    for name in _JSON_ATTRIBUTES:
        table = None
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            table = json.loads(attributes[name])
        if isinstance(table, dict):
            yield table
