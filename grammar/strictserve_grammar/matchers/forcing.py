"""Turns the bytes that a grammar forces into tokens that are safe to append without the model."""

from itertools import accumulate
from typing import Protocol, Self

import numpy as np

from strictserve_grammar.base.bitmasks import Mask, mask_of
from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.matchers.protocol import Matcher, MatcherInputs
from strictserve_grammar.vocab.vocabulary import Vocabulary

_LONGEST_REMEMBERED_RUN = 256


class Forcible(Protocol):
    def forced_bytes(self) -> bytes: ...
    def fill(self, out: Mask) -> None: ...
    def advance(self, token: int) -> bool: ...


class Parser(Forcible, Protocol):
    """A backend's own matcher. It is given only tokens that have text."""

    def rollback(self, count: int) -> None: ...
    def can_end(self) -> bool: ...
    def must_end(self) -> bool: ...
    def copy(self) -> Self: ...


class Forcing:
    """Shared by all matchers over one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self._index = vocabulary, vocabulary.index
        self._remembered_plan = byte_cache(8 * MIB)(self._plan)
        self._extensions = byte_cache(16 * MIB)(self._find_extensions)

    def advance_over(self, matcher: Forcible) -> list[int]:
        """Takes the forced text, up to the first token boundary at which a legal token reaches past its end."""
        text = matcher.forced_bytes()
        plan = self._remembered_plan if len(text) <= _LONGEST_REMEMBERED_RUN else self._plan
        run: list[int] = []
        for token, coverable_tail in plan(text):
            if (coverable_tail and self._can_cover(matcher, coverable_tail)) or not matcher.advance(token):
                break
            run.append(token)
        return run

    def _plan(self, text: bytes) -> tuple[tuple[int, bytes], ...]:
        """Each token of the text, with the rest of the text from there on if some longer token starts with it."""
        tokens = self.vocabulary.encode(text)
        starts = accumulate((len(self._index.pieces[token]) for token in tokens), initial=0)
        tails = (text[start:] if len(text) - start < self._index.longest else b"" for start in starts)
        return tuple(
            (token, tail if tail and self._index.longer_than(tail).size else b"")
            for token, tail in zip(tokens, tails, strict=False)
        )

    def _can_cover(self, matcher: Forcible, tail: bytes) -> bool:
        mask = np.empty(self._index.words, np.int32)
        matcher.fill(mask)
        return bool(np.count_nonzero(mask & self._extensions(tail)))

    def _find_extensions(self, tail: bytes) -> Mask:
        return mask_of([self._index.longer_than(tail)], self._index.words)


class ParserMatcher(Matcher):
    """xgrammar's or llguidance's masks as they are, with their own rollback."""

    def __init__(self, parser: Parser, forcing: Forcing, inputs: MatcherInputs) -> None:
        super().__init__(forcing.vocabulary, inputs)
        self._parser, self._forcing = parser, forcing

    def _fill(self, out: Mask) -> None:
        self._parser.fill(out)

    def _advance(self, token: int) -> bool:
        return bool(self._vocabulary.token_bytes(token)) and self._parser.advance(token)

    def _end(self, token: int) -> bool:
        return self._parser.can_end()

    def _forced_tokens(self) -> list[int]:
        run = self._forcing.advance_over(self._parser)
        ending = [self._vocabulary.end_tokens[0]] if self._parser.must_end() else []
        if run:
            self._parser.rollback(len(run))
        return run + ending

    def _rewind(self, count: int) -> None:
        self._parser.rollback(count)

    def _detach(self) -> None:
        self._parser = self._parser.copy()
