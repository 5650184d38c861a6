"""The matcher for a lone document in any spelling, narrowed so that it ends in time."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from strictserve_grammar.base.bitmasks import Mask, allow, allows, mask_of, tokens_of
from strictserve_grammar.matchers.json.lookahead import Branch
from strictserve_grammar.matchers.json.reader import State
from strictserve_grammar.matchers.protocol import Matcher, MatcherInputs
from strictserve_grammar.matchers.spelling import text
from strictserve_grammar.matchers.spelling.document import SpelledDocument
from strictserve_grammar.matchers.spelling.tables import Tables


class _Step(NamedTuple):
    mask: Mask
    fitting: Sequence[tuple[float, Branch]] = ()
    too_costly: Mask | None = None
    """The tokens that only the budget forbids."""


class SpelledMatcher(Matcher):
    """Near the limit it always holds tokens that finish in time. Any other token needs such a plan of its own."""

    def __init__(self, document: SpelledDocument, tables: Tables, inputs: MatcherInputs) -> None:
        self._checks = document.fixed.checks
        super().__init__(self._checks.forcing.vocabulary, inputs)
        self._document, self._tables = document, tables
        self._plan = () if inputs.max_tokens is None else self._checks.opening_plan
        self._step: _Step | None = None

    @property
    def json_state(self) -> State | None:
        """None in the middle of an escape, and only there."""
        return self._document.json_state if self._document.spelling.in_string else self._document.fixed.state

    def likely_bytes(self) -> bytes:
        return self._document.likely_bytes()

    def _fill(self, out: Mask) -> None:
        out[:] = self._current_step().mask

    def _advance(self, token: int) -> bool:
        if not (piece := self._vocabulary.token_bytes(token)):
            return False
        step = self._current_step() if self._step or self._needs_plans() else None
        if (step and not allows(step.mask, token)) or not (document := self._document.advance(piece)):
            return False
        if not step and not document.is_live():
            self._document.restore()
            return False
        if self._plan or (step and step.fitting):
            self._plan = self._plan_after(token, step.fitting if step else ())
        if step and step.too_costly is not None and not self.closed_early:
            self.closed_early = self._was_steered(step.too_costly, piece)
        self._document, self._step = document, None
        return True

    def _end(self, token: int) -> bool:
        """A number could have gone on, had there been room."""
        accepted = self._document.parser.can_end()
        if accepted and self._document.spelling.phase is text.IN_BARE and self._is_near_limit():
            too_costly = self._current_step().too_costly
            self.closed_early |= too_costly is not None and bool(too_costly.any())
        return accepted

    def _forced_tokens(self) -> list[int]:
        """The schema's, as far as the budget allows them: near the limit it may need a shorter spelling."""
        trial = _Trial(self._document, self._vocabulary.pieces)
        try:
            run = self._checks.forcing.advance_over(trial)
            ending = [self._vocabulary.end_tokens[0]] if self._document.parser.must_end() else []
        finally:
            self._document.restore()
        tokens = run + ending
        return tokens[: self.validate(tokens)] if tokens and self._needs_plans(run) else tokens

    def _state_key(self) -> Hashable | None:
        return self._document.state_key()

    def _token_classes(self) -> Sequence[int] | None:
        return self._document.token_classes()

    def _needed_tokens(self) -> float:
        return math.inf if self._checks.needs_whole_plans else self._document.completion_bound()

    def _limit(self, left: float) -> None:
        super()._limit(left)
        self._plan, self._step = (), None

    def _rewind(self, count: int) -> None:
        """The parser has taken another number of tokens: `_restore` sees to it."""

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        super()._restore(checkpoint)
        self._document.restore()

    def _detach(self) -> None:
        self._document = self._document.copy()

    def _needs_plans(self, ahead: Sequence[int] = ()) -> bool:
        return self._checks.needs_whole_plans or self._is_near_limit(ahead)

    def _is_near_limit(self, ahead: Sequence[int] = ()) -> bool:
        if self._left == math.inf:
            return False
        written = b"".join(self._vocabulary.pieces[token] for token in ahead)
        return self._left - len(ahead) <= self._document.completion_bound(written.count(b"{") + written.count(b"["))

    def _current_step(self) -> _Step:
        if not self._step:
            self._step = self._steer() if self._needs_plans() else _Step(self._document.mask())
        return self._step

    def _steer(self) -> _Step:
        costs = [(self._tables.cost(branch.plan), branch) for branch in self._document.branches()]
        fitting = sorted((pair for pair in costs if pair[0] < self._left), key=lambda pair: pair[0])
        mask = mask_of((branch.tokens for _, branch in fitting), self._words)
        allow(mask, [*self._plan[:1], *self._vocabulary.end_tokens * self._document.parser.can_end()])
        if len(fitting) == len(costs) or self._left == math.inf:
            return _Step(mask, fitting)
        too_costly = mask_of((branch.tokens for cost, branch in costs if cost >= self._left), self._words)
        return _Step(mask, fitting, too_costly & ~mask)

    def _plan_after(self, token: int, fitting: Sequence[tuple[float, Branch]]) -> tuple[int, ...]:
        held = self._plan[1:] if self._plan[:1] == (token,) else None
        for cost, branch in fitting:
            if held is not None and len(held) <= cost:
                break
            if token in branch.tokens:
                return self._tables.tokens(branch.plan)
        return held or ()

    def _was_steered(self, too_costly: Mask, piece: bytes) -> bool:
        """Not if the budget forbade only other spellings of what is written anyway."""
        pieces, spelling = self._vocabulary.pieces, self._document.spelling
        written = text.read(spelling, piece + b"".join(pieces[token] for token in self._plan))
        assert written
        for token in tokens_of(too_costly):
            step = text.read(spelling, pieces[token])
            starts = (text.promised(step[0]) or (b"\\",)) if step else ()
            if not step or not any(written[1].startswith(step[1] + start) for start in starts):
                return True
        return False


class _Trial:
    """A document that moves, as `Forcing` wants it."""

    def __init__(self, document: SpelledDocument, pieces: list[bytes]) -> None:
        self._document, self._pieces = document, pieces
        self.forced_bytes = document.forced_bytes

    def fill(self, out: Mask) -> None:
        """A token that only adds newlines after the document is not worth a pass."""
        out[:] = self._document.without_fence().mask()

    def advance(self, token: int) -> bool:
        document = self._document.advance(self._pieces[token])
        self._document = document or self._document
        return document is not None
