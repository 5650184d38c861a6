"""A JSON document inside rules. The schema's own parser and checks follow it, as they would a whole answer."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from strictserve_grammar.backends.llguidance import LlguidanceGrammar
from strictserve_grammar.base import deadline
from strictserve_grammar.base.bitmasks import Mask, allows
from strictserve_grammar.ir.scalars.terms import words
from strictserve_grammar.ir.schema import ROOT, SchemaIR
from strictserve_grammar.matchers.earley.lexemes import Call
from strictserve_grammar.matchers.earley.mask_builder import MaskBuilder, Plan
from strictserve_grammar.matchers.earley.states import State
from strictserve_grammar.matchers.json.checks import JsonChecks
from strictserve_grammar.matchers.json.containers import LITERALS
from strictserve_grammar.matchers.json.document import Document, JsonParser
from strictserve_grammar.matchers.json.reader import IN_KEY, IN_STRING
from strictserve_grammar.matchers.json.sources import SourceIndex
from strictserve_grammar.matchers.parser import Branch
from strictserve_grammar.matchers.spelling.document import AnySpelling

_DIGITS = "0123456789"


class Schema:
    """What all documents of one embedded schema share."""

    def __init__(
        self, index: int, ir: SchemaIR, checks: JsonChecks, grammar: LlguidanceGrammar, any_spelling: AnySpelling | None
    ) -> None:
        self.checks, self.grammar, self._any_spelling, self._ir = checks, grammar, any_spelling, ir
        root = ir[ROOT]
        literals = [LITERALS[literal] for literal in root.literals]
        # Dozens of tokens hold a brace and go on, and each that `starts` admits has to be tried on a new document.
        braces = ['{"', "{\n", *["{}"] * any(not shape.waits() for shape in root.objects)]
        kinds: list[tuple[object, Iterable[str], str]] = [
            (root.objects, braces, "}"),
            (root.arrays, "[", "]"),
            (root.strings, '"', '"'),
            (root.numbers, "-" + _DIGITS, _DIGITS),
        ]
        starts = [first for present, firsts, _ in kinds if present for first in firsts]
        self.last_bytes = ("".join(lasts for present, _, lasts in kinds if present) + "el" * bool(literals)).encode()
        shortest = b"".join(checks.token_index.pieces[token] for token in checks.opening_plan)
        self.call = Call(index, words(starts + literals), shortest)

    def with_sources(self, sources: SourceIndex) -> "Schema":
        return Schema(self.call.schema, self._ir, self.checks.with_sources(sources), self.grammar, self._any_spelling)

    def open(self, then: State, mask_builder: MaskBuilder) -> "OpenDocument":
        fixed = Document.open(self.checks, self.grammar.parser())
        return OpenDocument(self, mask_builder, self._any_spelling.open(fixed) if self._any_spelling else fixed, then)


class OpenDocument(NamedTuple):
    """A document under way. `then` is the automaton's state after it.

    The JSON checks bound their own work, and a deadline would leave it half done, so they run without one.
    """

    schema: Schema
    mask_builder: MaskBuilder
    document: JsonParser
    then: State

    def copy(self) -> "OpenDocument":
        return self._at(self.document.copy())

    def read(self, data: bytes) -> "tuple[OpenDocument | None, list[int]]":
        """The document if it may go on after the data, and each length of the data at which it may end."""
        if not data:
            return self, []
        document, ends, start = self.document, list[int](), 0
        if data.count(b"}") + data.count(b"]") < document.depth:
            inside = document.read(data)
            return self._at(inside) if inside else None, ends
        for length, byte in enumerate(data, 1):
            if byte in self.schema.last_bytes or length == len(data):
                if not (moved := document.read(data[start:length])):
                    return None, ends
                document, start = moved, length
                if byte in self.schema.last_bytes and document.native.can_end():
                    ends.append(length)
        return None if document.native.must_end() else self._at(document), ends

    @deadline.unchecked()
    def state_key(self) -> Hashable | None:
        key = self.document.state_key()
        return None if key is None else (self.schema.call.schema, self.then, key)

    @deadline.unchecked()
    def likely_bytes(self) -> bytes:
        return self.document.likely_bytes()

    @deadline.unchecked()
    def is_live(self) -> bool:
        return self.document.is_live()

    @deadline.unchecked()
    def mask(self) -> Mask:
        """The tokens that stay inside the document, and the end tokens if it is complete."""
        return self.document.mask()

    def leaving_tokens(self, mask: Mask) -> Iterator[int]:
        """All tokens that end the document and go on, and perhaps more. `mask` includes the document's own mask."""
        index = self.mask_builder.token_index
        depth, state = min(self.document.depth, index.longest), self.document.json_state
        needs_quote = state is not None and state.phase in (IN_STRING, IN_KEY)
        for text, tokens in self.mask_builder.leaving(self.then, self.schema.last_bytes, depth).items():
            if needs_quote and b'"' not in text:
                continue
            may_start = text[0] not in index.byte_tokens or allows(mask, index.byte_tokens[text[0]])
            if may_start and not all(allows(mask, token) for token in tokens) and self.document.parses(text):
                yield from tokens

    @deadline.unchecked()
    def heaviest(self) -> float:
        """The most that finishing the answer weighs after any token of `mask`."""
        return self.document.completion_bound() + self.mask_builder.plan(self.then).weight

    @deadline.unchecked()
    def plan(self) -> Plan | None:
        text = self.document.plan()
        return None if text is None else self._with_rest(text)

    @deadline.unchecked()
    def branches(self) -> list[Branch[Plan]]:
        return [Branch(tokens, self._with_rest(text)) for tokens, text in self.document.branches()]

    def _at(self, document: JsonParser) -> "OpenDocument":
        return OpenDocument(self.schema, self.mask_builder, document, self.then)

    def _with_rest(self, text: bytes) -> Plan:
        return self.mask_builder.plan(self.then).after(text, self.mask_builder.tokenizer)
