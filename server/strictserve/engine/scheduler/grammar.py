"""Our matcher, behind the interface that vLLM's scheduler drives."""

import logging
from collections import deque
from collections.abc import Callable
from itertools import takewhile
from typing import TypeVar

import numpy as np
import torch
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from strictserve.core.generation import GrammarEnding
from strictserve.engine.messages import Outcome
from strictserve.engine.scheduler.branches import BranchMatcher
from strictserve_grammar import Compiler, ConstraintError, Matcher
from strictserve_grammar.analysis import working_seconds

logger = logging.getLogger(__name__)

# Processor time, so that a busy machine does not fail honest requests.
MASK_SECONDS = 1.0
# A mask this narrow is a choice among closed values, after which the grammar usually forces the next key.
_NARROW_MASK_WORDS = 64

Result = TypeVar("Result")


class VllmGrammar(StructuredOutputGrammar):
    """Follows one request's tokens. A failure ends that request with an error, and never reaches the engine's loop."""

    def __init__(self, matcher: Matcher | BranchMatcher, max_drafts: int) -> None:
        self.failed = False
        self.has_jumped = False
        self.jump_is_likely = False
        self.jumped_tokens = 0
        self._matcher = matcher
        self._cause: str | None = None
        self._earlier: deque[Matcher | BranchMatcher] = deque(maxlen=max_drafts)

    @classmethod
    def start(cls, compiler: Compiler, ending: GrammarEnding, max_drafts: int) -> "VllmGrammar":
        matcher = compiler.load(ending.grammar).matcher(max_tokens=ending.budget)
        if not all(map(matcher.advance, ending.opening)):
            raise ValueError("the grammar rejects its own opening")
        grammar = cls(matcher, max_drafts)
        grammar.has_jumped = bool(ending.opening)
        return grammar

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.jumped_tokens, self._matcher.closed_early, self._cause)

    def forced_tokens(self) -> list[int]:
        return self._guarded(self._matcher.forced_tokens) or []

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        row = bitmask.numpy()[batch_index]
        self._guarded(lambda: self._matcher.fill(row))
        if self.failed:
            row.fill(-1)  # The sampler needs something to pick. `accept_tokens` rejects whatever it is.
        self.jump_is_likely = self.has_jumped and int(np.count_nonzero(row)) <= _NARROW_MASK_WORDS
        self.has_jumped = False

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return bool(self._guarded(lambda: all(map(self._advance, tokens))))

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return self._guarded(lambda: list(takewhile(self._matcher.copy().advance, tokens))) or []

    def rollback(self, num_tokens: int) -> None:
        for _ in range(num_tokens):
            self._matcher = self._earlier.pop()

    def is_terminated(self) -> bool:
        return self._matcher.finished

    def reset(self) -> None:
        raise NotImplementedError("vLLM's scheduler never resets a grammar")

    def _advance(self, token: int) -> bool:
        before = self._matcher.copy() if self._earlier.maxlen else None
        accepted = self._matcher.advance(token)
        if accepted and before is not None:
            self._earlier.append(before)
        return accepted

    def _guarded(self, step: Callable[[], Result]) -> Result | None:
        if self.failed:
            return None
        started = working_seconds()
        try:
            result = step()
            if working_seconds() - started <= MASK_SECONDS:
                return result
            self._cause = f"one token's mask took more than {MASK_SECONDS:g} s"
        except ConstraintError as error:
            self._cause = str(error)
        except Exception:
            logger.exception("A matcher failed")
        self.failed = True
        return None
