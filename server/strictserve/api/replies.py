"""Sends an order's answers, whole or as a stream of events."""

import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from strictserve.api.errors import as_api_error
from strictserve.api.formatters import Json, ResponseFormatter
from strictserve.api.protocol import SamplingRequest
from strictserve.core.generation import Delta
from strictserve.serving.generator import GenerationRequest, Service

Pieces = AsyncGenerator[tuple[int, Delta]]

LAST_EVENT = b"data: [DONE]\n\n"


async def reply(
    service: Service, body: SamplingRequest, order: GenerationRequest, layout: ResponseFormatter
) -> Response:
    answers = _Answers(order, layout, body.model or service.engine.model_names[0])
    pieces = service.answer(order)
    if not body.stream:
        return JSONResponse(await answers.whole(pieces))
    # The status line waits for the first piece, so that a refusal is never inside a 200.
    first = await anext(pieces)
    return EventStream(answers.events(first, pieces, body.stream_options.include_usage), pieces)


class EventStream(StreamingResponse):
    def __init__(self, events: AsyncGenerator[bytes], pieces: Pieces) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(events, media_type="text/event-stream", headers=headers)
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Closing the pieces is what frees the engine's slot when the client hangs up.
        async with aclosing(self._pieces):
            await super().__call__(scope, receive, send)


class _Answers:
    def __init__(self, order: GenerationRequest, layout: ResponseFormatter, model: str) -> None:
        self._order = order
        self._layout = layout
        self._head = {"id": f"{layout.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._choices = len(order.prompts) * order.n
        self._completion_tokens = 0
        self._cached_tokens = 0
        self._reasoning_tokens = 0

    async def whole(self, pieces: Pieces) -> Json:
        by_choice: list[list[Delta]] = [[] for _ in range(self._choices)]
        async for index, delta in pieces:
            self._count(index, delta)
            by_choice[index].append(delta)
        choices = [self._layout.whole(index, _joined(deltas)) for index, deltas in enumerate(by_choice)]
        return {**self._head, "object": self._layout.whole_object, "choices": choices, "usage": self._usage()}

    async def events(self, first: tuple[int, Delta], pieces: Pieces, include_usage: bool) -> AsyncGenerator[bytes]:
        head: Json = {**self._head, "object": self._layout.chunk_object, **({"usage": None} if include_usage else {})}
        for choice in self._layout.openings(self._choices):
            yield encode_event({**head, "choices": [choice]})
        piece: tuple[int, Delta] | None = first
        try:
            while piece:
                self._count(*piece)
                yield encode_event({**head, "choices": [self._layout.chunk(*piece)]})
                piece = await anext(pieces, None)
            if include_usage:
                yield encode_event({**head, "choices": [], "usage": self._usage()})
        except Exception as error:
            yield encode_event(as_api_error(error).body())
        yield LAST_EVENT

    def _count(self, index: int, delta: Delta) -> None:
        self._completion_tokens += len(delta.tokens)
        self._reasoning_tokens += delta.reasoning_tokens
        if delta.finish_reason and index % self._order.n == 0:
            self._cached_tokens += delta.cached_tokens

    def _usage(self) -> Json:
        prompt_tokens = sum(map(len, self._order.prompts))
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": self._completion_tokens,
            "total_tokens": prompt_tokens + self._completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
        }


def _joined(deltas: list[Delta]) -> Delta:
    """What is said once, such as the finish reason, is in the last."""
    return replace(
        deltas[-1],
        text="".join(delta.text for delta in deltas),
        logprobs=[row for delta in deltas for row in delta.logprobs],
        reasoning="".join(delta.reasoning for delta in deltas),
        calls=[piece for delta in deltas for piece in delta.calls],
    )


def encode_event(payload: Json) -> bytes:
    # ASCII only: some clients split lines at U+2028 and U+0085 too.
    return b"data: " + to_json(payload, ensure_ascii=True) + b"\n\n"
