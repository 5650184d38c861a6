"""The parser for rules: a state of the automaton, and the JSON documents that may be open."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self

import numpy as np

from strictserve_grammar.base import deadline
from strictserve_grammar.base.bitmasks import Mask, allow, allows, forbid, mask_of
from strictserve_grammar.base.caches import lazy
from strictserve_grammar.base.errors import TextError
from strictserve_grammar.base.seen import common_start
from strictserve_grammar.ir.scalars import ScalarError
from strictserve_grammar.ir.symbols import Marker
from strictserve_grammar.matchers.earley import states
from strictserve_grammar.matchers.earley.documents import OpenDocument, Schema
from strictserve_grammar.matchers.earley.lexemes import Special
from strictserve_grammar.matchers.earley.mask_builder import MaskBuilder, Plan
from strictserve_grammar.matchers.earley.network import Slot
from strictserve_grammar.matchers.earley.states import DEAD, PROBE, Item, State
from strictserve_grammar.matchers.earley.tokenizer import PlanTokenizer
from strictserve_grammar.matchers.forcing import Forcing, Trial
from strictserve_grammar.matchers.parser import Branch, Parser

# A text with a token limit of its own can always end after the rest of a character, and one more character.
_LONGEST_ENDING = 8
_MAX_OPEN_DOCUMENTS = 256
_LONGEST_FORCED_TEXT, _LONGEST_FORCED_RUN = 8192, 4096


class bounded_work(AbstractContextManager[None]):
    """Sets the deadline for one call. It is a class, because a generator would cost more than most tokens do."""

    def __enter__(self) -> None:
        self._is_outermost = deadline.start()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._is_outermost:
            deadline.stop()
        if error and isinstance(error, ScalarError | RecursionError):
            raise TextError(f"A pattern is too complex to follow: {error}", hint="Simplify it.") from None


class Meters(NamedTuple):
    """The tokens left to each text under way that has a limit of its own, such as a model's thinking."""

    room: Mapping[Slot, int]

    def are_low(self, slots: Iterable[Slot]) -> bool:
        """Whether the next token could leave one of these texts too little room to end."""
        return any(left <= _LONGEST_ENDING for left in self._after_token(slots).values())

    def spend(self, state: State, tokenizer: PlanTokenizer) -> tuple[State, "Meters"]:
        """Takes the state after a token. Drops from it the texts that are used up, or could not end in time."""
        if not (room := self._after_token(slot for _, slot, _ in state)):
            return state, Meters(room)

        def has_room(item: Item) -> bool:
            lexeme, slot, _ = item
            return slot not in room or room[slot] >= max(tokenizer.ending(lexeme)[0], 1)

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
    forcing: Forcing
    schemas: Sequence[Schema]


class Position(Parser[Plan]):
    """Its state holds no call of a schema: each has become an open document."""

    # A plan's cost counts its pieces apart, and together they may take fewer tokens.
    max_saving = 16
    bounded_work = bounded_work

    def __init__(self, setting: Setting, state: State, documents: Sequence[OpenDocument], meters: Meters) -> None:
        self._setting, self.mask_builder = setting, setting.mask_builder
        self._state, self._documents, self._meters = state, documents, meters

    @classmethod
    def enter(cls, setting: Setting, state: State, meters: Meters) -> "Position":
        return cls(setting, *_open_documents(setting, state), meters)

    def copy(self) -> Self:
        return type(self)(self._setting, self._state, [document.copy() for document in self._documents], self._meters)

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
        return self._documents[0].document.token_classes() if self._is_in_one_document else None

    def can_end(self) -> bool:
        return any(lexeme is Special.END for lexeme, _, _ in self._state)

    @property
    def _only_lexeme(self) -> object:
        """The terminal that must come next, if there is just one."""
        lexemes = {lexeme for lexeme, _, _ in self._state}
        return lexemes.pop() if len(lexemes) == 1 and not self._documents else None

    @property
    def json_state(self) -> Any:
        return self._documents[0].document.json_state if self._is_in_one_document else None

    def likely_bytes(self) -> bytes:
        return self._documents[0].likely_bytes() if self._is_in_one_document else b""

    @property
    def _is_in_one_document(self) -> bool:
        return len(self._documents) == 1 and not self._state

    def advance(self, token: int, is_allowed: bool = False) -> Self | None:
        if piece := self.mask_builder.token_index.pieces[token]:
            state, documents = self._read(piece)
        else:
            taken = states.past(item for item in self._state if item[0] == Marker(token))
            state, documents = _open_documents(self._setting, taken)
        state, meters = self._meters.spend(state, self.mask_builder.tokenizer)
        # An allowed token leaves some way on. If one document is all that is left, it must be that way.
        if state or len(documents) > 1 or not is_allowed:
            documents = list(filter(OpenDocument.is_live, documents)) or documents * (is_allowed and not state)
        if state or documents:
            return type(self)(self._setting, state, documents, meters)
        self.restore()
        return None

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
        piece = self.mask_builder.token_index.pieces[token]
        return bool(piece) and self.forced_bytes(len(piece)).startswith(piece)

    def forced_tokens(self) -> list[int]:
        trial, run = Trial(self), list[int]()
        try:
            while len(run) < _LONGEST_FORCED_RUN:
                lexeme = trial.parser._only_lexeme
                if lexeme is Special.END:
                    return [*run, self.mask_builder.token_index.end_tokens[0]]
                if isinstance(lexeme, Marker):
                    tokens = [lexeme.token] * trial.advance(lexeme.token)
                else:
                    tokens = self._setting.forcing.advance_over(trial, trial.parser.forced_bytes())
                if not tokens:
                    break
                run += tokens
        finally:
            self.restore()
        return run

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
        """The tokens that stay within the automaton, or within one document."""
        mask = self.mask_builder.entry(self._state).mask.copy()
        if self._meters_are_low:
            mask = mask_of((tokens for _, tokens in self._targets()), len(mask))
        for document in self._documents:
            mask |= document.mask()
        forbid(mask, self.mask_builder.token_index.end_tokens)  # The end of a document is not the end of the answer.
        return mask

    @lazy
    def _crossings(self) -> dict[int, "Position"]:
        """The place after each marker, and after each token that enters or leaves a document. They are few."""
        tokens = {lexeme.token for lexeme, _, _ in self._state if isinstance(lexeme, Marker)}
        leaving = (opened.leaving_tokens(self._inner_mask) for opened in self._documents)
        tokens.update(self.mask_builder.entry(self._state).entering, *leaving)
        found = {}
        for token in tokens:
            deadline.check()
            if not allows(self._inner_mask, token) and (position := self.copy().advance(token)):
                found[token] = position
        return found

    def mask(self) -> Mask:
        return self._mask

    @lazy
    def _mask(self) -> Mask:
        mask = self._inner_mask.copy()
        allow(mask, [*self._crossings, *self.mask_builder.token_index.end_tokens * self.can_end()])
        return mask

    def plan(self) -> Plan | None:
        plans = [document.plan() for document in self._documents]
        plans.append(self.mask_builder.plan(self._state) if self._state else None)
        return min(filter(None, plans), key=lambda plan: plan.weight, default=None)

    def cost(self, plan: Plan) -> float:
        return plan.weight

    def tokenize(self, plan: Plan) -> tuple[int, ...]:
        return plan.tokens(self.mask_builder.tokenizer)

    def all_start(self, mask: Mask, written: Sequence[int]) -> bool:
        return self.mask_builder.token_index.all_start(mask, written)

    def needed_tokens(self, ahead: bytes = b"") -> float:
        if ahead:
            return math.inf  # Only the states along the text could tell.
        weights = [document.heaviest() for document in self._documents]
        weights += [math.inf if self._meters_are_low else self.mask_builder.heaviest(self._state)]
        return max(weights + [branch.plan.weight for branch in self._crossing_branches()])

    def branches(self) -> Iterator[Branch[Plan]]:
        yield from (Branch(tokens, self.mask_builder.plan(target)) for target, tokens in self._targets())
        for document in self._documents:
            yield from document.branches()
        yield from self._crossing_branches()

    def _targets(self) -> Iterator[tuple[State, np.ndarray]]:
        for target, tokens in self.mask_builder.by_target(self._state):
            target = self._meters.spend(target, self.mask_builder.tokenizer)[0]
            if any(slot is not PROBE for _, slot, _ in target):
                yield target, tokens

    def _crossing_branches(self) -> Iterator[Branch[Plan]]:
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
