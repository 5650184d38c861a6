"""The routes. These are all there are: none of vLLM's is mounted."""

import time
from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from strictserve.api import failures
from strictserve.api.bodies import ChatBody, CompletionBody
from strictserve.api.intake import JsonRoute
from strictserve.api.layouts import ChatLayout, CompletionLayout, Json
from strictserve.api.orders import chat_order, completion_order, require_model
from strictserve.api.replies import reply
from strictserve.errors import ApiError
from strictserve.service import Service


def build_app(service: Service) -> FastAPI:
    app = FastAPI(title="strictserve", version=version("strictserve"), docs_url=None, redoc_url=None)
    for kind in failures.HANDLED:
        app.add_exception_handler(kind, failures.respond_to_failure)
    app.include_router(_generation_routes(service))
    app.include_router(_status_routes(service))
    return app


def _generation_routes(service: Service) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)
    engine = service.engine

    @router.post("/v1/chat/completions")
    async def create_chat_completion(body: ChatBody) -> Response:
        order = await chat_order(service, body)
        return await reply(service, body, order, ChatLayout(engine.spelling, body.logprobs))

    @router.post("/v1/completions")
    async def create_completion(body: CompletionBody) -> Response:
        order = await completion_order(service, body)
        echoes = [echo(prompt) if body.echo else "" for prompt in body.prompts() for _ in range(body.n)]
        return await reply(service, body, order, CompletionLayout(engine.spelling, body.logprobs is not None, echoes))

    def echo(prompt: str | list[int]) -> str:
        return prompt if isinstance(prompt, str) else engine.tokenizer.decode(prompt)

    return router


def _status_routes(service: Service) -> APIRouter:
    router = APIRouter()
    engine = service.engine
    started = int(time.time())

    def describe(name: str) -> Json:
        return {
            "id": name,
            "object": "model",
            "created": started,
            "owned_by": "strictserve",
            "max_model_len": engine.context_tokens,
        }

    @router.get("/v1/models")
    async def list_models() -> Json:
        return {"object": "list", "data": [describe(name) for name in engine.model_names]}

    @router.get("/v1/models/{name:path}")
    async def retrieve_model(name: str) -> Json:
        require_model(service, name)
        return describe(name)

    # The port opens only after the warm-up, so a server that answers and has an engine is also ready.
    @router.get("/health")
    @router.get("/ready")
    async def check_engine() -> Json:
        if engine.is_dead:
            raise ApiError("The engine has stopped.", code="engine_dead", status=503)
        return {"status": "ok"}

    @router.get("/metrics")
    async def scrape_metrics() -> Response:
        await engine.refresh_metrics()
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return router
