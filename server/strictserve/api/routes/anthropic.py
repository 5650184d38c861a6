"""`/v1/messages`."""

from fastapi import APIRouter, Response

from strictserve.api.anthropic.formatter import MessagesFormatter
from strictserve.api.anthropic.protocol import MessagesRequest
from strictserve.api.intake import JsonRoute
from strictserve.api.replies import Json, reply
from strictserve.api.requests import chat_request, chat_tokens
from strictserve.api.services import Services


def routes(services: Services) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/v1/messages")
    async def create_message(body: MessagesRequest) -> Response:
        formatter = MessagesFormatter(body, services.require_model(body.model))
        outputs = services.generate(await chat_request(services, body), body.score_fields)
        return await reply(outputs, formatter, body.stream)

    @router.post("/v1/messages/count_tokens")
    async def count_tokens(body: MessagesRequest) -> Json:
        services.require_model(body.model)
        return {"input_tokens": len(await chat_tokens(services, body))}

    return router
