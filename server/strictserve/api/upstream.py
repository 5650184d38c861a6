"""Sends the upstream's choices as a chat completion, whole or as a stream."""

import time
import uuid
from collections.abc import AsyncGenerator
from typing import Any

from fastapi.responses import JSONResponse, Response

from strictserve.api.errors import as_api_error
from strictserve.api.formatters import ChatFormatter, Json, our_fields
from strictserve.api.protocol import ChatCompletionRequest
from strictserve.api.replies import LAST_EVENT, EventStream, encode_event
from strictserve.features.upstream.choices import Choice
from strictserve.features.upstream.responses import Usage
from strictserve.features.upstream.service import Upstream


async def upstream_reply(upstream: Upstream, body: ChatCompletionRequest) -> Response:
    usage = Usage()
    pieces: AsyncGenerator[tuple[int, Any]] = await upstream.answer(body, usage)
    layout = ChatFormatter(lambda _: b"", with_logprobs=False, with_reasoning=body.include_reasoning)
    head = {"id": f"{layout.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": body.model}
    if not body.stream:
        choices = [_with_ours(layout.whole(index, each.delta), "message", each) async for index, each in pieces]
        return JSONResponse({**head, "object": layout.whole_object, "choices": choices, "usage": usage.as_json()})

    # The status line waits for the first piece, so that a fault is never inside a 200 if we can help it.
    first = await anext(pieces)
    head |= {"object": layout.chunk_object, **({"usage": None} if body.stream_options.include_usage else {})}

    async def events() -> AsyncGenerator[bytes]:
        openings = dict(enumerate(layout.openings(body.n)))
        piece: tuple[int, Choice] | None = first
        try:
            while piece:
                index, choice = piece
                if opening := openings.pop(index, None):
                    # The SDK's stream helper keeps a choice's unknown fields from its first chunk only.
                    yield encode_event({**head, "choices": [opening | our_fields(choice.delta) | _verdict(choice)]})
                yield encode_event(
                    {**head, "choices": [_with_ours(layout.chunk(index, choice.delta), "delta", choice)]}
                )
                piece = await anext(pieces, None)
            if body.stream_options.include_usage:
                yield encode_event({**head, "choices": [], "usage": usage.as_json()})
        except Exception as error:
            yield encode_event(as_api_error(error).body())
        yield LAST_EVENT

    return EventStream(events(), pieces)


def _with_ours(laid_out: Json, part: str, choice: Choice) -> Json:
    if choice.refusal:
        laid_out[part] |= {"refusal": choice.refusal, "content": choice.delta.text or None}
    if choice.is_filtered:
        laid_out["finish_reason"] = "content_filter"
    return laid_out | _verdict(choice)


def _verdict(choice: Choice) -> Json:
    return {"repaired": bool(choice.changes), "changes": choice.changes} if choice.delta.finish_reason else {}
