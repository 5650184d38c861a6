"""What `x-verbatim` adds to masks: the rest of a word is forced, and a value that is not in the source becomes null."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from strictserve_grammar.base.bitmasks import Mask, allow, allows, forbid, mask_of
from strictserve_grammar.ir.scalars.cursor import Cursor
from strictserve_grammar.matchers.forcing import Forcing
from strictserve_grammar.matchers.json.reader import State
from strictserve_grammar.matchers.json.sources import SourceCursor, token_tables
from strictserve_grammar.matchers.protocol import MAX_RETRACTED, FrontMatcher, Matcher, MatcherInputs, Retraction
from strictserve_grammar.matchers.source_filter import SourceFilter
from strictserve_grammar.vocab.token_classes import without_limit
from strictserve_grammar.vocab.token_index import TokenIndex


class VerbatimMatcher(FrontMatcher):
    """Stands in front of the matcher that keeps to the sources.

    A model opens a string before it shows what it means to write. If that is in no source, a mask could only push it
    into some other part. So, with `may_retract`, a string that could have been null may leave the source in its
    first word. The answer then ends, and `retraction` says how to go on with null in that string's place.
    """

    def __init__(self, inner: Matcher, forcing: Forcing, inputs: MatcherInputs) -> None:
        super().__init__(inner, inputs)
        self._forcing, self._may_retract = forcing, inputs.may_retract
        self._null: Retraction | None = None

    def likely_bytes(self) -> bytes:
        return b"" if self.retraction else self._inner.likely_bytes()

    def _fill(self, out: Mask) -> None:
        if self.retraction:
            out[:] = 0
            allow(out, self._vocabulary.end_tokens)
            return
        self._inner.fill(out)
        if self._null:
            out |= self._leaving()

    def _advance(self, token: int) -> bool:
        if self.retraction:
            return False
        inner, piece, before = self._inner, self._vocabulary.token_bytes(token), self._inner_checkpoint
        may_open = self._may_retract and b'"' in piece and not self._null
        if not self._step(token):
            self.retraction = self._null if self._null and piece and allows(self._leaving(), token) else None
            return self.retraction is not None
        cursors = self._source_cursors() if may_open or self._null else []
        if not cursors or any(cursor.can_end for cursor in cursors):
            self._null = None
        elif self._null:
            self._null = self._null if self._length + 2 - self._null.kept <= MAX_RETRACTED else None
        elif cursors[0].length == len(piece) - 1 - (quote := piece.rindex(b'"')):
            null = self._vocabulary.encode(piece[:quote] + b"null")
            inner._restore(before.copy())
            self._null = Retraction(self._length, tuple(null)) if inner.validate(null) == len(null) else None
            self._step(token)
        return True

    def _end(self, token: int) -> bool:
        return self.retraction is not None or self._step(token)

    def _forced_tokens(self) -> list[int]:
        if self.retraction:
            return [self._vocabulary.end_tokens[0]]
        cursors = [] if self._null else self._cursors()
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

    def _leaving(self) -> Mask:
        """The tokens that only the source forbids, unless their letter case is all that is wrong."""
        token_index, cursors = self._vocabulary.index, self._source_cursors()
        is_empty = not cursors[0].length
        mask = _string_tokens(token_index, tuple(without_limit(cursor.unsourced)[1] for cursor in cursors), is_empty)
        for cursor in cursors:
            mask = mask & ~mask_of([cursor.tokens, cursor.near_misses], self._words)
        return mask


class _Forced(NamedTuple):
    fill: Callable[[Mask], None]
    advance: Callable[[int], bool]
    text: bytes

    def forced_bytes(self) -> bytes:
        return self.text


@lru_cache(maxsize=256)
def _string_tokens(token_index: TokenIndex, cursors: tuple[Cursor, ...], may_close: bool) -> Mask:
    """To close an empty string says that there is nothing. An escape says nothing: it may be another spelling."""
    mask = mask_of([token_index.classes.table(cursors).tokens], token_index.words)
    forbid(mask, token_index.longer_than(b"\\").tolist() + token_index.by_piece[b"\\"])
    forbid(mask, () if may_close else token_tables(token_index).quoted.tolist())
    return mask
