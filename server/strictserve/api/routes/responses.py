"""`/v1/responses`."""

from fastapi import APIRouter, Response

from strictserve.api.intake import JsonRoute
from strictserve.api.items import STORES_NOTHING
from strictserve.api.replies import reply
from strictserve.api.requests import chat_request
from strictserve.api.responses.formatter import ResponsesFormatter
from strictserve.api.responses.protocol import ResponsesRequest
from strictserve.api.services import Services
from strictserve.core.errors import ApiError


def routes(services: Services) -> APIRouter:
    router = APIRouter()
    posts = APIRouter(route_class=JsonRoute)

    @posts.post("/v1/responses")
    async def create_response(body: ResponsesRequest) -> Response:
        model, request = services.require_model(body.model), await chat_request(services, body)
        calling = request.output_format.calling
        formatter = ResponsesFormatter(
            body, model, services.engine.spelling, calling.tool_config.tools if calling else ()
        )
        return await reply(services.generate(request, body.score_fields), formatter, body.stream)

    @router.api_route("/v1/responses/{rest:path}", methods=["GET", "DELETE"], include_in_schema=False)
    async def find_response(rest: str) -> Response:
        raise ApiError(f"There is no response {rest!r}: {STORES_NOTHING}.", code="not_found", status=404)

    router.include_router(posts)
    return router
