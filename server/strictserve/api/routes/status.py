"""The models, the probes and the metrics."""

import time
from datetime import date

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from strictserve.api.replies import Json
from strictserve.api.services import Services
from strictserve.core.admission import engine_dead
from strictserve.core.errors import ApiError


def routes(services: Services) -> APIRouter:
    router = APIRouter()
    engine = services.engine
    started = int(time.time())
    upstream = [services.settings.upstream.model] if services.settings.upstream else []

    def describe(name: str) -> Json:
        model = {"id": name, "object": "model", "created": started, "owned_by": "strictserve"}
        model |= {"parent": engine.model_names[0]} if name in engine.adapters else {}
        return model if name in upstream else {**model, "max_model_len": engine.context_tokens}

    @router.get("/v1/models")
    async def list_models(request: Request) -> Json:
        if "x-typesafe-sdk" in request.headers:  # TypeSafe's API has the same path, with another shape.
            details = {"description": "Served by strictserve.", "release_date": date.fromtimestamp(started).isoformat()}
            return {"models": [{"name": name, **details} for name in engine.model_names]}
        return {"object": "list", "data": [describe(name) for name in dict.fromkeys([*engine.model_names, *upstream])]}

    @router.get("/v1/models/{name:path}")
    async def retrieve_model(name: str) -> Json:
        if name not in upstream:
            services.require_model(name)
        return describe(name)

    # The port opens only after the warm-up, and the gate fails /ready once the server is stopping.
    @router.get("/health")
    @router.get("/ready")
    async def check_engine() -> Json:
        if engine.is_dead:
            raise engine_dead()
        if engine.watchdog.is_stalled:
            raise ApiError("The engine has stopped making steps.", code="engine_stalled", status=503)
        return {"status": "ok"}

    @router.get("/metrics")
    async def scrape_metrics() -> Response:
        await engine.refresh_metrics()
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return router
