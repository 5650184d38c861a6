"""Turns the bytes that a grammar forces into tokens that are safe to append without the model."""

from bisect import bisect_left
from functools import lru_cache
from itertools import accumulate
from typing import Protocol

import numpy as np

from strictserve_grammar.matchers.protocol import Mask
from strictserve_grammar.vocab.vocabulary import Vocabulary

_LONGEST_REMEMBERED_RUN = 256


class Forcible(Protocol):
    def forced_bytes(self) -> bytes: ...
    def fill(self, out: Mask) -> None: ...
    def advance(self, token: int) -> bool: ...


class Rewindable(Forcible, Protocol):
    def rewind(self, count: int) -> None: ...
    def must_end(self) -> bool: ...


class Forcing:
    """Shared by all matchers over one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._words = (vocabulary.size + 31) // 32
        self._order = np.array(sorted(range(vocabulary.size), key=vocabulary.pieces.__getitem__))
        self._sorted_pieces = sorted(vocabulary.pieces)
        self._longest = max(map(len, vocabulary.pieces))
        self._remembered_plan = lru_cache(maxsize=4096)(self._plan)
        self._extensions = lru_cache(maxsize=512)(self._find_extensions)

    def forced_tokens(self, matcher: Rewindable) -> list[int]:
        run = self.advance_over(matcher)
        ending = [self._vocabulary.end_tokens[0]] if matcher.must_end() else []
        if run:
            matcher.rewind(len(run))
        return run + ending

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
        tokens = self._vocabulary.encode(text)
        starts = accumulate((len(self._vocabulary.pieces[token]) for token in tokens), initial=0)
        tails = (text[start:] if len(text) - start < self._longest else b"" for start in starts)
        return tuple(
            (token, tail if tail and self._longer_than(tail).size else b"")
            for token, tail in zip(tokens, tails, strict=False)
        )

    def _can_cover(self, matcher: Forcible, tail: bytes) -> bool:
        mask = np.empty(self._words, np.int32)
        matcher.fill(mask)
        return bool(np.count_nonzero(mask & self._extensions(tail)))

    def _longer_than(self, tail: bytes) -> np.ndarray:
        first = bisect_left(self._sorted_pieces, tail + b"\x00")
        return self._order[first : bisect_left(self._sorted_pieces, tail + b"\xff", first)]

    def _find_extensions(self, tail: bytes) -> Mask:
        bits = np.zeros(self._words * 32, np.uint8)
        bits[self._longer_than(tail)] = 1
        return np.packbits(bits, bitorder="little").view(np.int32)
