"""An engine's matcher, narrowed so that nothing repeats and the document ends in time."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from strictserve_grammar.base.bitmasks import allows, forbid, pack, unpack
from strictserve_grammar.matchers.json.lookahead import Branch, Lookahead
from strictserve_grammar.matchers.json.planner import Effort
from strictserve_grammar.matchers.json.reader import IN_BARE, IN_STRING, State
from strictserve_grammar.matchers.json.seen import starting_with
from strictserve_grammar.matchers.json.stack import StackFrame
from strictserve_grammar.matchers.protocol import EngineMatcher, Mask

if TYPE_CHECKING:
    from strictserve_grammar.matchers.json.checks import JsonChecks


class _Survey(NamedTuple):
    """The branches from a state with their costs, the cheapest first. It holds for as long as a string stays free."""

    state: State
    whole: bool
    engine_mask: Mask
    branches: list[tuple[float, Branch]]
    live: Mask


class _Step(NamedTuple):
    mask: Mask
    branches: Sequence[tuple[float, Branch]] = ()
    too_costly: Mask | None = None
    """The tokens that only the budget forbids."""


class CheckedMatcher:
    """Near the limit it always holds tokens that finish in time. Any other token needs such a plan of its own."""

    def __init__(self, guide: "JsonChecks", engine: EngineMatcher, max_tokens: int | None) -> None:
        self._guide, self._engine, self._lexicon = guide, engine, guide.lexicon
        self._state = State(StackFrame.root())
        self._left = math.inf if max_tokens is None else max_tokens
        self._plan = () if max_tokens is None else guide.opening_plan
        self._survey: _Survey | None = None
        self._step: _Step | None = None
        self._cleared: list[int] = []  # Forced tokens that need no further check
        self.closed_early = False

    def fill(self, out: Mask) -> None:
        if self._step:
            out[:] = self._step.mask
            return
        self._engine.fill(out)
        if self._guide.is_delicate or self._is_near_limit():
            self._step = self._steer(out)
        elif (suspects := self._guide.lookout.suspects(self._state, out)) is None:
            self._step = _Step(self._surveyed(out, whole=False).live)
        else:
            if suspects:
                outlook = self._outlook(whole=False)
                forbid(
                    out, [token for token in set(suspects) if allows(out, token) and outlook.plan_after(token) is None]
                )
            self._step = _Step(out.copy())
        out[:] = self._step.mask

    def advance(self, token: int) -> bool:
        if token in self._lexicon.end_tokens:
            return self._end(token)
        is_cleared = self._cleared[:1] == [token]
        if not is_cleared and not self._step:
            self.fill(np.empty(self._lexicon.words, np.int32))
        step = self._step
        if step and not allows(step.mask, token):
            return False
        state = self._guide.reader.read(self._state, self._lexicon.pieces[token])
        if not state or not self._engine.advance(token):
            return False
        self._plan = self._plan_after(token, step.branches if step else ())
        if step and step.too_costly is not None and not self.closed_early:
            self.closed_early = self._rules_out_other_text(step.too_costly, token)
        self._state, self._step, self._left = state, None, self._left - 1
        self._cleared = self._cleared[1:] if is_cleared else []
        return True

    def forced_tokens(self) -> list[int]:
        """The engine's, as far as the budget allows them: near the limit it may need a shorter spelling."""
        tokens = self._engine.forced_tokens()
        if not tokens or not (self._guide.is_delicate or self._is_near_limit(tokens)):
            self._cleared = tokens.copy()
            return tokens
        twin = self.copy()
        refused = (index for index, token in enumerate(tokens) if not twin.advance(token))
        return tokens[: next(refused, None)]

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._engine = self._engine.copy()
        return twin

    @property
    def state(self) -> State:
        return self._state

    def moved(self, engine: EngineMatcher, state: State) -> Self:
        """A matcher at another place in the document, for a caller that reads the text and keeps the budget itself."""
        twin = copy.copy(self)
        twin._engine, twin._state, twin._step = engine, state, None
        return twin

    def branches(self) -> list[Branch]:
        """Each token that leaves a way to finish, with a plan for it."""
        engine_mask = np.empty(self._lexicon.words, np.int32)
        self._engine.fill(engine_mask)
        return [branch for _, branch in self._surveyed(engine_mask, whole=True).branches]

    def _end(self, token: int) -> bool:
        """A number could have gone on, had there been room."""
        if self._state.phase is IN_BARE and self._state.level.parent is None and self._is_near_limit():
            self.fill(np.empty(self._lexicon.words, np.int32))
        too_costly = self._step.too_costly if self._step else None
        accepted = self._engine.advance(token)
        self.closed_early |= accepted and too_costly is not None and bool(too_costly.any())
        return accepted

    def _is_near_limit(self, ahead: Sequence[int] = ()) -> bool:
        if self._left == math.inf:
            return False
        text = b"".join(self._lexicon.pieces[token] for token in ahead)
        deepest = self._state.level.depth + text.count(b"{") + text.count(b"[") + self._lexicon.most_opened
        return self._left - len(ahead) <= self._guide.ceiling.down_to(deepest)

    def _rules_out_other_text(self, too_costly: Mask, token: int) -> bool:
        """To forbid a longer spelling of the very text that is written steers nothing."""
        pieces = self._lexicon.pieces
        text = b"".join(pieces[planned] for planned in (token, *self._plan))
        return not all(text.startswith(pieces[other]) for other in np.flatnonzero(unpack(too_costly)))

    def _outlook(self, whole: bool) -> Lookahead:
        plan = partial(self._guide.plan, whole=whole, effort=Effort())
        return Lookahead(self._guide.reader, self._lexicon, plan, self._state)

    def _surveyed(self, engine_mask: Mask, whole: bool) -> _Survey:
        self._state = self._state.settled()
        state, known = _without_unrivalled_text(self._state), self._survey
        if known and (known.state, known.whole) == (state, whole) and np.array_equal(known.engine_mask, engine_mask):
            return known
        branches = self._outlook(whole).branches(unpack(engine_mask))
        costs = [(self._lexicon.cost(branch.plan), branch) for branch in branches] if whole else []
        if state is not self._state and any(self._state.text in branch.plan for branch in branches):
            state = self._state
        costs.sort(key=lambda pair: pair[0])
        self._survey = _Survey(state, whole, engine_mask.copy(), costs, self._mask_of(branches, engine_mask))
        return self._survey

    def _mask_of(self, branches: list[Branch], engine_mask: Mask) -> Mask:
        bits = np.zeros(32 * self._lexicon.words, np.bool_)
        bits[[*self._lexicon.end_tokens, *self._plan[:1]]] = True
        for branch in branches:
            bits[branch.tokens] = True
        return pack(bits) & engine_mask

    def _steer(self, engine_mask: Mask) -> _Step:
        survey = self._surveyed(engine_mask, whole=True)
        fitting = [pair for pair in survey.branches if pair[0] < self._left]
        if len(fitting) == len(survey.branches) and all(allows(survey.live, token) for token in self._plan[:1]):
            return _Step(survey.live, fitting)
        mask = self._mask_of([branch for _, branch in fitting], engine_mask)
        return _Step(mask, fitting, None if self._left == math.inf else survey.live & ~mask)

    def _plan_after(self, token: int, branches: Sequence[tuple[float, Branch]]) -> tuple[int, ...]:
        held = self._plan[1:] if self._plan[:1] == (token,) else None
        for cost, branch in branches:
            if held is not None and len(held) <= cost:
                break
            if token in branch.tokens:
                return self._lexicon.tokens(branch.plan)
        return held or ()


def _without_unrivalled_text(state: State) -> State:
    """Once no earlier string starts like this one, more text changes no plan."""
    if state.phase is not IN_STRING or not state.level.recording or starting_with(state.leaves, state.text):
        return state
    return state._replace(text=b"", cursors=state.current_cursors())
