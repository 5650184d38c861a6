"""Our matcher, behind the interface that vLLM's scheduler drives."""

import logging
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from strictserve.core.generation import GrammarEnding
from strictserve.engine.messages import Outcome
from strictserve_grammar import Compiler, ConstraintError, Matcher, MatcherInputs
from strictserve_grammar.analysis import working_seconds

logger = logging.getLogger(__name__)

# Processor time, so that a busy machine does not fail honest requests.
MASK_SECONDS = 1.0
# A mask this narrow is a choice among closed values, after which the grammar usually forces the next key.
_NARROW_MASK_WORDS = 64

Result = TypeVar("Result")


class VllmGrammar(StructuredOutputGrammar):
    """Follows one request's tokens. A failure ends that request with an error, and never reaches the engine's loop."""

    def __init__(self, matcher: Matcher) -> None:
        self.failed = False
        self.has_jumped = False
        self.jump_is_likely = False
        self.jumped_tokens = 0
        self._matcher = matcher
        self._unforced: tuple[int, ...] = ()
        self._cause: str | None = None

    @classmethod
    def start(cls, compiler: Compiler, ending: GrammarEnding, max_drafts: int) -> "VllmGrammar":
        inputs = MatcherInputs(ending.budget, max_drafts, sources=ending.sources, may_retract=True)
        matcher = compiler.load(ending.grammar).matcher(inputs=inputs)
        if not all(map(matcher.advance, ending.opening)):
            raise ValueError("the grammar rejects its own opening")
        grammar = cls(matcher)
        grammar.has_jumped = bool(ending.opening)
        if ending.states_key:  # The pass that samples the end token computes the forced tokens before it.
            grammar._unforced = tuple(compiler.vocabulary.end_tokens)
        return grammar

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.jumped_tokens, self._matcher.closed_early, self._cause, self._matcher.retraction)

    def forced_tokens(self) -> list[int]:
        return [token for token in self._guarded(self._matcher.forced_tokens) or () if token not in self._unforced]

    def likely_bytes(self) -> bytes:
        return self._guarded(self._matcher.likely_bytes) or b""

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        row = bitmask.numpy()[batch_index]
        self._guarded(lambda: self._matcher.fill(row))
        if self.failed:
            row.fill(-1)  # The sampler needs something to pick. `accept_tokens` rejects whatever it is.
        self.jump_is_likely = self.has_jumped and int(np.count_nonzero(row)) <= _NARROW_MASK_WORDS
        self.has_jumped = False

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return bool(self._guarded(lambda: all(map(self._matcher.advance, tokens))))

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens[: self._guarded(lambda: self._matcher.validate(tokens)) or 0]

    def rollback(self, num_tokens: int) -> None:
        self._guarded(lambda: self._matcher.rollback(num_tokens))

    def is_terminated(self) -> bool:
        return self._matcher.finished

    def reset(self) -> None:
        raise NotImplementedError("vLLM's scheduler never resets a grammar")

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
