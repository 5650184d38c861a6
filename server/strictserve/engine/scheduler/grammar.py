"""Our matcher, behind the interface that vLLM's scheduler drives."""

import logging
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

import torch
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from strictserve.core.generation import GrammarEnding, Retractions
from strictserve.core.watch import Watch
from strictserve.engine.messages import Outcome
from strictserve.engine.scheduler.mask_budget import FREE_SECONDS, HOLD_UP_SECONDS, MaskBudget
from strictserve_grammar import Compiler, ConstraintError, Matcher, MatcherInputs, Vocabulary
from strictserve_grammar.analysis import Mask, set_pace, working_seconds

logger = logging.getLogger(__name__)

# Enough of an answer's end for a watch, which looks back over at most a key.
_RECENT_TOKENS = 24

Result = TypeVar("Result")


class _Stopped(Exception):
    """Stops a matcher's work, because it is no longer needed or because another thread will do it again."""


class _Loop:
    """What the engine's loop is working on. The scheduler enters it around each of its steps."""

    def __init__(self) -> None:
        self.grammar: VllmGrammar | None = None
        # The loop's processor time. Reading it takes a system call, so quick calls share one reading.
        self.seconds = self.read_again_at = 0.0

    def __enter__(self) -> None:
        set_pace(self._pace)

    def __exit__(self, *error: object) -> None:
        set_pace(None)

    def _pace(self) -> None:
        if self.grammar:
            self.grammar.stop_if_late(working_seconds() - self.seconds)


engine_loop = _Loop()


class VllmGrammar(StructuredOutputGrammar):
    """Follows one sequence's tokens. A failure ends its request with an error, and never reaches the engine's loop.

    Once its request has held the loop up for too long it `is_slow`. The loop then leaves the matcher alone: tokens are
    only noted, nothing is forced or drafted, and another thread has to `prepare` each mask.
    """

    def __init__(self, matcher: Matcher, budget: MaskBudget | None = None, on_slow: Callable[[], bool] = bool) -> None:
        """`on_slow` says whether it will see to it that masks are prepared. Otherwise the work stays in the loop."""
        self.failed = self.is_slow = False
        self.missed_mask = False
        """A row was left open, so its sample must be dropped."""
        self.jumped_tokens = 0
        self._matcher, self._budget, self._on_slow = matcher, budget or MaskBudget(), on_slow
        self._may_retract = False
        self._end_tokens: tuple[int, ...] = ()
        self._unforced: tuple[int, ...] = ()
        self._cause: str | None = None
        self._watch: tuple[Watch, Vocabulary] | None = None
        self._tokens: list[int] = []
        self._unread: deque[int] = deque()  # Accepted, but not by the matcher yet
        self._prepared: Mask | None = None
        self._was_quick = self._is_guessing = False

    @classmethod
    def start(cls, compiler: Compiler, ending: GrammarEnding, max_drafts: int, **pacing: Any) -> "VllmGrammar":
        inputs = MatcherInputs(ending.budget, max_drafts, ending.sources, ending.max_retracted, len(ending.opening))
        matcher = compiler.load(ending.grammar).matcher(inputs=inputs)
        if not all(map(matcher.advance, ending.opening)):
            raise ValueError("the grammar rejects its own opening")
        grammar = cls(matcher, **pacing)
        grammar._tokens, grammar._end_tokens = list(ending.opening), compiler.vocabulary.end_tokens
        grammar._watch = (ending.watch, compiler.vocabulary) if ending.watch else None
        grammar._may_retract = bool(ending.max_retracted)
        if ending.states_key:  # The pass that samples the end token computes the forced tokens before it.
            grammar._unforced = grammar._end_tokens
        return grammar

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.jumped_tokens, self._matcher.closed_early, self._cause, self.retractions)

    @property
    def retractions(self) -> Retractions | None:
        return Retractions(self._matcher.settled_tokens, self._matcher.retractions) if self._may_retract else None

    @property
    def is_prepared(self) -> bool:
        return self._prepared is not None and not self._unread

    def forced_tokens(self) -> list[int]:
        """What a jump appends here. Drafts ask too, so that they force exactly what a jump would."""
        forced = self._in_loop(self._matcher.forced_tokens)
        return self._cut(forced) if forced else []

    def walk(self, tokens: list[int]) -> tuple[int, list[int]]:
        """Accepts tokens until one is refused or is followed by a jump. Returns how many it took, and that jump."""
        length = len(self._tokens)
        forced = self._guess(self._walk, tokens) or []
        return len(self._tokens) - length, forced

    def likely_bytes(self) -> bytes:
        likely = self._guess(self._matcher.likely_bytes) or b""
        if self._watch and not likely:  # The text that a watch kept from being forced is still the likeliest.
            return b"".join(map(self._watch[1].token_bytes, self._guess(self._matcher.forced_tokens) or ()))
        return likely

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        self.fill(bitmask.numpy()[batch_index])

    def fill(self, row: Mask) -> None:
        if self._in_loop(self._matcher.fill, row, otherwise=False) is False or self.failed:
            prepared = self._prepared if self.is_prepared and not self.failed else None
            row[:] = -1 if prepared is None else prepared  # The sampler needs something to pick.
            self.missed_mask |= prepared is None
            self._prepared = None

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        """While it is slow, a wrong token fails the request when the next mask is prepared."""
        self._unread += tokens
        self._tokens += tokens
        accepted = self._in_loop(self._read)
        if self.is_slow and self._unread and self._unread[-1] in self._end_tokens:
            accepted = self._in_loop(self._read, is_urgent=True)  # No mask follows, and the outcome depends on it.
        return not self.failed and accepted is not False

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens[: self._guess(self._matcher.validate, tokens) or 0]

    def rollback(self, num_tokens: int) -> None:
        del self._tokens[len(self._tokens) - num_tokens :]
        while num_tokens and self._unread:
            self._unread.pop()
            num_tokens -= 1
        if num_tokens:
            self._prepared = None
            self._guarded(self._matcher.rollback, num_tokens)

    def is_terminated(self) -> bool:
        return self._matcher.finished

    def reset(self) -> None:
        raise NotImplementedError("vLLM's scheduler never resets a grammar")

    def prepare(self, wait_for_turn: Callable[[], None]) -> None:
        """Works out the next mask, on another thread than the loop's."""
        started = working_seconds()

        def pace() -> None:
            self._stop_if_over(working_seconds() - started)
            wait_for_turn()

        set_pace(pace)
        if self._guarded(self._read) is False:
            logger.error("A matcher rejected a token that its mask had allowed")
            self._fail(None)
        self._prepared = self._guarded(self._matcher.mask)
        seconds = working_seconds() - started - FREE_SECONDS
        self._was_quick = seconds <= 0
        if seconds > 0:
            self._spend(seconds)

    def recover(self) -> bool:
        """Goes back to working in the loop, if that seems safe."""
        if self.is_prepared and self._was_quick and self._budget.hold_up_left(monotonic()) > HOLD_UP_SECONDS / 2:
            self.is_slow, self._prepared = False, None
        return not self.is_slow

    def stop_if_late(self, seconds: float) -> None:
        """Interrupts a call that has taken so long, if it was only a guess or its request has to wait or fail."""
        if not self._is_guessing:
            self._stop_if_over(seconds)
        elif seconds > self._budget.guessing_left(len(self._tokens)):
            raise _Stopped
        if not self.is_slow and seconds > self._budget.hold_up_left(monotonic()) and self._turn_slow():
            raise _Stopped

    def _walk(self, tokens: list[int]) -> list[int]:
        for token in tokens:
            if not self._matcher.advance(token):
                break
            self._tokens.append(token)
            if (forced := self._matcher.forced_tokens()) and (forced := self._cut(forced)):
                return forced
        return []

    def _cut(self, forced: list[int]) -> list[int]:
        """Leaves out the forced tokens at which the model has to be asked all the same."""
        if self._watch:
            watch, vocabulary = self._watch
            recent = b"".join(map(vocabulary.text_bytes, self._tokens[-_RECENT_TOKENS:]))
            forced = forced[: watch.before_pause(recent, list(map(vocabulary.text_bytes, forced)))]
        return [token for token in forced if token not in self._unforced] if self._unforced else forced

    def _read(self) -> bool:
        unread = self._unread
        while unread:
            if not self._matcher.advance(unread[0]):
                del self._tokens[-len(unread) :]
                unread.clear()
                return False
            unread.popleft()
        return True

    def _guess(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """For work that only a draft needs. Returns None if the request has no time left for that."""
        if not self._budget.is_untouched and self._budget.guessing_left(len(self._tokens)) <= 0:
            return None
        self._is_guessing = True
        result = self._in_loop(step, *arguments)
        self._is_guessing = False
        return result

    def _in_loop(
        self, step: Callable[..., Any], *arguments: Any, otherwise: Any = None, is_urgent: bool = False
    ) -> Any:
        """Returns `otherwise` if the call failed or has to wait. This runs three times for each sampled token."""
        now, loop = monotonic(), engine_loop
        if (self.is_slow or self.failed or not self._budget.is_untouched) and not self._may_work(now, is_urgent):
            return otherwise
        if now > loop.read_again_at:
            loop.seconds, loop.read_again_at = working_seconds(), now + FREE_SECONDS
        loop.grammar = self
        try:
            result = step(*arguments)
        except Exception as error:
            result = otherwise
            self._fail_for(error)
        loop.grammar = None
        if (seconds := monotonic() - now) > FREE_SECONDS:
            self._charge_loop(min(seconds, working_seconds() - loop.seconds) - FREE_SECONDS)
        return result

    def _may_work(self, now: float, is_urgent: bool) -> bool:
        if self._budget.exceeded_because:
            self._fail(self._budget.exceeded_because)
        elif self._budget.hold_up_left(now) <= 0:
            self._turn_slow()
        return not self.failed and (is_urgent or not self.is_slow)

    def _charge_loop(self, seconds: float) -> None:
        if seconds > 0:
            self._budget.hold_up(seconds)
            (self._budget.spend_on_guess if self._is_guessing else self._spend)(seconds)
            if self._budget.hold_up_left(monotonic()) < HOLD_UP_SECONDS / 4:
                self._turn_slow()  # Between two masks, that costs no sample.

    def _stop_if_over(self, seconds: float) -> None:
        """Ends the request in the middle of a call that has taken so long, if that is past a limit."""
        if seconds > self._budget.left(len(self._tokens)):
            self._spend(seconds)
        if self.failed:
            raise _Stopped

    def _turn_slow(self) -> bool:
        self.is_slow = self.is_slow or self._on_slow()
        return self.is_slow

    def _spend(self, seconds: float) -> None:
        self._budget.spend(seconds, len(self._tokens))
        if self._budget.exceeded_because:
            self._fail(self._budget.exceeded_because)

    def _guarded(self, step: Callable[..., Result], *arguments: Any) -> Result | None:
        if self._budget.exceeded_because:
            self._fail(self._budget.exceeded_because)
        try:
            return None if self.failed else step(*arguments)
        except Exception as error:
            self._fail_for(error)
            return None

    def _fail_for(self, error: Exception) -> None:
        if isinstance(error, ConstraintError):
            self._budget.refuse(str(error))
            self._fail(str(error))
        elif not isinstance(error, _Stopped):
            logger.error("A matcher failed", exc_info=error)
            self._fail(None)

    def _fail(self, cause: str | None) -> None:
        if not self.failed:
            self._cause, self.failed = cause, True
            self._turn_slow()  # So that the scheduler looks at it, and ends it.
