"""Keeps keys from repeating, where that is all there is to do. It needs no form, and is several times cheaper."""

import copy
import re
from typing import NamedTuple, Self

from strictserve_grammar.base.bitmasks import allows, forbid
from strictserve_grammar.matchers.json.reader import STRING_CONTENT
from strictserve_grammar.matchers.json.seen import Seen, added, holds
from strictserve_grammar.matchers.protocol import EngineMatcher, Mask
from strictserve_grammar.vocab.token_index import TokenIndex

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


class KeyWatch:
    """For forms in which whatever starts an extra key also starts a new one: only its closing quote can go wrong."""

    def __init__(self, engine: EngineMatcher, lexicon: TokenIndex) -> None:
        self._engine, self._lexicon = engine, lexicon
        self._position = _Position(_Open(None, None))

    def fill(self, out: Mask) -> None:
        self._engine.fill(out)
        position, lexicon = self._position, self._lexicon
        suspects = lexicon.spanning
        if position.key is not None and position.inside.keys:
            suspects = suspects + lexicon.repeating(position.inside.keys, position.key)
        if suspects:
            forbid(
                out, [token for token in suspects if allows(out, token) and not _read(position, lexicon.pieces[token])]
            )

    def advance(self, token: int) -> bool:
        _, key, _, escaped = self._position
        if not key and not escaped and self._lexicon.is_inert[token]:
            return self._engine.advance(token)
        position = _read(self._position, self._lexicon.pieces[token])
        if not position or not self._engine.advance(token):
            return False
        self._position = position
        return True

    def forced_tokens(self) -> list[int]:
        return self._engine.forced_tokens()

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._engine = self._engine.copy()
        return twin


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
