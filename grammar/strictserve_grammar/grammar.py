"""A compiled constraint: a lone JSON Schema on xgrammar or llguidance, or rules on the Earley engine."""

import copy
import pickle
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from strictserve_grammar.backends.llguidance import LlguidanceEngine, LlguidanceGrammar, estimate_bytes
from strictserve_grammar.base.errors import SourceError, TextError
from strictserve_grammar.ir import symbols
from strictserve_grammar.ir.scalars.terms import Term
from strictserve_grammar.ir.schema import SchemaIR, is_closed
from strictserve_grammar.ir.symbols import MachineState, Rules, Symbol
from strictserve_grammar.matchers.earley import states
from strictserve_grammar.matchers.earley.mask_builder import MaskBuilder
from strictserve_grammar.matchers.earley.matcher import EarleyMatcher, bounded_work
from strictserve_grammar.matchers.earley.network import link
from strictserve_grammar.matchers.earley.position import Meters, Position, Schema, Setting
from strictserve_grammar.matchers.forcing import Forcing, Parser
from strictserve_grammar.matchers.json.checks import CheckedMatcher, JsonChecks
from strictserve_grammar.matchers.json.document import Document
from strictserve_grammar.matchers.json.sources import SourceIndex, token_tables
from strictserve_grammar.matchers.memo import StateGraph
from strictserve_grammar.matchers.protocol import Matcher, MatcherInputs
from strictserve_grammar.matchers.source_filter import SourceFilter, has_lone_strings
from strictserve_grammar.matchers.spelling.document import Spellings
from strictserve_grammar.matchers.spelling.matcher import SpelledMatcher
from strictserve_grammar.matchers.spelling.tables import Tables
from strictserve_grammar.matchers.verbatim import VerbatimMatcher, string_tokens
from strictserve_grammar.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from strictserve_grammar.backends.xgrammar import XgrammarEngine

# The choices of one request share an index.
_indexed = lru_cache(maxsize=4)(SourceIndex)


class Program(NamedTuple):
    """All that compiling produces. Unlike an engine's own objects, it can pass between processes."""

    ir: SchemaIR
    lark: str
    ebnf: str | None
    any_spelling: bool = False
    fence: bool = False


class Engines:
    """The engines, prepared for one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.forcing = Forcing(vocabulary)
        self.llguidance = LlguidanceEngine(vocabulary)

    @cached_property
    def xgrammar(self) -> "XgrammarEngine":
        # Importing it takes seconds, and compiling does not need it.
        from strictserve_grammar.backends.xgrammar import XgrammarEngine

        return XgrammarEngine(self.vocabulary)

    @cached_property
    def spelling_tables(self) -> Tables:
        return Tables(self.vocabulary.index)

    def spellings(self, program: Program) -> Spellings | None:
        return Spellings(program.ir, self.spelling_tables) if program.any_spelling else None

    @cached_property
    def mask_builder(self) -> MaskBuilder:
        return MaskBuilder(self.vocabulary.index)


class Grammar(ABC):
    """Comes from a `Compiler`. Any number of threads may share it.

    `size` estimates the bytes that it keeps in memory once it has been used.
    """

    def __init__(self, program: object, engines: Engines, size: int) -> None:
        self._program = program
        self._engines = engines
        self.size = size
        self._graph: StateGraph | None = None

    def matcher(self, max_tokens: int | None = None, *, inputs: MatcherInputs | None = None) -> Matcher:
        """A matcher at the start of a document. `max_tokens` is short for `inputs` that hold only a budget."""
        if inputs and max_tokens is not None:
            raise ValueError("pass max_tokens inside inputs, not beside them")
        inputs = inputs or MatcherInputs(max_tokens)
        if not self.needs_sources:
            return self._start_shared(inputs)
        grammar = self.with_sources(inputs.sources, has_budget=inputs.max_tokens is not None)
        return VerbatimMatcher(
            grammar._start_with_sources(replace(inputs, max_rollback=0)), self._engines.forcing, inputs
        )

    def with_sources(self, sources: tuple[str, ...], has_budget: bool) -> "Grammar":
        """For the `min_tokens` and the openings that hold for one request. Raises SourceError if no answer fits."""
        grammar = self._with_sources(_indexed(sources, self._engines.vocabulary), has_budget)
        for name in ("opening", "tightest_opening"):
            vars(grammar).pop(name, None)
        return grammar

    def warm_up(self) -> Matcher:
        """Does now what takes a while the first time. The matcher keeps to no source."""
        if self.needs_sources:
            token_tables(self._engines.vocabulary.index)
            string_tokens(self._engines.vocabulary)
        return self._start(MatcherInputs())

    @property
    @abstractmethod
    def needs_sources(self) -> bool:
        """Whether it holds `x-verbatim`."""

    @abstractmethod
    def _with_sources(self, sources: SourceIndex, has_budget: bool) -> "Grammar": ...

    @property
    @abstractmethod
    def min_tokens(self) -> int:
        """The least `max_tokens` that `matcher` accepts."""

    @cached_property
    def opening(self) -> list[int]:
        """The tokens that a matcher with no budget forces at the start, without an end token. Needs no xgrammar."""
        forced = self._start_without_xgrammar(MatcherInputs()).forced_tokens()
        return [token for token in forced if token not in self._engines.vocabulary.end_tokens]

    @cached_property
    def tightest_opening(self) -> list[int]:
        """As much of `opening` as fits `min_tokens`, and so any budget. Needs no xgrammar."""
        return list(takewhile(self._start_without_xgrammar(MatcherInputs(self.min_tokens)).advance, self.opening))

    def dump(self) -> bytes:
        """For `Compiler.load` in another process of the same program."""
        return pickle.dumps(self._program)

    @abstractmethod
    def _start(self, inputs: MatcherInputs) -> Matcher: ...

    def _start_shared(self, inputs: MatcherInputs) -> Matcher:
        return self._graph.matcher(self._start, inputs) if self._graph else self._start(inputs)

    def _start_without_xgrammar(self, inputs: MatcherInputs) -> Matcher:
        return self._start(inputs)

    def _start_with_sources(self, inputs: MatcherInputs) -> Matcher:
        return self._start(inputs)


class SchemaGrammar(Grammar):
    _program: Program
    _sourced: "tuple[SchemaGrammar, SourceIndex]"
    """In what `with_sources` gives: the grammar that it came from, and the sources."""

    def __init__(self, program: Program, engines: Engines) -> None:
        super().__init__(program, engines, estimate_bytes(program.lark))
        self._checks = JsonChecks(program.ir, engines.forcing)
        self._has_lone_strings = self._checks.has_verbatim and has_lone_strings(program.ir)
        self._spellings = engines.spellings(program)
        # llguidance may refuse a grammar, so it starts now. xgrammar takes all of its class, and can wait.
        self._llguidance = None if program.ebnf else LlguidanceGrammar(engines.llguidance, program.lark)
        # The fixed spelling runs in native code. A graph beats that where states are few and most tokens are forced.
        if self._spellings or (is_closed(program.ir) and not self._checks.has_verbatim):
            self._graph = StateGraph(engines.vocabulary, self.size)

    @property
    def min_tokens(self) -> int:
        return self._checks.min_tokens

    @property
    def needs_sources(self) -> bool:
        return self._checks.has_verbatim

    def _with_sources(self, sources: SourceIndex, has_budget: bool) -> Grammar:
        twin = copy.copy(self)
        twin._checks, twin._sourced = self._checks.with_sources(sources), (self, sources)
        return twin

    def _start_with_sources(self, inputs: MatcherInputs) -> Matcher:
        shared, sources = self._sourced
        if not (self._graph and inputs.max_tokens is None and self._has_lone_strings) or self._checks.needs_whole_plans:
            return self._start(inputs)
        inner = self._graph.matcher(shared._start, MatcherInputs())
        return SourceFilter(inner, self._program.ir, sources)

    def _start_shared(self, inputs: MatcherInputs) -> Matcher:
        if self._spellings:
            return super()._start_shared(inputs)
        if not self._graph or inputs.max_tokens is not None:
            return self._start(inputs)
        return self._graph.matcher(self._start_with_reader, inputs)

    def _start_with_reader(self, inputs: MatcherInputs) -> Matcher:
        """A state's key comes from the reader."""
        parser = self._llguidance.parser() if self._llguidance else self._xgrammar_start.copy()
        return CheckedMatcher(self._checks, parser, inputs)

    def _start(self, inputs: MatcherInputs) -> Matcher:
        if self._llguidance:
            return self._start_without_xgrammar(inputs)
        return self._checks.matcher(self._xgrammar_start.copy(), inputs)

    def _start_without_xgrammar(self, inputs: MatcherInputs) -> Matcher:
        llguidance = self._llguidance or LlguidanceGrammar(self._engines.llguidance, self._program.lark)
        if not self._spellings:
            return self._checks.matcher(llguidance.parser(), inputs)
        self._checks.check_budget(inputs.max_tokens)
        document = self._spellings.open(Document.open(self._checks, llguidance.parser()), self._program.fence)
        return SpelledMatcher(document, self._spellings.tables, inputs)

    @cached_property
    def _xgrammar_start(self) -> Parser:
        assert self._program.ebnf
        return self._engines.xgrammar.start(self._program.ebnf)


class RuleProgram(NamedTuple):
    rules: Rules
    schemas: tuple[Program, ...]


def embed(index: int, program: Program, engines: Engines) -> Schema:
    checks = JsonChecks(program.ir, engines.forcing)
    return Schema(
        index, program.ir, checks, LlguidanceGrammar(engines.llguidance, program.lark), engines.spellings(program)
    )


class RuleGrammar(Grammar):
    _program: RuleProgram

    def __init__(self, program: RuleProgram, engines: Engines, schemas: list[Schema] | None = None) -> None:
        """`schemas` are the program's, where they have been embedded already."""
        schemas = schemas or [embed(index, schema, engines) for index, schema in enumerate(program.schemas)]
        used = [symbol for rule in program.rules for alternative in rule for symbol in alternative]
        size = 10_000 + sum(map(_estimate_bytes, used))
        super().__init__(program, engines, size + sum(estimate_bytes(schema.lark) for schema in program.schemas))
        engines.mask_builder.admit(size)
        self._graph = StateGraph(engines.vocabulary, self.size)
        self._setting = Setting(engines.mask_builder, schemas)
        self._without: dict[frozenset[symbols.Document], RuleGrammar] = {}
        top = link(program.rules, [schema.call for schema in schemas], engines.mask_builder.speller)
        with bounded_work():
            self._state = states.start(top)
        self._meters = Meters({}).spend(self._state, engines.mask_builder.speller)[1]

    @property
    def min_tokens(self) -> int:
        return len(self._opening_plan)

    @property
    def needs_sources(self) -> bool:
        return any(schema.checks.has_verbatim for schema in self._setting.schemas)

    def _with_sources(self, sources: SourceIndex, has_budget: bool) -> Grammar:
        """A schema that no source fits is left out, such as a tool that needs an id before any has been seen."""
        schemas, errors = list(self._setting.schemas), dict[int, SourceError]()
        for index, schema in enumerate(schemas):
            try:
                if schema.checks.has_verbatim:
                    schemas[index] = schema.with_sources(sources)
            except SourceError as error:
                errors[index] = error
        # The automaton knows each schema's shortest document, which only a budget asks for. Without one it is shared.
        unfit = frozenset(map(symbols.Document, errors))
        linked = None if has_budget else self._without.get(unfit) if unfit else self
        if linked is None:
            rules = tuple(tuple(filter(unfit.isdisjoint, rule)) for rule in self._program.rules)
            try:
                linked = RuleGrammar(self._program._replace(rules=rules), self._engines, schemas)
            except TextError as error:
                raise next(iter(errors.values()), error) from None
            if has_budget:
                return linked
            linked._setting = self._setting
            self._without = {unfit: linked}
        twin = copy.copy(linked)
        twin._setting = self._setting._replace(schemas=schemas)
        return twin

    @cached_property
    def _opening_plan(self) -> tuple[int, ...]:
        return self._setting.mask_builder.plan(self._state).tokens(self._setting.mask_builder.speller)

    def _start(self, inputs: MatcherInputs) -> Matcher:
        max_tokens = inputs.max_tokens
        if max_tokens is not None and max_tokens < self.min_tokens:
            cause = f"The shortest answer needs {self.min_tokens} tokens, but the limit is {max_tokens}"
            raise TextError(cause, hint=f"Allow at least {self.min_tokens} tokens.")
        if max_tokens is not None and self._setting.schemas:
            _ = self._engines.vocabulary.index.classes  # Built now, not within the time of some mask.
        position = Position.enter(self._setting, self._state, self._meters)
        plan = () if max_tokens is None else self._opening_plan
        return EarleyMatcher(position, self._engines.forcing, inputs, plan)


def _estimate_bytes(symbol: Symbol) -> int:
    """The states that a grammar reaches are not its own: the mask builder keeps them, within one limit for all."""
    if isinstance(symbol, MachineState):
        return 500 + 500 * len(symbol.machine.moves)
    if isinstance(symbol, Term):
        texts = sum(len(text) for text in symbol.data if isinstance(text, str))
        return 500 + min(100 * symbol.size, 10_000_000) + texts
    return 500
