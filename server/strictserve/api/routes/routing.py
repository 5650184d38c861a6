"""What a cache-aware router asks of a vLLM server: a request's tokens, and where the prefix cache's events are sent."""

import uuid
from dataclasses import asdict

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from strictserve.api.intake import JsonRoute
from strictserve.api.protocol import ChatCompletionRequest, CompletionRequest, SamplingRequest
from strictserve.api.replies import Json
from strictserve.api.requests import chat_request, completion_request
from strictserve.api.services import Services
from strictserve.serving.generator import GenerationRequest


def routes(services: Services) -> APIRouter:
    router, posts = APIRouter(), APIRouter(route_class=JsonRoute)
    engine = services.engine

    @posts.post("/v1/chat/completions/render")
    async def render_chat_completion(body: ChatCompletionRequest) -> Response:
        model = services.require_model(body.model)
        (rendered,) = _rendered(await chat_request(services, body), body, model)
        return JSONResponse(rendered)

    @posts.post("/v1/completions/render")
    async def render_completion(body: CompletionRequest) -> Response:
        model = services.require_model(body.model)
        return JSONResponse(_rendered(await completion_request(services, body), body, model))

    @router.get("/kv_event_sources")
    async def list_kv_event_sources() -> Json:
        return engine.kv_event_sources()

    @router.get("/get_server_info")
    async def describe_server() -> Json:
        return {"model_id": engine.model_names[0], "kv_block_size": engine.block_tokens}

    router.include_router(posts)
    return router


def _rendered(request: GenerationRequest, body: SamplingRequest, model: str) -> list[Json]:
    """One entry for each prompt, in the shape of vLLM's `GenerateRequest`."""
    sampling = {**asdict(request.sampling), "max_tokens": request.max_tokens, "prediction": None}
    return [
        {
            "request_id": uuid.uuid4().hex,
            "model": model,
            "token_ids": prompt.tokens,
            "sampling_params": {name: value for name, value in sampling.items() if value is not None},
            "cache_salt": prompt.cache_salt,
            "stream": body.stream,
        }
        for prompt in request.prompts
    ]
