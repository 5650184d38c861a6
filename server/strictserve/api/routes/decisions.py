"""`/v1/decisions`."""

from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from strictserve.api.evidence import Evidence, as_messages
from strictserve.api.intake import JsonRoute
from strictserve.api.protocol import ApiModel
from strictserve.api.requests import require_model
from strictserve.core.limits import MAX_FIELDS
from strictserve.features.decisions.deciding import decide
from strictserve.features.decisions.questions import AnyQuestion
from strictserve.serving.generator import Service


class DecisionRequest(ApiModel):
    model: str | None = None
    input: Evidence
    questions: list[AnyQuestion] = Field(min_length=1, max_length=MAX_FIELDS)
    cache_salt: str | None = Field(None, min_length=1)

    # For OpenAI's own bookkeeping: clients send them, and they cannot change an answer.
    prompt_cache_key: str | None = None
    prompt_cache_options: dict[str, Any] | None = None
    safety_identifier: str | None = None


def routes(service: Service) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/v1/decisions")
    async def create_decision(body: DecisionRequest) -> Response:
        require_model(service, body.model)
        decision = await decide(service, as_messages(body.input), body.questions, body.cache_salt)
        usage = {
            "input_tokens": decision.input_tokens,
            "input_tokens_details": {"cached_tokens": decision.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": decision.input_tokens,
        }
        model = body.model or service.engine.model_names[0]
        return JSONResponse({"model": model, "answers": decision.answers, "usage": usage})

    return router
