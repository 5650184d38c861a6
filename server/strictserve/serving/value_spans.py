"""Finds where the model wrote each value of a finished answer, in its own layout and its own format for calls."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, Literal, NamedTuple

from strictserve.core.constraints import Constraint
from strictserve.core.generation import Delta
from strictserve.core.pointers import Members, child, scalars

_LEXEME = re.compile(r'"(?:[^"\\]|\\.)*+"(?P<colon>\s*:)?|[-\w][-+.\w]*')
_AFTER_NAME = rb"""(?:\s*</\w+>\s*<\w+>|["']?\s*[:=](?:<[^<>\n]*>)?|(?:["' ][^<>\n]*)?>)"""
_DECODER = json.JSONDecoder(object_pairs_hook=Members, strict=False)


class ValueSpan(NamedTuple):
    pointer: str
    value: Any
    start: int
    end: int
    ending: Literal["own", "delimiter", "any"]
    """How the model says that the value is over: within it, by anything but a digit, or by the very token it wrote."""


def value_spans(written: bytes, start: int, answer: Delta, content: Constraint | None) -> list[ValueSpan]:
    """`start` is where the thinking ends. Places count bytes."""
    search = _Search(written, start)
    if not answer.calls:
        if content is None:
            return []
        is_json = content.kind == "json_schema"
        return search.json(json.loads(answer.text), "") if is_json else search.text(answer.text, "")
    spans = []
    for call, pieces in groupby(answer.calls, lambda piece: piece.call):
        pointer, text = f"/tool_calls/{call.index}", "".join(piece.text for piece in pieces)
        spans += (
            search.text(text, pointer, last=True) if call.is_custom else search.arguments(json.loads(text), pointer)
        )
    return spans


class _Search:
    """Each find moves on from the last. One that fails gives no span."""

    def __init__(self, written: bytes, start: int) -> None:
        self._written = written
        self._text = written.decode("latin-1")  # A character for each byte.
        self._at = start

    def json(self, value: Any, pointer: str) -> list[ValueSpan]:
        for start, end in self._documents(value):
            if json.loads(self._written[start:end], strict=False) == value:
                self._at = end
                lexemes = (each for each in _LEXEME.finditer(self._text, start, end) if not each["colon"])
                members = scalars(_DECODER.decode(self._written[start:end].decode()), pointer)
                return [
                    ValueSpan(*member, *lexeme.span(), "delimiter" if lexeme[0][-1].isdigit() else "own")
                    for member, lexeme in zip(members, lexemes, strict=True)
                ]
        return []

    def text(self, text: str, pointer: str, last: bool = False) -> list[ValueSpan]:
        start = (self._written.rfind if last else self._written.find)(text.encode(), self._at)
        return [ValueSpan(pointer, text, start, start + len(text.encode()), "any")] if start >= 0 else []

    def arguments(self, arguments: dict[str, Any], pointer: str) -> list[ValueSpan]:
        return self.json(arguments, pointer) or list(self._in_any_format(arguments, pointer))

    def _in_any_format(self, value: Any, pointer: str) -> Iterator[ValueSpan]:
        """Some families write arguments between tags, or as Python does. Names and values still come in order."""
        if isinstance(value, dict):
            for name, member in value.items():
                self._next(rb"(?<!\w)" + re.escape(name.encode()) + _AFTER_NAME)
                yield from self._in_any_format(member, child(pointer, name))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._in_any_format(item, child(pointer, index))
        else:
            spellings = [str(value), json.dumps(value, ensure_ascii=False), json.dumps(value)]
            if match := self._next(b"|".join(re.escape(each.encode()) for each in spellings)):
                yield ValueSpan(pointer, value, *match.span(), "any")

    def _next(self, pattern: bytes) -> re.Match[bytes] | None:
        if match := re.compile(pattern).search(self._written, self._at):
            self._at = match.end()
        return match

    def _documents(self, value: Any) -> Iterator[tuple[int, int]]:
        """Each stretch of JSON that starts as the value might."""
        opening = "[-0-9]" if type(value) in (int, float) else re.escape(json.dumps(value)[0])
        for match in re.compile(opening).finditer(self._text, self._at):
            with suppress(ValueError):
                yield match.start(), _DECODER.raw_decode(self._text, match.start())[1]
