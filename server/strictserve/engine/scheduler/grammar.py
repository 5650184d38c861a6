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
    """Stops a matcher's work, because its request has failed or because another thread will do it again."""


class _LoopClock:
    """The loop's processor time. Reading it takes a system call, so quick calls share one reading."""

    read_at = seconds = 0.0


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
        self._was_quick = False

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
        if not (forced := self._in_loop(self._matcher.forced_tokens)):
            return []
        if self._watch:
            watch, vocabulary = self._watch
            recent = b"".join(map(vocabulary.text_bytes, self._tokens[-_RECENT_TOKENS:]))
            forced = forced[: watch.before_pause(recent, list(map(vocabulary.text_bytes, forced)))]
        return [token for token in forced if token not in self._unforced] if self._unforced else forced

    def likely_bytes(self) -> bytes:
        likely = self._in_loop(self._matcher.likely_bytes) or b""
        if self._watch and not likely:  # The text that a watch kept from being forced is still the likeliest.
            return b"".join(map(self._watch[1].token_bytes, self._in_loop(self._matcher.forced_tokens) or ()))
        return likely

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        self.fill(bitmask.numpy()[batch_index])

    def fill(self, row: Mask) -> None:
        if not self._in_loop(self._fill, row) or self.failed:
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
            accepted = self._guarded(self._read)  # No mask follows, and the outcome depends on it.
        return not self.failed and accepted is not False

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens[: self._in_loop(self._matcher.validate, tokens) or 0]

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

    def _fill(self, row: Mask) -> bool:
        self._matcher.fill(row)
        return True

    def _read(self) -> bool:
        unread = self._unread
        while unread:
            if not self._matcher.advance(unread[0]):
                del self._tokens[-len(unread) :]
                unread.clear()
                return False
            unread.popleft()
        return True

    def _in_loop(self, step: Callable[..., Result], *arguments: Any) -> Result | None:
        """None if it failed or has to wait."""
        now, clock = monotonic(), _LoopClock
        if self.is_slow or (self._budget.hold_up_left(now) <= 0 and self._turn_slow()):
            return None
        if now > clock.read_at + FREE_SECONDS:
            clock.read_at, clock.seconds = now, working_seconds()
        set_pace(self._stop_if_late)
        result = self._guarded(step, *arguments)
        set_pace(None)
        if (seconds := monotonic() - now - FREE_SECONDS) > 0:
            seconds = min(seconds, working_seconds() - clock.seconds - FREE_SECONDS)
            if seconds > 0:
                self._budget.hold_up(seconds)
                self._spend(seconds)
                if self._budget.hold_up_left(monotonic()) < HOLD_UP_SECONDS / 4:
                    self._turn_slow()  # Between two masks, that costs no sample.
        return result

    def _stop_if_late(self) -> None:
        seconds = working_seconds() - _LoopClock.seconds
        self._stop_if_over(seconds)
        if seconds > self._budget.hold_up_left(monotonic()) and self._turn_slow():
            raise _Stopped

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
        except _Stopped:
            pass
        except ConstraintError as error:
            self._budget.exceeded_because = str(error)
            self._fail(str(error))
        except Exception:
            logger.exception("A matcher failed")
            self._fail(None)
        return None

    def _fail(self, cause: str | None) -> None:
        if not self.failed:
            self._cause, self.failed = cause, True
            self._turn_slow()  # So that the scheduler looks at it, and ends it.
