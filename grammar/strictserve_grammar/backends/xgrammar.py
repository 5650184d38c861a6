"""Runs an EBNF grammar on xgrammar. Importing this module imports torch."""

from itertools import takewhile
from typing import Any, Self

import numpy as np
import xgrammar

from strictserve_grammar.base.bitmasks import Mask, mask_words
from strictserve_grammar.vocab.vocabulary import Vocabulary


class XgrammarEngine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        tokens = xgrammar.TokenizerInfo(vocabulary.pieces, stop_token_ids=list(vocabulary.end_tokens))
        self._compiler = xgrammar.GrammarCompiler(tokens, max_threads=1, cache_enabled=False)
        self._words = mask_words(vocabulary.size)

    def start(self, ebnf: str) -> "XgrammarParser":
        return XgrammarParser(xgrammar.GrammarMatcher(self._compiler.compile_grammar(ebnf)), self._words)


class XgrammarParser:
    """A `NativeParser` for grammars in which nothing can follow a complete document."""

    def __init__(self, native: Any, words: int, length: int = 0) -> None:
        self._native, self._words, self.length = native, words, length

    def mask(self) -> Mask:
        mask = np.empty(self._words, np.int32)
        self._native.fill_next_token_bitmask(mask)
        return mask

    def advance(self, token: int, is_allowed: bool = False) -> bool:
        accepted = bool(self._native.accept_token(token))
        self.length += accepted
        return accepted

    def advance_over(self, tokens: list[int]) -> bool:
        count = len(list(takewhile(self.advance, tokens)))
        if count < len(tokens):
            self.rollback(count)
        return count == len(tokens)

    def allows(self, tokens: list[int]) -> bool:
        return self.copy().advance_over(tokens)

    def forced_bytes(self) -> bytes:
        return self._native.find_jump_forward_string().encode()

    def can_end(self) -> bool:
        return bool(self._native.is_completed())

    must_end = can_end

    def rollback(self, count: int) -> None:
        self._native.rollback(count)
        self.length -= count

    def copy(self) -> Self:
        return type(self)(self._native.fork(), self._words, self.length)
