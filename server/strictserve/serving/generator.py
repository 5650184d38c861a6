"""The way of a request from its prompts to its checked answers, whichever route it came by."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from strictserve.chat.output_format import OutputFormat
from strictserve.chat.renderer import Renderer, prompt_too_long
from strictserve.core import metrics
from strictserve.core.admission import counted
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, EngineRequest, FreeEnding, GrammarEnding, Sampling
from strictserve.core.settings import Settings
from strictserve.features.report.checker import Checker
from strictserve.features.scoring.service import Scoring
from strictserve.features.upstream.service import Upstream
from strictserve.serving.grammar_service import GrammarService
from strictserve.serving.output_parser import OutputParser
from strictserve.serving.output_validator import OutputValidator
from strictserve.workers.compiling import Compiled

if TYPE_CHECKING:
    from strictserve.engine.client import Engine


@dataclass(frozen=True)
class GenerationRequest:
    """`n` answers to each prompt."""

    prompts: list[list[int]]
    prompt_param: str
    constraint: Constraint | None
    sampling: Sampling
    free_ending: FreeEnding
    max_tokens: int | None
    close_on_limit: bool
    n: int = 1
    cache_salt: str | None = None
    shape: OutputFormat | None = None
    """The parts that `constraint` holds together, if an answer has thinking or calls."""
    score_fields: bool = False
    compiled: Compiled | None = None
    """Enforced in place of the constraint's own grammar, and narrower than it."""


class Service:
    def __init__(self, engine: "Engine", settings: Settings) -> None:
        self.engine = engine
        self.settings = settings
        self.renderer = Renderer(engine.tokenizer, engine.context_tokens, settings.chat_template)
        self.grammars = GrammarService(engine.vocabulary, settings.grammar_cache_bytes)
        self.last_check = OutputValidator()
        self.scoring = Scoring(self)
        self.checker = Checker(engine.vocabulary)
        self.upstream = Upstream(self, settings.upstream) if settings.upstream else None

    def answer(self, order: GenerationRequest) -> AsyncGenerator[tuple[int, Delta]]:
        """Each choice's index and next piece. Every refusal comes before the first."""
        return self.scoring.answer(order) if order.score_fields else self._generate(order)

    async def close(self) -> None:
        await asyncio.gather(self.grammars.close(), self.last_check.close(), self.scoring.close(), self.checker.close())
        if self.upstream:
            await self.upstream.close()

    async def _generate(self, order: GenerationRequest) -> AsyncGenerator[tuple[int, Delta]]:
        jobs = await self._plan(order)
        pieces: asyncio.Queue[tuple[int, Delta] | Exception] = asyncio.Queue()

        async def run(index: int, job: EngineRequest) -> None:
            try:
                async with aclosing(self._checked(job, order)) as deltas:
                    async for delta in deltas:
                        pieces.put_nowait((index, delta))
            except Exception as error:
                pieces.put_nowait(error)

        tasks = [asyncio.create_task(run(index, job)) for index, job in enumerate(jobs)]
        try:
            unfinished = len(jobs)
            while unfinished:
                piece = await pieces.get()
                if isinstance(piece, Exception):
                    raise piece
                unfinished -= piece[1].finish_reason is not None
                yield piece
        finally:
            for task in tasks:
                task.cancel()

    async def _checked(self, job: EngineRequest, order: GenerationRequest) -> AsyncGenerator[Delta]:
        shape = order.shape or OutputFormat(order.constraint)
        splitter = OutputParser(shape, order.free_ending, self.last_check, self.engine.spelling)
        async with aclosing(counted(self.engine.generate(job))) as deltas:
            async for written in deltas:
                delta = await splitter.split(written)
                metrics.closed_early.inc(delta.closed_early)
                yield delta
                if delta.finish_reason and not written.finish_reason:
                    break

    async def _compile(self, constraint: Constraint, order: GenerationRequest) -> Compiled:
        try:
            return await self.grammars.compile(constraint, order.close_on_limit)
        except ApiError as error:
            # A fault is best told by its place in what the caller wrote, not in the tag that we built around it.
            if order.shape and error.code == "invalid_constraint":
                for part in order.shape.parts():
                    await self.grammars.compile(part)
            raise

    async def _plan(self, order: GenerationRequest) -> list[EngineRequest]:
        compiled = order.compiled or (await self._compile(order.constraint, order) if order.constraint else None)
        # The engine would stop inside thinking too.
        free_ending = replace(order.free_ending, stop=None) if order.shape else order.free_ending
        jobs = []
        for prompt in order.prompts:
            room = self.room_after(prompt, order)
            limit = min(room, order.max_tokens or self.engine.default_max_tokens or room)
            ending = self._grammar_ending(compiled, limit, room) if compiled else free_ending
            for choice in range(order.n):
                seed = None if order.sampling.seed is None else order.sampling.seed + choice
                jobs.append(EngineRequest(prompt, limit, replace(order.sampling, seed=seed), ending, order.cache_salt))
        return jobs

    def room_after(self, prompt: list[int], order: GenerationRequest) -> int:
        context = self.engine.context_tokens
        if not prompt:
            raise ApiError("The prompt is empty.", param=order.prompt_param, code="invalid_value")
        if len(prompt) >= context:
            raise prompt_too_long(len(prompt), context, order.prompt_param)
        return context - len(prompt)

    def _grammar_ending(self, compiled: Compiled, limit: int, room: int) -> GrammarEnding:
        # At least one token is left to the engine, which is what reports the ending.
        opening = compiled.opening[: limit - 1] if self.engine.jumps_forward else ()
        if compiled.min_tokens is None:
            return GrammarEnding(compiled.grammar, opening)
        budget = min(limit, room - 1)  # The end token needs a place in the context too.
        if budget < compiled.min_tokens:
            by_context = room - 1 < compiled.min_tokens
            cause = f"the context has room for {room - 1} after the prompt" if by_context else f"the limit is {limit}"
            raise ApiError(
                f"The shortest valid answer needs {compiled.min_tokens} tokens, but {cause}.",
                param="max_tokens",
                code="context_length_exceeded" if by_context else "limit_too_small",
            )
        return GrammarEnding(compiled.grammar, opening, budget)
