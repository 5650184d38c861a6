"""What a schema needs beyond its grammar: nothing repeats, and the document ends within its budget."""

import copy
import math
from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from strictserve_grammar.backends.lark import may_repeat_keys
from strictserve_grammar.base.bitmasks import Mask, allows, forbid, mask_of, unpack
from strictserve_grammar.base.errors import ConstraintError, SourceError, below
from strictserve_grammar.base.seen import starting_with
from strictserve_grammar.ir.scalars import ScalarError
from strictserve_grammar.ir.scalars.cursor import is_extendable
from strictserve_grammar.ir.schema import ROOT, ArrayShape, SchemaIR
from strictserve_grammar.matchers.forcing import Forcing, Parser, ParserMatcher
from strictserve_grammar.matchers.json.completion_bound import CompletionBound
from strictserve_grammar.matchers.json.containers import Nodes, item_nodes
from strictserve_grammar.matchers.json.enumerator import LONGEST_PLAN, ValueEnumerator
from strictserve_grammar.matchers.json.lookahead import Branch, Lookahead
from strictserve_grammar.matchers.json.planner import Effort, Planner
from strictserve_grammar.matchers.json.reader import IN_BARE, IN_STRING, Reader, StackFrame, State
from strictserve_grammar.matchers.json.risky_tokens import RiskyTokenFilter
from strictserve_grammar.matchers.json.sources import SourceIndex
from strictserve_grammar.matchers.json.state_keys import state_key
from strictserve_grammar.matchers.json.unique_keys import UniqueKeyMatcher
from strictserve_grammar.matchers.protocol import Matcher, MatcherInputs

_DEEPEST_POINTER = 16


class JsonChecks:
    """Shared by a schema's matchers and threads. Raises ConstraintError if it has too few distinct items or keys.

    With `sources` it serves one request, keeps verbatim strings to them, and raises SourceError if no document fits.
    """

    def __init__(self, ir: SchemaIR, forcing: Forcing, sources: SourceIndex | None = None) -> None:
        self.forcing = forcing
        self.token_index = token_index = forcing.vocabulary.index
        self._nodes = Nodes(ir, sources)
        verbatim = [index for index, node in enumerate(ir) if node.strings and node.strings.unsourced is not None]
        self.has_verbatim = bool(verbatim)
        self._enumerator = ValueEnumerator(self._nodes, token_index)
        self.reader = Reader(self._nodes)
        self.risky_tokens = RiskyTokenFilter(self._nodes, self._enumerator, token_index)
        self.completion_bound = CompletionBound(self._nodes, self._enumerator)
        unique = [shape for node in ir for shape in node.arrays if shape.unique]
        extended = [shape for node in ir for shape in node.objects if shape.extras]
        limited = [shape for shape in extended if not all(is_extendable(extra.keys.inner) for extra in shape.extras)]
        repeating = any(may_repeat_keys(shape) for node in ir for shape in node.objects)
        self._has_extras, self._needs_reader = bool(extended), bool(unique or limited or repeating or sources)
        starving = any(map(self._can_starve, unique))
        self.needs_whole_plans = starving or any(shape.min_properties > 1 for shape in limited)
        """Whether a choice can use up what a later member needs, so that every step must be planned to the end."""
        if sources and not all(self._nodes[node].source or self._enumerator.smallest(node) for node in verbatim):
            self.needs_whole_plans = True  # Some keys and items lead to a value that no source fits.
        if self.needs_whole_plans and self.plan(State(StackFrame.root()), whole=True, effort=Effort()) is None:
            if sources:
                cause = f"The source has no part that fits the required value at {self._unfit(ROOT)!r}"
                raise SourceError(cause, hint="Allow null there, or loosen its keywords.")
            cause = "No document satisfies the schema: it asks for more distinct items or keys than there are"
            raise ConstraintError(cause, hint="Lower minItems or minProperties, or allow more values.")

    @cached_property
    def opening_plan(self) -> tuple[int, ...]:
        """The tokens of the shortest document that the planner finds."""
        text = self.plan(State(StackFrame.root()), whole=True, effort=Effort())
        if text is None or self.token_index.cost(text) == math.inf:
            cause = f"No document of at most {LONGEST_PLAN:,} bytes was found, so none can be fitted to a token limit"
            raise ConstraintError(cause, hint="Lower minLength or minItems.")
        return self.token_index.tokens(text)

    @property
    def min_tokens(self) -> int:
        return len(self.opening_plan)

    @property
    def are_needed(self) -> bool:
        """Whether the grammar alone would allow too much."""
        return self._needs_reader or self._has_extras

    @property
    def only_keys_repeat(self) -> bool:
        """Whether nothing but the closing quote of a key can be wrong in what the grammar allows."""
        return not self._needs_reader

    def check_budget(self, max_tokens: int | None) -> None:
        if max_tokens is not None and max_tokens < self.min_tokens:
            cause = f"The shortest document needs {self.min_tokens} tokens, but the limit is {max_tokens}"
            raise ConstraintError(cause, hint=f"Allow at least {self.min_tokens} tokens.")

    def matcher(self, parser: Parser, inputs: MatcherInputs) -> Matcher:
        """The cheapest matcher that makes every check. The parser is at the start of a document."""
        self.check_budget(inputs.max_tokens)
        if inputs.max_tokens is not None or self._needs_reader:
            return CheckedMatcher(self, parser, inputs)
        return (UniqueKeyMatcher if self._has_extras else ParserMatcher)(parser, self.forcing, inputs)

    def plan(self, state: State, whole: bool, effort: Effort) -> bytes | None:
        try:
            if not whole and self.risky_tokens.is_safe(state):
                return b""
            return Planner(self._enumerator, state, whole, effort).plan()
        except ScalarError as error:
            raise ConstraintError(f"A value cannot be planned: {error}", hint="Simplify its keywords.") from None

    def with_sources(self, sources: SourceIndex) -> "JsonChecks":
        return JsonChecks(self._nodes.ir, self.forcing, sources) if self.has_verbatim else self

    def _unfit(self, index: int, pointer: str = "") -> str:
        """The pointer of a value that every document needs and no source has."""
        node = self._nodes.ir[index]
        needed: list[tuple[str | int, int]] = [
            (member.name, member.value) for shape in node.objects for member in shape.properties if member.required
        ]
        needed += [pair for shape in node.arrays for pair in enumerate(item_nodes(shape)[: shape.min_items])]
        for step, child in needed if pointer.count("/") < _DEEPEST_POINTER else ():
            if not self._enumerator.smallest(child):
                return self._unfit(child, below(pointer, step))
        return pointer

    def _can_starve(self, shape: ArrayShape) -> bool:
        if shape.counted or shape.min_items < 2:
            return bool(shape.counted)
        items = None if shape.prefix else shape.items
        return items is None or not self.risky_tokens.has_values(items, shape.min_items)


class _BranchCosts(NamedTuple):
    """The branches from a state with their costs, the cheapest first. It holds for as long as a string stays free."""

    state: State
    whole: bool
    parser_mask: Mask
    branches: list[tuple[float, Branch]]
    live: Mask


class _Step(NamedTuple):
    mask: Mask
    branches: Sequence[tuple[float, Branch]] = ()
    too_costly: Mask | None = None
    """The tokens that only the budget forbids."""


class CheckedMatcher(ParserMatcher):
    """Near the limit it always holds tokens that finish in time. Any other token needs such a plan of its own."""

    def __init__(self, checks: JsonChecks, parser: Parser, inputs: MatcherInputs) -> None:
        super().__init__(parser, checks.forcing, inputs)
        self._checks, self._index = checks, checks.token_index
        self._state = State(StackFrame.root())
        self._plan = () if inputs.max_tokens is None else checks.opening_plan
        self._costs: _BranchCosts | None = None
        self._step: _Step | None = None
        self._cleared: list[int] = []  # Forced tokens that need no further check

    def _fill(self, out: Mask) -> None:
        if self._step:
            out[:] = self._step.mask
            return
        self._parser.fill(out)
        if self._checks.needs_whole_plans or self._is_near_limit():
            self._step = self._steer(out)
        elif (suspects := self._checks.risky_tokens.suspects(self._state, out)) is None:
            self._step = _Step(self._branch_costs(out, whole=False).live)
        else:
            if allowed := [token for token in set(suspects) if allows(out, token)]:
                lookahead = self._lookahead(whole=False)
                forbid(out, [token for token in allowed if lookahead.plan_after(token) is None])
            self._step = _Step(out.copy())
        out[:] = self._step.mask

    def _advance(self, token: int) -> bool:
        if not (piece := self._vocabulary.token_bytes(token)):
            return False
        is_cleared = self._cleared[:1] == [token]
        if not is_cleared and not self._step and self._needs_mask(token):
            self.mask()
        step = self._step
        if (step and not allows(step.mask, token)) or not self._parser.advance(token):
            return False
        if not (state := self._checks.reader.read(self._state, piece)):
            self._parser.rollback(1)
            return False
        self._plan = self._plan_after(token, step.branches if step else ())
        if step and step.too_costly is not None and not self.closed_early:
            self.closed_early = not self._index.all_start(step.too_costly, (token, *self._plan))
        self._state, self._step = state, None
        self._cleared = self._cleared[1:] if is_cleared else []
        return True

    def _forced_tokens(self) -> list[int]:
        """The parser's, as far as the budget allows them: near the limit it may need a shorter spelling."""
        tokens = super()._forced_tokens()
        if not tokens or not (self._checks.needs_whole_plans or self._is_near_limit(tokens)):
            self._cleared = tokens.copy()
            return tokens
        return tokens[: self.validate(tokens)]

    @property
    def state(self) -> State:
        return self._state

    @property
    def json_state(self) -> State:
        return self._state

    def moved(self, parser: Parser, state: State) -> Self:
        """A matcher at another point in the document, for a caller that reads the text and keeps the budget itself."""
        twin = copy.copy(self)
        twin._parser, twin._state, twin._step = parser, state, None
        return twin

    def branches(self) -> list[Branch]:
        """Each token that leaves a way to finish, with a plan for it."""
        parser_mask = np.empty(self._index.words, np.int32)
        self._parser.fill(parser_mask)
        return [branch for _, branch in self._branch_costs(parser_mask, whole=True).branches]

    def _end(self, token: int) -> bool:
        """A number could have gone on, had there been room."""
        if self._state.phase is IN_BARE and self._state.frame.parent is None and self._is_near_limit():
            self.mask()
        too_costly = self._step.too_costly if self._step else None
        accepted = self._parser.can_end()
        self.closed_early |= accepted and too_costly is not None and bool(too_costly.any())
        return accepted

    def _state_key(self) -> Hashable | None:
        return state_key(self._state)

    def _needs_mask(self, token: int) -> bool:
        """False only if the parser's word on the token is enough. That makes most drafts cheap to check."""
        if self._checks.needs_whole_plans or self._state.frame.recording or self._is_near_limit():
            return True
        suspects = self._checks.risky_tokens.outside_items(self._state)
        return suspects is None or token in suspects

    def _is_near_limit(self, ahead: Sequence[int] = ()) -> bool:
        if self._left == math.inf:
            return False
        text = b"".join(self._index.pieces[token] for token in ahead)
        deepest = self._state.frame.depth + text.count(b"{") + text.count(b"[") + self._index.max_opened
        return self._left - len(ahead) <= self._checks.completion_bound.down_to(deepest)

    def _lookahead(self, whole: bool) -> Lookahead:
        plan = partial(self._checks.plan, whole=whole, effort=Effort())
        return Lookahead(self._checks.reader, self._index, plan, self._state)

    def _branch_costs(self, parser_mask: Mask, whole: bool) -> _BranchCosts:
        self._state = self._state.settled()
        state, known = _without_unrivalled_text(self._state), self._costs
        if known and (known.state, known.whole) == (state, whole) and np.array_equal(known.parser_mask, parser_mask):
            return known
        branches = self._lookahead(whole).branches(unpack(parser_mask))
        costs = [(self._index.cost(branch.plan), branch) for branch in branches] if whole else []
        if state is not self._state and any(self._state.text in branch.plan for branch in branches):
            state = self._state
        costs.sort(key=lambda pair: pair[0])
        self._costs = _BranchCosts(state, whole, parser_mask.copy(), costs, self._mask_of(branches, parser_mask))
        return self._costs

    def _mask_of(self, branches: list[Branch], parser_mask: Mask) -> Mask:
        held = (*self._index.end_tokens, *self._plan[:1])
        return mask_of([held, *(branch.tokens for branch in branches)], self._words) & parser_mask

    def _steer(self, parser_mask: Mask) -> _Step:
        costs = self._branch_costs(parser_mask, whole=True)
        fitting = [pair for pair in costs.branches if pair[0] < self._left]
        if len(fitting) == len(costs.branches) and all(allows(costs.live, token) for token in self._plan[:1]):
            return _Step(costs.live, fitting)
        mask = self._mask_of([branch for _, branch in fitting], parser_mask)
        return _Step(mask, fitting, None if self._left == math.inf else costs.live & ~mask)

    def _plan_after(self, token: int, branches: Sequence[tuple[float, Branch]]) -> tuple[int, ...]:
        held = self._plan[1:] if self._plan[:1] == (token,) else None
        for cost, branch in branches:
            if held is not None and len(held) <= cost:
                break
            if token in branch.tokens:
                return self._index.tokens(branch.plan)
        return held or ()


def _without_unrivalled_text(state: State) -> State:
    """Once no earlier string starts like this one, more text changes no plan."""
    if state.phase is not IN_STRING or not state.frame.recording or starting_with(state.leaves, state.text):
        return state
    return state._replace(text=b"", cursors=state.current_cursors())
