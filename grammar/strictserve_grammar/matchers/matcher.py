"""The one matcher. End tokens, rollback, the budget and the shared graph are written here, for every kind of parser."""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from operator import index
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from strictserve_grammar.base.bitmasks import Mask, allow, allows, mask_words
from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.matchers import budget
from strictserve_grammar.matchers.budget import HeldPlan, Step
from strictserve_grammar.matchers.graph import State, StateGraph
from strictserve_grammar.matchers.parser import Parser
from strictserve_grammar.vocab.vocabulary import Vocabulary

Result = TypeVar("Result")

_INT32 = np.dtype(np.int32)
_UNKNOWN: Any = object()


class Retraction(NamedTuple):
    """In the answer, these tokens take the place of the accepted ones from `start` up to `end`."""

    start: int
    end: int
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class MatcherInputs:
    """What belongs to one request. A grammar is cached and shared, so it can hold none of this."""

    max_tokens: int | None = None
    """The token budget: an end token comes after at most so many others."""
    max_rollback: int = 0
    """How many of the latest tokens `rollback` can take back."""
    sources: tuple[str, ...] = ()
    """The texts of which each `x-verbatim` string is a part."""
    max_retracted: int = 0
    """How many tokens `Matcher.retractions` may replace in all. They do not count toward the budget."""
    fixed_tokens: int = 0
    """So many tokens at the start are never retracted."""


@dataclass(slots=True, eq=False)
class Place:
    """Where a matcher stands. Each token makes a new place, so the places before it are the checkpoints."""

    state: State | None
    """The graph's state for this place. None where the graph is not used, as near a token limit."""
    parser: Parser[Any] | None
    """The matcher's own parser. On the graph it has none until the graph lacks an answer."""
    length: int = 0
    left: float = math.inf
    """The tokens that the budget still allows."""
    closed_early: bool = False
    plan: HeldPlan = None
    finished: bool = False
    verbatim: Any = None
    """What `VerbatimMatcher` has to remember."""
    step: Step | None = None
    needed_tokens: float | None = None
    """The last two are worked out when they are first needed."""


class Matcher:
    """Follows one answer, token by token. It comes from `Grammar.matcher`, and one thread may use it at a time."""

    def __init__(self, vocabulary: Vocabulary, start: Place, graph: StateGraph | None, max_rollback: int = 0) -> None:
        self._vocabulary, self._place, self._graph = vocabulary, start, graph
        self._size, self._shape = vocabulary.size, (mask_words(vocabulary.size),)
        self._history: deque[Place] = deque(maxlen=max_rollback)

    @property
    def finished(self) -> bool:
        """Whether an end token was accepted. From then on only end tokens are allowed."""
        return self._place.finished

    @property
    def closed_early(self) -> bool:
        """Whether the token budget steered the output."""
        return self._place.closed_early

    @property
    def length(self) -> int:
        """How many tokens were accepted, without end tokens."""
        return self._place.length

    @property
    def retractions(self) -> tuple[Retraction, ...]:
        return ()

    @property
    def settled_tokens(self) -> int:
        """How many of the accepted tokens, without end tokens, no further retraction can touch."""
        return self._place.length

    def mask(self) -> Mask:
        """Token t is allowed if bit t % 32 of word t // 32 is set."""
        out = np.empty(self._shape, np.int32)
        self.fill(out)
        return out

    def fill(self, out: Mask) -> None:
        """Writes the mask into `out`."""
        if out.shape != self._shape or out.dtype != _INT32 or not out.flags.carray:
            raise ValueError(f"the mask needs a writable, contiguous row of {self._shape[0]} int32 words")
        place = self._place
        if place.finished:
            out[:] = 0
            allow(out, self._vocabulary.end_tokens)
            return
        state = place.state if place.left == math.inf else self._state_within_budget(may_join=True)
        if state is None:
            parser = place.parser
            out[:] = parser.mask() if parser and parser.is_native else self._ask(self._step).mask
            return
        if (mask := state.mask) is None:
            assert self._graph
            mask = self._graph.add_mask(state, self._ask(self._step).mask)
        out[:] = mask

    def advance(self, token: int) -> bool:
        """Accepts the token. False, and no change, if it is not allowed."""
        before = self._place
        if accepted := self._accept(index(token)):
            self._history.append(before)
        return accepted

    def validate(self, tokens: Iterable[int]) -> int:
        """How many of the tokens, from the first on, `advance` would accept. It changes nothing."""
        return self._count_allowed(list(map(index, tokens)))

    def rollback(self, count: int) -> None:
        """Takes back the latest accepted tokens, end tokens included."""
        history = self._history
        if not 0 <= count <= len(history):
            kept = f"{len(history)} are kept, and max_rollback is {history.maxlen}"
            raise ValueError(f"cannot roll back {count} tokens: {kept}")
        if count:
            for _ in range(count - 1):
                history.pop()
            self._restore(history.pop())

    def forced_tokens(self) -> list[int]:
        """The tokens for the text that must come next, then an end token if only that is left. Does not advance."""
        place = self._place
        if place.finished:
            return []
        if not (state := place.state):
            tokens = self._ask(self._forced_by_parser)
        else:
            if state.forced is None:
                assert self._graph
                state.forced = self._ask(self._forced_by_parser)
                self._graph.count(8 * len(state.forced))
            tokens = state.forced[:]
        return tokens if place.left == math.inf else self._cut_to_budget(tokens)

    def likely_bytes(self) -> bytes:
        """A guess at the text up to the next value, for drafts: it keeps the layout so far and the schema's key order.

        Empty inside a free value, and wherever `forced_tokens` is all that is known. Does not advance.
        """
        if not (state := self._place.state):
            return b"" if self._place.finished else self._ask(lambda parser: parser.likely_bytes())
        if state.likely is None:
            assert self._graph
            state.likely = self._ask(lambda parser: parser.likely_bytes())
            self._graph.count(len(state.likely))
        return state.likely

    def copy(self) -> Self:
        """An independent matcher in the same state. It can roll back only what it accepts itself."""
        twin, place = copy.copy(self), self._place
        twin._place = replace(place, parser=place.parser.copy() if place.parser and not place.state else None)
        twin._history = deque(maxlen=self._history.maxlen)
        return twin

    # Taking a token

    def _follow(self, token: int) -> bool:
        """Moves to the place after the token, if the grammar and the budget allow it."""
        place = self._place
        if not 0 <= token < self._size:
            return False
        state = place.state if place.left == math.inf else self._state_within_budget()
        if state:
            classes = state.classes
            target = state.edges.get(-classes[token] or token if classes else token, _UNKNOWN)
            if target is None:
                return False
            if target is not _UNKNOWN:
                self._place = Place(target, None, place.length + 1, place.left - 1, place.closed_early)
                return True
        if token in self._vocabulary.end_tokens:
            return place.finished or self._end(state)
        if (parser := place.parser) and parser.is_native:
            after = Place(None, moved, place.length + 1) if (moved := parser.advance(token)) else None
        else:
            after = None if place.finished else self._ask(self._place_after, token, state)
        self._place = after or place
        return after is not None

    _accept = _follow
    """`VerbatimMatcher` adds its own conditions here."""

    def _place_after(self, parser: Parser[Any], token: int, state: State | None) -> Place | None:
        """Asks the parser, and tells the graph what it said."""
        after, graph = self._parse(parser, token), self._graph
        if graph and after and (state or after.left == math.inf):
            assert after.parser
            after.state = graph.state_of(after.parser, after.length)
        if graph and state and (not after or after.state):
            graph.add_edge(state, token, after.state if after else None, parser)
        return after

    def _parse(self, parser: Parser[Any], token: int) -> Place | None:
        place = self._place
        step, closed_early = place.step, place.closed_early
        plan = place.plan[1:] if place.plan and place.plan[0] == token else None
        if not step and (place.left < math.inf or parser.needs_plans):
            if not place.state and (moved := self._parse_forced(parser, token, plan)):
                return Place(None, moved, place.length + 1, place.left - 1, closed_early, plan)
            step = self._step(parser) if self._needs_plans(parser) else None
        if (step and not allows(step.mask, token)) or not (moved := parser.advance(token, step is not None)):
            return None
        if step and (step.fitting or step.plan):
            plan = budget.plan_after(parser, step, token)
        if step and step.too_costly is not None and not closed_early:
            closed_early = not parser.all_start(step.too_costly, (token, *(plan or ())))
        return Place(None, moved, place.length + 1, place.left - 1, closed_early, plan)

    def _parse_forced(self, parser: Parser[Any], token: int, plan: HeldPlan) -> Parser[Any] | None:
        """Forced text that plainly fits the budget needs no mask. `plan` is what the held one leaves after it."""
        if not parser.is_forced(token) or not (moved := parser.advance(token, is_allowed=True)):
            return None
        if plan is not None:
            return moved
        if (rest := moved.plan()) is not None and budget.is_shorter(moved, rest, moved.cost(rest), self._place.left):
            return moved
        parser.restore()
        return None

    def _end(self, state: State | None) -> bool:
        place = self._place
        can_end = state.can_end if state else None
        if can_end is None:
            can_end = self._ask(lambda parser: parser.can_end())
        if state:
            state.can_end = can_end
        if can_end:
            # The answer could have gone on, as a number can, had there been room.
            was_cut = self._is_near_limit() and self._ask(self._step).too_costly is not None
            self._place = Place(None, None, place.length, closed_early=place.closed_early or was_cut, finished=True)
        return can_end

    def _count_allowed(self, tokens: list[int]) -> int:
        """As far as the graph knows the way, this makes no places."""
        state, left, size = self._place.state, self._place.left, self._size
        for count, token in enumerate(tokens):
            if not state or (left < math.inf and (state.needed_tokens is None or left - count <= state.needed_tokens)):
                return self._try_out(self._follow, tokens)
            if not 0 <= token < size:
                return count
            state = state.edges.get(-state.classes[token] or token if state.classes else token, _UNKNOWN)
            if state is None:
                return count
            if state is _UNKNOWN:
                return self._try_out(self._follow, tokens)
        return len(tokens)

    # The budget

    def _step(self, parser: Parser[Any]) -> Step:
        place = self._place
        if not place.step:
            if self._needs_plans(parser):
                place.step = budget.steer(parser, place.left, place.plan, self._vocabulary.index)
            else:
                place.step = Step(parser.mask())
        return place.step

    def _needs_plans(self, parser: Parser[Any]) -> bool:
        return parser.needs_plans or (self._place.left < math.inf and self._is_near_limit())

    def _is_near_limit(self) -> bool:
        """Whether the budget may have a say in the next token."""
        place = self._place
        if place.left == math.inf:
            return False
        known = place.state or place
        if known.needed_tokens is None:
            known.needed_tokens = self._ask(lambda parser: parser.needed_tokens())
        return place.left <= known.needed_tokens

    def _state_within_budget(self, may_join: bool = False) -> State | None:
        """The graph knows no budget, so a matcher uses it only while its limit is far away."""
        place = self._place
        if place.state:
            return None if self._is_near_limit() else place.state
        if may_join and (graph := self._graph) and not self._is_near_limit():
            place.state = self._ask(graph.state_of, place.length)
            place.plan = None if place.state else place.plan
        return place.state

    def _forced_by_parser(self, parser: Parser[Any]) -> list[int]:
        tokens = parser.forced_tokens()
        # With a budget, `_cut_to_budget` makes this check.
        return tokens[: self._count_allowed(tokens)] if parser.needs_plans and self._place.left == math.inf else tokens

    def _cut_to_budget(self, tokens: list[int]) -> list[int]:
        """Near the limit, the forced text may fit only in other tokens than the tokenizer's own."""
        place, vocabulary = self._place, self._vocabulary
        if tokens and not place.state:
            ahead = b"".join(map(vocabulary.text_bytes, tokens))
            if ahead and place.left - len(tokens) > self._ask(lambda parser: parser.needed_tokens(ahead)):
                return tokens
        tokens = tokens[: self._count_allowed(tokens)]
        is_used_up = len(tokens) == place.left and not (tokens and tokens[-1] in vocabulary.end_tokens)
        return [*tokens, vocabulary.end_tokens[0]] if is_used_up else tokens

    # Parsers and checkpoints

    def _ask(self, question: Callable[..., Result], *arguments: Any) -> Result:
        """Calls `question` with the matcher's own parser. If that raises, the matcher stays as it was."""
        place = self._place
        if not (parser := place.parser):
            assert place.state
            parser = place.parser = place.state.parser.copy()
        try:
            if not parser.bounded_work:
                return question(parser, *arguments)
            with parser.bounded_work():
                return question(parser, *arguments)
        except BaseException as error:
            if self._graph and isinstance(error, ConstraintError):
                self._graph.cache_clear()  # Its native parsers share a lexer, which stays broken after a failure.
            parser.restore()
            raise

    def _try_out(self, accept: Callable[[int], bool], tokens: list[int]) -> int:
        before = self._place
        try:
            return len(list(takewhile(accept, tokens)))
        finally:
            self._restore(before)

    def _restore(self, place: Place) -> None:
        self._place = place
        if place.parser:
            place.parser.restore()
