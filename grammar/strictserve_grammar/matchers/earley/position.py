"""Where an answer stands: a state of the automaton, and the JSON documents that may be open."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from strictserve_grammar.backends.llguidance import LlguidanceGrammar
from strictserve_grammar.base import deadline
from strictserve_grammar.base.bitmasks import Mask, allow, allows, forbid, mask_of
from strictserve_grammar.base.caches import lazy
from strictserve_grammar.base.errors import TextError
from strictserve_grammar.base.seen import common_start
from strictserve_grammar.ir.scalars.terms import words
from strictserve_grammar.ir.schema import ROOT, SchemaIR
from strictserve_grammar.ir.symbols import Marker
from strictserve_grammar.matchers.earley import states
from strictserve_grammar.matchers.earley.lexemes import Call, Special
from strictserve_grammar.matchers.earley.mask_builder import Branch, MaskBuilder, Plan
from strictserve_grammar.matchers.earley.network import Slot
from strictserve_grammar.matchers.earley.spelling import Speller
from strictserve_grammar.matchers.earley.states import DEAD, PROBE, Item, State
from strictserve_grammar.matchers.json.checks import JsonChecks
from strictserve_grammar.matchers.json.containers import LITERALS
from strictserve_grammar.matchers.json.document import Document
from strictserve_grammar.matchers.json.sources import SourceIndex
from strictserve_grammar.matchers.spelling.document import SpelledDocument, Spellings

_DIGITS = "0123456789"
# Such a text can always end after the rest of a character, and one more.
_LONGEST_ENDING = 8
_MAX_OPEN_DOCUMENTS = 256
_LONGEST_FORCED_TEXT = 8192


class Schema:
    """What all documents of one embedded schema share. Its own parser and checks follow each, as a whole answer."""

    def __init__(
        self, index: int, ir: SchemaIR, checks: JsonChecks, grammar: LlguidanceGrammar, spellings: Spellings | None
    ) -> None:
        self.checks, self.grammar, self._spellings, self._ir = checks, grammar, spellings, ir
        root = ir[ROOT]
        literals = [LITERALS[literal] for literal in root.literals]
        kinds = [(root.objects, "{", "}"), (root.arrays, "[", "]"), (root.strings, '"', '"')]
        kinds += [(root.numbers, "-" + _DIGITS, _DIGITS)]  # type: ignore[list-item]
        starts = [first for present, firsts, _ in kinds if present for first in firsts]
        self.last_bytes = ("".join(lasts for present, _, lasts in kinds if present) + "el" * bool(literals)).encode()
        shortest = b"".join(checks.token_index.pieces[token] for token in checks.opening_plan)
        self.call = Call(index, words(starts + literals), shortest)

    def with_sources(self, sources: SourceIndex) -> "Schema":
        return Schema(self.call.schema, self._ir, self.checks.with_sources(sources), self.grammar, self._spellings)

    def open(self, then: State, mask_builder: MaskBuilder) -> "OpenDocument":
        fixed = Document.open(self.checks, self.grammar.parser())
        return OpenDocument(self, mask_builder, self._spellings.open(fixed) if self._spellings else fixed, then)


class OpenDocument(NamedTuple):
    """Reading gives another, which takes its parser over. `then` is the automaton's state after the document."""

    schema: Schema
    mask_builder: MaskBuilder
    document: Document | SpelledDocument
    then: State

    def copy(self) -> "OpenDocument":
        return self._at(self.document.copy())

    def read(self, data: bytes) -> "tuple[OpenDocument | None, list[int]]":
        """The document if it may go on after the data, and each length of the data at which it may end."""
        if not data:
            return self, []
        document, ends, start = self.document, list[int](), 0
        if data.count(b"}") + data.count(b"]") < document.depth:
            inside = document.advance(data)
            return self._at(inside) if inside else None, ends
        for length, byte in enumerate(data, 1):
            if byte in self.schema.last_bytes or length == len(data):
                if not (moved := document.advance(data[start:length])):
                    return None, ends
                document, start = moved, length
                if byte in self.schema.last_bytes and document.parser.can_end():
                    ends.append(length)
        return None if document.parser.must_end() else self._at(document), ends

    @deadline.unchecked()
    def state_key(self) -> Hashable | None:
        key = self.document.state_key()
        return None if key is None else (self.schema.call.schema, self.then, key)

    @deadline.unchecked()
    def is_live(self) -> bool:
        return self.document.is_live()

    @deadline.unchecked()
    def mask(self) -> Mask:
        """The tokens that stay inside the document."""
        mask = self.document.mask()
        forbid(mask, self.mask_builder.token_index.end_tokens)
        return mask

    def leaving_tokens(self, mask: Mask) -> Iterator[int]:
        """All tokens that end the document and go on, and perhaps some more. The mask holds its own, at least."""
        index = self.mask_builder.token_index
        depth = min(self.document.depth, index.longest)
        for text, tokens in self.mask_builder.leaving(self.then, self.schema.last_bytes, depth).items():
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
    def branches(self) -> list[Branch]:
        return [Branch(tokens, self._with_rest(text)) for tokens, text in self.document.branches()]

    def _at(self, document: Document | SpelledDocument) -> "OpenDocument":
        return OpenDocument(self.schema, self.mask_builder, document, self.then)

    def _with_rest(self, text: bytes) -> Plan:
        return self.mask_builder.plan(self.then).after(text, self.mask_builder.speller)


class Meters(NamedTuple):
    """The tokens left to each text under way that has a limit of its own, such as a model's thinking."""

    room: Mapping[Slot, int]

    def are_low(self, slots: Iterable[Slot]) -> bool:
        """Whether the next token could leave one of these texts too little room to end."""
        return any(left <= _LONGEST_ENDING for left in self._after_token(slots).values())

    def spend(self, state: State, speller: Speller) -> tuple[State, "Meters"]:
        """Takes the state after a token. Drops from it the texts that are used up, or could not end in time."""
        if not (room := self._after_token(slot for _, slot, _ in state)):
            return state, Meters(room)

        def has_room(item: Item) -> bool:
            lexeme, slot, _ = item
            return slot not in room or room[slot] >= max(speller.ending(lexeme)[0], 1)

        if any(left <= _LONGEST_ENDING for left in room.values()):
            state = frozenset(filter(has_room, state))
            room = {slot: room[slot] for _, slot, _ in state if slot in room}
        return state, Meters(room)

    def _after_token(self, slots: Iterable[Slot]) -> dict[Slot, int]:
        return {
            slot: self.room[slot] - 1 if slot in self.room else slot.max_tokens
            for slot in slots
            if slot.max_tokens is not None
        }


class Setting(NamedTuple):
    """What all positions in one grammar share."""

    mask_builder: MaskBuilder
    schemas: Sequence[Schema]


class Position:
    """Its state holds no call: each has become an open document.

    It never changes, but the positions after it move its documents' parsers on, until it is told to `restore` them.
    """

    def __init__(self, setting: Setting, state: State, documents: Sequence[OpenDocument], meters: Meters) -> None:
        self._setting, self.mask_builder = setting, setting.mask_builder
        self._state, self._documents, self._meters = state, documents, meters

    @classmethod
    def enter(cls, setting: Setting, state: State, meters: Meters) -> "Position":
        return cls(setting, *_open_documents(setting, state), meters)

    def copy(self) -> "Position":
        """One that another thread may use."""
        return Position(self._setting, self._state, [document.copy() for document in self._documents], self._meters)

    def restore(self) -> None:
        for opened in self._documents:
            opened.document.restore()

    def state_key(self) -> Hashable | None:
        keys = [opened.state_key() for opened in self._documents]
        return None if self._meters.room or None in keys else (self._state, *keys)

    def token_classes(self) -> Sequence[int] | None:
        if not self._documents:
            return (
                None if self.mask_builder.entry(self._state).metered else self.mask_builder.token_classes(self._state)
            )
        return self._documents[0].document.token_classes() if len(self._documents) == 1 and not self._state else None

    @lazy
    def can_end(self) -> bool:
        return any(lexeme is Special.END for lexeme, _, _ in self._state)

    @property
    def only_lexeme(self) -> object:
        """The terminal that must come next, if there is just one."""
        lexemes = {lexeme for lexeme, _, _ in self._state}
        return lexemes.pop() if len(lexemes) == 1 and not self._documents else None

    @property
    def json_state(self) -> Any:
        return self._documents[0].document.json_state if len(self._documents) == 1 and not self._state else None

    def likely_bytes(self) -> bytes:
        documents = [opened.document for opened in self._documents]
        is_alone = len(documents) == 1 and not self._state
        return documents[0].likely_bytes() if is_alone and isinstance(documents[0], SpelledDocument) else b""

    def after(self, token: int, is_allowed: bool = False) -> "Position | None":
        """`is_allowed` says that a mask or a plan vouches for the token, so that some way on is sure to be left."""
        if piece := self.mask_builder.token_index.pieces[token]:
            state, documents = self._read(piece)
        else:
            taken = states.past(item for item in self._state if item[0] == Marker(token))
            state, documents = _open_documents(self._setting, taken)
        state, meters = self._meters.spend(state, self.mask_builder.speller)
        if state or len(documents) > 1 or not is_allowed:
            documents = list(filter(OpenDocument.is_live, documents)) or documents * (is_allowed and not state)
        return Position(self._setting, state, documents, meters) if state or documents else None

    def _read(self, data: bytes) -> tuple[State, list[OpenDocument]]:
        state, documents = self._state, list[OpenDocument]()
        if not state and len(self._documents) == 1:
            moved, ends = self._documents[0].read(data)
            if not ends:
                return state, [moved] if moved else []
            self.restore()
        arrivals: defaultdict[int, State] = defaultdict(frozenset)
        opened = self._documents
        for offset in range(len(data) + 1):
            for document in opened:
                moved, ends = document.read(data[offset:])
                documents += filter(None, [moved])
                for end in ends:
                    arrivals[offset + end] |= document.then
            if offset < len(data):
                state = states.step(state, data[offset]) if state else DEAD
                state = state | arrivals[offset + 1] if offset + 1 in arrivals else state
                state, opened = _open_documents(self._setting, state)
        if len(documents) > _MAX_OPEN_DOCUMENTS:
            cause = f"The text could be inside more than {_MAX_OPEN_DOCUMENTS} JSON documents at once"
            raise TextError(cause, hint="Put a fixed text before each schema.")
        return state, documents

    def is_forced(self, token: int) -> bool:
        """True only if the token's text is sure to come next."""
        piece = self.mask_builder.token_index.pieces[token]
        return bool(piece) and self.forced_bytes(len(piece)).startswith(piece)

    def forced_bytes(self, enough: int = _LONGEST_FORCED_TEXT) -> bytes:
        text, position = b"", self
        try:
            while more := position._next_forced_bytes():
                deadline.check()
                text += more
                if len(text) >= enough:
                    break
                position = Position(self._setting, *position._read(more), self._meters)
        finally:
            self.restore()
        return text

    def _next_forced_bytes(self) -> bytes:
        texts = [opened.document.forced_bytes() for opened in self._documents]
        if self._state:
            texts.append(_forced_by(self._state))
        return common_start(texts)

    @property
    def _meters_are_low(self) -> bool:
        return self._meters.are_low(self.mask_builder.entry(self._state).metered)

    @lazy
    def _inner_mask(self) -> Mask:
        """The tokens that stay in the automaton, or in one document."""
        mask = self.mask_builder.entry(self._state).mask.copy()
        if self._meters_are_low:
            mask = mask_of((tokens for _, tokens in self._targets()), len(mask))
        for document in self._documents:
            mask |= document.mask()
        return mask

    @lazy
    def _crossings(self) -> dict[int, "Position"]:
        """Markers, and the tokens that reach into a document or out of one. They are few, and tried one by one."""
        tokens = {lexeme.token for lexeme, _, _ in self._state if isinstance(lexeme, Marker)}
        leaving = (opened.leaving_tokens(self._inner_mask) for opened in self._documents)
        tokens.update(self.mask_builder.entry(self._state).entering, *leaving)
        found = {}
        for token in tokens:
            deadline.check()
            if not allows(self._inner_mask, token) and (position := self.copy().after(token)):
                found[token] = position
        return found

    @lazy
    def mask(self) -> Mask:
        mask = self._inner_mask.copy()
        allow(mask, [*self._crossings, *self.mask_builder.token_index.end_tokens * self.can_end])
        return mask

    def plan(self) -> Plan | None:
        plans = [document.plan() for document in self._documents]
        plans.append(self.mask_builder.plan(self._state) if self._state else None)
        return min(filter(None, plans), key=lambda plan: plan.weight, default=None)

    def heaviest(self) -> float:
        """The most that finishing weighs after any allowed token."""
        weights = [document.heaviest() for document in self._documents]
        weights += [math.inf if self._meters_are_low else self.mask_builder.heaviest(self._state)]
        return max(weights + [branch.plan.weight for branch in self._crossing_branches()])

    def branches(self) -> Iterator[Branch]:
        yield from (Branch(tokens, self.mask_builder.plan(target)) for target, tokens in self._targets())
        for document in self._documents:
            yield from document.branches()
        yield from self._crossing_branches()

    def _targets(self) -> Iterator[tuple[State, np.ndarray]]:
        for target, tokens in self.mask_builder.by_target(self._state):
            target = self._meters.spend(target, self.mask_builder.speller)[0]
            if any(slot is not PROBE for _, slot, _ in target):
                yield target, tokens

    def _crossing_branches(self) -> Iterator[Branch]:
        plans = ((token, position.plan()) for token, position in self._crossings.items())
        return (Branch(np.array([token]), plan) for token, plan in plans if plan)


def _open_documents(setting: Setting, state: State) -> tuple[State, list[OpenDocument]]:
    if not setting.schemas:
        return state, []
    state, calls = states.split_calls(state)
    return state, [setting.schemas[schema].open(then, setting.mask_builder) for schema, then in calls]


def _forced_by(state: State) -> bytes:
    lexemes = [lexeme for lexeme, _, _ in state]
    if len(texts := [lexeme for lexeme in lexemes if isinstance(lexeme, bytes)]) == len(lexemes):
        return common_start(texts)
    if any(isinstance(lexeme, Marker | Special) for lexeme in lexemes):
        return b""
    byte_set = states.next_bytes(state)
    return bytes([byte_set.bit_length() - 1]) if byte_set.bit_count() == 1 else b""
