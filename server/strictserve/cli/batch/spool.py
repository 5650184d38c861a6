"""A list on disk, for inputs that are too slow to parse twice and too large to keep in memory."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Spool(Generic[T]):
    def __init__(self, items: Iterable[T]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for item in items:
            pickle.dump(item, self._file)
        self._end = self._file.tell()

    def __iter__(self) -> Iterator[T]:
        offset = 0
        while offset < self._end:
            self._file.seek(offset)  # Another iterator may have moved on in the meantime.
            item = pickle.load(self._file)
            offset = self._file.tell()
            yield item
