"""Puts null in the place of a verbatim string that the model began with a word that no source has.

The matcher says which tokens those are. They stay in the model's context, and count toward no limit and no usage.
"""

import codecs
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING

from strictserve.core import metrics
from strictserve.core.generation import Delta, EngineRequest, GrammarEnding, Retractions, TokenLogprob
from strictserve_grammar import Vocabulary

if TYPE_CHECKING:
    from strictserve.engine.client import Engine

# What a budget that would fill the context leaves of it for invented tokens.
_RESERVED_TOKENS, _RESERVED_SHARE = 256, 0.25


def with_sources(ending: GrammarEnding, sources: tuple[str, ...], room: int, min_tokens: int | None) -> GrammarEnding:
    """`room` is the context's, after the prompt."""
    if ending.budget is None or min_tokens is None:
        return replace(ending, sources=sources, max_retracted=room)
    reserved = min(_RESERVED_TOKENS, int((room - 1 - min_tokens) * _RESERVED_SHARE))
    budget = min(ending.budget, room - 1 - reserved)
    return replace(ending, sources=sources, budget=budget, max_retracted=room - 1 - budget)


def generate_retracting(engine: "Engine", request: EngineRequest) -> AsyncGenerator[Delta]:
    """As the engine's own."""
    if isinstance(request.ending, GrammarEnding) and request.ending.max_retracted:
        return _retracting(engine, request, request.ending)
    return engine.generate(request)


async def _retracting(engine: "Engine", request: EngineRequest, ending: GrammarEnding) -> AsyncGenerator[Delta]:
    answer, room = _SettledAnswer(request, engine.vocabulary), engine.context_tokens - len(request.prompt.tokens)
    has_begun = False  # Admission counts a sequence as waiting until its first delta, even an empty one.
    async with aclosing(engine.generate(replace(request, max_tokens=room))) as deltas:
        async for written in deltas:
            if (delta := answer.read(written)).finish_reason:
                break
            if delta.tokens or not has_begun:
                yield delta
            has_begun = True
    metrics.retracted_values.inc(answer.retracted)
    if ending.states_key and answer.retracted and delta.finish_reason == "stop":
        # Confidence reads a hidden state for each of the answer's tokens, so the answer is computed as it now stands.
        opening = tuple(token for token in answer.tokens if token not in engine.vocabulary.end_tokens)
        again = replace(ending, opening=opening, budget=None, max_retracted=0)
        async with aclosing(engine.generate(replace(request, max_tokens=len(opening) + 1, ending=again))) as deltas:
            async for _ in deltas:
                pass
    yield delta


class _SettledAnswer:
    """Holds tokens back for as long as they may be retracted."""

    def __init__(self, request: EngineRequest, vocabulary: Vocabulary) -> None:
        self.tokens: list[int] = []
        self.retracted = 0
        self._request, self._vocabulary = request, vocabulary
        self._written: list[int] = []
        self._rows: list[TokenLogprob] = []
        self._place = 0  # In the written tokens
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def read(self, delta: Delta) -> Delta:
        self._written += delta.tokens
        self._rows += delta.logprobs
        settled, made = delta.retractions or Retractions(self._place, ())
        tokens, rows, listed = list[int](), list[TokenLogprob](), self._request.sampling.logprobs
        for start, end, null in made[self.retracted :]:
            tokens += [*self._written[self._place : start], *null]
            if listed is not None:
                rows += [*self._rows[self._place : start], *(TokenLogprob.certain(token, listed) for token in null)]
            self._place, self.retracted = end, self.retracted + 1
        end = len(self._written) if delta.finish_reason == "stop" else min(settled, len(self._written))
        tokens += self._written[self._place : end]
        rows += self._rows[self._place : end]
        self._place = end

        left, finish_reason = self._request.max_tokens - len(self.tokens), delta.finish_reason
        # A budget has the document fit by itself, and its end token may lie past the limit.
        has_budget = isinstance(self._request.ending, GrammarEnding) and self._request.ending.budget is not None
        if not has_budget and len(tokens) >= left + (finish_reason == "stop"):
            finish_reason = "length"
        self.tokens += (tokens := tokens[:left])
        return replace(
            delta,
            text=self._decoder.decode(b"".join(map(self._vocabulary.text_bytes, tokens))),
            tokens=tokens,
            logprobs=rows[:left],
            finish_reason=finish_reason,
            retractions=None,
            usage=replace(delta.usage, completion_tokens=len(self.tokens)),
        )
