"""A compiled constraint: a lone JSON Schema on xgrammar or llguidance, or rules on the Earley engine."""

import copy
import pickle
from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from strictserve_grammar.backends.llguidance import LlguidanceEngine, LlguidanceGrammar, estimate_bytes
from strictserve_grammar.backends.native import NativeParser
from strictserve_grammar.base.errors import ConstraintError, SourceError, TextError
from strictserve_grammar.ir import symbols
from strictserve_grammar.ir.scalars.terms import Term
from strictserve_grammar.ir.schema import SchemaIR, is_closed
from strictserve_grammar.ir.symbols import MachineState, Rules, Symbol
from strictserve_grammar.matchers.earley import states
from strictserve_grammar.matchers.earley.documents import Schema
from strictserve_grammar.matchers.earley.mask_builder import MaskBuilder
from strictserve_grammar.matchers.earley.network import link
from strictserve_grammar.matchers.earley.position import Meters, Position, Setting, bounded_work
from strictserve_grammar.matchers.forcing import Forcing
from strictserve_grammar.matchers.graph import StateGraph
from strictserve_grammar.matchers.json.checks import JsonChecks
from strictserve_grammar.matchers.json.document import Document
from strictserve_grammar.matchers.json.plain import PlainDocument
from strictserve_grammar.matchers.json.sources import SourceIndex, token_tables
from strictserve_grammar.matchers.matcher import Matcher, MatcherInputs, Place
from strictserve_grammar.matchers.parser import Parser
from strictserve_grammar.matchers.source_filter import SourceFilter, has_lone_strings
from strictserve_grammar.matchers.spelling.document import AnySpelling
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
        # Importing xgrammar takes seconds, and compiling does not need it.
        from strictserve_grammar.backends.xgrammar import XgrammarEngine

        return XgrammarEngine(self.vocabulary)

    @cached_property
    def spelling_tables(self) -> Tables:
        return Tables(self.vocabulary.index)

    def any_spelling(self, program: Program) -> AnySpelling | None:
        return AnySpelling(program.ir, self.spelling_tables) if program.any_spelling else None

    @cached_property
    def mask_builder(self) -> MaskBuilder:
        return MaskBuilder(self.vocabulary.index)


class Grammar(ABC):
    """Comes from a `Compiler`. Any number of threads may share it.

    `size` estimates the bytes that it keeps in memory once it has been used.
    """

    _whole: ClassVar[str]
    _too_long: ClassVar[type[ConstraintError]]
    """What the message about too small a budget calls a whole text, and the class of that error."""

    def __init__(self, program: object, engines: Engines, size: int, shares_states: bool) -> None:
        self._program, self._engines, self.size = program, engines, size
        self._graph = StateGraph(engines.vocabulary.size, size) if shares_states else None
        self._unsourced: Grammar | None = None
        """In what `with_sources` gives, the grammar that it came from."""

    def matcher(self, max_tokens: int | None = None, *, inputs: MatcherInputs | None = None) -> Matcher:
        """A matcher at the start of a document. `max_tokens` is short for `inputs` that hold only a budget."""
        if inputs and max_tokens is not None:
            raise ValueError("pass max_tokens inside inputs, not beside them")
        inputs = inputs or MatcherInputs(max_tokens)
        shared, budget, graph, forcing = self._unsourced or self, inputs.max_tokens, self._graph, self._engines.forcing
        if not self.needs_sources:
            return Matcher(forcing.vocabulary, self._start(budget, graph), graph, inputs.max_rollback)
        sourced = shared.with_sources(inputs.sources, has_budget=budget is not None)
        # The sources are the request's own, so only a filter lets it use the states that all requests share.
        if graph and budget is None and (source_filter := sourced._source_filter()):
            return VerbatimMatcher(forcing, shared._start(None, graph), graph, source_filter, inputs)
        return VerbatimMatcher(forcing, sourced._start(budget, None), None, None, inputs)

    def lone_matcher(self, max_tokens: int | None = None) -> Matcher:
        """A matcher that shares no states and needs no xgrammar, which suits a single use in a worker.

        It keeps to the sources that `with_sources` was given, if any, and retracts nothing.
        """
        return Matcher(self._engines.vocabulary, self._start(max_tokens, None, uses_xgrammar=False), None)

    def with_sources(self, sources: tuple[str, ...], has_budget: bool) -> "Grammar":
        """For the `min_tokens` and the openings that hold for one request. Raises SourceError if no answer fits."""
        grammar = self._with_sources(_indexed(sources, self._engines.vocabulary), has_budget)
        grammar._unsourced = self._unsourced or self
        for name in ("opening", "tightest_opening"):
            vars(grammar).pop(name, None)
        return grammar

    def warm_up(self) -> None:
        """Does now what takes a while the first time, so that it does not fall within the time of some mask."""
        index = self._engines.vocabulary.index
        _ = index.classes, index.is_plain
        if self.needs_sources:
            token_tables(index)
            string_tokens(self._engines.vocabulary)

    @property
    @abstractmethod
    def schemas(self) -> tuple[SchemaIR, ...]:
        """The IR of a lone schema, or of each schema that the rules embed."""

    @property
    @abstractmethod
    def needs_sources(self) -> bool:
        """Whether it holds `x-verbatim`."""

    @property
    def min_tokens(self) -> int:
        """The least `max_tokens` that `matcher` accepts."""
        return len(self._shortest_answer())

    @cached_property
    def opening(self) -> list[int]:
        """The tokens that a matcher with no budget forces at the start, without an end token. Needs no xgrammar."""
        forced = self.lone_matcher().forced_tokens()
        return [token for token in forced if token not in self._engines.vocabulary.end_tokens]

    @cached_property
    def tightest_opening(self) -> list[int]:
        """As much of `opening` as fits `min_tokens`, and so any budget. Needs no xgrammar."""
        return list(takewhile(self.lone_matcher(self.min_tokens).advance, self.opening))

    def dump(self) -> bytes:
        """For `Compiler.load` in another process of the same program."""
        return pickle.dumps(self._program)

    def _start(self, budget: int | None, graph: StateGraph | None, uses_xgrammar: bool = True) -> Place:
        if budget is not None:
            if budget < (least := self.min_tokens):
                cause = f"The shortest {self._whole} needs {least} tokens, but the limit is {budget}"
                raise self._too_long(cause, hint=f"Allow at least {least} tokens.")
            if self.schemas:
                _ = self._engines.vocabulary.index.classes  # Plans need them, and they take long to build.
            # It comes onto the graph at its first mask, if the limit is far away then.
            return Place(None, self._parser(uses_xgrammar, is_bare=False), left=budget, plan=self._shortest_answer())
        if graph and (state := graph.start):
            return Place(state, None)
        place = Place(None, parser := self._parser(uses_xgrammar, is_bare=not graph))
        if graph:
            place.state = graph.start = graph.state_of(parser, 0)
        return place

    @abstractmethod
    def _parser(self, uses_xgrammar: bool, is_bare: bool) -> Parser[Any]:
        """A new parser at the start of an answer. A bare one will be asked for neither plans nor state keys."""

    @abstractmethod
    def _shortest_answer(self) -> tuple[int, ...]: ...

    @abstractmethod
    def _with_sources(self, sources: SourceIndex, has_budget: bool) -> "Grammar": ...

    def _source_filter(self) -> SourceFilter | None:
        """A filter for the sources that `with_sources` was given, if that is enough to keep to them."""
        return None


class SchemaGrammar(Grammar):
    _program: Program
    _whole, _too_long = "document", ConstraintError

    def __init__(self, program: Program, engines: Engines) -> None:
        self._checks = checks = JsonChecks(program.ir, engines.forcing)
        # The fixed spelling runs mostly in native code. A graph beats that only where states are few.
        shares_states = program.any_spelling or (is_closed(program.ir) and not checks.has_verbatim)
        super().__init__(program, engines, estimate_bytes(program.lark), shares_states)
        self._has_lone_strings = checks.has_verbatim and has_lone_strings(program.ir)
        self._any_spelling = engines.any_spelling(program)
        # llguidance may refuse a grammar, so it starts now. xgrammar takes every grammar that we write for it.
        self._llguidance = None if program.ebnf else LlguidanceGrammar(engines.llguidance, program.lark)

    @property
    def schemas(self) -> tuple[SchemaIR, ...]:
        return (self._program.ir,)

    @property
    def needs_sources(self) -> bool:
        return self._checks.has_verbatim

    def warm_up(self) -> None:
        super().warm_up()
        if self._llguidance:
            self._llguidance.renew_if_worn()
        else:
            _ = self._xgrammar_start

    def _parser(self, uses_xgrammar: bool, is_bare: bool) -> Parser[Any]:
        if self._program.ebnf and uses_xgrammar:
            native = self._xgrammar_start.copy()
        else:
            native = (self._llguidance or LlguidanceGrammar(self._engines.llguidance, self._program.lark)).parser()
        if is_bare and self._checks.only_keys_repeat and not self._any_spelling:
            return PlainDocument.open(self._engines.forcing, native, has_unlisted_keys=self._checks.are_needed)
        document = Document.open(self._checks, native)
        return self._any_spelling.open(document, self._program.fence) if self._any_spelling else document

    def _shortest_answer(self) -> tuple[int, ...]:
        return self._checks.opening_plan

    def _with_sources(self, sources: SourceIndex, has_budget: bool) -> Grammar:
        twin = copy.copy(self)
        twin._checks = self._checks.with_sources(sources)
        return twin

    def _source_filter(self) -> SourceFilter | None:
        sources = self._checks.sources
        is_enough = self._has_lone_strings and not self._checks.needs_whole_plans
        return SourceFilter(self._program.ir, sources) if sources and is_enough else None

    @cached_property
    def _xgrammar_start(self) -> NativeParser:
        assert self._program.ebnf
        return self._engines.xgrammar.start(self._program.ebnf)


class RuleProgram(NamedTuple):
    rules: Rules
    schemas: tuple[Program, ...]


def embed(index: int, program: Program, engines: Engines) -> Schema:
    checks = JsonChecks(program.ir, engines.forcing)
    return Schema(
        index, program.ir, checks, LlguidanceGrammar(engines.llguidance, program.lark), engines.any_spelling(program)
    )


class RuleGrammar(Grammar):
    _program: RuleProgram
    _whole, _too_long = "answer", TextError

    def __init__(self, program: RuleProgram, engines: Engines, schemas: list[Schema] | None = None) -> None:
        """`schemas` are the program's, where they have been embedded already."""
        schemas = schemas or [embed(index, schema, engines) for index, schema in enumerate(program.schemas)]
        used = [symbol for rule in program.rules for alternative in rule for symbol in alternative]
        size = 10_000 + sum(map(_estimate_bytes, used))
        schemas_size = sum(estimate_bytes(schema.lark) for schema in program.schemas)
        super().__init__(program, engines, size + schemas_size, shares_states=True)
        engines.mask_builder.admit(size)
        self._setting = Setting(engines.mask_builder, engines.forcing, schemas)
        self._without: dict[frozenset[symbols.Document], RuleGrammar] = {}
        top = link(program.rules, [schema.call for schema in schemas], engines.mask_builder.tokenizer)
        with bounded_work():
            self._state = states.start(top)
        self._meters = Meters({}).spend(self._state, engines.mask_builder.tokenizer)[1]

    @property
    def schemas(self) -> tuple[SchemaIR, ...]:
        return tuple(schema.ir for schema in self._program.schemas)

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
        return self._setting.mask_builder.plan(self._state).tokens(self._setting.mask_builder.tokenizer)

    def _shortest_answer(self) -> tuple[int, ...]:
        return self._opening_plan

    def _parser(self, uses_xgrammar: bool, is_bare: bool) -> Parser[Any]:
        return Position.enter(self._setting, self._state, self._meters)


def _estimate_bytes(symbol: Symbol) -> int:
    """The states that a grammar reaches are not its own: the mask builder keeps them, within one limit for all."""
    if isinstance(symbol, MachineState):
        return 500 + 500 * len(symbol.machine.moves)
    if isinstance(symbol, Term):
        texts = sum(len(text) for text in symbol.data if isinstance(text, str))
        return 500 + min(100 * symbol.size, 10_000_000) + texts
    return 500
