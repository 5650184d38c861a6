"""Revises an answer before the client sees it.

Two things change tokens that the engine has already given: a verbatim string that left its source becomes null, and a
value in which the mask overruled the model becomes what the model meant. Both work on one buffer of held tokens. The
second starts the engine's request again, with the revised answer as its opening. An answer that is in a loop under a
token budget starts again in the same way, with only the budget that it needs to end.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING

from strictserve.core import metrics
from strictserve.core.generation import Delta, EngineRequest, FinishReason, GrammarEnding, Retractions, Usage
from strictserve.serving.answer_buffer import AnswerBuffer
from strictserve.serving.overruling.case import Restart
from strictserve.serving.overruling.watcher import Watcher
from strictserve.workers.compiling import TightestBudget
from strictserve.workers.pool import WorkerPool

if TYPE_CHECKING:
    from strictserve.engine.client import Engine

# A budget that would fill the context leaves this much of it for the tokens that are retracted.
_RESERVED_TOKENS, _RESERVED_SHARE = 256, 0.25


def with_sources(ending: GrammarEnding, sources: tuple[str, ...], room: int, min_tokens: int | None) -> GrammarEnding:
    """`room` is how many tokens the context has left after the prompt."""
    if ending.budget is None or min_tokens is None:
        return replace(ending, sources=sources, max_retracted=room)
    reserved = min(_RESERVED_TOKENS, int((room - 1 - min_tokens) * _RESERVED_SHARE))
    budget = min(ending.budget, room - 1 - reserved)
    return replace(ending, sources=sources, budget=budget, max_retracted=room - 1 - budget)


class RevisedAnswer:
    """One sequence. Tokens that are replaced stay in the model's context, and count toward no limit and no usage."""

    def __init__(self, engine: "Engine", pool: WorkerPool, request: EngineRequest, watcher: Watcher | None) -> None:
        assert isinstance(request.ending, GrammarEnding)
        self._engine, self._request, self._ending, self._watcher = engine, request, request.ending, watcher
        self._buffer = AnswerBuffer(engine.vocabulary, request.sampling.logprobs)
        self._usage: Usage | None = None
        self._pool = pool
        self._is_revised = self._is_closing = False
        # The rest belongs to the engine's current request.
        self._context: list[int] = []  # What the model has read and written after the prompt
        self._repeated = 0  # The engine gives an opening back first, and after a restart the buffer has it already.
        self._settled = 0  # No retraction can touch this many of the buffer's tokens.
        self._retractions = self._retracted_tokens = 0

    async def deltas(self) -> AsyncGenerator[Delta]:
        ending, last = self._ending, None
        while last is None:
            async with aclosing(self._generate(ending)) as deltas:
                async for delta in deltas:
                    is_first = self._usage is None
                    self._take(ending, delta)
                    if restart := await self._look_again(delta):
                        ending = self._start_again(restart)
                        if self._buffer.tokens[-1] in self._engine.vocabulary.end_tokens:
                            last = Delta(finish_reason="stop")
                        break
                    if delta.finish_reason == "repetition" and ending.budget is not None:
                        ending = self._start_again(await self._close_loop(ending.budget))
                        break
                    if finish_reason := self._finish_reason(delta):
                        last = replace(delta, finish_reason=finish_reason)
                        break
                    # Admission counts a sequence as waiting until its first delta, even an empty one.
                    if (ready := self._release(self._releasable())).tokens or is_first:
                        yield ready
        if self._is_revised and self._ending.states_key and last.finish_reason == "stop":
            await self._compute_again()
        final = self._release(self._settled)
        final.finish_reason, final.closed_early = last.finish_reason, last.closed_early or self._is_closing
        if self._watcher:
            self._watcher.report(final)
        yield final

    def _generate(self, ending: GrammarEnding) -> AsyncGenerator[Delta]:
        # The engine cannot tell how many tokens will be retracted, so then the limit is kept here.
        room = self._engine.context_tokens - len(self._request.prompt.tokens)
        limit = room if ending.max_retracted else self._request.max_tokens
        return self._engine.generate(replace(self._request, max_tokens=limit, ending=ending))

    def _take(self, ending: GrammarEnding, delta: Delta) -> None:
        repeated, self._repeated = self._repeated, 0
        self._buffer.append(delta.tokens[repeated:], delta.logprobs[repeated:])
        self._context += delta.tokens[repeated:]
        self._usage = replace(delta.usage, cached_tokens=(self._usage or delta.usage).cached_tokens)
        if self._watcher:
            shown_longer = 0 if ending.shown is None else len(ending.shown) - len(ending.opening)
            for each in delta.overrulings:
                self._watcher.note(each, each.place - self._retracted_tokens, each.place + shown_longer)
        if delta.retractions:
            self._retract(delta.retractions)
        if not ending.max_retracted or delta.finish_reason == "stop":
            self._settled = len(self._buffer.tokens)

    def _retract(self, retractions: Retractions) -> None:
        for written_start, written_end, null in retractions.made[self._retractions :]:
            start, end = written_start - self._retracted_tokens, written_end - self._retracted_tokens
            self._buffer.replace(start, end, null)
            if self._watcher:
                self._watcher.forget(start, end, len(null))
            self._retractions += 1
            self._retracted_tokens += end - start - len(null)
            self._is_revised = True
            metrics.retracted_values.inc()
        self._settled = min(retractions.settled_tokens - self._retracted_tokens, len(self._buffer.tokens))

    async def _look_again(self, delta: Delta) -> Restart | None:
        if self._watcher is None or self._is_closing:
            return None
        return await self._watcher.read(self._buffer, self._settled, self._context, bool(delta.finish_reason))

    async def _close_loop(self, budget: int) -> Restart:
        """The ending may itself repeat, as closing brackets do, so loops are no longer looked for."""
        self._is_closing = True
        self._request = replace(self._request, sampling=replace(self._request.sampling, repetition_detection=None))
        self._ending = ending = replace(self._ending, watch=None)
        kept = tuple(self._buffer.tokens[: self._settled])
        tightest = await self._pool.call(TightestBudget, ending.grammar, kept, budget, ending.sources)
        return Restart(len(kept), [], kept, tightest)

    def _start_again(self, restart: Restart) -> GrammarEnding:
        """The one way to go on from a place: the grammar takes the revised tokens, and the model reads its own."""
        self._buffer.replace(restart.kept, len(self._buffer.tokens), restart.tokens)
        opening = tuple(self._buffer.tokens)
        self._context, self._repeated, self._settled = list(restart.shown), len(opening), len(opening)
        self._retractions = self._retracted_tokens = 0
        self._is_revised = True
        return replace(self._ending, opening=opening, shown=restart.shown, budget=restart.budget, states_key=None)

    def _finish_reason(self, delta: Delta) -> FinishReason | None:
        # Under a budget the document fits by itself, and its end token may lie past the limit.
        keeps_limit = self._ending.max_retracted and self._ending.budget is None
        if keeps_limit and self._settled >= self._request.max_tokens + (delta.finish_reason == "stop"):
            return "length"
        return delta.finish_reason

    def _releasable(self) -> int:
        return min(self._settled, self._watcher.releasable(self._buffer)) if self._watcher else self._settled

    def _release(self, count: int) -> Delta:
        assert self._usage
        delta = self._buffer.release(min(count, self._request.max_tokens))
        delta.usage = replace(self._usage, completion_tokens=self._buffer.released)
        return delta

    async def _compute_again(self) -> None:
        """Confidence reads a hidden state for each of the answer's tokens, so the model reads it as it now stands."""
        opening = tuple(token for token in self._buffer.tokens if token not in self._engine.vocabulary.end_tokens)
        ending = replace(self._ending, opening=opening, budget=None, max_retracted=0, watch=None)
        request = replace(self._request, max_tokens=len(opening) + 1, ending=ending)
        async with aclosing(self._engine.generate(request)) as deltas:
            async for _ in deltas:
                pass
