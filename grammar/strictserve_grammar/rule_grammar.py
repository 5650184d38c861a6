"""A compiled constraint of any kind but a lone JSON Schema."""

from functools import cached_property
from typing import NamedTuple

from strictserve_grammar.backends.llguidance import LlguidanceGrammar, estimate_bytes
from strictserve_grammar.base.errors import TextError
from strictserve_grammar.grammar import Engines, Grammar, Program
from strictserve_grammar.ir.scalars.terms import Term
from strictserve_grammar.ir.symbols import MachineState, Rules, Symbol
from strictserve_grammar.matchers.earley import states
from strictserve_grammar.matchers.earley.embedded import Schema
from strictserve_grammar.matchers.earley.meters import Meters
from strictserve_grammar.matchers.earley.network import link
from strictserve_grammar.matchers.earley.position import Position, Setting
from strictserve_grammar.matchers.earley.steering import RuleMatcher, bounded_work
from strictserve_grammar.matchers.json import JsonChecks


class RuleProgram(NamedTuple):
    rules: Rules
    schemas: tuple[Program, ...]


def embed(index: int, program: Program, engines: Engines) -> Schema:
    guide = JsonChecks(program.ir, engines.lexicon)
    return Schema(index, program.ir, guide, LlguidanceGrammar(engines.llguidance, program.lark))


class RuleGrammar(Grammar):
    def __init__(self, program: RuleProgram, engines: Engines, schemas: list[Schema] | None = None) -> None:
        """`schemas` are the program's, where they have been embedded already."""
        schemas = schemas or [embed(index, schema, engines) for index, schema in enumerate(program.schemas)]
        symbols = [symbol for rule in program.rules for alternative in rule for symbol in alternative]
        size = 10_000 + sum(map(_estimate_bytes, symbols))
        super().__init__(program, engines, size + sum(estimate_bytes(schema.lark) for schema in program.schemas))
        engines.scanner.admit(size)
        self._setting = Setting(engines.scanner, schemas)
        top = link(program.rules, [schema.call for schema in schemas], engines.scanner.speller)
        with bounded_work():
            self._state = states.start(top)
        self._meters = Meters({}).spend(self._state, engines.scanner.speller)[1]

    @property
    def min_tokens(self) -> int:
        return len(self._opening_plan)

    @cached_property
    def _opening_plan(self) -> tuple[int, ...]:
        return self._setting.scanner.plan(self._state).tokens(self._setting.scanner.speller)

    def _start(self, max_tokens: int | None) -> RuleMatcher:
        if max_tokens is not None and max_tokens < self.min_tokens:
            cause = f"The shortest answer needs {self.min_tokens} tokens, but the limit is {max_tokens}"
            raise TextError(cause, hint=f"Allow at least {self.min_tokens} tokens.")
        if max_tokens is not None and self._setting.schemas:
            _ = self._engines.lexicon.classes  # Built now, not within the time of some mask.
        position = Position.enter(self._setting, self._state, self._meters)
        plan = () if max_tokens is None else self._opening_plan
        return RuleMatcher(position, self._setting.scanner, self._engines.forcing, max_tokens, plan)


def _estimate_bytes(symbol: Symbol) -> int:
    """The states that a grammar reaches are not its own: the scanner keeps them, within a limit for all grammars."""
    if isinstance(symbol, MachineState):
        return 500 + 500 * len(symbol.machine.moves)
    if isinstance(symbol, Term):
        return (
            500 + min(100 * symbol.size, 10_000_000) + sum(len(text) for text in symbol.data if isinstance(text, str))
        )
    return 500
