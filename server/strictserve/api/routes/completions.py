"""Chat completions and plain completions."""

from fastapi import APIRouter, Response

from strictserve.api.bodies import ChatBody, CompletionBody
from strictserve.api.intake import JsonRoute
from strictserve.api.layouts import ChatLayout, CompletionLayout
from strictserve.api.orders import chat_order, completion_order
from strictserve.api.replies import reply
from strictserve.service import Service
from strictserve.upstream.layout import upstream_reply


def routes(service: Service) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)
    engine = service.engine

    @router.post("/v1/chat/completions")
    async def create_chat_completion(body: ChatBody) -> Response:
        if service.upstream and body.model == service.upstream.model:
            return await upstream_reply(service.upstream, body)
        order = await chat_order(service, body)
        return await reply(service, body, order, ChatLayout(engine.spelling, body.logprobs, body.include_reasoning))

    @router.post("/v1/completions")
    async def create_completion(body: CompletionBody) -> Response:
        order = await completion_order(service, body)
        echoes = [echo(prompt) if body.echo else "" for prompt in body.prompts() for _ in range(body.n)]
        return await reply(service, body, order, CompletionLayout(engine.spelling, body.logprobs is not None, echoes))

    def echo(prompt: str | list[int]) -> str:
        return prompt if isinstance(prompt, str) else engine.tokenizer.decode(prompt)

    return router
