"""Continues a constrained answer that the caller has begun.

The prefill moves from the end of the prompt to the start of the answer, as its opening. So the matcher, the output
parser and the last check all see the whole document, and only the reply leaves the prefill out.
"""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from strictserve.chat.output_format import Prefill
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, EngineRequest, GrammarEnding
from strictserve.serving.grammar_service import as_refusals
from strictserve.workers.compiling import EMBEDDING_KINDS, OpeningChecker
from strictserve.workers.pool import WorkerPool

_OPEN_ESCAPE = re.compile(r"\\(?:u[0-9a-f]{0,3}|ud[89ab][0-9a-f]{2})?\Z", re.IGNORECASE)


class PrefillChecker:
    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool

    async def require_valid(self, prefill: Prefill, constraint: Constraint, sequence: EngineRequest) -> None:
        ending, param = sequence.ending, sequence.prompt.param
        assert isinstance(ending, GrammarEnding)
        has_json = constraint.kind in ("json_schema", *EMBEDDING_KINDS)
        if has_json and _OPEN_ESCAPE.search(prefill.text.replace("\\\\", "")):
            raise ApiError("The final message ends in the middle of an escape.", param=param, code="invalid_value")
        with as_refusals(constraint):
            if await self._pool.call(OpeningChecker, ending.grammar, prefill.tokens, ending.budget, ending.sources):
                return
            if ending.budget is not None and await self._pool.call(
                OpeningChecker, ending.grammar, prefill.tokens, None, ending.sources
            ):
                message = "The limit leaves too few tokens to finish the answer that the final message begins."
                raise ApiError(message, param="max_tokens", code="limit_too_small")
        message = f"No answer that follows {constraint.param} starts with the text of the final message."
        raise ApiError(message, param=param, code="invalid_value")


async def prefill_apart(prefill: Prefill, outputs: AsyncGenerator[Delta]) -> AsyncGenerator[Delta]:
    """The engine's deltas, with the prefill in one of its own."""
    count = len(prefill.tokens)
    async with aclosing(outputs):
        first = await anext(outputs)
        while len(first.tokens) < count:  # An answer that may be taken back is held, its opening too.
            first = Delta.joined([first, await anext(outputs)])
        yield Delta(prefill.text, first.tokens[:count], first.logprobs[:count])
        text = first.text.removeprefix(prefill.text)
        yield replace(first, text=text, tokens=first.tokens[count:], logprobs=first.logprobs[count:])
        async for delta in outputs:
            yield delta


async def after_prefill(
    prefill: Prefill, answer: Callable[[EngineRequest], AsyncGenerator[Delta]], sequence: EngineRequest
) -> AsyncGenerator[Delta]:
    """The deltas of `answer` but the prefill's, whose tokens count as the prompt's."""
    assert isinstance(sequence.ending, GrammarEnding)
    count = len(prefill.tokens)
    async with aclosing(answer(replace(sequence, ending=replace(sequence.ending, opening=prefill.tokens)))) as deltas:
        await anext(deltas)
        async for delta in deltas:
            read, written = delta.usage.prompt_tokens + count, delta.usage.completion_tokens - count
            yield replace(delta, usage=replace(delta.usage, prompt_tokens=read, completion_tokens=written))
