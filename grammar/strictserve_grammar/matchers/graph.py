"""Answers to one grammar pass through the same states again and again, so each state is worked out only once.

The states and the tokens between them form a graph, which all of the grammar's matchers share and extend. Where the
graph already knows the way, a token costs one lookup and a mask costs one copy.
"""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar
from weakref import WeakSet

import numpy as np

from strictserve_grammar.base.bitmasks import Mask
from strictserve_grammar.base.caches import MIB, holds_shared
from strictserve_grammar.matchers.parser import Parser

MAX_GRAPH_BYTES = 64 * MIB
MAX_BYTES = 128 * MIB
"""For all graphs together."""
_EDGE_BYTES, _STATE_BYTES, _PARSED_TOKEN_BYTES = 100, 6000, 100
# Finding a state's token classes may take a scan of the vocabulary, which pays only where many different tokens come.
_EDGES_BEFORE_CLASSES = 4


class State:
    """What is known about all places with one key. A field that is None has not been asked for yet."""

    __slots__ = ("can_end", "classes", "edges", "forced", "likely", "mask", "needed_tokens", "notes", "parser")

    def __init__(self, parser: Parser[Any]) -> None:
        self.parser = parser
        """Matchers only ever copy it, so any thread may use it."""
        self.edges: dict[int, State | None] = {}
        """The next state by token, or by the negative number of the token's class. None for a refused token."""
        self.classes: Sequence[int] | None = None
        self.mask: Mask | None = None
        self.forced: list[int] | None = None
        self.likely: bytes | None = None
        self.can_end: bool | None = None
        self.needed_tokens: float | None = None
        self.notes: dict[Any, Any] | None = None


class StateGraph:
    """The states of one grammar. It forgets them all when it, or all graphs together, outgrow their bytes."""

    _all: ClassVar["WeakSet[StateGraph]"] = WeakSet()
    _all_bytes = 0

    def __init__(self, vocabulary_size: int, grammar_bytes: int) -> None:
        self.start: State | None = None
        self.size = 0
        """The estimated bytes of all that it holds."""
        # A native parser's rows grow with its grammar, and a parser may hold a mask of its own.
        self._state_bytes = _STATE_BYTES + grammar_bytes // 200 + vocabulary_size // 8
        self._states: dict[Hashable, State] = {}
        self._masks: dict[bytes, Mask] = {}
        holds_shared(self)

    def state_of(self, parser: Parser[Any], length: int) -> State | None:
        """The state of a parser that has read so many tokens. None if its place has no key."""
        if (key := parser.state_key()) is None:
            self.count(_EDGE_BYTES)  # The lexer that the states share may have grown, and only forgetting renews it.
            return None
        if not (state := self._states.get(key)):
            self.count(self._state_bytes + _PARSED_TOKEN_BYTES * length)
            state = self._states.setdefault(key, State(parser.copy()))
        return state

    def add_edge(self, state: State, token: int, target: State | None, parser: Parser[Any]) -> None:
        """`parser` stands at `state`, although its native parser may have moved on."""
        if len(state.edges) >= _EDGES_BEFORE_CLASSES and state.classes is None:
            state.classes = parser.token_classes() or ()
        self.count(_EDGE_BYTES)
        state.edges[-state.classes[token] or token if state.classes else token] = target

    def add_mask(self, state: State, mask: Mask) -> Mask:
        """Many states have equal masks, so each mask is kept once."""
        data = mask.tobytes()
        if (known := self._masks.get(data)) is None:
            self.count(len(data))
            known = self._masks[data] = np.frombuffer(data, np.int32)
        state.mask = known
        return known

    def notes(self, state: State) -> dict[Any, Any]:
        """Where a caller keeps the little that it finds out about the state and that holds for all answers."""
        if state.notes is None:
            state.notes = {}
            self.count(_STATE_BYTES)
        return state.notes

    def count(self, size: int) -> None:
        if StateGraph._all_bytes > MAX_BYTES:
            StateGraph._all_bytes = 0
            for graph in self._all.copy():
                graph._forget()
        elif self.size > MAX_GRAPH_BYTES:
            self.cache_clear()
        if not self.size:
            self._all.add(self)
        self.size += size
        StateGraph._all_bytes += size

    def cache_clear(self) -> None:
        StateGraph._all_bytes -= self.size
        self._forget()

    def _forget(self) -> None:
        states, self._states, self._masks, self.start, self.size = self._states, {}, {}, None, 0
        for state in list(states.values()):
            state.edges = {}  # Otherwise one answer under way would keep all states alive.
