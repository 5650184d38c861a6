"""vLLM's `/tokenize` and `/detokenize`."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from strictserve.api.fields import ApiModel, AtMost, Name
from strictserve.api.intake import JsonRoute
from strictserve.api.messages import Messages
from strictserve.api.protocol import ChatCompletionRequest
from strictserve.api.requests import chat_tokens, require_known_tokens
from strictserve.api.services import Services
from strictserve.chat.renderer import MAX_COUNTED_TOKENS
from strictserve.core.errors import ApiError


class TokenizeRequest(ChatCompletionRequest):
    """A plain prompt, or a chat with all that goes into its prompt."""

    messages: Messages = []  # noqa: RUF012
    prompt: str | None = None
    add_special_tokens: bool = True
    return_token_strs: bool = False


class DetokenizeRequest(ApiModel):
    model: Name | None = None
    tokens: Annotated[list[int], AtMost(MAX_COUNTED_TOKENS)]


def routes(services: Services) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)
    tokenizer = services.engine.tokenizer

    @router.post("/tokenize")
    async def tokenize(body: TokenizeRequest) -> Response:
        services.require_model(body.model)
        if (body.prompt is None) == (not body.messages):
            raise ApiError("Send either prompt or messages.", param="prompt", code="invalid_value")
        if body.prompt is None:
            tokens = await chat_tokens(services, body)
        else:
            encode = services.renderer.past_context().encoded
            tokens = await asyncio.to_thread(encode, body.prompt, "prompt", body.add_special_tokens)
        names = await asyncio.to_thread(tokenizer.convert_ids_to_tokens, tokens) if body.return_token_strs else None
        context = services.engine.context_tokens
        return JSONResponse({"count": len(tokens), "max_model_len": context, "tokens": tokens, "token_strs": names})

    @router.post("/detokenize")
    async def detokenize(body: DetokenizeRequest) -> Response:
        services.require_model(body.model)
        require_known_tokens(services, body.tokens, "tokens")
        return JSONResponse({"prompt": await asyncio.to_thread(tokenizer.decode, body.tokens)})

    return router
