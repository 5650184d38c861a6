"""Responses, whole or as a stream of events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import count

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from strictserve.api.errors import as_api_error
from strictserve.api.formatters import Json
from strictserve.api.intake import JsonRoute
from strictserve.api.replies import EventStream, Pieces, encode_event
from strictserve.api.requests import conversation_order
from strictserve.api.responses.formatter import ResponseInProgress
from strictserve.api.responses.protocol import STORES_NOTHING, ResponsesRequest
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta
from strictserve.serving.generator import Service


def routes(service: Service) -> APIRouter:
    router = APIRouter()
    posts = APIRouter(route_class=JsonRoute)

    @posts.post("/v1/responses")
    async def create_response(body: ResponsesRequest) -> Response:
        body.refuse_stateful()
        order = await conversation_order(
            service, body, body.messages(), "input", body.logprobs(), body.reasoning.effort
        )
        model = body.model or service.engine.model_names[0]
        response = ResponseInProgress(body, model, len(order.prompts[0]), service.engine.spelling)
        pieces = service.answer(order)
        if body.stream:
            # The status line waits for the first piece, so that a refusal is never inside a 200.
            _, first = await anext(pieces)
            return EventStream(_encoded(_events(response, first, pieces)), pieces)
        async with aclosing(pieces):
            async for _, delta in pieces:
                list(response.add(delta))
        return JSONResponse(response.snapshot())

    @router.api_route("/v1/responses/{rest:path}", methods=["GET", "DELETE"], include_in_schema=False)
    async def find_response(rest: str) -> Response:
        raise ApiError(f"There is no response {rest!r}: {STORES_NOTHING}.", code="not_found", status=404)

    router.include_router(posts)
    return router


async def _events(response: ResponseInProgress, first: Delta, pieces: Pieces) -> AsyncGenerator[Json]:
    try:
        for event in (*response.start(), *response.add(first)):
            yield event
        async for _, delta in pieces:
            for event in response.add(delta):
                yield event
    except Exception as error:
        for event in response.fail(as_api_error(error)):
            yield event


async def _encoded(events: AsyncGenerator[Json]) -> AsyncGenerator[bytes]:
    numbers = count()
    async for event in events:
        yield f"event: {event['type']}\n".encode() + encode_event({**event, "sequence_number": next(numbers)})
