"""`/v1/responses`, and the routes of a stored response."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse

from strictserve.api.intake import JsonRoute
from strictserve.api.replies import Json
from strictserve.api.requests import chat_request
from strictserve.api.responses.background import start_in_background, stored_stream
from strictserve.api.responses.formatter import ResponsesFormatter
from strictserve.api.responses.history import read_history
from strictserve.api.responses.protocol import ResponsesRequest
from strictserve.api.responses.storing import reply_and_store
from strictserve.api.services import Services
from strictserve.api.stored import Order, as_list
from strictserve.store.owned import Page


def routes(services: Services) -> APIRouter:
    router, posts = APIRouter(), APIRouter(route_class=JsonRoute)
    storage = services.storage

    @posts.post("/v1/responses")
    async def create_response(body: ResponsesRequest) -> Response:
        model, history = services.require_model(body.model), await read_history(storage, body)
        request = await chat_request(services, history.body)
        calling = request.output_format.calling
        formatter = ResponsesFormatter(
            body, model, services.engine.spelling, calling.tool_config.tools if calling else ()
        )
        answer = start_in_background if body.background else reply_and_store
        return await answer(storage, history, services.generate(request, body.score_fields), formatter)

    @router.get("/v1/responses/{response_id}")
    async def retrieve_response(
        response_id: str, stream: bool = False, starting_after: Annotated[int, Query(ge=-1, lt=2**31)] = -1
    ) -> Response:
        store = storage.require()
        if stream:
            return await stored_stream(store, storage.owner(), response_id, starting_after)
        return JSONResponse(await store.run(store.responses.get, storage.owner(), response_id))

    @router.get("/v1/responses/{response_id}/input_items")
    async def list_input_items(
        response_id: str,
        after: str | None = None,
        limit: Annotated[int, Query(ge=1, le=100)] = 20,
        order: Order = "desc",
    ) -> Response:
        store, page = storage.require(), Page(limit, after, order)
        return JSONResponse(as_list(*await store.run(store.responses.input_items, storage.owner(), response_id, page)))

    @router.post("/v1/responses/{response_id}/cancel")
    async def cancel_response(response_id: str) -> Response:
        store = storage.require()
        return JSONResponse(await store.run(store.responses.cancel, storage.owner(), response_id))

    @router.delete("/v1/responses/{response_id}")
    async def delete_response(response_id: str) -> Json:
        store = storage.require()
        await store.run(store.responses.delete, storage.owner(), response_id)
        return {"id": response_id, "object": "response", "deleted": True}

    router.include_router(posts)
    return router
