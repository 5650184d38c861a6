"""The questions that are put to the model about one value. Each is a request of its own, on the cached prompt."""

import json
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING

from strictserve.core.constraints import Constraint
from strictserve.core.generation import Delta, EngineRequest, FreeEnding, GrammarEnding, Sampling
from strictserve.serving.confidence import text_confidence
from strictserve.serving.grammar_service import GrammarService
from strictserve.serving.overruling.free_value import FreeValue
from strictserve.serving.value_spans import ValueSpan

if TYPE_CHECKING:
    from strictserve.engine.client import Engine


class Asker:
    """`context` is always what the model has read and written after the prompt, up to the place in question."""

    def __init__(self, engine: "Engine", grammars: GrammarService, request: EngineRequest) -> None:
        self._engine, self._grammars = engine, grammars
        self._request = replace(request, sampling=Sampling(temperature=0))

    def room(self, context: Sequence[int]) -> int:
        return self._engine.context_tokens - len(self._request.prompt.tokens) - len(context)

    async def free_value(
        self, context: list[int], first: int, limit: int, find: Callable[[bytes, bool], FreeValue | None]
    ) -> tuple[FreeValue, list[int]]:
        """The model goes on from the token `first` with no mask, until `find` sees the value's end in its text."""
        spell, tokens = self._engine.vocabulary.text_bytes, [first]
        text, limit = spell(first), min(limit, self.room([*context, first]))
        if not (found := find(text, limit < 1)):
            async with aclosing(self._generate([*context, first], limit, FreeEnding())) as deltas:
                async for delta in deltas:
                    tokens += delta.tokens
                    text += b"".join(map(spell, delta.tokens))
                    if found := find(text, bool(delta.finish_reason)):
                        break
        assert found
        return found, tokens

    async def choice(self, context: list[int], texts: Sequence[str]) -> int:
        """The index of the text that the model writes when it may write only one of them."""
        compiled = await self._grammars.compile(Constraint(json.dumps(list(texts)), "response_format", kind="choice"))
        ending = GrammarEnding(compiled.grammar, compiled.opening if self._engine.forces_opening else ())
        if (room := self.room(context)) <= len(ending.opening):
            return 0
        async with aclosing(self._generate(context, room, ending)) as deltas:
            written = Delta.joined([delta async for delta in deltas]).text
        return next(index for index, text in enumerate(texts) if text.startswith(written))

    async def confidence(self, context: list[int], tokens: list[int], span: ValueSpan) -> float | None:
        """The probability of the value that these tokens write. None unless the request asks for confidence."""
        ending = self._request.ending
        if not (isinstance(ending, GrammarEnding) and ending.states_key) or self.room(context) <= len(tokens):
            return None
        with self._engine.kept_states() as key:
            reading = GrammarEnding(ending.grammar, states_key=key, sources=ending.sources, shown=tuple(tokens))
            async with aclosing(self._generate(context, 1, reading)) as deltas:
                async for _ in deltas:
                    pass
            return await text_confidence(self._engine, key, tokens, span)

    def _generate(self, context: list[int], limit: int, ending: FreeEnding | GrammarEnding) -> AsyncGenerator[Delta]:
        prompt = self._request.prompt.extended(context)
        return self._engine.generate(replace(self._request, prompt=prompt, max_tokens=limit, ending=ending))
