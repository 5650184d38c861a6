"""Where an answer stands: a state of the automaton, and the JSON documents that may be open."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from strictserve_grammar.base import deadline
from strictserve_grammar.base.bitmasks import Mask, allow, allows, mask_of
from strictserve_grammar.base.errors import TextError
from strictserve_grammar.ir.symbols import Marker
from strictserve_grammar.matchers.earley import states
from strictserve_grammar.matchers.earley.embedded import OpenDocument, Schema
from strictserve_grammar.matchers.earley.lexemes import Special
from strictserve_grammar.matchers.earley.mask_builder import MaskBuilder
from strictserve_grammar.matchers.earley.meters import Meters
from strictserve_grammar.matchers.earley.plans import Branch, Plan
from strictserve_grammar.matchers.earley.states import DEAD, PROBE, State

_MAX_OPEN_DOCUMENTS = 256
_LONGEST_FORCED_TEXT = 8192


class Setting(NamedTuple):
    """What all positions in one grammar share."""

    mask_builder: MaskBuilder
    schemas: Sequence[Schema]


class Position:
    """It never changes. Its state holds no call: each has become an open document."""

    def __init__(self, setting: Setting, state: State, documents: Sequence[OpenDocument], meters: Meters) -> None:
        self._setting, self._mask_builder = setting, setting.mask_builder
        self._state, self._documents, self._meters = state, documents, meters

    @classmethod
    def enter(cls, setting: Setting, state: State, meters: Meters) -> "Position":
        return cls(setting, *_open_documents(setting, state), meters)

    def copy(self) -> "Position":
        """One that another thread may use."""
        if not self._documents:
            return self
        return Position(self._setting, self._state, [document.copy() for document in self._documents], self._meters)

    @cached_property
    def can_end(self) -> bool:
        return any(lexeme is Special.END for lexeme, _, _ in self._state)

    @property
    def only_lexeme(self) -> object:
        """The terminal that must come next, if there is just one."""
        lexemes = {lexeme for lexeme, _, _ in self._state}
        return lexemes.pop() if len(lexemes) == 1 and not self._documents else None

    def after(self, token: int, is_allowed: bool = False) -> "Position | None":
        """`is_allowed` says that a mask or a plan vouches for the token, so that some way on is sure to be left."""
        if piece := self._mask_builder.token_index.pieces[token]:
            state, documents = self._read(piece)
        else:
            taken = states.past(item for item in self._state if item[0] == Marker(token))
            state, documents = _open_documents(self._setting, taken)
        state, meters = self._meters.spend(state, self._mask_builder.speller)
        if state or len(documents) > 1 or not is_allowed:
            documents = list(filter(OpenDocument.is_live, documents)) or documents * (is_allowed and not state)
        return Position(self._setting, state, documents, meters) if state or documents else None

    def _read(self, data: bytes) -> tuple[State, list[OpenDocument]]:
        state, documents = self._state, list[OpenDocument]()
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
        piece = self._mask_builder.token_index.pieces[token]
        return bool(piece) and self.forced_bytes(len(piece)).startswith(piece)

    def forced_bytes(self, enough: int = _LONGEST_FORCED_TEXT) -> bytes:
        text, position = b"", self
        while more := position._next_forced_bytes():
            deadline.check()
            text += more
            if len(text) >= enough:
                break
            position = Position(self._setting, *position._read(more), self._meters)
        return text

    def _next_forced_bytes(self) -> bytes:
        texts = [document.parser.forced_bytes() for document in self._documents]
        if self._state:
            texts.append(_forced_by(self._state))
        return _common_start(texts)

    @property
    def _meters_are_low(self) -> bool:
        return self._meters.are_low(self._mask_builder.entry(self._state).metered)

    @cached_property
    def _inner_mask(self) -> Mask:
        """The tokens that stay in the automaton, or in one document."""
        mask = self._mask_builder.entry(self._state).mask.copy()
        if self._meters_are_low:
            mask = mask_of((tokens for _, tokens in self._targets()), len(mask))
        for document in self._documents:
            mask |= document.mask()
        return mask

    @cached_property
    def _crossings(self) -> dict[int, "Position"]:
        """Markers, and the tokens that reach into a document or out of one. They are few, and tried one by one."""
        tokens = {lexeme.token for lexeme, _, _ in self._state if isinstance(lexeme, Marker)}
        tokens.update(
            self._mask_builder.entry(self._state).entering, *map(OpenDocument.leaving_tokens, self._documents)
        )
        found = {}
        for token in tokens:
            deadline.check()
            if not allows(self._inner_mask, token) and (position := self.after(token)):
                found[token] = position
        return found

    @cached_property
    def mask(self) -> Mask:
        mask = self._inner_mask.copy()
        allow(mask, [*self._crossings, *self._mask_builder.token_index.end_tokens * self.can_end])
        return mask

    def plan(self) -> Plan | None:
        plans = [document.plan() for document in self._documents]
        plans.append(self._mask_builder.plan(self._state) if self._state else None)
        return min(filter(None, plans), key=lambda plan: plan.weight, default=None)

    def heaviest(self) -> float:
        """The most that finishing weighs after any allowed token."""
        weights = [document.heaviest() for document in self._documents]
        weights += [math.inf if self._meters_are_low else self._mask_builder.heaviest(self._state)]
        return max(weights + [branch.plan.weight for branch in self._crossing_branches()])

    def branches(self) -> Iterator[Branch]:
        yield from (Branch(tokens, self._mask_builder.plan(target)) for target, tokens in self._targets())
        for document in self._documents:
            yield from document.branches()
        yield from self._crossing_branches()

    def _targets(self) -> Iterator[tuple[State, np.ndarray]]:
        for target, tokens in self._mask_builder.by_target(self._state):
            target = self._meters.spend(target, self._mask_builder.speller)[0]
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
        return _common_start(texts)
    if any(isinstance(lexeme, Marker | Special) for lexeme in lexemes):
        return b""
    byte_set = states.next_bytes(state)
    return bytes([byte_set.bit_length() - 1]) if byte_set.bit_count() == 1 else b""


def _common_start(texts: list[bytes]) -> bytes:
    first, last = min(texts, default=b""), max(texts, default=b"")
    return next((first[:length] for length, byte in enumerate(first) if byte != last[length]), first)
