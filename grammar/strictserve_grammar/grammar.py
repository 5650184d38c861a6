"""A compiled constraint."""

import pickle
from abc import ABC, abstractmethod
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from strictserve_grammar.backends.llguidance import LlguidanceEngine, LlguidanceGrammar, estimate_bytes
from strictserve_grammar.ir.schema import SchemaIR
from strictserve_grammar.matcher import Matcher
from strictserve_grammar.matchers.earley.mask_builder import MaskBuilder
from strictserve_grammar.matchers.forcing import Forcing
from strictserve_grammar.matchers.json import JsonChecks, TokenIndex
from strictserve_grammar.matchers.protocol import EngineMatcher
from strictserve_grammar.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from strictserve_grammar.backends.xgrammar import XgrammarEngine


class Program(NamedTuple):
    """All that compiling produces. Unlike an engine's own objects, it can pass between processes."""

    ir: SchemaIR
    lark: str
    ebnf: str | None


class Engines:
    """The engines, prepared for one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.lexicon = TokenIndex(vocabulary)
        self.forcing = Forcing(vocabulary)
        self.llguidance = LlguidanceEngine(vocabulary, self.forcing)

    @cached_property
    def xgrammar(self) -> "XgrammarEngine":
        from strictserve_grammar.backends.xgrammar import (
            XgrammarEngine,  # Takes seconds, and compiling does not need it.
        )

        return XgrammarEngine(self.vocabulary, self.forcing)

    @cached_property
    def scanner(self) -> MaskBuilder:
        return MaskBuilder(self.lexicon)


class Grammar(ABC):
    """Comes from a `Compiler`. Any number of threads may share it.

    `size` estimates the bytes that it keeps in memory once it has been used.
    """

    def __init__(self, program: object, engines: Engines, size: int) -> None:
        self._program = program
        self._engines = engines
        self.size = size

    def matcher(self, max_tokens: int | None = None) -> Matcher:
        """A matcher at the start of a document. With `max_tokens`, it ends after at most that many other tokens."""
        return Matcher(self._start(max_tokens), self._engines.vocabulary)

    @property
    @abstractmethod
    def min_tokens(self) -> int:
        """The least `max_tokens` that `matcher` accepts."""

    @cached_property
    def opening(self) -> list[int]:
        """The tokens that a matcher with no budget forces at the start, without an end token. Needs no xgrammar."""
        forced = self._start_without_xgrammar(None).forced_tokens()
        return [token for token in forced if token not in self._engines.vocabulary.end_tokens]

    @cached_property
    def tightest_opening(self) -> list[int]:
        """As much of `opening` as fits `min_tokens`, and so any budget. Needs no xgrammar."""
        return list(takewhile(self._start_without_xgrammar(self.min_tokens).advance, self.opening))

    def dump(self) -> bytes:
        """For `Compiler.load` in another process of the same program."""
        return pickle.dumps(self._program)

    @abstractmethod
    def _start(self, max_tokens: int | None) -> EngineMatcher: ...

    def _start_without_xgrammar(self, max_tokens: int | None) -> EngineMatcher:
        return self._start(max_tokens)


class SchemaGrammar(Grammar):
    _program: Program

    def __init__(self, program: Program, engines: Engines) -> None:
        super().__init__(program, engines, estimate_bytes(program.lark))
        self._guide = JsonChecks(program.ir, engines.lexicon)
        # llguidance may refuse a grammar, so it starts now. xgrammar takes all of its class, and can wait.
        self._llguidance = None if program.ebnf else LlguidanceGrammar(engines.llguidance, program.lark)

    @property
    def min_tokens(self) -> int:
        return self._guide.min_tokens

    def _start(self, max_tokens: int | None) -> EngineMatcher:
        engine = self._llguidance.matcher() if self._llguidance else self._xgrammar_start.copy()
        return self._guide.wrap(engine, max_tokens)

    def _start_without_xgrammar(self, max_tokens: int | None) -> EngineMatcher:
        llguidance = self._llguidance or LlguidanceGrammar(self._engines.llguidance, self._program.lark)
        return self._guide.wrap(llguidance.matcher(), max_tokens)

    @cached_property
    def _xgrammar_start(self) -> EngineMatcher:
        assert self._program.ebnf
        return self._engines.xgrammar.start(self._program.ebnf)
