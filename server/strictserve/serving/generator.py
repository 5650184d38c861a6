"""Takes a request from its prompts to its checked answers, whichever route it came by."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from strictserve.chat.output_format import OutputFormat
from strictserve.core import metrics
from strictserve.core.admission import counted
from strictserve.core.calibration import Calibration
from strictserve.core.constraints import Constraint
from strictserve.core.conventions import Conventions
from strictserve.core.errors import ApiError, prompt_too_long
from strictserve.core.generation import Delta, EngineRequest, FreeEnding, GrammarEnding, Outputs, Prompt, Sampling
from strictserve.core.value_types import TypeTable
from strictserve.serving.confidence import with_confidence
from strictserve.serving.grammar_service import GrammarService
from strictserve.serving.output_parser import OutputParser
from strictserve.serving.output_validator import OutputValidator
from strictserve.serving.overruling.rewriter import ValueRewriter
from strictserve.serving.overruling.watcher import Watcher, watch_for
from strictserve.serving.prefill import PrefillChecker, after_prefill, prefill_apart
from strictserve.serving.revision import RevisedAnswer, with_sources
from strictserve.workers.compiling import Compiled
from strictserve.workers.pools import Workers
from strictserve_grammar.analysis import Outline

if TYPE_CHECKING:
    from strictserve.engine.client import Engine


@dataclass(frozen=True)
class GenerationRequest:
    """`n` answers to each prompt."""

    prompts: list[Prompt]
    output_format: OutputFormat
    sampling: Sampling
    max_tokens: int | None
    """0 only has the prompt computed."""
    close_on_limit: bool
    free_ending: FreeEnding = field(default_factory=FreeEnding)
    n: int = 1
    priority: int = 0
    confidence: bool = False
    calibration: Calibration | None = None
    top_candidates: int | None = None
    """How many of a scored field's candidates to list."""
    conventions: Conventions = field(default_factory=Conventions)

    def usage_of(self, index: int, delta: Delta) -> Delta:
        """A prompt counts once, with the first of its choices."""
        return replace(delta, usage=replace(delta.usage, prompt_tokens=0, cached_tokens=0)) if index % self.n else delta


class Generator:
    def __init__(self, engine: "Engine", workers: Workers, grammar_cache_bytes: int) -> None:
        self.engine = engine
        self.workers = workers
        self.grammars = GrammarService(workers.grammar, grammar_cache_bytes)
        self.validator = OutputValidator(workers.validation)
        self._prefills = PrefillChecker(workers.grammar)

    async def generate(self, request: GenerationRequest, narrowed: Compiled | None = None) -> Outputs:
        """Every refusal comes before the first delta.

        `narrowed` is enforced in place of the output format's own grammar, which it must lie within.
        """
        for prompt in request.prompts:
            self.room_after(prompt)  # Before the compiling, which may take seconds.
        compiled = narrowed or await self._compile(request)
        sequences = await self._plan(request, compiled)
        outline = await self.grammars.outline(request.output_format.content, request.close_on_limit)
        outputs: asyncio.Queue[tuple[int, Delta] | Exception] = asyncio.Queue()

        answer: Callable[[EngineRequest], AsyncGenerator[Delta]]
        answer = partial(self._checked, request=request, compiled=compiled, outline=outline)
        if request.confidence:
            answer = partial(with_confidence, self.engine, request.output_format.content, request.calibration, answer)
        if (prefill := request.output_format.prefill) and request.output_format.content:
            await self._prefills.require_valid(prefill, request.output_format.content, sequences[0])
            answer = partial(after_prefill, prefill, answer)

        async def run(index: int, sequence: EngineRequest) -> None:
            try:
                async with aclosing(answer(sequence)) as deltas:
                    async for delta in deltas:
                        outputs.put_nowait((index, request.usage_of(index, delta)))
            except Exception as error:
                outputs.put_nowait(error)

        tasks = [asyncio.create_task(run(index, sequence)) for index, sequence in enumerate(sequences)]
        try:
            unfinished = len(sequences)
            while unfinished:
                output = await outputs.get()
                if isinstance(output, Exception):
                    raise output
                unfinished -= output[1].finish_reason is not None
                yield output
        finally:
            for task in tasks:
                task.cancel()

    def room_after(self, prompt: Prompt) -> int:
        """How many tokens the context has left. Raises ApiError if it has none."""
        length, context = len(prompt.tokens), self.engine.context_tokens
        if not length:
            raise ApiError("The prompt is empty.", param=prompt.param, code="invalid_value")
        if length >= context:
            raise prompt_too_long(length, context, prompt.param)
        return context - length

    async def _compile(self, request: GenerationRequest) -> Compiled | None:
        output_format = request.output_format
        if output_format.constraint is None:
            return None
        try:
            return await self.grammars.compile(output_format.constraint, request.close_on_limit)
        except ApiError as error:
            # An error is best told by its place in what the caller wrote, not in the tag that we built around it.
            if output_format.has_parts and error.code == "invalid_constraint":
                for part in output_format.stated_constraints():
                    await self.grammars.compile(part)
            raise

    async def _plan(self, request: GenerationRequest, compiled: Compiled | None) -> list[EngineRequest]:
        # The engine would stop inside thinking too, so the output parser looks for stop strings.
        free_ending = (
            replace(request.free_ending, stop=None) if request.output_format.has_parts else request.free_ending
        )
        sequences, request_key = [], uuid.uuid4().hex
        for prompt in request.prompts:
            room = self.room_after(prompt)
            limit = min(room, request.max_tokens or self.engine.default_max_tokens or room)
            limit = 1 if request.max_tokens == 0 else limit  # The least that vLLM takes.
            ending: FreeEnding | GrammarEnding = free_ending
            if compiled and (constraint := request.output_format.constraint):
                fitted = await self.grammars.with_sources(compiled, constraint, prompt)
                if prefill := request.output_format.prefill:
                    count = len(prefill.tokens)
                    prompt, room, limit = replace(prompt, tokens=prompt.tokens[:-count]), room + count, limit + count
                watch = watch_for(compiled.types, request.output_format, prompt, self.engine.vocabulary)
                if watch:  # An opening is a jump like any other, so it pauses before the first value too.
                    pieces = [self.engine.vocabulary.text_bytes(token) for token in fitted.opening]
                    fitted = replace(fitted, opening=fitted.opening[: watch.before_pause(b"", pieces)])
                ending = replace(self._grammar_ending(fitted, limit, room), request_key=request_key, watch=watch)
                if constraint.may_need_sources:
                    ending = with_sources(ending, prompt.source_texts, room, fitted.min_tokens)
            for choice in range(request.n):
                seed = None if request.sampling.seed is None else request.sampling.seed + choice
                sequences.append(
                    EngineRequest(prompt, limit, replace(request.sampling, seed=seed), ending, request.priority)
                )
        return sequences

    async def _checked(
        self, sequence: EngineRequest, request: GenerationRequest, compiled: Compiled | None, outline: Outline | None
    ) -> AsyncGenerator[Delta]:
        output_format, sources = request.output_format, sequence.prompt.sources
        parser = OutputParser(
            output_format, request.free_ending, self.validator, self.engine.spelling, outline, sources
        )
        outputs = self._revised(sequence, request, compiled, outline)
        if output_format.prefill:
            outputs = prefill_apart(output_format.prefill, outputs)
        async with aclosing(counted(outputs)) as deltas:
            async for written in deltas:
                if request.max_tokens == 0:
                    usage = replace(written.usage, completion_tokens=0)
                    written = Delta(prompt_logprobs=written.prompt_logprobs, finish_reason="length", usage=usage)
                delta = await parser.parse(written)
                metrics.closed_early.inc(delta.closed_early)
                yield delta
                if delta.finish_reason and not written.finish_reason:
                    break

    def _revised(
        self, sequence: EngineRequest, request: GenerationRequest, compiled: Compiled | None, outline: Outline | None
    ) -> AsyncGenerator[Delta]:
        """The engine's deltas, held back wherever a value may still be revised."""
        ending, output_format = sequence.ending, request.output_format
        if not (compiled and isinstance(ending, GrammarEnding)):
            return self.engine.generate(sequence)
        closes_loops = sequence.sampling.repetition_detection and ending.budget is not None
        if not (ending.watch or ending.max_retracted or closes_loops):
            return self.engine.generate(sequence)

        async def types_of(part: Constraint) -> tuple[TypeTable, ...]:
            """A tool's schema, or the content's beside thinking, is compiled alone only once it is needed."""
            return (compiled if part is output_format.constraint else await self.grammars.compile(part)).types

        watcher = None
        if ending.watch:
            prefill_tokens = len(output_format.prefill.tokens) if output_format.prefill else 0
            rewriter = ValueRewriter(
                self.engine, self.grammars, self.workers.grammar, sequence, request.conventions, prefill_tokens
            )
            watcher = Watcher(rewriter, output_format, outline, types_of)
        return RevisedAnswer(self.engine, self.workers.grammar, sequence, watcher).deltas()

    def _grammar_ending(self, compiled: Compiled, limit: int, room: int) -> GrammarEnding:
        # At least one token is left to the engine, which is what reports the ending.
        opening = compiled.opening[: limit - 1] if self.engine.forces_opening else ()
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
