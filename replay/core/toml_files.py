"""Read and validate the TOML files that users write: conventions and environments."""

import re
import sys
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from replay.core.errors import ReplayError, choices_hint

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Keys = list[str | int]
_KEY_IN_MESSAGE = re.compile(r"unknown key '(.*?)'\.|(\w+) cannot be")


class Table(BaseModel):
    """A TOML table that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        for key, value in data.items() if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {choices_hint(key, cls.model_fields)}")
            if isinstance(value, bool) and "bool" not in str(cls.model_fields[key].annotation):
                raise ValueError(
                    f"{key} cannot be {str(value).lower()}"
                )  # pydantic reads it as 1 or 0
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
    """Return `data` as `schema`, or raise `failure` with the first error's file, line and key."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        keys, message = _key_path(first, data), _describe(first)
        named = _KEY_IN_MESSAGE.match(message)
        location = place_of(origin, [*keys, *filter(None, named.groups() if named else ())])
        parts = (location, ".".join(map(str, keys)), message)
        raise failure(": ".join(filter(None, parts))) from error


def _key_path(error: ErrorDetails, data: Any) -> Keys:
    """Return the keys that lead to the error, without the union members that pydantic adds."""
    keys: Keys = []
    for part in error["loc"]:
        with suppress(LookupError, TypeError):
            data = data[part]
            keys.append(part)
    return [*keys, *error["loc"][-1:]] if error["type"] == "missing" else keys


def _describe(error: ErrorDetails) -> str:
    message = error["msg"].removeprefix("Value error, ").replace("valid tuple", "list in [ ]")
    if error["loc"] == ("version",):
        return "begin the file with version = 1, the only one that this release reads"
    if error["type"] == "literal_error":
        choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
        if matches := get_close_matches(str(error["input"]).lower(), choices, n=1):
            return f"{message}. Did you mean '{matches[0]}'?"
    return message


def place_of(file: Path | str, keys: Keys) -> str:
    """Return the file's name and the line on which `keys`, or their longest prefix, is defined.

    TOML parsers keep no line numbers, so ever longer beginnings of the file are parsed.
    """
    if not isinstance(file, Path) or file.suffix in (".json", ".yml"):
        return str(file)
    lines, deepest, location, statement_line = read_text(file).split("\n"), 0, str(file), 1
    for count in range(1, len(lines) + 1):
        try:
            table: Any = tomllib.loads("\n".join(lines[:count]))
        except tomllib.TOMLDecodeError:
            continue  # the cut is inside a multi-line value
        with suppress(LookupError, TypeError):
            for depth, key in enumerate(keys, 1):
                table = table[key]
                if depth > deepest:
                    deepest, location = depth, f"{file}, line {statement_line}"
        statement_line = count + 1
    return location
