"""Puts null in the place of a verbatim string that the model began with a word that no source has.

The matcher ends the engine's request there, and says which tokens stay. The prefix cache still holds those.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING

from strictserve.core import metrics
from strictserve.core.generation import Delta, EngineRequest, GrammarEnding
from strictserve.serving.held_answer import HeldAnswer
from strictserve_grammar import MAX_RETRACTED

if TYPE_CHECKING:
    from strictserve.engine.client import Engine


def generate_retracting(engine: "Engine", request: EngineRequest) -> AsyncGenerator[Delta]:
    """As the engine's own."""
    if isinstance(request.ending, GrammarEnding) and request.ending.sources:
        return _retracting(engine, request, request.ending)
    return engine.generate(request)


async def _retracting(engine: "Engine", request: EngineRequest, ending: GrammarEnding) -> AsyncGenerator[Delta]:
    answer, has_begun = HeldAnswer(engine.vocabulary), False
    while True:
        async with aclosing(engine.generate(replace(request, ending=ending))) as deltas:
            async for delta in deltas:
                answer.add(delta)
                if not delta.finish_reason:
                    if not has_begun:  # Admission counts a sequence as waiting until its first delta.
                        yield Delta(usage=replace(delta.usage, completion_tokens=0))
                    for ready in answer.release_tokens(len(answer.tokens) - MAX_RETRACTED):
                        yield ready
                    has_begun = True
        if not delta.retraction:
            yield answer.release(None)[0]
            return
        metrics.retracted_values.inc()
        kept, null = delta.retraction
        for ready in answer.release_tokens(kept):
            yield ready
        opening = [*answer.tokens[:kept], *null]
        if ending.budget is None and len(opening) >= request.max_tokens:
            yield Delta(finish_reason="length", usage=replace(delta.usage, completion_tokens=kept))
            return
        ending = replace(ending, opening=tuple(opening))
        answer.start_again(opening)
