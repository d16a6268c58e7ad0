"""Caches of compiled models, which can be cleared because a user may edit the files."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
_clears: list[Callable[[], None]] = []


def model_cache(size: int) -> Callable[[Function], Function]:
    """Return an `lru_cache` decorator whose cache `forget_models` clears."""

    def decorate(function: Function) -> Function:
        cached = lru_cache(size)(function)
        _clears.append(cached.cache_clear)
        return cast(Function, cached)

    return decorate


def forget_models() -> None:
    for clear in _clears:
        clear()
