"""Answers to one grammar pass through the same states again and again, so each state is worked out once.

The states and the tokens between them form a graph, which all of the grammar's matchers share and extend. On known
ground a token is one lookup, and a mask one copy. A matcher with a budget is off the graph while its limit is near.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import index
from typing import Any, ClassVar, TypeVar
from weakref import WeakSet

import numpy as np

from strictserve_grammar.base.bitmasks import Mask
from strictserve_grammar.base.caches import MIB, holds_shared
from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.matchers.protocol import Matcher, MatcherInputs
from strictserve_grammar.vocab.vocabulary import Vocabulary

MAX_GRAPH_BYTES = 64 * MIB
MAX_BYTES = 128 * MIB
"""For all graphs together."""
_EDGE_BYTES, _STATE_BYTES, _PARSED_TOKEN_BYTES = 100, 6000, 100
# Classes may take a scan of the vocabulary, which pays only where many different tokens come.
_EDGES_BEFORE_CLASSES = 4

Result = TypeVar("Result")


class _State:
    __slots__ = ("can_end", "classes", "edges", "forced", "likely", "mask", "matcher", "needed", "notes")

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        """It is only ever copied, so any thread may use it."""
        self.edges: dict[int, _State | None] = {}
        """By token, or by the negative number of its class. None if that is refused."""
        self.classes: Sequence[int] | None = None
        self.mask: Mask | None = None
        self.forced: list[int] | None = None
        self.likely: bytes | None = None
        self.can_end: bool | None = None
        self.needed: float | None = None
        self.notes: dict[Any, Any] | None = None


class StateGraph:
    _all: ClassVar["WeakSet[StateGraph]"] = WeakSet()
    _all_bytes = 0

    def __init__(self, vocabulary: Vocabulary, grammar_bytes: int) -> None:
        self.vocabulary = vocabulary
        # A parser's rows grow with its grammar, and a matcher may hold a mask of its own.
        self._state_bytes = _STATE_BYTES + grammar_bytes // 200 + vocabulary.size // 8
        self._states: dict[Hashable, _State] = {}
        self._masks: dict[bytes, Mask] = {}
        self._start: _State | None = None
        self._bytes = 0
        holds_shared(self)

    def matcher(self, start: Callable[[MatcherInputs], Matcher], inputs: MatcherInputs) -> "MemoizedMatcher":
        if inputs.max_tokens is not None:  # It comes onto the graph at its first mask.
            return MemoizedMatcher(self, None, start(MatcherInputs(inputs.max_tokens)), inputs)
        if state := self._start:
            return MemoizedMatcher(self, state, None, inputs)
        inner = start(MatcherInputs())
        state = self._start = self.state_of(inner)
        return MemoizedMatcher(self, state, inner, inputs)

    def state_of(self, matcher: Matcher) -> _State | None:
        if (key := matcher._state_key()) is None:
            self.count(_EDGE_BYTES)  # Its lexer may grow, and is renewed only with the graph.
            return None
        if not (state := self._states.get(key)):
            self.count(self._state_bytes + _PARSED_TOKEN_BYTES * matcher._length)
            state = self._states.setdefault(key, _State(matcher.copy()))
        return state

    def kept(self, mask: Mask) -> Mask:
        """Many states have the same mask."""
        data = mask.tobytes()
        if (known := self._masks.get(data)) is None:
            self.count(len(data))
            known = self._masks[data] = np.frombuffer(data, np.int32)
        return known

    def count(self, size: int) -> None:
        if StateGraph._all_bytes > MAX_BYTES:
            StateGraph._all_bytes = 0
            for graph in self._all.copy():
                graph._forget()
        elif self._bytes > MAX_GRAPH_BYTES:
            self.cache_clear()
        if not self._bytes:
            self._all.add(self)
        self._bytes += size
        StateGraph._all_bytes += size

    def cache_clear(self) -> None:
        StateGraph._all_bytes -= self._bytes
        self._forget()

    def _forget(self) -> None:
        states, self._states, self._masks, self._start, self._bytes = self._states, {}, {}, None, 0
        for state in list(states.values()):
            state.edges = {}  # Or an answer under way would keep them all alive.


class MemoizedMatcher(Matcher):
    """Where the graph knows no way on, or a state has no key, an inner matcher of its own does the work."""

    def __init__(self, graph: StateGraph, state: _State | None, inner: Matcher | None, inputs: MatcherInputs) -> None:
        super().__init__(graph.vocabulary, inputs)
        self._graph = graph
        self._state: _State | None
        self._inner: Matcher | None
        self._is_limited = inputs.max_tokens is not None
        """The inner matcher keeps the budget."""
        self._watches_limit = False
        """There is a budget, but the inner matcher knows of none."""
        self._move(state, inner)

    def validate(self, tokens: Iterable[int]) -> int:
        tokens, state = list(tokens), None if self.finished else self._state
        for count, token in enumerate(tokens):
            if not state or (self._watches_limit and (state.needed is None or self._left - count <= state.needed)):
                return super().validate(tokens)
            if (edge := self._edge(state, index(token))) not in (edges := state.edges):
                return super().validate(tokens)
            if not (state := edges[edge]):
                return count
        return len(tokens)

    @property
    def json_state(self) -> Any:
        return self._state.matcher.json_state if self._state else self._ask(lambda inner: inner.json_state)

    @property
    def notes(self) -> dict[Any, Any]:
        """Where a matcher in front of this one keeps the little that it knows about the state for all answers."""
        if not (state := self._state):
            return {}
        if state.notes is None:
            state.notes = {}
            self._graph.count(_STATE_BYTES)
        return state.notes

    def likely_bytes(self) -> bytes:
        if not (state := self._state):
            return self._ask(lambda inner: inner.likely_bytes())
        if state.likely is None:
            state.likely = self._ask(lambda inner: inner.likely_bytes())
            self._graph.count(len(state.likely))
        return state.likely

    def _fill(self, out: Mask) -> None:
        if self._is_limited:
            self._ask(self._join_if_far)
        state = self._shared_state()
        if state and state.mask is not None:
            out[:] = state.mask
            return
        self._ask(Matcher.fill, out)
        self._move(state, self._inner)  # So that a rollback to here finds the mask again.
        if state:
            state.mask = self._graph.kept(out)

    def _advance(self, token: int) -> bool:
        if state := self._shared_state():
            edges, edge = state.edges, self._edge(state, token)
            if edge in edges:
                if target := edges[edge]:
                    self._state, self._inner = target, None
                return target is not None
            if len(edges) >= _EDGES_BEFORE_CLASSES and state.classes is None:
                state.classes = self._ask(lambda inner: inner._token_classes()) or ()
                edge = self._edge(state, token)
        if not 0 <= token < self._vocabulary.size:
            return False
        accepted, target = self._ask(self._advance_inner, token)
        if accepted:
            self._move(target, self._inner)
            self.closed_early |= self._inner_checkpoint["closed_early"]
        if state and (target or not accepted):
            self._graph.count(_EDGE_BYTES)
            state.edges[edge] = target
        return accepted

    def _end(self, token: int) -> bool:
        state = self._shared_state()
        if state and state.can_end is not None:
            return state.can_end
        can_end, closed_early = self._ask(lambda inner: (inner._end(token), inner.closed_early))
        self.closed_early |= closed_early
        if state:
            state.can_end = can_end
        return can_end

    def _forced_tokens(self) -> list[int]:
        if not (state := self._shared_state()):
            return self._ask(Matcher.forced_tokens)
        if state.forced is None:
            state.forced = self._ask(Matcher.forced_tokens)
            self._graph.count(8 * len(state.forced))
        return state.forced[: self.validate(state.forced) if self._watches_limit else None]

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        self.__dict__ = checkpoint
        if self._inner:
            self._inner._restore(self._inner_checkpoint.copy())

    def _detach(self) -> None:
        self._move(self._state, None if self._state or not self._inner else self._inner.copy())

    def _is_far_from_limit(self) -> bool:
        if not (state := self._state):
            return False
        if state.needed is None:
            state.needed = self._ask(lambda inner: inner._needed_tokens())
        return self._left > state.needed

    def _join_if_far(self, inner: Matcher) -> None:
        if inner._state_key() is not None and self._left > inner._needed_tokens():
            inner._limit(math.inf)
            self._watches_limit, self._is_limited = True, False
            self._move(self._graph.state_of(inner), inner)

    def _shared_state(self) -> _State | None:
        if self._watches_limit and not self._is_far_from_limit():
            self._ask(lambda inner: inner._limit(self._left))
            self._watches_limit, self._is_limited = False, True
            self._move(None, self._inner)
        return self._state

    def _edge(self, state: _State, token: int) -> int:
        if not 0 <= token < self._vocabulary.size:
            return self._vocabulary.size
        return -state.classes[token] or token if state.classes else token

    def _move(self, state: _State | None, inner: Matcher | None) -> None:
        self._state, self._inner = state, inner
        self._inner_checkpoint = vars(inner).copy() if inner else {}

    def _advance_inner(self, inner: Matcher, token: int) -> tuple[bool, _State | None]:
        try:
            accepted = inner._accept(token)
            return accepted, self._graph.state_of(inner) if accepted and not self._is_limited else None
        except BaseException:
            inner._restore(self._inner_checkpoint.copy())
            raise

    def _ask(self, question: Callable[..., Result], *arguments: Any) -> Result:
        if not self._inner:
            assert self._state
            self._move(self._state, self._state.matcher.copy())
        try:
            return question(self._inner, *arguments)
        except ConstraintError:
            self._graph.cache_clear()  # Its parsers share a lexer, which stays broken.
            raise
