"""`/v1/systemone`."""

import asyncio
import base64
import json
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from strictserve.api.intake import JsonRoute
from strictserve.api.json_body import parse_body
from strictserve.api.requests import with_pixels
from strictserve.api.services import Services
from strictserve.api.systemone import SystemOneRequest
from strictserve.chat.renderer import Conversation
from strictserve.core.admission import current_request
from strictserve.core.errors import ApiError
from strictserve.features.decisions import decide

# TypeSafe's SDK asks for "jev-latest" unless it is told another name.
_TYPESAFE_MODELS = "jev-"


class _RouteWithAssets(JsonRoute):
    """With images, TypeSafe's SDK sends a form: the JSON is its part `request`, and each image is another part."""

    async def json_in(self, request: Request, body: bytes) -> bytes:
        if not request.headers.get("content-type", "").startswith("multipart/form-data"):
            return body
        parts = await _form_parts(request, body)
        return await asyncio.to_thread(_with_assets_inline, parts)


async def _form_parts(request: Request, body: bytes) -> dict[str, bytes]:
    async def stream() -> AsyncGenerator[bytes]:
        yield body

    try:
        form = await MultiPartParser(request.headers, stream(), max_part_size=len(body)).parse()
    except (MultiPartException, ValueError) as error:
        raise ApiError(f"The body is not a valid multipart form: {error}", code="invalid_value") from None
    try:
        return {
            name: await part.read() if isinstance(part, UploadFile) else part.encode() for name, part in form.items()
        }
    finally:
        await form.close()


def _with_assets_inline(parts: dict[str, bytes]) -> bytes:
    if "request" not in parts:
        raise ApiError("The form has no part named request.", param="request", code="missing_required_parameter")
    fields = parse_body(parts.pop("request"))
    assets = fields.get("assets")
    for name, asset in assets.items() if isinstance(assets, dict) else ():
        if isinstance(asset, dict) and isinstance(part := asset.get("part"), str):
            if part not in parts:
                message = f"The asset {name[:64]!r} names the part {part[:64]!r}, which is missing or already used."
                raise ApiError(message, param="assets", code="invalid_value")
            asset["data_base64"] = base64.b64encode(parts.pop(part)).decode()
    return json.dumps(fields).encode()


def routes(services: Services) -> APIRouter:
    router = APIRouter(route_class=_RouteWithAssets)

    @router.post("/v1/systemone")
    async def answer_questions(body: SystemOneRequest) -> Response:
        is_alias = body.model not in services.engine.model_names and (body.model or "").startswith(_TYPESAFE_MODELS)
        model = services.require_model(None if is_alias else body.model)
        messages = await asyncio.to_thread(body.messages)
        conversation = Conversation(messages, param="state", cache_salt=body.cache_salt, model=model)
        asked = await asyncio.to_thread(lambda: [question.asked() for question in body.questions.values()])
        probabilities, usage = await decide(
            services.scoring, services.renderer, await with_pixels(services, conversation), asked
        )
        answers = {
            name: {"type": question.type, **question.report(row)}
            for (name, question), row in zip(body.questions.items(), probabilities, strict=True)
        }
        context = current_request.get()
        return JSONResponse(
            {"model": model, "answers": answers, "usage": {"input_tokens": usage.prompt_tokens, "output_tokens": 0}},
            headers={"x-typesafe-request-id": context.request_id} if context else None,
        )

    return router
