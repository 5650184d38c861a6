"""One schema and one set of instructions over many inputs."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from strictserve.chat.renderer import Conversation, Renderer
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, Usage
from strictserve.core.tasks import all_or_none
from strictserve.features.scoring.scorer import Scorer, lanes_for, shared_start
from strictserve.features.scoring.service import Scoring
from strictserve.serving.generator import GenerationRequest, Generator

# How many inputs may wait for their first token. Others' requests wait behind no more than these.
_MAX_STARTING = 16


class Extraction:
    """`conversation` and `request` hold all but the input. With `scoring`, closed fields are scored."""

    def __init__(
        self,
        generator: Generator,
        renderer: Renderer,
        scoring: Scoring | None,
        conversation: Conversation,
        request: GenerationRequest,
    ) -> None:
        self.usage = Usage()
        self._generator = generator
        self._renderer = renderer
        self._scoring = scoring
        self._conversation = conversation
        self._request = request
        self._running = asyncio.Semaphore(max(1, generator.engine.max_sequences // 2))
        self._starting = asyncio.Semaphore(_MAX_STARTING)

    async def run(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """An error in the schema is raised. An error in an input is that input's result."""
        engine, schema = self._generator.engine, self._conversation.content
        assert schema
        await self._generator.grammars.compile(schema, self._request.close_on_limit)
        lanes = lanes_for(engine, (await self._scoring.plan(schema)).questions if self._scoring else [])
        await asyncio.to_thread(self._request_for, "?", "instructions")
        requests = [await asyncio.to_thread(self._request_or_error, *pair) for pair in enumerate(inputs)]
        prompts = [each.prompts[0] for each in requests if isinstance(each, GenerationRequest)]
        if len(prompts) > 1:
            shared = shared_start([prompt.tokens for prompt in prompts])
            await Scorer(engine, lanes).share(replace(prompts[0], tokens=shared[:-1]))
        return await all_or_none(self._result(index, each, lanes) for index, each in enumerate(requests))

    def _request_or_error(self, index: int, text: Any) -> GenerationRequest | ApiError:
        param = f"inputs[{index}]"
        if not isinstance(text, str) or not text.strip():
            cause = "is empty" if isinstance(text, str) else "must be a string"
            return ApiError(f"{param} {cause}.", param=param, code="invalid_value")
        try:
            return self._request_for(text, param)
        except ApiError as error:
            return error

    def _request_for(self, text: str, param: str) -> GenerationRequest:
        messages = [*self._conversation.messages, {"role": "user", "content": text}]
        prompt, output_format = self._renderer.chat(replace(self._conversation, messages=messages, param=param))
        self._generator.room_after(prompt)
        return replace(self._request, prompts=[prompt], output_format=output_format)

    async def _result(
        self, index: int, request: GenerationRequest | ApiError, lanes: asyncio.Semaphore
    ) -> dict[str, Any]:
        if isinstance(request, ApiError):
            return {"index": index, **request.body()}
        try:
            async with self._running:
                answer = await self._answer(request, lanes)
        except ApiError as error:
            if error.status == 503:  # The server's, and the same for every input.
                raise
            return {"index": index, **error.body()}
        self.usage += answer.usage
        if answer.finish_reason != "stop":
            message = f"The answer was cut at {len(answer.tokens)} tokens. Raise max_tokens, or set close_on_limit."
            return {"index": index, **ApiError(message, param=request.prompts[0].param, code="length").body()}
        return {"index": index, "value": json.loads(answer.text), **answer.extensions()}

    async def _answer(self, request: GenerationRequest, lanes: asyncio.Semaphore) -> Delta:
        outputs = self._scoring.generate(request, lanes) if self._scoring else self._generator.generate(request)
        async with aclosing(outputs):
            async with self._starting:
                _, first = await anext(outputs)
            return Delta.joined([first, *[delta async for _, delta in outputs]])
