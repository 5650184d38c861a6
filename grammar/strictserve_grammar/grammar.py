"""A compiled constraint."""

import pickle
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from strictserve_grammar.engines.forcing import Forcing
from strictserve_grammar.engines.llg import LlguidanceEngine
from strictserve_grammar.engines.protocol import EngineMatcher
from strictserve_grammar.form import Form
from strictserve_grammar.guide import Guide, Lexicon
from strictserve_grammar.matcher import Matcher
from strictserve_grammar.vocabulary import Vocabulary

if TYPE_CHECKING:
    from strictserve_grammar.engines.xgr import XgrammarEngine


class Program(NamedTuple):
    """All that compiling produces. Unlike an engine's own objects, it can pass between processes."""

    form: Form
    lark: str
    ebnf: str | None


class Engines:
    """The engines, prepared for one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.lexicon = Lexicon(vocabulary)
        self._forcing = Forcing(vocabulary)
        self.llguidance = LlguidanceEngine(vocabulary, self._forcing)

    @cached_property
    def xgrammar(self) -> "XgrammarEngine":
        from strictserve_grammar.engines.xgr import XgrammarEngine  # Takes seconds, and compiling does not need it.

        return XgrammarEngine(self.vocabulary, self._forcing)


class Grammar:
    """Comes from a `Compiler`. Any number of threads may share it."""

    def __init__(self, program: Program, engines: Engines) -> None:
        self._program = program
        self._engines = engines
        self._guide = Guide(program.form, engines.lexicon)
        # llguidance may refuse a grammar, so it starts now. xgrammar takes all of its class, and can wait.
        self._start: EngineMatcher | None = None if program.ebnf else engines.llguidance.start(program.lark)

    def matcher(self, max_tokens: int | None = None) -> Matcher:
        """A matcher at the start of a document. With `max_tokens`, it ends after at most that many other tokens."""
        if self._start is None:
            self._start = self._engines.xgrammar.start(self._program.ebnf or "")
        return Matcher(self._guide.wrap(self._start.copy(), max_tokens), self._engines.vocabulary)

    @property
    def min_tokens(self) -> int:
        """The least `max_tokens` that `matcher` accepts."""
        return self._guide.min_tokens

    @cached_property
    def opening(self) -> list[int]:
        """The tokens that are forced at the start of every document, without an end token."""
        start = self._start.copy() if self._start else self._engines.llguidance.start(self._program.lark)
        return [token for token in start.forced_tokens() if token not in self._engines.vocabulary.end_tokens]

    def dump(self) -> bytes:
        """For `Compiler.load` in another process of the same program."""
        return pickle.dumps(self._program)

    @property
    def size(self) -> int:
        """An estimate of the bytes that the grammar keeps in memory."""
        return 100_000 + 100 * len(self._program.lark)
