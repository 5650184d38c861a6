"""A compiled constraint."""

import pickle
from functools import cached_property
from typing import NamedTuple

from strictserve_grammar.engines.forcing import Forcing
from strictserve_grammar.engines.llg import LlguidanceEngine
from strictserve_grammar.engines.protocol import EngineMatcher
from strictserve_grammar.errors import ConstraintError
from strictserve_grammar.form import Form
from strictserve_grammar.matcher import Matcher
from strictserve_grammar.vocabulary import Vocabulary


class Program(NamedTuple):
    """All that compiling produces. Unlike an engine's own objects, it can pass between processes."""

    form: Form
    lark: str


class Engines:
    """The engines, prepared for one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.llguidance = LlguidanceEngine(vocabulary, Forcing(vocabulary))


class Grammar:
    """Comes from a `Compiler`. Any number of threads may share it."""

    def __init__(self, program: Program, engines: Engines) -> None:
        self._program = program
        self._engines = engines
        self._start: EngineMatcher = engines.llguidance.start(program.lark)

    def matcher(self, max_tokens: int | None = None) -> Matcher:
        """A matcher at the start of a document."""
        if max_tokens is not None:
            raise ConstraintError("A token budget cannot be enforced yet", way_out="Leave it out.")
        return Matcher(self._start.copy(), self._engines.vocabulary)

    @cached_property
    def opening(self) -> list[int]:
        """The tokens that are forced at the start of every document, without an end token."""
        return [
            token for token in self._start.copy().forced_tokens() if token not in self._engines.vocabulary.end_tokens
        ]

    def dump(self) -> bytes:
        """For `Compiler.load` in another process of the same program."""
        return pickle.dumps(self._program)

    @property
    def size(self) -> int:
        """An estimate of the bytes that the grammar keeps in memory."""
        return 100_000 + 100 * len(self._program.lark)
