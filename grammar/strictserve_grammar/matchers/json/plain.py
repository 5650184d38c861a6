"""The parser for the fixed spelling where there is no budget, and the native parser misses only repeated keys.

That is the default of the Python API, and what upstream repair uses. It follows the text without the schema's IR, so a
token costs about half of what it does in `Document`.
"""

import re
from typing import NamedTuple, Self

from strictserve_grammar.backends.native import NativeParser
from strictserve_grammar.base.bitmasks import Mask, allows, forbid
from strictserve_grammar.base.seen import Seen, added, holds
from strictserve_grammar.matchers.forcing import Forcing
from strictserve_grammar.matchers.json.reader import STRING_CONTENT
from strictserve_grammar.matchers.parser import Parser

_STRUCTURE = re.compile(rb'["{}\[\],]')


class _Open(NamedTuple):
    outer: "_Open | None"
    keys: Seen | None
    """None in an array."""


class _Keys(NamedTuple):
    inside: _Open
    key: bytes | None = None
    """The key so far, with its quote: empty before it, and None where no key is due."""
    in_string: bool = False
    escaped: bool = False


class PlainDocument(Parser[None]):
    """Whatever starts an unlisted key must also start a new one, so that only a key's closing quote can go wrong."""

    __slots__ = ("_forcing", "_keys", "_length", "_mask", "_native")
    is_native = True

    def __init__(self, forcing: Forcing, native: NativeParser, keys: _Keys | None) -> None:
        self._forcing, self._native, self._keys, self._length = forcing, native, keys, native.length
        self._mask: Mask | None = None

    @classmethod
    def open(cls, forcing: Forcing, native: NativeParser, has_unlisted_keys: bool) -> Self:
        return cls(forcing, native, _Keys(_Open(None, None)) if has_unlisted_keys else None)

    def mask(self) -> Mask:
        mask, keys, index = self._native.mask(), self._keys, self._forcing.index
        if keys:
            suspects = index.spanning
            if keys.key is not None and keys.inside.keys:
                suspects = suspects + index.repeating(keys.inside.keys, keys.key)
            if suspects:
                forbid(mask, [one for one in suspects if allows(mask, one) and not _read(keys, index.pieces[one])])
        self._mask = mask
        return mask

    def advance(self, token: int, is_allowed: bool = False) -> Self | None:
        keys, index = self._keys, self._forcing.index
        is_allowed = self._mask is not None
        if not (piece := index.pieces[token]) or (self._mask is not None and not allows(self._mask, token)):
            return None
        if keys and (keys.key or keys.escaped or not index.is_inert[token]) and not (keys := _read(keys, piece)):
            return None
        return type(self)(self._forcing, self._native, keys) if self._native.advance(token, is_allowed) else None

    def can_end(self) -> bool:
        return self._native.can_end()

    def forced_tokens(self) -> list[int]:
        return self._forcing.forced_by(self._native)

    def restore(self) -> None:
        if count := self._native.length - self._length:
            self._native.rollback(count)

    def copy(self) -> Self:
        return type(self)(self._forcing, self._native.copy(), self._keys)


def _read(keys: _Keys, data: bytes) -> _Keys | None:
    """None if the data repeats a key."""
    inside, key, in_string, escaped = keys
    if key and not escaped and data.isalnum():
        return _Keys(inside, key + data, True, False)
    start = 0
    while start < len(data):
        if in_string:
            content = STRING_CONTENT.match(data, start + escaped)
            assert content
            end = content.end()
            if not data.startswith(b'"', end):
                return _Keys(inside, key and key + data[start:], True, end < len(data))
            if key and inside.keys is not None:
                key += data[start : end + 1]
                if holds(inside.keys, key):
                    return None
                inside = _Open(inside.outer, added(inside.keys, key))
            key, in_string, escaped, start = None, False, False, end + 1
        elif found := _STRUCTURE.search(data, start):
            mark, start = found[0], found.end()
            if mark == b'"':
                key, in_string = None if key is None else mark, True
                continue
            if mark in b"{[":
                inside = _Open(inside, () if mark == b"{" else None)
            elif mark != b",":
                inside = inside.outer or inside
            key = b"" if mark in b"{," and inside.keys is not None else None
        else:
            break
    return _Keys(inside, key, in_string, escaped)
