"""Runs an EBNF grammar on xgrammar. Importing this imports torch."""

from typing import Any, Self

import xgrammar

from strictserve_grammar.matchers.forcing import Forcing
from strictserve_grammar.matchers.protocol import Mask
from strictserve_grammar.vocab.vocabulary import Vocabulary


class XgrammarEngine:
    def __init__(self, vocabulary: Vocabulary, forcing: Forcing) -> None:
        self._forcing = forcing
        tokens = xgrammar.TokenizerInfo(vocabulary.pieces, stop_token_ids=list(vocabulary.end_tokens))
        self._compiler = xgrammar.GrammarCompiler(tokens, max_threads=1, cache_enabled=False)

    def start(self, ebnf: str) -> "XgrammarMatcher":
        return XgrammarMatcher(xgrammar.GrammarMatcher(self._compiler.compile_grammar(ebnf)), self._forcing)


class XgrammarMatcher:
    """For grammars in which nothing can follow a complete document."""

    def __init__(self, parser: Any, forcing: Forcing) -> None:
        self._parser = parser
        self._forcing = forcing

    def fill(self, out: Mask) -> None:
        self._parser.fill_next_token_bitmask(out)

    def advance(self, token: int) -> bool:
        return bool(self._parser.accept_token(token))

    def forced_tokens(self) -> list[int]:
        return self._forcing.forced_tokens(self)

    def copy(self) -> Self:
        return type(self)(self._parser.fork(), self._forcing)

    def forced_bytes(self) -> bytes:
        return self._parser.find_jump_forward_string().encode()

    def rewind(self, count: int) -> None:
        self._parser.rollback(count)

    def must_end(self) -> bool:
        return bool(self._parser.is_completed())
