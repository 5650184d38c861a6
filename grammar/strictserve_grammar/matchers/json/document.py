"""The parser for a JSON document in the fixed spelling: a native parser, and the checks that no grammar can make."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from strictserve_grammar.backends.native import NativeParser
from strictserve_grammar.base.bitmasks import Mask, allows, forbid, mask_of, unpack
from strictserve_grammar.base.seen import starting_with
from strictserve_grammar.matchers.json import state_keys
from strictserve_grammar.matchers.json.checks import JsonChecks
from strictserve_grammar.matchers.json.lookahead import Lookahead
from strictserve_grammar.matchers.json.planner import Effort
from strictserve_grammar.matchers.json.reader import IN_KEY, IN_STRING, StackFrame, State
from strictserve_grammar.matchers.parser import Branch, Parser


class JsonParser(Parser[bytes]):
    """A place in a JSON document. It can also be fed bytes, since a token may reach into a document or out of it."""

    checks: JsonChecks
    native: NativeParser

    @property
    @abstractmethod
    def depth(self) -> int:
        """How many arrays and objects are open."""

    @abstractmethod
    def read(self, data: bytes) -> Self | None:
        """The place after the data. None, and no change, if the data is refused. It may still be a dead end."""

    @abstractmethod
    def parses(self, data: bytes) -> bool:
        """Whether the grammar, without the checks, allows the data."""

    @abstractmethod
    def is_live(self) -> bool:
        """Whether a way to finish is left."""

    @abstractmethod
    def forced_bytes(self) -> bytes: ...

    @abstractmethod
    def completion_bound(self, deeper: int = 0) -> float:
        """The most tokens that finishing takes after any one token, here or up to so many levels deeper."""

    def can_end(self) -> bool:
        return self.native.can_end()

    def needed_tokens(self, ahead: bytes = b"") -> float:
        return math.inf if self.needs_plans else self.completion_bound(ahead.count(b"{") + ahead.count(b"["))


class _Branches(NamedTuple):
    """The branches from a state. They stay the same while a string stays free, so the next places reuse them."""

    state: State
    whole: bool
    native_mask: Mask
    cheapest_first: list[Branch[bytes]]
    mask: Mask


class Document(JsonParser):
    """The native parser follows the grammar, while `state` follows the same text through the schema's IR."""

    def __init__(self, checks: JsonChecks, native: NativeParser, state: State, known: _Branches | None) -> None:
        self.checks, self.native, self.state, self._known = checks, native, state, known
        self._length, self.needs_plans = native.length, checks.needs_whole_plans
        self._mask: Mask | None = None

    @classmethod
    def open(cls, checks: JsonChecks, native: NativeParser) -> Self:
        return cls(checks, native, State(StackFrame.root()), None)

    @property
    def depth(self) -> int:
        return self.state.frame.depth

    @property
    def json_state(self) -> State:
        return self.state

    def mask(self) -> Mask:
        if not self.checks.are_needed:
            return self.native.mask()
        if self._mask is None:
            self._mask = self._checked_mask(self.native.mask())
        return self._mask

    def advance(self, token: int, is_allowed: bool = False) -> Self | None:
        piece = self.checks.token_index.pieces[token]
        if not piece or not self.native.advance(token, is_allowed):
            return None
        moved = self._after_native(piece)
        if moved and not is_allowed and not moved.is_live():
            self.restore()
            return None
        return moved

    def read(self, data: bytes) -> Self | None:
        if not data:
            return self
        if (tokens := self._tokens(data)) is None or not self.native.advance_over(tokens):
            return None
        return self._after_native(data)

    @contextmanager
    def after(self, data: bytes) -> "Iterator[Self | None]":
        """The place after the data, for a look ahead."""
        try:
            yield self.read(data)
        finally:
            self.restore()

    def parses(self, data: bytes) -> bool:
        return (tokens := self._tokens(data)) is not None and self.native.allows(tokens)

    def is_live(self, data: bytes = b"") -> bool:
        """Whether a way to finish is left after data that parses."""
        checks = self.checks
        quotes_to_end_key = 1 if self.state.phase is IN_KEY else 3 if self.state.phase is IN_STRING else 2
        if not checks.are_needed or (checks.only_keys_repeat and data.count(b'"') < quotes_to_end_key):
            return True
        state = checks.reader.read(self.state, data)
        return state is not None and checks.plan(state, checks.needs_whole_plans, Effort()) is not None

    def forced_bytes(self) -> bytes:
        return self.native.forced_bytes()

    def forced_tokens(self) -> list[int]:
        return self.checks.forcing.forced_by(self.native)

    def completion_bound(self, deeper: int = 0) -> float:
        return self.checks.completion_bound.down_to(self.depth + deeper + self.checks.token_index.max_opened)

    def plan(self, data: bytes = b"") -> bytes | None:
        """A short text that finishes the document after data that parses."""
        state = self.checks.reader.read(self.state, data)
        return self.checks.plan(state, True, Effort()) if state else None

    def branches(self) -> list[Branch[bytes]]:
        return self._branches(self.native.mask(), whole=True).cheapest_first

    def cost(self, plan: bytes) -> float:
        return self.checks.token_index.cost(plan)

    def tokenize(self, plan: bytes) -> tuple[int, ...]:
        return self.checks.token_index.tokens(plan)

    def all_start(self, mask: Mask, written: Sequence[int]) -> bool:
        return self.checks.token_index.all_start(mask, written)

    def state_key(self) -> Hashable | None:
        return state_keys.state_key(self.state)

    def token_classes(self) -> Sequence[int] | None:
        return state_keys.token_classes(self.state, self.checks.token_index)

    def restore(self) -> None:
        if count := self.native.length - self._length:
            self.native.rollback(count)

    def copy(self) -> Self:
        return type(self)(self.checks, self.native.copy(), self.state, self._known)

    def _after_native(self, data: bytes) -> Self | None:
        """Has the reader follow data that the native parser has just taken."""
        if not (state := self.checks.reader.read(self.state, data)):
            self.restore()
            return None
        return type(self)(self.checks, self.native, state, self._known)

    def _checked_mask(self, mask: Mask) -> Mask:
        """Takes the native mask, and forbids the tokens that repeat a key or an item, or that lead to a dead end."""
        checks = self.checks
        if checks.needs_whole_plans:
            return self._branches(mask, whole=True).mask
        if (suspects := checks.risky_tokens.suspects(self.state, mask)) is None:
            return self._branches(mask, whole=False).mask
        if suspects and (allowed := [token for token in set(suspects) if allows(mask, token)]):
            lookahead = self._lookahead(whole=False)
            forbid(mask, [token for token in allowed if lookahead.plan_after(token) is None])
        return mask

    def _lookahead(self, whole: bool) -> Lookahead:
        plan = partial(self.checks.plan, whole=whole, effort=Effort())
        return Lookahead(self.checks.reader, self.checks.token_index, plan, self.state)

    def _branches(self, native_mask: Mask, whole: bool) -> _Branches:
        """Unless the plans are to be `whole`, they only show that the tokens lead to no dead end."""
        self.state = self.state.settled()
        state, known, index = _without_unrivalled_text(self.state), self._known, self.checks.token_index
        if known and (known.state, known.whole) == (state, whole) and np.array_equal(known.native_mask, native_mask):
            return known
        branches = self._lookahead(whole).branches(unpack(native_mask))
        if state is not self.state and any(self.state.text in branch.plan for branch in branches):
            state = self.state
        mask = mask_of([index.end_tokens, *(branch.tokens for branch in branches)], index.words) & native_mask
        cheapest_first = sorted(branches, key=lambda branch: index.cost(branch.plan)) if whole else []
        self._known = _Branches(state, whole, native_mask, cheapest_first, mask)
        return self._known

    def _tokens(self, data: bytes) -> list[int] | None:
        """Any tokens for the data will do, since the native parser sees only their bytes."""
        index = self.checks.token_index
        if whole := data and index.by_piece.get(data):
            return whole[-1:]
        try:
            return [index.byte_tokens[byte] for byte in data]
        except KeyError:
            return None


def _without_unrivalled_text(state: State) -> State:
    """Once no earlier string starts like this one, more text changes no plan."""
    if state.phase is not IN_STRING or not state.frame.recording or starting_with(state.leaves, state.text):
        return state
    return state._replace(text=b"", cursors=state.current_cursors())
