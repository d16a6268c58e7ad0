"""Caches of what is built from model files, which a user may edit between two calls."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
_clears: list[Callable[[], None]] = []


def model_cache(size: int) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        cached = lru_cache(size)(function)
        _clears.append(cached.cache_clear)
        return cast(Function, cached)

    return decorate


def forget_models() -> None:
    for clear in _clears:
        clear()
