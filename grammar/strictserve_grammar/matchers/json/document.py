"""A document that is followed byte by byte, for a caller that keeps the token budget itself."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np

from strictserve_grammar.backends.llguidance import LlguidanceParser
from strictserve_grammar.base.bitmasks import Mask
from strictserve_grammar.matchers.json import state_keys
from strictserve_grammar.matchers.json.checks import CheckedMatcher, JsonChecks
from strictserve_grammar.matchers.json.lookahead import Branch
from strictserve_grammar.matchers.json.planner import Effort
from strictserve_grammar.matchers.json.reader import IN_KEY, IN_STRING, State
from strictserve_grammar.matchers.protocol import MatcherInputs


class Document:
    """One point in a document of the fixed spelling. The points that follow from it share its parser."""

    def __init__(self, checks: JsonChecks, parser: LlguidanceParser, state: State, earlier: CheckedMatcher) -> None:
        self.checks, self.parser, self.state = checks, parser, state
        # It is brought here only if it is asked, and remembers the branches of a free string on the way.
        self._latest, self._has_moved = earlier, False
        self._length = parser.length

    @classmethod
    def open(cls, checks: JsonChecks, parser: LlguidanceParser) -> Self:
        checked = CheckedMatcher(checks, parser, MatcherInputs())
        return cls(checks, parser, checked.state, checked)

    @property
    def _checked(self) -> CheckedMatcher:
        if not self._has_moved:
            self._latest, self._has_moved = self._latest.moved(self.parser, self.state), True
        return self._latest

    @property
    def depth(self) -> int:
        return self.state.frame.depth

    @property
    def json_state(self) -> State:
        return self.state

    def state_key(self) -> Hashable | None:
        return state_keys.state_key(self.state)

    def token_classes(self) -> Sequence[int] | None:
        return state_keys.token_classes(self.state, self.checks.token_index)

    def copy(self) -> Self:
        """With a parser of its own."""
        return type(self)(self.checks, self.parser.copy(), self.state, self._latest)

    def advance(self, data: bytes) -> "Self | None":
        """Moves the parser on. None, and no change, if the data is refused. It may still lead to a dead end."""
        if not data:
            return self
        if (tokens := self._tokens(data)) is None or not self.parser.advance_over(tokens):
            return None
        if not (state := self.checks.reader.read(self.state, data)):
            self.restore()
            return None
        return type(self)(self.checks, self.parser, state, self._latest)

    def restore(self) -> None:
        """Takes the parser back to this point."""
        if count := self.parser.length - self._length:
            self.parser.rollback(count)

    @contextmanager
    def after(self, data: bytes) -> "Iterator[Self | None]":
        try:
            yield self.advance(data)
        finally:
            self.restore()

    def parses(self, data: bytes) -> bool:
        """Whether the grammar, without the checks, allows the data."""
        return (tokens := self._tokens(data)) is not None and self.parser.allows(tokens)

    def is_live(self, data: bytes = b"") -> bool:
        """Whether a way to finish is left after data that parses."""
        checks = self.checks
        quotes_to_end_key = 1 if self.state.phase is IN_KEY else 3 if self.state.phase is IN_STRING else 2
        if not checks.are_needed or (checks.only_keys_repeat and data.count(b'"') < quotes_to_end_key):
            return True
        state = checks.reader.read(self.state, data)
        return state is not None and checks.plan(state, checks.needs_whole_plans, Effort()) is not None

    def mask(self) -> Mask:
        if self.checks.are_needed:
            return self._checked.mask()
        mask = np.empty(self.checks.token_index.words, np.int32)
        self.parser.fill(mask)
        return mask

    def forced_bytes(self) -> bytes:
        return self.parser.forced_bytes()

    def plan(self, data: bytes = b"") -> bytes | None:
        """A short text that finishes the document after data that parses."""
        state = self.checks.reader.read(self.state, data)
        return self.checks.plan(state, True, Effort()) if state else None

    def branches(self) -> list[Branch]:
        return self._checked.branches()

    def completion_bound(self, deeper: int = 0) -> float:
        """The most tokens that finishing takes after any one token."""
        return self.checks.completion_bound.down_to(self.depth + deeper + self.checks.token_index.max_opened)

    def _tokens(self, data: bytes) -> list[int] | None:
        index = self.checks.token_index
        if whole := data and index.by_piece.get(data):
            return whole[-1:]
        try:
            return [index.byte_tokens[byte] for byte in data]
        except KeyError:
            return None
