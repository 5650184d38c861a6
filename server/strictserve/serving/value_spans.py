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
_AFTER_NAME = r"(?:\s*</\w+>\s*<\w+>|[^\w<>\n][^<>\n]*>|>)"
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

    def text(self, text: str, pointer: str, last: bool = False, value: Any = ...) -> list[ValueSpan]:
        start = (self._written.rfind if last else self._written.find)(text.encode(), self._at)
        if start < 0:
            return []
        self._at = start + len(text.encode())
        return [ValueSpan(pointer, text if value is ... else value, start, self._at, "any")]

    def arguments(self, arguments: dict[str, Any], pointer: str) -> list[ValueSpan]:
        if spans := self.json(arguments, pointer):
            return spans
        # Some families write each argument between tags, and a string as it is.
        for name, value in arguments.items():
            tag = re.compile(rb"(?<!\w)" + re.escape(name.encode()) + _AFTER_NAME.encode())
            if match := tag.search(self._written, self._at):
                self._at = match.end()
            place = child(pointer, name)
            found = [] if isinstance(value, str) else self.json(value, place)
            spans += found or self.text(str(value), place, value=value)
        return spans

    def _documents(self, value: Any) -> Iterator[tuple[int, int]]:
        """Each stretch of JSON that starts as the value might."""
        opening = "[-0-9]" if type(value) in (int, float) else re.escape(json.dumps(value)[0])
        for match in re.compile(opening).finditer(self._text, self._at):
            with suppress(ValueError):
                yield match.start(), _DECODER.raw_decode(self._text, match.start())[1]
