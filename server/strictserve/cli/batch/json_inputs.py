"""Reads JSON Lines, or a JSON array, an item at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from strictserve.cli.batch.tables import TEXT_COLUMN, find_column
from strictserve.cli.text_files import TextFile

_CHUNK_CHARACTERS = 1 << 16
_SPACE = re.compile(r"[ \t\n\ufeff]*")
_LARGEST_EXACT_FLOAT = 2**53


class JsonItems:
    """The first pass over the file finds the text's key and the columns. Raises OSError and ValueError."""

    def __init__(self, path: Path, field: str | None) -> None:
        self._file = TextFile(path)
        with self._file.open() as text:
            self._is_array = _Cursor(text).peek() == "["
        try:
            kinds = self._survey()
        except (ValueError, RecursionError) as error:
            if not self._is_array:
                raise
            if path.suffix.lower() == ".json":
                raise ValueError(f"it is not a JSON array: {error}.") from None
            self._is_array = False  # The first of its lines merely starts with a bracket.
            kinds = self._survey()
        keys = [key for key in kinds if key is not None]
        # Once some items have a text, one without it is a fault, and not a record to send whole.
        self.field = (find_column(keys, field) or field) if field else TEXT_COLUMN if TEXT_COLUMN in keys else None
        merged: dict[str, set[type]] = {}
        for key, seen in kinds.items():
            merged.setdefault((self.field or TEXT_COLUMN) if key is None else key, set()).update(seen)
        self.columns = {name: _common_type(seen) for name, seen in merged.items()}

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Each item's number and its JSON, which in JSON Lines may be faulty."""
        with self._file.open() as text:
            for number, item in enumerate(_array_items(text) if self._is_array else text, 1):
                if item.lstrip("\ufeff").strip():
                    yield number, item.removesuffix("\n")

    def _survey(self) -> dict[str | None, set[type]]:
        """The types under each key. An item that is no object is text under the key None."""
        kinds: dict[str | None, set[type]] = {}
        self.count = 0
        for _, item in self:
            self.count += 1
            try:
                record = json.loads(item.lstrip("\ufeff"))
            except (ValueError, RecursionError):
                record = None
            for key, value in (record if isinstance(record, dict) else {None: item}).items():
                kinds.setdefault(key, set()).update(_types_that_matter(value))
        return kinds


def _types_that_matter(value: Any) -> list[type]:
    if type(value) is int and abs(value) > _LARGEST_EXACT_FLOAT:
        return [_LongInteger if -(2**63) <= value < 2**63 else str]
    return [] if value is None else [type(value)]


class _LongInteger(int):
    """Fits a column of integers, but would lose digits in one of floats."""


def _common_type(seen: set[type]) -> type:
    for kind, holds in ((bool, {bool}), (int, {int, _LongInteger}), (float, {int, float})):
        if seen and seen <= holds:
            return kind
    return str


def _array_items(text: TextIO) -> Iterator[str]:
    cursor, count = _Cursor(text), 0
    cursor.take()
    mark = cursor.take() if cursor.peek() == "]" else ","
    while mark == ",":
        count += 1
        try:
            item = cursor.value()
        except json.JSONDecodeError as error:
            raise ValueError(f"item {count}: {error.msg}") from None
        yield json.dumps(item, ensure_ascii=False)
        mark = cursor.take()
    if mark != "]":
        raise ValueError(f"no comma or bracket follows item {count}")
    if cursor.peek():
        raise ValueError("text follows its closing bracket")


class _Cursor:
    """Lets `json` read a file a value at a time.

    A streaming parser such as ijson would refuse the whole array for one NaN or one byte that is not UTF-8.
    """

    def __init__(self, text: TextIO) -> None:
        self._text, self._buffer, self._at = text, "", 0
        self._decoder = json.JSONDecoder()

    def peek(self) -> str:
        """The next character that is not white space, or none at the end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def take(self) -> str:
        character = self.peek()
        self._at += len(character)
        return character

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError:
                if not self._read_more():
                    raise
            else:
                # A number near the buffer's end may go on, as `1` does in `1e+5`.
                if end + 2 < len(self._buffer) or not self._read_more():
                    self._at = end
                    return value

    def _read_more(self) -> bool:
        if more := self._text.read(max(_CHUNK_CHARACTERS, len(self._buffer) - self._at)):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
