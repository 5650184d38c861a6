"""A JSON document inside a larger answer. Its own parser and checks follow it, as they would a whole answer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from strictserve_grammar.backends.llguidance import LlguidanceGrammar, LlguidanceParser
from strictserve_grammar.base import deadline
from strictserve_grammar.base.bitmasks import Mask, forbid
from strictserve_grammar.ir.scalars.terms import words
from strictserve_grammar.ir.schema import ROOT, SchemaIR
from strictserve_grammar.matchers.earley.lexemes import Call
from strictserve_grammar.matchers.earley.mask_builder import MaskBuilder
from strictserve_grammar.matchers.earley.plans import Branch, Plan
from strictserve_grammar.matchers.earley.states import State
from strictserve_grammar.matchers.json.checks import CheckedMatcher, JsonChecks
from strictserve_grammar.matchers.json.planner import Effort
from strictserve_grammar.matchers.protocol import MatcherInputs

_DIGITS = "0123456789"


class Schema:
    """What all documents of one embedded schema share."""

    def __init__(self, index: int, ir: SchemaIR, checks: JsonChecks, grammar: LlguidanceGrammar) -> None:
        self.checks, self.grammar = checks, grammar
        root = ir[ROOT]
        literals = [{None: "null", True: "true", False: "false"}[literal] for literal in root.literals]
        kinds = [(root.objects, "{", "}"), (root.arrays, "[", "]"), (root.strings, '"', '"')]
        kinds += [(root.numbers, "-" + _DIGITS, _DIGITS)]  # type: ignore[list-item]
        starts = [first for present, firsts, _ in kinds if present for first in firsts]
        self.last_bytes = ("".join(lasts for present, _, lasts in kinds if present) + "el" * bool(literals)).encode()
        shortest = b"".join(checks.token_index.pieces[token] for token in checks.opening_plan)
        self.call = Call(index, words(starts + literals), shortest)

    def open(self, then: State, mask_builder: MaskBuilder) -> "OpenDocument":
        parser = self.grammar.parser()
        return OpenDocument(self, mask_builder, parser, CheckedMatcher(self.checks, parser, MatcherInputs()), then)


@dataclass(frozen=True, slots=True)
class OpenDocument:
    """It never changes: reading gives another. `then` is the automaton's state after the document."""

    schema: Schema
    mask_builder: MaskBuilder
    parser: LlguidanceParser
    checked: CheckedMatcher
    then: State

    def copy(self) -> "OpenDocument":
        parser = self.parser.copy()
        return replace(self, parser=parser, checked=self.checked.moved(parser, self.checked.state))

    def read(self, data: bytes) -> "tuple[OpenDocument | None, list[int]]":
        """The document if it may go on after the data, and each length of the data at which it may end."""
        if not data:
            return self, []
        parser, reader, start = self.parser.copy(), self.schema.checks.reader, self.checked.state
        byte_tokens, ends = self.mask_builder.token_index.byte_tokens, list[int]()
        for length, byte in enumerate(data, 1):
            if byte not in byte_tokens or not parser.advance(byte_tokens[byte]):
                return None, ends
            if byte in self.schema.last_bytes and parser.can_end() and reader.read(start, data[:length]):
                ends.append(length)
        state = None if parser.must_end() else reader.read(start, data)
        return state and replace(self, parser=parser, checked=self.checked.moved(parser, state)), ends

    @deadline.unchecked()
    def is_live(self) -> bool:
        checks = self.schema.checks
        return checks.plan(self.checked.state, checks.needs_whole_plans, Effort()) is not None

    @deadline.unchecked()
    def mask(self) -> Mask:
        """The tokens that stay inside the document."""
        mask = self.checked.mask()
        forbid(mask, self.mask_builder.token_index.end_tokens)
        return mask

    def leaving_tokens(self) -> Iterator[int]:
        """All tokens that end the document and go on, and perhaps some more."""
        depth, byte_tokens = self.checked.state.frame.depth, self.mask_builder.token_index.byte_tokens
        for text, tokens in self.mask_builder.leaving(self.then, self.schema.last_bytes).items():
            closes_all = text.count(b"}") + text.count(b"]") >= depth and byte_tokens.keys() >= set(text)
            if closes_all and self.parser.allows([byte_tokens[byte] for byte in text]):
                yield from tokens

    @deadline.unchecked()
    def heaviest(self) -> float:
        """The most that finishing the answer weighs after any token of `mask`."""
        depth = self.checked.state.frame.depth + self.mask_builder.token_index.max_opened
        return self.schema.checks.completion_bound.down_to(depth) + self.mask_builder.plan(self.then).weight

    @deadline.unchecked()
    def plan(self) -> Plan | None:
        text = self.schema.checks.plan(self.checked.state, True, Effort())
        return None if text is None else self._with_rest(text)

    @deadline.unchecked()
    def branches(self) -> list[Branch]:
        return [Branch(tokens, self._with_rest(text)) for tokens, text in self.checked.branches()]

    def _with_rest(self, text: bytes) -> Plan:
        return self.mask_builder.plan(self.then).after(text, self.mask_builder.speller)
