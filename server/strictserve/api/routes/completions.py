"""Chat completions and plain completions."""

from fastapi import APIRouter, Response

from strictserve.api.formatters import ChatFormatter, CompletionFormatter
from strictserve.api.intake import JsonRoute
from strictserve.api.protocol import ChatCompletionRequest, CompletionRequest
from strictserve.api.replies import reply
from strictserve.api.requests import chat_order, completion_order
from strictserve.api.upstream import upstream_reply
from strictserve.serving.generator import Service


def routes(service: Service) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)
    engine = service.engine

    @router.post("/v1/chat/completions")
    async def create_chat_completion(body: ChatCompletionRequest) -> Response:
        if service.upstream and body.model == service.upstream.model:
            return await upstream_reply(service.upstream, body)
        order = await chat_order(service, body)
        return await reply(service, body, order, ChatFormatter(engine.spelling, body.logprobs, body.include_reasoning))

    @router.post("/v1/completions")
    async def create_completion(body: CompletionRequest) -> Response:
        order = await completion_order(service, body)
        echoes = [echo(prompt) if body.echo else "" for prompt in body.prompts() for _ in range(body.n)]
        return await reply(
            service, body, order, CompletionFormatter(engine.spelling, body.logprobs is not None, echoes)
        )

    def echo(prompt: str | list[int]) -> str:
        return prompt if isinstance(prompt, str) else engine.tokenizer.decode(prompt)

    return router
