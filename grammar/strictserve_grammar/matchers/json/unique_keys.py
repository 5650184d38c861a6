"""Keeps keys from repeating, where that is all there is to do. It needs no IR, and is several times cheaper."""

import re
from typing import NamedTuple

from strictserve_grammar.base.bitmasks import Mask, allows, forbid
from strictserve_grammar.base.seen import Seen, added, holds
from strictserve_grammar.matchers.forcing import ParserMatcher
from strictserve_grammar.matchers.json.reader import STRING_CONTENT

_STRUCTURE = re.compile(rb'["{}\[\],]')


class _Open(NamedTuple):
    outer: "_Open | None"
    keys: Seen | None
    """None in an array."""


class _Position(NamedTuple):
    inside: _Open
    key: bytes | None = None
    """The key so far, with its quote: empty before it, and None where no key is due."""
    in_string: bool = False
    escaped: bool = False


class UniqueKeyMatcher(ParserMatcher):
    """For schemas in which whatever starts an extra key also starts a new one: only its closing quote can go wrong."""

    _position = _Position(_Open(None, None))

    def _fill(self, out: Mask) -> None:
        self._parser.fill(out)
        position, index = self._position, self._vocabulary.index
        suspects = index.spanning
        if position.key is not None and position.inside.keys:
            suspects = suspects + index.repeating(position.inside.keys, position.key)
        if suspects:
            forbid(
                out, [token for token in suspects if allows(out, token) and not _read(position, index.pieces[token])]
            )

    def _advance(self, token: int) -> bool:
        _, key, _, escaped = self._position
        if not (piece := self._vocabulary.token_bytes(token)):
            return False
        if not key and not escaped and self._vocabulary.index.is_inert[token]:
            return self._parser.advance(token)
        position = _read(self._position, piece)
        if not position or not self._parser.advance(token):
            return False
        self._position = position
        return True


def _read(position: _Position, data: bytes) -> _Position | None:
    """None if a key repeats."""
    inside, key, in_string, escaped = position
    if key and not escaped and data.isalnum():
        return _Position(inside, key + data, True, False)
    start = 0
    while start < len(data):
        if in_string:
            content = STRING_CONTENT.match(data, start + escaped)
            assert content
            end = content.end()
            if not data.startswith(b'"', end):
                return _Position(inside, key and key + data[start:], True, end < len(data))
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
    return _Position(inside, key, in_string, escaped)
