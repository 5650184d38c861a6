"""A function cache that is bounded in bytes, for results that grow with the vocabulary or with a text."""

from collections.abc import Callable
from functools import cache
from sys import getsizeof
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from functools import _lru_cache_wrapper

MIB = 2**20
_ENTRY_BYTES = 100

Result = TypeVar("Result")


def byte_cache(max_bytes: int) -> "Callable[[Callable[..., Result]], _lru_cache_wrapper[Result]]":
    """Forgets all but the newest entry when it is full. So a hit needs no bookkeeping, and stays in C."""

    def decorate(function: Callable[..., Result]) -> "_lru_cache_wrapper[Result]":
        used = 0

        @cache
        def cached(*arguments: Any) -> Result:
            nonlocal used
            result = function(*arguments)
            size = _ENTRY_BYTES + _size(arguments) + _size(result)
            used += size
            if used > max_bytes:
                cached.cache_clear()
                used = size
            return result

        return cached

    return decorate


def _size(value: object) -> int:
    """Terms and parser states are shared between entries, so their parts are not counted."""
    if isinstance(value, tuple | list):
        return getsizeof(value) + sum(map(_size, value))
    if isinstance(value, dict):
        return getsizeof(value) + sum(map(_size, value.items()))
    return value.nbytes if isinstance(value, np.ndarray) else getsizeof(value)
