"""Reads an answer as it grows, to tell where in a JSON document it ends. Text that is not JSON does no harm."""

import re
from typing import NamedTuple

# A line break ends a string, so a stray quote in prose cannot confuse the reader for long.
_LEXEME = re.compile(rb'"((?:[^"\\\n]+|\\.)*+)("|\n|\\?\Z)|[{}\[\]:,]')
_QUOTE = ord('"')
_MAX_KEY_BYTES = 48
_MAX_DEPTH = 32
_MAX_VALUES = 64

ITEM = b"[]"
"""Follows an array's key, to make the field of its items."""


class Place(NamedTuple):
    scanned: int = 0
    """The end of the last whole string or punctuation mark."""
    containers: bytes = b""
    """The brackets that are open."""
    field: bytes = b""
    """The latest key."""
    is_at_value: bool = False
    """Whether a value comes next, or is being written."""
    values: tuple[tuple[bytes, bytes], ...] = ()
    """The latest finished values, each as its field and its JSON. A container's is its opening bracket."""
    string_start: int | None = None
    """Where the open string's quote is."""

    def after(self, text: bytes) -> "Place":
        """The place at the end of a text that has grown."""
        scanned, containers, field, is_at_value, values, string_start = self
        if string_start is not None and text.find(b'"', string_start + 1) < 0 and text.find(b"\n", string_start) < 0:
            return self
        for lexeme in _LEXEME.finditer(text, scanned):
            whole = lexeme[0]
            if whole[0] == _QUOTE:
                if lexeme[2] not in (b'"', b"\n"):
                    return Place(scanned, containers, field, is_at_value, values, lexeme.start())
                if is_at_value:
                    values, is_at_value = (*values[1 - _MAX_VALUES :], (field, whole)), False
                else:
                    field = lexeme[1][:_MAX_KEY_BYTES]
                scanned = lexeme.end()
                continue
            if is_at_value and (value := text[scanned : lexeme.start()].strip() or whole.strip(b"}]:,")):
                values = (*values[1 - _MAX_VALUES :], (field, value))
            if whole == b":":
                is_at_value = containers.endswith(b"{")
            elif whole == b",":
                is_at_value = containers.endswith(b"[")
            elif whole in b"{[":
                containers, is_at_value = containers[1 - _MAX_DEPTH :] + whole, whole == b"["
                field = field.removesuffix(ITEM) + ITEM if is_at_value else field
            else:
                containers, is_at_value = containers[:-1], False
            scanned = lexeme.end()
        return Place(scanned, containers, field, is_at_value, values)

    def written_value(self, text: bytes) -> bytes:
        """What the text has of the value that it is at, with a string's opening quote."""
        return text[self.scanned :].lstrip() if self.string_start is None else text[self.string_start :]
