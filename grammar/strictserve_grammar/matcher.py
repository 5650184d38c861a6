"""Follows one document through a grammar, token by token."""

import copy
from operator import index
from typing import Self

import numpy as np

from strictserve_grammar.matchers.earley.steering import RuleMatcher
from strictserve_grammar.matchers.json import CheckedMatcher
from strictserve_grammar.matchers.protocol import EngineMatcher, Mask
from strictserve_grammar.vocab.vocabulary import Vocabulary


class Matcher:
    """Comes from `Grammar.matcher`. One thread may use it at a time.

    `finished` says that an end token was accepted; from then on only end tokens are allowed.
    """

    def __init__(self, engine: EngineMatcher, vocabulary: Vocabulary) -> None:
        self._engine = engine
        self._vocabulary = vocabulary
        self._shape = ((vocabulary.size + 31) // 32,)
        self._text_of = vocabulary.text_bytes if isinstance(engine, RuleMatcher) else vocabulary.token_bytes
        self.finished = False

    @property
    def closed_early(self) -> bool:
        """Whether the token budget steered the output."""
        return isinstance(self._engine, CheckedMatcher | RuleMatcher) and self._engine.closed_early

    def mask(self) -> Mask:
        """Token t is allowed if bit t % 32 of word t // 32 is set."""
        out = np.empty(self._shape, np.int32)
        self._fill(out)
        return out

    def fill(self, out: Mask) -> None:
        """Write the mask into `out`."""
        if out.shape != self._shape or out.dtype != np.int32 or not out.flags.carray:
            raise ValueError(f"the mask needs a writable, contiguous row of {self._shape[0]} int32 words")
        self._fill(out)

    def advance(self, token: int) -> bool:
        """Accept the token. False, and no change, if it is not allowed."""
        token = index(token)
        if token in self._vocabulary.end_tokens:
            self.finished = self.finished or self._engine.advance(token)
            return self.finished
        return not self.finished and bool(self._text_of(token)) and self._engine.advance(token)

    def forced_tokens(self) -> list[int]:
        """The tokens for the text that must come next, then an end token if only that is left. Does not advance."""
        return [] if self.finished else self._engine.forced_tokens()

    def copy(self) -> Self:
        """An independent matcher in the same state."""
        twin = copy.copy(self)
        twin._engine = self._engine.copy()
        return twin

    def _fill(self, out: Mask) -> None:
        if not self.finished:
            self._engine.fill(out)
            return
        out[:] = 0
        for token in self._vocabulary.end_tokens:
            out.view(np.uint32)[token // 32] |= 1 << token % 32
