"""Tables that turn a mask for the fixed text into one for the model's text. They depend on no schema."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from strictserve_grammar.base.bitmasks import Mask, Tokens, mask_of
from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.base.seen import common_start
from strictserve_grammar.ir.scalars import ranges
from strictserve_grammar.matchers.spelling.escapes import BACKSLASH
from strictserve_grammar.matchers.spelling.text import TextState, promised, read
from strictserve_grammar.vocab.token_index import TokenIndex

ORDINARY = ranges.invert(ranges.merge([(0, 0x1F), (0x22, 0x22), (0x5C, 0x5C), (0x7F, 0x7F), (0x2028, 0x2029)]))
"""The characters that need no escape, and that a pattern's `.` takes."""
_ORDINARY_TEXT = re.compile('[^\x00-\x1f"\\\\\x7f\u2028\u2029\ufffd]*')
# These patterns only narrow down the tokens that `read` has to judge.
_ACTIVE = re.compile(rb'["\\]')
_IN_STRING = re.compile(rb'[^"]*\\|[^"]*"(?:[\n,:\]}]|\Z)')
_OUTSIDE = re.compile(
    rb"(?:[-+.0-9eE \t\n,:\[\]{}`]|true|false|null|(?:t?r)?ue|(?:f?a)?lse|se|u?ll|l|json|s?on|n)*"
    rb'(?:".*|t?r?u?|f?a?l?s?|n?u?l?|j?s?o?)',
    re.DOTALL,
)
_AFTER_BACKSLASH = re.compile(rb"u(?:[0-9a-fA-F]{4}|[0-9a-fA-F]*\Z)")
_HEX = re.compile(rb"[0-9a-fA-F]{1,4}")
# Compact text has no spaces, at which `TokenIndex` would cut a plan into parts that it remembers.
_END_OF_KEY = re.compile(rb'(?<=\w)(?=":\S)')

Texts = tuple[bytes, tuple[bytes, ...] | None]
"""A token's fixed text, and what its held text promises after that."""


class Rewritten(NamedTuple):
    """Tokens that differ from their fixed text. Most have a stand-in: the token that has exactly that text."""

    tokens: Tokens
    texts: list[Texts]
    words: Tokens
    bits: Mask
    """Three rows each: the token, its stand-in, and a token that starts its fixed text. Zero where there is none."""

    def sort(self, fixed: Mask, out: Mask) -> list[int]:
        """Allows the tokens whose stand-ins are allowed. Returns the indexes of those that the parser must try."""
        bits = self.bits[1:]
        found = fixed[self.words[1:]] & bits
        allowed = found[0] != 0
        np.bitwise_or.at(out, self.words[0], self.bits[0] * allowed)
        return np.flatnonzero((found[1] == bits[1]) > allowed).tolist()


class Table(NamedTuple):
    lead: bytes
    """The table goes with the fixed mask after this text."""
    kept: Mask
    """The tokens that are their own fixed text."""
    rewritten: Rewritten | None
    alike: Mask
    after: TextState
    """The state after any of the `alike` tokens, which are most of the kept ones."""
    listed: Tokens
    """A row for each other token: itself, its stand-in or -1, and the index of its outcome."""
    outcomes: list[tuple[TextState, bytes]]
    """The state after a token, and the promised text with which its stand-in ends."""


class HexGroup(NamedTuple):
    """The tokens that start with the same hex digits of an escape."""

    exact: list[int]
    ordinary: Tokens
    """Those that go on with ordinary characters, the shortest first."""
    lengths: Tokens
    others: list[int]


class Tables:
    """Shared by all matchers over one vocabulary."""

    def __init__(self, index: TokenIndex) -> None:
        self.index, self._pieces = index, index.pieces
        self._active = [token for token, piece in enumerate(index.pieces) if _ACTIVE.search(piece)]
        self._in_string = [token for token in self._active if _IN_STRING.match(index.pieces[token])]
        self._outside: defaultdict[bytes, list[int]] = defaultdict(list)
        for token, piece in enumerate(index.pieces):
            if piece and not piece.isdigit() and _OUTSIDE.fullmatch(piece):
                self._outside[piece[:1]].append(token)
        self._digits = self._mask(token for token, piece in enumerate(index.pieces) if piece.isdigit())
        self._passive = ~self._mask([*self._active, *index.by_piece.get(b"", ())])
        self._none = self._mask(())
        self.at = byte_cache(64 * MIB)(self._build)
        """Gives the tables for a state. Inside a `\\u` escape, `hex_groups` serves instead."""
        self.hex_groups = byte_cache(64 * MIB)(self._hex_groups)
        self.hex_rests = byte_cache(64 * MIB)(self._hex_rests)
        self.line_cost = byte_cache(MIB)(self._line_cost)

    def cost(self, text: bytes) -> float:
        return sum(map(self.index.cost, _END_OF_KEY.split(text)))

    def tokens(self, text: bytes) -> tuple[int, ...]:
        return tuple(token for part in _END_OF_KEY.split(text) for token in self.index.tokens(part))

    def token_of(self, text: bytes) -> int | None:
        tokens = self.index.by_piece.get(text) if text else None
        return tokens[-1] if tokens else None

    def _line_cost(self, indent: bytes, depth: int) -> float:
        """The most tokens that a newline and its indentation take, down to this depth."""
        return max(self.index.cost(b"\n" + indent * level) for level in range(depth + 1))

    def _mask(self, tokens: Iterable[int]) -> Mask:
        return mask_of([list(tokens)], self.index.words)

    def _starting_with(self, text: bytes) -> list[int]:
        return [*self.index.by_piece.get(text, ()), *self.index.longer_than(text).tolist()]

    @cached_property
    def _after_backslash(self) -> tuple[Mask, Mask, list[int]]:
        """Passive tokens that end a fixed escape; those that end `\\/`; and all others that may follow a backslash."""
        slashes, units = self._mask(self._starting_with(b"/")) & self._passive, self._starting_with(b"u")
        others = {*self._active, *(token for token in units if _AFTER_BACKSLASH.match(self._pieces[token]))}
        return self._passive & ~slashes & ~self._mask(units), slashes, sorted(others)

    def _build(self, where: TextState) -> tuple[Table, ...]:
        if where.is_complete:
            return (self._table(where, b"", (), self._none, b""),)
        if not where.in_string:
            groups = (tokens for first, tokens in self._outside.items() if read(where, first))
            return (self._table(where, b"", (token for group in groups for token in group), self._digits, b"1"),)
        if not where.held:
            return (self._table(where, b"", self._in_string, self._passive, b"a"),)
        fixed, slashes, others = self._after_backslash
        if where.held != BACKSLASH:
            return (self._table(where, b"", others, self._none, b""),)
        rewritten = [token for token in others if self._pieces[token][:1] in b"u/"]
        return (
            self._table(where, BACKSLASH, sorted({*others} - {*rewritten}), fixed, b"n"),
            self._table(where, b"", rewritten, slashes, b"/"),
        )

    def _table(self, where: TextState, lead: bytes, tokens: Iterable[int], alike: Mask, example: bytes) -> Table:
        """`alike` are tokens that need not be read, since all do what the example does."""
        first = read(where, example)
        alike = alike if first else self._none
        own, rewritten, listed = list(self.index.end_tokens), [], []
        outcomes: dict[tuple[TextState, bytes], int] = {}
        for token in tokens:
            if not (step := read(where, piece := self._pieces[token])):
                continue
            after, text, promises = step[0], step[1][len(lead) :], promised(step[0])
            if text == piece and promises == (b"",):
                own.append(token)
            else:
                # Wherever a comma or a colon may stand, so may the space after it.
                text = text if after.in_string else text.rstrip(b" ")
                rewritten.append((token, (text, promises)))
            start = BACKSLASH if promises is None else promises[0]
            stand_in = None if promises and len(promises) > 1 else self.token_of(text + start)
            outcome = outcomes.setdefault((after, start), len(outcomes))
            listed.append((token, -1 if stand_in is None else stand_in, outcome))
        return Table(
            lead,
            alike | self._mask(own),
            self._rewritten(rewritten) if rewritten else None,
            alike,
            first[0] if first else where,
            np.array(listed, np.intp).reshape(-1, 3),
            list(outcomes),
        )

    def _rewritten(self, entries: list[tuple[int, Texts]]) -> Rewritten:
        def rows() -> Iterator[tuple[int | None, ...]]:
            for token, (text, promises) in entries:
                start = text + common_start(promises or ())
                prefixes = (self.token_of(start[:end]) for end in range(len(start), 0, -1))
                first = next((prefix for prefix in prefixes if prefix is not None), None)
                yield token, self.token_of(text + (promises[0] if promises else BACKSLASH)), first

        ids = np.array([[-1 if token is None else token for token in row] for row in rows()], np.intp).T
        bits = np.where(ids < 0, 0, 1 << (ids & 31)).astype(np.uint32).view(np.int32)
        words = np.maximum(ids, 0) >> 5
        return Rewritten(ids[0], [texts for _, texts in entries], np.ascontiguousarray(words), bits.copy())

    def _hex_groups(self, due: int) -> dict[bytes, HexGroup]:
        """The tokens that may come where so many hex digits are due, grouped by their digits."""
        found: defaultdict[bytes, list[int]] = defaultdict(list)
        for token, piece in enumerate(self._pieces):
            if (digits := _HEX.match(piece)) and (digits.end() >= due or digits.end() == len(piece)):
                found[piece[:due].lower()].append(token)
        groups = {}
        for digits_text, tokens in found.items():
            rests = {token: self._pieces[token][due:].decode(errors="replace") for token in tokens}
            others = [token for token, rest in rests.items() if not _ORDINARY_TEXT.fullmatch(rest)]
            ordinary = sorted((len(rest), token) for token, rest in rests.items() if rest and token not in others)
            lengths, ids = np.array(ordinary, np.intp).reshape(-1, 2).T
            groups[digits_text] = HexGroup([token for token in tokens if not rests[token]], ids, lengths, others)
        return groups

    def _hex_rests(self, due: int, digits: bytes) -> Rewritten:
        """A group's ordinary tokens, against the fixed mask after the escaped character."""
        tokens = self.hex_groups(due)[digits].ordinary.tolist()
        return self._rewritten([(token, (self._pieces[token][due:], (b"",))) for token in tokens])
