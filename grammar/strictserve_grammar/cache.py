"""A cache of grammars that is bounded in bytes, and builds each once for the threads that ask together."""

from collections.abc import Callable
from concurrent.futures import Future
from hashlib import blake2b
from threading import Lock

from cachetools import LRUCache

from strictserve_grammar.grammar import Grammar


class GrammarCache:
    def __init__(self, limit_bytes: int) -> None:
        self._grammars: LRUCache[bytes, Grammar] = LRUCache(limit_bytes, getsizeof=lambda grammar: grammar.size)
        self._building: dict[bytes, Future[Grammar]] = {}
        self._lock = Lock()

    def get(self, source: bytes, build: Callable[[], Grammar]) -> Grammar:
        """A failure reaches all who waited for it, and is not kept."""
        key = blake2b(source).digest()
        with self._lock:
            if key in self._grammars:
                return self._grammars[key]
            mine: Future[Grammar] = Future()
            first = self._building.setdefault(key, mine)
        if first is mine:
            self._build(key, build, mine)
        return first.result()

    def _build(self, key: bytes, build: Callable[[], Grammar], future: Future[Grammar]) -> None:
        try:
            grammar = build()
            with self._lock:
                if grammar.size <= self._grammars.maxsize:
                    self._grammars[key] = grammar
            future.set_result(grammar)
        except BaseException as error:
            future.set_exception(error)
        finally:
            with self._lock:
                del self._building[key]
