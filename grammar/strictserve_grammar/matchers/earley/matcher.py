"""The matcher for rules, narrowed so that the answer ends in time."""

import copy
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from strictserve_grammar.base import deadline
from strictserve_grammar.base.bitmasks import Mask, allow, allows, mask_of
from strictserve_grammar.base.errors import TextError
from strictserve_grammar.ir.scalars import ScalarError
from strictserve_grammar.ir.symbols import Marker
from strictserve_grammar.matchers.earley.lexemes import Special
from strictserve_grammar.matchers.earley.mask_builder import Branch, Plan
from strictserve_grammar.matchers.earley.position import Position
from strictserve_grammar.matchers.forcing import Forcing
from strictserve_grammar.matchers.protocol import Matcher, MatcherInputs

# A plan's pieces may take fewer tokens together than apart. A plan that is heavier than this is not tried.
_MAX_SAVING = 16
_LONGEST_FORCED_RUN = 4096


class _Step(NamedTuple):
    mask: Mask
    fitting: Sequence[Branch] = ()


class bounded_work:
    """A class, since a generator would cost more than most tokens do."""

    def __enter__(self) -> None:
        self._is_outermost = deadline.start()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._is_outermost:
            deadline.stop()
        if error and isinstance(error, ScalarError | RecursionError):
            raise TextError(f"A pattern is too complex to follow: {error}", hint="Simplify it.") from None


class EarleyMatcher(Matcher):
    """Near the limit it always holds tokens that finish in time. Any other token needs such a plan of its own."""

    def __init__(self, position: Position, forcing: Forcing, inputs: MatcherInputs, plan: tuple[int, ...]) -> None:
        super().__init__(forcing.vocabulary, inputs)
        self._position, self._mask_builder, self._forcing = position, position.mask_builder, forcing
        self._plan: tuple[int, ...] | None = plan
        self._step: _Step | None = None

    @property
    def json_state(self) -> Any:
        return self._position.json_state

    def likely_bytes(self) -> bytes:
        return self._position.likely_bytes()

    def _fill(self, out: Mask) -> None:
        with bounded_work():
            out[:] = self._current_step().mask

    def _end(self, token: int) -> bool:
        with bounded_work():
            if self._position.can_end and self._left < math.inf:
                self._note_steering(self._current_step(), ())
            return self._position.can_end

    def _advance(self, token: int) -> bool:
        if not self._vocabulary.text_bytes(token):
            return False
        try:
            with bounded_work():
                return self._take(token)
        finally:
            self._position.restore()

    def _take(self, token: int) -> bool:
        if self._left < math.inf and not self._step:
            if self._takes_forced(token):
                return True
            self._position.restore()
        step = self._current_step() if self._left < math.inf else self._step
        if step and not allows(step.mask, token):
            return False
        if not (position := self._position.after(token, is_allowed=step is not None)):
            return False
        plan = self._plan_after(token, step.fitting if step else ())
        if step:
            self._note_steering(step, (token, *(plan or ())))
        self._move(position, plan)
        return True

    def _forced_tokens(self) -> list[int]:
        try:
            return self._forced_run()
        finally:
            self._position.restore()

    def _state_key(self) -> Hashable | None:
        return self._position.state_key()

    def _token_classes(self) -> Sequence[int] | None:
        with bounded_work():
            return self._position.token_classes()

    def _needed_tokens(self) -> float:
        with bounded_work():
            return self._position.heaviest()

    def _limit(self, left: float) -> None:
        super()._limit(left)
        self._move(self._position, None)

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        super()._restore(checkpoint)
        self._position.restore()

    def _forced_run(self) -> list[int]:
        trial, run = _Trial(copy.copy(self)), list[int]()
        with bounded_work():
            while len(run) < _LONGEST_FORCED_RUN:
                lexeme = trial.matcher._position.only_lexeme
                if lexeme is Special.END or not trial.matcher._left:
                    return [*run, self._vocabulary.index.end_tokens[0]]
                tokens = [lexeme.token] if isinstance(lexeme, Marker) else self._forcing.advance_over(trial)
                if not tokens or (isinstance(lexeme, Marker) and not trial.advance(lexeme.token)):
                    break
                run += tokens
        return run

    def _detach(self) -> None:
        self._position = self._position.copy()

    def _move(self, position: Position, plan: tuple[int, ...] | None) -> None:
        self._position, self._plan, self._step = position, plan, None

    def _takes_forced(self, token: int) -> bool:
        """Forced text that plainly fits needs no mask."""
        if not self._position.is_forced(token) or not (position := self._position.after(token, is_allowed=True)):
            return False
        held = self._plan_after(token, ())
        if held is None and not ((plan := position.plan()) and self._fits(plan)):
            return False
        self._move(position, held)
        return True

    def _current_step(self) -> _Step:
        if not self._step:
            mask = self._position.mask
            is_far = self._left == math.inf or self._position.heaviest() < self._left
            self._step = _Step(mask) if is_far else self._steered_step()
        return self._step

    def _steered_step(self) -> _Step:
        token_index, fitting = self._vocabulary.index, []
        if self._plan is None and (plan := self._position.plan()):
            self._plan = plan.tokens(self._mask_builder.speller)
        for branch in self._position.branches():
            deadline.check()
            if self._fits(branch.plan):
                fitting.append(branch)
        mask = mask_of((branch.tokens for branch in fitting), token_index.words) & self._position.mask
        allow(mask, [*(self._plan or ())[:1], *token_index.end_tokens * self._position.can_end])
        return _Step(mask, fitting)

    def _fits(self, plan: Plan) -> bool:
        if not self._left <= plan.weight <= _MAX_SAVING * self._left:
            return plan.weight < self._left
        return len(plan.tokens(self._mask_builder.speller)) < self._left

    def _plan_after(self, token: int, fitting: Sequence[Branch]) -> tuple[int, ...] | None:
        plans = [self._plan[1:]] if self._plan and self._plan[0] == token else []
        plans += [branch.plan.tokens(self._mask_builder.speller) for branch in fitting if token in branch.tokens]
        return min(plans, key=len, default=None)

    def _note_steering(self, step: _Step, written: Sequence[int]) -> None:
        if not self.closed_early and step.mask is not self._position.mask:
            self.closed_early = not self._vocabulary.index.all_start(self._position.mask & ~step.mask, written)


class _Trial:
    """A spare matcher, as `Forcing` wants it. It leaves the history alone, which it shares with the original."""

    def __init__(self, matcher: EarleyMatcher) -> None:
        self.matcher = matcher
        self.fill, self.advance = matcher._fill, matcher._accept

    def forced_bytes(self) -> bytes:
        return self.matcher._position.forced_bytes()
