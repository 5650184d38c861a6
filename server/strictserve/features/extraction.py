"""One schema and one set of instructions over many inputs."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from strictserve.chat.conversations import Conversation, prepare
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta
from strictserve.core.tasks import all_or_none
from strictserve.features.scoring.scorer import Scorer, lanes_for, shared_start
from strictserve.serving.generator import GenerationRequest, Service

# How many inputs may wait for their first token. Others' requests wait behind no more than these.
_MAX_STARTING = 16


@dataclass
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0


class Extraction:
    """`talk` and `order` hold all but the input."""

    def __init__(self, service: Service, talk: Conversation, order: GenerationRequest) -> None:
        self.usage = Usage()
        self._service = service
        self._talk = talk
        self._order = order
        self._running = asyncio.Semaphore(max(1, service.engine.max_sequences // 2))
        self._starting = asyncio.Semaphore(_MAX_STARTING)

    async def run(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """A fault of the schema is raised. A fault of an input is that input's result."""
        service, schema = self._service, self._talk.content
        assert schema
        await service.grammars.compile(schema, self._order.close_on_limit)
        questions = (await service.scoring.plan(schema)).questions if self._order.score_fields else []
        lanes = lanes_for(service.engine, questions)

        await asyncio.to_thread(self._order_for, "?", "instructions")
        orders = [await asyncio.to_thread(self._order_or_fault, *pair) for pair in enumerate(inputs)]
        prompts = [order.prompts[0] for order in orders if isinstance(order, GenerationRequest)]
        if len(prompts) > 1:
            await Scorer(service.engine, self._order.cache_salt, lanes).share(shared_start(prompts)[:-1])
        return await all_or_none(self._result(index, order, lanes) for index, order in enumerate(orders))

    def _order_or_fault(self, index: int, text: Any) -> GenerationRequest | ApiError:
        param = f"inputs[{index}]"
        if not isinstance(text, str) or not text.strip():
            fault = "is empty" if isinstance(text, str) else "must be a string"
            return ApiError(f"{param} {fault}.", param=param, code="invalid_value")
        try:
            return self._order_for(text, param)
        except ApiError as error:
            return error

    def _order_for(self, text: str, param: str) -> GenerationRequest:
        service = self._service
        talk = replace(self._talk, messages=[*self._talk.messages, {"role": "user", "content": text}], param=param)
        prompt, shape = prepare(service.renderer, talk, service.settings.reasoning_parser)
        order = replace(self._order, prompts=[prompt], prompt_param=param, constraint=shape.constraint())
        service.room_after(prompt, order)
        return replace(order, shape=shape) if shape.thinking else order

    async def _result(
        self, index: int, order: GenerationRequest | ApiError, lanes: asyncio.Semaphore
    ) -> dict[str, Any]:
        if isinstance(order, ApiError):
            return {"index": index, **order.body()}
        try:
            async with self._running:
                deltas = await self._answer(order, lanes)
        except ApiError as error:
            if error.status == 503:  # The server's fault, and the same for every input.
                raise
            return {"index": index, **error.body()}

        last, tokens = deltas[-1], sum(len(delta.tokens) for delta in deltas)
        self.usage.prompt_tokens += len(order.prompts[0])
        self.usage.completion_tokens += tokens
        self.usage.cached_tokens += last.cached_tokens
        if last.finish_reason != "stop":
            message = f"The answer was cut at {tokens} tokens. Raise max_tokens, or set close_on_limit."
            return {"index": index, **ApiError(message, param=order.prompt_param, code="length").body()}
        extras = {"field_scores": last.field_scores, "closed_early": last.closed_early}
        value = json.loads("".join(delta.text for delta in deltas))
        return {"index": index, "value": value, **{name: extra for name, extra in extras.items() if extra}}

    async def _answer(self, order: GenerationRequest, lanes: asyncio.Semaphore) -> list[Delta]:
        service = self._service
        pieces = service.scoring.answer(order, lanes) if order.score_fields else service.answer(order)
        async with aclosing(pieces):
            async with self._starting:
                _, first = await anext(pieces)
            return [first, *[delta async for _, delta in pieces]]
