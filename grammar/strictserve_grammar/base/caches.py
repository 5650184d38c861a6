"""Function caches that are bounded in bytes.

Terms, frames and rules are shared between entries. So they are counted once, where they are made, and all caches
forget together once enough of them have been made.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from sys import getsizeof
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import ref

import numpy as np

if TYPE_CHECKING:
    from functools import _lru_cache_wrapper

MIB = 2**20
MAX_SHARED_BYTES = 128 * MIB
_ENTRY_BYTES = 200
_MEMBER_BYTES = 64

Result = TypeVar("Result")

_caches: "set[ref[Any]]" = set()
_shared_bytes = 0


class lazy(Generic[Result]):
    """`cached_property` without its lock, which before Python 3.12 all instances share."""

    def __init__(self, method: Callable[[Any], Result]) -> None:
        self._method, self._name, self.__doc__ = method, method.__name__, method.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Result:
        value = instance.__dict__[self._name] = self._method(instance)
        return value


def count_shared(size: int) -> None:
    """For a new object that a cache could keep alive."""
    global _shared_bytes
    _shared_bytes += size
    if _shared_bytes > MAX_SHARED_BYTES:
        _shared_bytes = size
        for reference in _caches.copy():
            if (held := reference()) is not None:
                held.cache_clear()


def holds_shared(held: Result) -> Result:
    """Has its `cache_clear` called whenever the caches forget."""
    _caches.add(ref(held, _caches.discard))
    return held


def flat_cache(max_bytes: int) -> "Callable[[Callable[..., Result]], _lru_cache_wrapper[Result]]":
    """For arguments and results that are shared objects or small values, so that all entries have one size."""
    return lambda function: holds_shared(lru_cache(max_bytes // _ENTRY_BYTES)(function))


def byte_cache(max_bytes: int) -> "Callable[[Callable[..., Result]], _lru_cache_wrapper[Result]]":
    """Forgets all but the newest entry when it is full. So a hit needs no bookkeeping, and stays in C."""

    def decorate(function: Callable[..., Result]) -> "_lru_cache_wrapper[Result]":
        used = 0

        @cache
        def cached(*arguments: Any) -> Result:
            nonlocal used
            result = function(*arguments)
            size = _ENTRY_BYTES + size_of(arguments) + size_of(result)
            used += size
            if used > max_bytes:
                cached.cache_clear()
                used = size
            return result

        return holds_shared(cached)

    return decorate


def size_of(value: object) -> int:
    """Its bytes, without the shared objects in it."""
    if type(value) is int:
        return getsizeof(value)
    if isinstance(value, (tuple, list)):
        if len(value) > 8 and _is_numbers(value[0]) and _is_numbers(value[-1]):
            return getsizeof(value) + len(value) * size_of(value[0])  # Tokens, or ranges: all are alike.
        return getsizeof(value) + sum(map(size_of, value))
    if isinstance(value, (frozenset, set)):
        return getsizeof(value) + _MEMBER_BYTES * len(value)
    if isinstance(value, dict):
        return getsizeof(value) + sum(map(size_of, value.items()))
    return value.nbytes if isinstance(value, np.ndarray) else getsizeof(value)


def _is_numbers(value: object) -> bool:
    return type(value) is int or (type(value) is tuple and all(type(part) is int for part in value))
