"""Reading the TOML files that users type: conventions and environments."""

import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from replay.errors import ReplayError, choices_hint

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_UNION_MEMBER = re.compile(r"(constrained-)?(float|str)$|.*\[")


class Table(BaseModel):
    """A TOML table that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_mistakes(cls, data: Any) -> Any:
        for key, value in data.items() if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {choices_hint(key, cls.model_fields)}")
            if isinstance(value, bool) and "bool" not in str(cls.model_fields[key].annotation):
                raise ValueError(f"{key} cannot be {str(value).lower()}")  # it would pass as 1 or 0
        return data


AnyTable = TypeVar("AnyTable", bound=BaseModel)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ReplayError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ReplayError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ReplayError(f"{path} is not valid TOML: {error}.") from error


def validate(
    schema: type[AnyTable],
    data: Any,
    origin: Path | str,
    failure: type[ReplayError] = ReplayError,
) -> AnyTable:
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        # The location also names each member of a union that was tried.
        key = ".".join(str(part) for part in first["loc"] if not _UNION_MEMBER.match(str(part)))
        cause = first["msg"].removeprefix("Value error, ")
        mistyped = re.match(r"unknown key '(.*?)'\.|(\w+) cannot be", cause)
        path = [part for part in first["loc"] if not _UNION_MEMBER.match(str(part))]
        line = _line_of(origin, [*path, *filter(None, mistyped.groups() if mistyped else ())])
        where = f"{origin}, line {line}" if line else origin
        raise failure(f"{where}: {key + ': ' if key else ''}{cause}") from error


def _line_of(file: Path | str, path: list[str | int]) -> int | None:
    """The parser keeps no places, so this is the first line up to which the file has the key."""
    if not isinstance(file, Path) or file.suffix == ".json":
        return None
    lines, found, statement = read_text(file).splitlines(), (0, None), 1
    for count in range(1, len(lines) + 1):
        try:
            table, depth = tomllib.loads("\n".join(lines[:count])), 0
        except tomllib.TOMLDecodeError:
            continue  # within a value of several lines
        with suppress(LookupError, TypeError):
            for part in path:
                table, depth = table[part], depth + 1  # type: ignore[index]
        if depth > found[0]:
            found = depth, statement  # type: ignore[assignment]
        statement = count + 1
    return found[1]
