"""Finds each value in a document as the model writes it: in JSON, or in the notation of a call's arguments.

The grammar has checked the text, so the scanner only has to find the edges. All places are byte offsets in the answer.
"""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from strictserve.core.value_types import Path
from strictserve_grammar.analysis import BARE_KEY, JSON_TYPES, NESTED_KEY, KeyedSyntax

Text = bytes | bytearray

_BEFORE_VALUE = re.compile(rb"(?:```(?:json)?\n)?\s*")
_AFTER_MEMBER = re.compile(rb"\s*(?:(?P<closer>[}\]])|(?P<comma>,))")
_KEY = re.compile(
    rb"""\s*,?\s*(?:"(?P<json>(?:[^"\\]|\\.)*+)"|'(?P<plain>(?:[^'\\]|\\.)*+)'|(?P<bare>%b)):""" % NESTED_KEY.encode()
)
_BARE = re.compile(rb"[-+.\w]*")
_CONTENT = {quote: re.compile(rb"(?:[^%b\\]++|\\.)*+" % quote, re.DOTALL) for quote in (b'"', b"'")}


class Notation:
    """How a document is written. With no syntax, it is JSON."""

    def __init__(self, syntax: KeyedSyntax | None = None, types: Mapping[str, Collection[str]] | None = None) -> None:
        self.syntax, self.types = syntax, types or {}
        self.quotes = tuple(quote.encode() for quote in (syntax.quote if syntax else "", '"', "'") if quote)
        self.raw_end = b""
        """In XML an argument has no quotes, and this ends it."""
        if syntax and not syntax.quote:
            self.raw_end = "".join(syntax.last.partition(syntax.closing_mark or syntax.last)[:2]).encode()


@dataclass
class Value:
    path: Path
    member_start: int
    """Where the member before it ends, or its container's bracket. Its comma and key come after this."""
    key_start: int
    """After the key's opening quote."""
    slot: int
    """After the colon, comma or bracket that leads to it."""
    is_first: bool = False
    is_argument: bool = False
    """It is one of a call's arguments, in a notation other than JSON."""
    start: int | None = None
    end: int | None = None
    """For an array or an object, the end of its opening bracket."""
    quote: bytes = b""
    is_container: bool = False


@dataclass
class _Container:
    path: Path
    is_array: bool
    count: int = 0


class DocumentScanner:
    def __init__(self, start: int, notation: Notation) -> None:
        self.notation = notation
        self.values: list[Value] = []
        self.at = start
        """All before this has been scanned."""
        self.has_ended = False
        self._open: list[_Container] = []
        self._value: Value | None = None
        if syntax := notation.syntax:
            self._open.append(_Container((), is_array=False))
            links = "|".join(map(re.escape, sorted(set(syntax.links.values()), key=len, reverse=True)))
            self._arguments = [
                re.compile(f"{re.escape(lead)}(?P<key>{BARE_KEY})(?P<link>{links})|{re.escape(end)}".encode())
                for lead, end in ((syntax.first, syntax.empty), (syntax.joiner, syntax.last))
            ]
        else:
            self._expect(Value((), start, start, start))

    def scan(self, text: Text) -> None:
        """Takes the whole answer so far, and goes on from where it stopped."""
        while not self.has_ended and self._step(text):
            self.has_ended = not (self._open or self._value)

    def is_raw(self, value: Value) -> bool:
        return value.is_argument and bool(self.notation.raw_end) and not value.is_container

    def _step(self, text: Text) -> bool:
        """Whether there was enough text."""
        if self._value:
            return self._start(self._value, text) if self._value.start is None else self._finish(self._value, text)
        if self.notation.syntax and len(self._open) == 1:
            return self._next_argument(self._open[0], text)
        return self._next_member(self._open[-1], text)

    def _expect(self, value: Value) -> None:
        self.values.append(value)
        self._value, self.at = value, value.slot
        if self._open:
            value.is_first = not self._open[-1].count
            self._open[-1].count += 1

    def _next_argument(self, arguments: _Container, text: Text) -> bool:
        if not (match := self._arguments[bool(arguments.count)].match(text, self.at)):
            return False
        if match["key"] is None:
            self._open.pop()
        else:
            key = match["key"].decode()
            self._expect(Value((key,), self.at, match.start("key"), match.end(), is_argument=True))
        return True

    def _next_member(self, container: _Container, text: Text) -> bool:
        mark = _AFTER_MEMBER.match(text, self.at)
        if mark and mark["closer"]:
            self._open.pop()
            self.at = mark.end()
        elif container.is_array and mark:
            self._expect(Value((*container.path, container.count), self.at, mark.end(), mark.end()))
        elif not container.is_array and (match := _KEY.match(text, self.at)):
            assert match.lastgroup
            key = match[match.lastgroup].decode()
            key = json.loads(f'"{key}"', strict=False) if match.lastgroup == "json" and "\\" in key else key
            self._expect(Value((*container.path, key), self.at, match.start(match.lastgroup), match.end()))
        else:
            return False
        return True

    def _start(self, value: Value, text: Text) -> bool:
        is_raw = self.is_raw(value)
        at = value.slot if is_raw else _end_of(_BEFORE_VALUE, text, value.slot)
        first = bytes(text[at : at + 1])
        if not first or (first == b"`" and not is_raw):
            return False
        if first in b"[{" and (not is_raw or self._may_hold(value, "array" if first == b"[" else "object", text)):
            value.start, value.end, value.is_container = at, at + 1, True
            self._open.append(_Container(value.path, is_array=first == b"["))
            self._value, self.at = None, at + 1
            if first == b"[":
                self._expect(Value((*value.path, 0), at + 1, at + 1, at + 1))
        elif first == b"]" and not is_raw:
            # The array is empty. Its first item stays listed with no text, since the model may have wanted one.
            value.start = value.end = at
            self._value = None
        else:
            quote = b"" if is_raw else next((each for each in self.notation.quotes if each[:1] == first), b"")
            value.start, value.quote, self.at = at, quote, at + len(quote)
        return True

    def _may_hold(self, argument: Value, kind: str, text: Text) -> bool:
        """Whether a bracket opens this kind of container, and is not the first character of an XML string."""
        assert self.notation.syntax
        link = self.notation.syntax.links[kind].encode()
        return kind in self.notation.types.get(str(argument.path[0]), JSON_TYPES) and text.endswith(
            link, 0, argument.slot
        )

    def _finish(self, value: Value, text: Text) -> bool:
        if content := _CONTENT.get(value.quote):
            self.at = _end_of(content, text, self.at)
            end = self.at + 1 if text.startswith(value.quote, self.at) else None
        elif mark := value.quote or (self.notation.raw_end if self.is_raw(value) else b""):
            found = text.find(mark, self.at)
            end = None if found < 0 else found + len(value.quote)
            self.at = max(self.at, len(text) - len(mark))
        else:
            self.at = _end_of(_BARE, text, self.at)
            end = self.at if self.at < len(text) else None
        if end is not None:
            value.end = self.at = end
            self._value = None
        return end is not None


def _end_of(pattern: re.Pattern[bytes], text: Text, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
