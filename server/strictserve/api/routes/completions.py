"""Chat completions and plain completions."""

import asyncio

from fastapi import APIRouter, Response

from strictserve.api.formatters import ChatFormatter, CompletionFormatter
from strictserve.api.intake import JsonRoute
from strictserve.api.messages import refuse_images
from strictserve.api.protocol import NO_LIMIT, ChatCompletionRequest, CompletionRequest, unsupported
from strictserve.api.replies import reply
from strictserve.api.requests import chat_request, completion_request
from strictserve.api.services import Services
from strictserve.core.generation import Outputs, Prompt
from strictserve.features.upstream.outgoing import UpstreamRequest
from strictserve.features.upstream.service import Upstream


def routes(services: Services) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)
    engine, upstream = services.engine, services.upstream

    @router.post("/v1/chat/completions")
    async def create_chat_completion(body: ChatCompletionRequest) -> Response:
        prompts = []
        if upstream and body.model == upstream.model:
            model, outputs = upstream.model, await asyncio.to_thread(_ask_upstream, upstream, body)
        else:
            model, request = services.require_model(body.model), await chat_request(services, body)
            prompts, outputs = request.prompts, services.generate(request, body.score_fields)
        return await reply(outputs, ChatFormatter(body, model, engine.spelling, prompts), body.stream)

    @router.post("/v1/completions")
    async def create_completion(body: CompletionRequest) -> Response:
        model, request = services.require_model(body.model), await completion_request(services, body)
        echoes = await asyncio.to_thread(echo, body, request.prompts) if body.echo else [""] * len(request.prompts)
        formatter = CompletionFormatter(body, model, engine.spelling, request.prompts, echoes)
        return await reply(services.generate(request, body.score_fields), formatter, body.stream)

    def echo(body: CompletionRequest, prompts: list[Prompt]) -> list[str]:
        for prompt in prompts:
            services.generator.room_after(prompt)
        is_whole = body.truncate_prompt_tokens is None
        return [
            stated if isinstance(stated, str) and is_whole else engine.tokenizer.decode(prompt.tokens)
            for stated, prompt in zip(body.prompts(), prompts, strict=True)
        ]

    return router


def _ask_upstream(upstream: Upstream, body: ChatCompletionRequest) -> Outputs:
    for param in ("score_fields", "logprobs", "confidence", "calibration", "top_candidates"):
        if getattr(body, param):
            raise unsupported(param, f"{param} with the upstream model, whose logits it cannot reach")
    for param in ("return_token_ids", "truncate_prompt_tokens", "continue_final_message"):
        if getattr(body, param):
            raise unsupported(param, f"{param} with the upstream model, whose tokens it cannot see")
    body.refuse_unsupported()
    fields = {
        name: value for name, value in body if value is not None and not (name.startswith("max_") and value == NO_LIMIT)
    }
    request = UpstreamRequest(
        body.as_conversation(), fields, body.n, body.token_limit(), body.close_on_limit is not False
    )
    refuse_images(request.conversation.messages, "an upstream model is sent text only")
    return upstream.generate(request, body.stream, body.stream_options.include_usage)
