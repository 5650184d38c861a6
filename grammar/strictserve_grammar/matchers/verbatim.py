"""What `x-verbatim` adds to masks: the rest of a word is forced, and a value that is not in the source becomes null."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from strictserve_grammar.base.bitmasks import Mask, Tokens, allows, forbid, mask_of, unpack
from strictserve_grammar.ir.scalars.cursor import Cursor
from strictserve_grammar.matchers.forcing import Forcing
from strictserve_grammar.matchers.json.reader import State
from strictserve_grammar.matchers.json.sources import SourceCursor, token_tables
from strictserve_grammar.matchers.protocol import FrontMatcher, Matcher, MatcherInputs, Retraction
from strictserve_grammar.matchers.source_filter import SourceFilter
from strictserve_grammar.vocab.token_classes import without_limit
from strictserve_grammar.vocab.token_index import TokenIndex
from strictserve_grammar.vocab.vocabulary import Vocabulary

# Of one string, with its quotes. An invented one is closed there.
_MAX_RETRACTED = 32
_PLAIN = re.compile(rb'[^"\\\x00-\x1f]*')


class VerbatimMatcher(FrontMatcher):
    """Stands in front of the matcher that keeps to the sources.

    A model opens a string before it shows what it means to write. If that is in no source, a mask could only push it
    into some other part. So a string that could have been null may leave the source in its first word. The model
    finishes it, while the inner matcher takes null, and `retractions` says which tokens that replaces. The model
    itself is not shown the null, because after one it tends to write more.
    """

    def __init__(self, inner: Matcher, forcing: Forcing, inputs: MatcherInputs) -> None:
        super().__init__(inner, inputs)
        self._forcing, self._fixed_tokens, self._spare = forcing, inputs.fixed_tokens, inputs.max_retracted
        self._null: _Null | None = None
        self._has_left = False

    @property
    def settled_tokens(self) -> int:
        return self._null.start if self._null else self._length

    def likely_bytes(self) -> bytes:
        return b"" if self._has_left else self._inner.likely_bytes()

    def _fill(self, out: Mask) -> None:
        if self._null and self._has_left:
            out[:] = self._invented(self._null)
            return
        self._inner.fill(out)
        if self._null:
            out |= self._leaving(self._null)

    def _advance(self, token: int) -> bool:
        piece, null = self._vocabulary.token_bytes(token), self._null
        if not self._has_left and self._follow(token, piece):
            return True
        if not (null and piece and allows(self._invented(null) if self._has_left else self._leaving(null), token)):
            return False
        self._has_left = b'"' not in piece
        if not self._has_left:
            rest, end = self._vocabulary.encode(piece.partition(b'"')[2]), self._length + 1
            self._inner = null.matcher.copy()
            for each in rest:
                self._inner._accept(each)
            self._inner_checkpoint, self.closed_early = vars(self._inner).copy(), self._inner.closed_early
            self.retractions += (Retraction(null.start, end, (*null.tokens, *rest)),)
            self._null, self._spare = None, self._spare - (end - null.start)
        return True

    def _follow(self, token: int, piece: bytes) -> bool:
        """Takes a token that keeps to the source, and notes whether its string may still leave."""
        inner, before = self._inner, self._inner_checkpoint
        may_open = b'"' in piece and not self._null and self._spare > 2 and self._length >= self._fixed_tokens
        if not self._step(token):
            return False
        cursors = self._source_cursors() if may_open or self._null else []
        if not cursors or any(cursor.can_end for cursor in cursors):
            self._null = None
        elif self._null:
            self._null = self._null if self._room(self._null) > 2 else None  # For this token, and two to leave by.
        elif cursors[0].length == len(piece) - 1 - (quote := piece.rindex(b'"')):
            null = self._vocabulary.encode(piece[:quote] + b"null")
            inner._restore(before.copy())
            if inner.validate(null) == len(null):
                self._null = _Null(self._length, null, inner.copy())
            self._step(token)
        return True

    def _end(self, token: int) -> bool:
        return not self._has_left and self._step(token)

    def _forced_tokens(self) -> list[int]:
        if self._null:
            return []
        cursors = self._cursors()
        if len(cursors) == 1 and isinstance(cursors[0], SourceCursor) and (text := cursors[0].forced_bytes()):
            trial = self._inner.copy()
            return self._forcing.advance_over(_Forced(trial.fill, trial.advance, text))
        return self._inner.forced_tokens()

    def _cursors(self) -> list[Cursor | SourceCursor]:
        if isinstance(self._inner, SourceFilter):
            return [self._inner.cursor] if self._inner.cursor else []
        state: State | None = self._inner.json_state
        return [cursor for _, cursor in state.current_cursors()] if state and state.is_sourced else []

    def _source_cursors(self) -> list[SourceCursor]:
        return [cursor for cursor in self._cursors() if isinstance(cursor, SourceCursor)]

    def _room(self, null: "_Null") -> int:
        """How many more tokens the string may have."""
        return min(self._spare, _MAX_RETRACTED) - (self._length - null.start)

    def _leaving(self, null: "_Null") -> Mask:
        """The tokens that only the source forbids, unless their letter case is all that is wrong."""
        token_index, cursors = self._vocabulary.index, self._source_cursors()
        mask = _unsourced_tokens(token_index, tuple(without_limit(cursor.unsourced)[1] for cursor in cursors))
        for cursor in cursors:
            mask = mask & ~mask_of([cursor.tokens, cursor.near_misses], self._words)
        # To close an empty string says that there is nothing.
        return mask if cursors[0].length else mask | null.closing

    def _invented(self, null: "_Null") -> Mask:
        return null.closing | string_tokens(self._vocabulary).inside if self._room(null) > 1 else null.closing


class _Null:
    """The null that could stand where a string has opened."""

    def __init__(self, start: int, tokens: list[int], before: Matcher) -> None:
        self.start, self.tokens, self.matcher = start, tokens, before
        for token in tokens:
            self.matcher._accept(token)

    @cached_property
    def closing(self) -> Mask:
        """The tokens that close the string, and go on in a way that may follow null."""
        matcher = self.matcher
        table = string_tokens(matcher._vocabulary)
        may_start = np.flatnonzero(unpack(matcher.mask())[table.firsts]).tolist()
        rests = (table.closing[number] for number in may_start)
        fitting = [tokens for rest, tokens in rests if len(rest) == 1 or matcher.validate(rest) == len(rest)]
        return mask_of([table.only_closing, *fitting], matcher._words)


class StringTokens(NamedTuple):
    inside: Mask
    """Those with no quote, escape or control character."""
    only_closing: list[int]
    closing: list[tuple[list[int], list[int]]]
    """The tokens of each text that follows a closing quote in some token, with all the tokens in which it does."""
    firsts: Tokens
    """The first token of each such text."""


@lru_cache(maxsize=4)
def string_tokens(vocabulary: Vocabulary) -> StringTokens:
    inside, by_rest = list[int](), defaultdict[bytes, list[int]](list)
    for token, piece in enumerate(vocabulary.pieces):
        content, quote, rest = piece.partition(b'"')
        if piece and _PLAIN.fullmatch(content):
            (by_rest[rest] if quote else inside).append(token)
    only_closing = by_rest.pop(b"", [])
    closing = [(vocabulary.encode(rest), tokens) for rest, tokens in by_rest.items() if rest.isascii()]
    firsts = np.array([rest[0] for rest, _ in closing], np.intp)
    return StringTokens(mask_of([inside], vocabulary.index.words), only_closing, closing, firsts)


class _Forced(NamedTuple):
    fill: Callable[[Mask], None]
    advance: Callable[[int], bool]
    text: bytes

    def forced_bytes(self) -> bytes:
        return self.text


@lru_cache(maxsize=256)
def _unsourced_tokens(token_index: TokenIndex, cursors: tuple[Cursor, ...]) -> Mask:
    """An escape is left out, since it may be another spelling of the source."""
    mask = mask_of([token_index.classes.table(cursors).tokens], token_index.words)
    forbid(mask, token_index.longer_than(b"\\").tolist() + token_index.by_piece[b"\\"])
    forbid(mask, token_tables(token_index).quoted.tolist())
    return mask
