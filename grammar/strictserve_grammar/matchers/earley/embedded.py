"""A JSON document inside a larger answer. Its own engine and guide follow it, as they would a whole answer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from strictserve_grammar.backends.llguidance import LlguidanceGrammar, LlguidanceMatcher
from strictserve_grammar.base import deadline
from strictserve_grammar.base.bitmasks import forbid
from strictserve_grammar.ir.scalars.terms import words
from strictserve_grammar.ir.schema import ROOT, SchemaIR
from strictserve_grammar.matchers.earley.lexemes import Call
from strictserve_grammar.matchers.earley.mask_builder import MaskBuilder
from strictserve_grammar.matchers.earley.plans import Branch, Plan
from strictserve_grammar.matchers.earley.states import State
from strictserve_grammar.matchers.json import CheckedMatcher, JsonChecks
from strictserve_grammar.matchers.json.planner import Effort
from strictserve_grammar.matchers.protocol import Mask

_DIGITS = "0123456789"


class Schema:
    """What all documents of one embedded schema share."""

    def __init__(self, index: int, form: SchemaIR, guide: JsonChecks, grammar: LlguidanceGrammar) -> None:
        self.guide, self.grammar = guide, grammar
        root = form[ROOT]
        literals = [{None: "null", True: "true", False: "false"}[literal] for literal in root.literals]
        kinds = [(root.objects, "{", "}"), (root.arrays, "[", "]"), (root.strings, '"', '"')]
        kinds += [(root.numbers, "-" + _DIGITS, _DIGITS)]  # type: ignore[list-item]
        starts = [first for present, firsts, _ in kinds if present for first in firsts]
        self.last_bytes = ("".join(lasts for present, _, lasts in kinds if present) + "el" * bool(literals)).encode()
        shortest = b"".join(guide.lexicon.pieces[token] for token in guide.opening_plan)
        self.call = Call(index, words(starts + literals), shortest)

    def open(self, then: State, scanner: MaskBuilder) -> "OpenDocument":
        engine = self.grammar.matcher()
        return OpenDocument(self, scanner, engine, CheckedMatcher(self.guide, engine, None), then)


@dataclass(frozen=True, slots=True)
class OpenDocument:
    """It never changes: reading gives another. `then` is the automaton's state after the document."""

    schema: Schema
    scanner: MaskBuilder
    engine: LlguidanceMatcher
    guided: CheckedMatcher
    then: State

    def copy(self) -> "OpenDocument":
        engine = self.engine.copy()
        return replace(self, engine=engine, guided=self.guided.moved(engine, self.guided.state))

    def read(self, data: bytes) -> "tuple[OpenDocument | None, list[int]]":
        """The document if it may go on after the data, and each length of the data at which it may end."""
        if not data:
            return self, []
        engine, reader, start = self.engine.copy(), self.schema.guide.reader, self.guided.state
        byte_tokens, ends = self.scanner.byte_tokens, list[int]()
        for length, byte in enumerate(data, 1):
            if byte not in byte_tokens or not engine.advance(byte_tokens[byte]):
                return None, ends
            if byte in self.schema.last_bytes and engine.can_end() and reader.read(start, data[:length]):
                ends.append(length)
        state = None if engine.must_end() else reader.read(start, data)
        return state and replace(self, engine=engine, guided=self.guided.moved(engine, state)), ends

    @deadline.unchecked()
    def is_live(self) -> bool:
        guide = self.schema.guide
        return guide.plan(self.guided.state, guide.is_delicate, Effort()) is not None

    @deadline.unchecked()
    def mask(self) -> Mask:
        """The tokens that stay inside the document."""
        mask = np.empty(self.scanner.lexicon.words, np.int32)
        self.guided.fill(mask)
        forbid(mask, self.scanner.lexicon.end_tokens)
        return mask

    def leaving_tokens(self) -> Iterator[int]:
        """All tokens that end the document and go on, and perhaps some more."""
        depth, byte_tokens = self.guided.state.level.depth, self.scanner.byte_tokens
        for text, tokens in self.scanner.leaving(self.then, self.schema.last_bytes).items():
            closes_all = text.count(b"}") + text.count(b"]") >= depth and byte_tokens.keys() >= set(text)
            if closes_all and self.engine.allows([byte_tokens[byte] for byte in text]):
                yield from tokens

    @deadline.unchecked()
    def heaviest(self) -> float:
        """The most that finishing the answer weighs after any token of `mask`."""
        depth = self.guided.state.level.depth + self.scanner.lexicon.most_opened
        return self.schema.guide.ceiling.down_to(depth) + self.scanner.plan(self.then).weight

    @deadline.unchecked()
    def plan(self) -> Plan | None:
        text = self.schema.guide.plan(self.guided.state, True, Effort())
        return None if text is None else self._with_rest(text)

    @deadline.unchecked()
    def branches(self) -> list[Branch]:
        return [Branch(tokens, self._with_rest(text)) for tokens, text in self.guided.branches()]

    def _with_rest(self, text: bytes) -> Plan:
        return self.scanner.plan(self.then).after(text, self.scanner.speller)
