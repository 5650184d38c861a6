"""What `x-verbatim` adds to masks: the rest of a word is forced, and a value that is not in the source becomes null."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache
from operator import index
from typing import NamedTuple

import numpy as np

from strictserve_grammar.base.bitmasks import Mask, Tokens, allows, forbid, mask_of, unpack
from strictserve_grammar.ir.scalars.cursor import Cursor
from strictserve_grammar.matchers.forcing import Forcing
from strictserve_grammar.matchers.graph import StateGraph
from strictserve_grammar.matchers.json.reader import State
from strictserve_grammar.matchers.json.sources import SourceCursor, token_tables
from strictserve_grammar.matchers.matcher import Matcher, MatcherInputs, Place, Retraction
from strictserve_grammar.matchers.source_filter import SharedPlace, SourceFilter
from strictserve_grammar.vocab.token_classes import without_limit
from strictserve_grammar.vocab.token_index import TokenIndex
from strictserve_grammar.vocab.vocabulary import Vocabulary

# The most tokens of one retracted string, with its quotes. An invented string is closed when it has so many.
_MAX_RETRACTED = 32
_PLAIN = re.compile(rb'[^"\\\x00-\x1f]*')


class _Verbatim(NamedTuple):
    """The part of a place that only verbatim strings need."""

    cursor: SourceCursor | None = None
    """Inside a verbatim string that the source filter follows."""
    spare: int = 0
    """How many more tokens may be retracted."""
    retractions: tuple[Retraction, ...] = ()
    null: "_Null | None" = None
    """Inside a string that may still become null."""
    has_left: bool = False
    """Whether that string has left the sources."""


class VerbatimMatcher(Matcher):
    """The matcher for a grammar with `x-verbatim`. Either its parser or `source_filter` keeps to the sources.

    A model opens a string before it shows what it means to write. If that is in no source, a mask could only push it
    into some other part. So a string that could have been null may leave the source in its first word. The model
    finishes the string, while the grammar is given null, and `retractions` says which tokens that replaces. The model
    itself is not shown the null, because after one it tends to write more.
    """

    def __init__(
        self,
        forcing: Forcing,
        start: Place,
        graph: StateGraph | None,
        source_filter: SourceFilter | None,
        inputs: MatcherInputs,
    ) -> None:
        super().__init__(forcing.vocabulary, start, graph, inputs.max_rollback)
        self._forcing, self._filter, self._fixed_tokens = forcing, source_filter, inputs.fixed_tokens
        start.verbatim = _Verbatim(spare=inputs.max_retracted)

    @property
    def retractions(self) -> tuple[Retraction, ...]:
        return self._verbatim.retractions

    @property
    def settled_tokens(self) -> int:
        return null.start if (null := self._verbatim.null) else self.length

    def fill(self, out: Mask) -> None:
        super().fill(out)
        cursor, _, _, null, has_left = self._verbatim
        if null and has_left:
            out[:] = self._invented(null)
        elif not self.finished:
            if self._filter:
                self._filter.narrow(out, self._shared_place(), cursor)
            if null:
                out |= self._leaving(null)

    def validate(self, tokens: Iterable[int]) -> int:
        return self._try_out(self._accept, list(map(index, tokens)))

    def forced_tokens(self) -> list[int]:
        """Inside a verbatim string, the rest of a word is forced where the sources go on in one way only."""
        if self._verbatim.null:
            return []
        cursors = self._cursors()
        if len(cursors) == 1 and isinstance(cursors[0], SourceCursor) and (text := cursors[0].forced_bytes()):
            return self._forcing.advance_over(self._strict_copy(), text)
        return super().forced_tokens()

    def likely_bytes(self) -> bytes:
        return b"" if self._verbatim.has_left else super().likely_bytes()

    @property
    def _verbatim(self) -> _Verbatim:
        return self._place.verbatim

    def _accept(self, token: int) -> bool:
        piece, before = self._vocabulary.token_bytes(token), self._place
        _, spare, _, null, has_left = self._verbatim
        if not has_left and self._keep_to_sources(token, piece):
            if null:
                self._keep_null_if_open(null)
            elif b'"' in piece and spare > 2 and before.length >= self._fixed_tokens:
                self._offer_null(token, piece, before)
            return True
        if not (null and piece and allows(self._invented(null) if has_left else self._leaving(null), token)):
            return False
        if b'"' in piece:
            self._retract(null, piece.partition(b'"')[2])
        else:
            self._place = Place(before.state, before.parser, before.length + 1, before.left, before.closed_early)
            self._place.step, self._place.verbatim = before.step, before.verbatim._replace(has_left=True)
        return True

    def _keep_to_sources(self, token: int, piece: bytes) -> bool:
        verbatim = self._verbatim
        if self._filter and piece and not self.finished and (verbatim.cursor or b'"' in piece):
            fits, cursor = self._filter.advance(token, self._shared_place(), verbatim.cursor)
            if not fits:
                return False
            verbatim = _Verbatim(cursor, *verbatim[1:])
        if accepted := self._follow(token):
            self._place.verbatim = verbatim
        return accepted

    def _offer_null(self, token: int, piece: bytes, before: Place) -> None:
        """If the token has just opened a string where null is allowed too, the string may become that null."""
        cursors, quote = self._cursors_in_first_word(), piece.rindex(b'"')
        if not cursors or cursors[0].length != len(piece) - 1 - quote:
            return
        self._restore(before)
        tokens, matcher = self._vocabulary.encode(piece[:quote] + b"null"), self._strict_copy()
        self._keep_to_sources(token, piece)
        if all(map(matcher.advance, tokens)):
            self._place.verbatim = self._verbatim._replace(null=_Null(before.length, tokens, matcher))

    def _keep_null_if_open(self, null: "_Null") -> None:
        # The string needs room for two more tokens: one to leave the sources by, and one to close with.
        if not self._cursors_in_first_word() or self._room(null) < 2:
            self._place.verbatim = self._verbatim._replace(null=None)

    def _retract(self, null: "_Null", after_quote: bytes) -> None:
        """Goes on from the null, as if the invented string had never been written."""
        rest, matcher, end = self._vocabulary.encode(after_quote), null.matcher.copy(), self.length + 1
        for token in rest:
            matcher.advance(token)
        retractions = (*self.retractions, Retraction(null.start, end, (*null.tokens, *rest)))
        verbatim = _Verbatim(matcher._verbatim.cursor, self._verbatim.spare - (end - null.start), retractions)
        self._place = matcher._place
        self._place.length, self._place.verbatim = end, verbatim

    def _strict_copy(self) -> "VerbatimMatcher":
        """A copy in which no string may leave the sources."""
        twin = self.copy()
        twin._place.verbatim = _Verbatim(self._verbatim.cursor)
        return twin

    def _shared_place(self) -> SharedPlace:
        state = self._place.state
        return SharedPlace(self._graph.notes(state) if self._graph and state else {}, self._json_state_after)

    def _json_state_after(self, text: bytes) -> State | None:
        before, byte_tokens = self._place, self._vocabulary.index.byte_tokens
        try:
            return self._json_state() if all(self._follow(byte_tokens.get(byte, -1)) for byte in text) else None
        finally:
            self._restore(before)

    def _json_state(self) -> State | None:
        place = self._place
        parser = place.state.parser if place.state else place.parser
        return parser.json_state if parser else None

    def _cursors(self) -> list[Cursor | SourceCursor]:
        """Every reading of the present string, if it may be a verbatim one."""
        if self._filter:
            return [cursor] if (cursor := self._verbatim.cursor) else []
        state = self._json_state()
        return [cursor for _, cursor in state.current_cursors()] if state and state.is_sourced else []

    def _source_cursors(self) -> list[SourceCursor]:
        return [cursor for cursor in self._cursors() if isinstance(cursor, SourceCursor)]

    def _cursors_in_first_word(self) -> list[SourceCursor]:
        cursors = self._source_cursors()
        return [] if any(cursor.can_end for cursor in cursors) else cursors

    def _room(self, null: "_Null") -> int:
        """How many more tokens the string may have."""
        return min(self._verbatim.spare, _MAX_RETRACTED) - (self.length - null.start)

    def _leaving(self, null: "_Null") -> Mask:
        """The tokens that only the source forbids, unless their letter case is all that is wrong."""
        token_index, cursors = self._vocabulary.index, self._source_cursors()
        mask = _unsourced_tokens(token_index, tuple(without_limit(cursor.unsourced)[1] for cursor in cursors))
        for cursor in cursors:
            mask = mask & ~mask_of([cursor.tokens, cursor.near_misses], token_index.words)
        # A model that closes an empty string says that there is no such value.
        return mask if cursors[0].length else mask | null.closing

    def _invented(self, null: "_Null") -> Mask:
        """The mask inside a string that has left the sources."""
        return null.closing | string_tokens(self._vocabulary).inside if self._room(null) > 1 else null.closing


class _Null:
    """The null that could stand where a string has opened. `matcher` stands after its tokens."""

    def __init__(self, start: int, tokens: list[int], matcher: VerbatimMatcher) -> None:
        self.start, self.tokens, self.matcher = start, tokens, matcher

    @cached_property
    def closing(self) -> Mask:
        """The tokens that close the string, and go on in a way that may follow null."""
        matcher = self.matcher
        table, mask = string_tokens(matcher._vocabulary), matcher.mask()
        rests = (table.closing[number] for number in np.flatnonzero(unpack(mask)[table.firsts]).tolist())
        fitting = [tokens for rest, tokens in rests if len(rest) == 1 or matcher.validate(rest) == len(rest)]
        return mask_of([table.only_closing, *fitting], len(mask))


class StringTokens(NamedTuple):
    inside: Mask
    """The tokens with no quote, escape or control character."""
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


@lru_cache(maxsize=256)
def _unsourced_tokens(token_index: TokenIndex, cursors: tuple[Cursor, ...]) -> Mask:
    """An escape is left out, since it may be another spelling of the source."""
    mask = mask_of([token_index.classes.table(cursors).tokens], token_index.words)
    forbid(mask, token_index.longer_than(b"\\").tolist() + token_index.by_piece[b"\\"])
    forbid(mask, token_tables(token_index).quoted.tolist())
    return mask
