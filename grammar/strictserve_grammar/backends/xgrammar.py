"""Runs an EBNF grammar on xgrammar. Importing this imports torch."""

from typing import Any, Self

import xgrammar

from strictserve_grammar.base.bitmasks import Mask
from strictserve_grammar.vocab.vocabulary import Vocabulary


class XgrammarEngine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        tokens = xgrammar.TokenizerInfo(vocabulary.pieces, stop_token_ids=list(vocabulary.end_tokens))
        self._compiler = xgrammar.GrammarCompiler(tokens, max_threads=1, cache_enabled=False)

    def start(self, ebnf: str) -> "XgrammarParser":
        return XgrammarParser(xgrammar.GrammarMatcher(self._compiler.compile_grammar(ebnf)))


class XgrammarParser:
    """For grammars in which nothing can follow a complete document."""

    def __init__(self, native: Any) -> None:
        self._native = native

    def fill(self, out: Mask) -> None:
        self._native.fill_next_token_bitmask(out)

    def advance(self, token: int) -> bool:
        return bool(self._native.accept_token(token))

    def copy(self) -> Self:
        return type(self)(self._native.fork())

    def forced_bytes(self) -> bytes:
        return self._native.find_jump_forward_string().encode()

    def rollback(self, count: int) -> None:
        self._native.rollback(count)

    def can_end(self) -> bool:
        return bool(self._native.is_completed())

    must_end = can_end
