"""A sequence that is computed only as far as it is read, and only once."""

from collections.abc import Iterator
from itertools import count
from threading import RLock
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Stream(Generic[Item]):
    def __init__(self, source: Iterator[Item], lock: RLock) -> None:
        self._source, self._lock = source, lock
        self._items: list[Item] = []
        self._running = False

    def __iter__(self) -> Iterator[Item]:
        for index in count():
            if not self.has(index + 1):
                return
            yield self._items[index]

    def has(self, length: int) -> bool:
        """Whether there are so many items. A source that reads its own stream sees only those it has given."""
        if len(self._items) >= length:
            return True
        with self._lock:
            if not self._running:
                self._running = True
                try:
                    while len(self._items) < length and (item := next(self._source, None)) is not None:
                        self._items.append(item)
                finally:
                    self._running = False
            return len(self._items) >= length
