"""Matching column names against a convention's patterns, such as `{arm}_eef_pos`."""

import re
from collections.abc import Mapping
from functools import cache

from replay.core.quantity import Quantity

_PLACEHOLDERS = {"arm": r"robot\d+(?:_right|_left)?", "object": r".+?"}


def name_regex(pattern: str, arms: list[str]) -> re.Pattern[str]:
    """Compile a pattern in which `{arm}` matches one of `arms` and `{camera}` any name."""
    regex = re.escape(pattern)
    for key, expression in (("arm", "|".join(map(re.escape, arms))), ("camera", "[^/]+")):
        regex = regex.replace(re.escape(f"{{{key}}}"), f"(?P<{key}>{expression})", 1)
    return re.compile(regex)


def meaning_by_pattern(name: str, patterns: Mapping[str, Quantity]) -> Quantity | None:
    """Return the quantity of the first pattern with placeholders that matches the name."""
    for pattern, template in patterns.items():
        if "{" in pattern and (match := re.fullmatch(_pattern_regex(pattern), name)):
            return template.filled(match.groupdict())
    return None


@cache
def _pattern_regex(pattern: str) -> str:
    regex = re.escape(pattern)
    for name, expression in _PLACEHOLDERS.items():
        regex = regex.replace(re.escape(f"{{{name}}}"), f"(?P<{name}>{expression})", 1)
    return regex
