"""`/v1/extractions`."""

from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from strictserve.api.formatters import completion_usage
from strictserve.api.intake import JsonRoute
from strictserve.api.protocol import ConstrainedRequest
from strictserve.api.services import Services
from strictserve.chat.output_format import OutputFormat
from strictserve.chat.renderer import Conversation
from strictserve.core.constraints import as_constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Sampling
from strictserve.core.limits import MAX_INPUTS
from strictserve.features.extraction import Extraction
from strictserve.serving.generator import GenerationRequest


class ExtractionRequest(ConstrainedRequest):
    instructions: str = ""
    json_schema: Any = Field(alias="schema")
    inputs: list[Any]
    """Anything but text fails alone."""
    temperature: float = Field(0, ge=0, le=2)
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    thinking_token_budget: int | None = Field(None, ge=0, lt=2**31)


def routes(services: Services) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/v1/extractions")
    async def create_extraction(body: ExtractionRequest) -> Response:
        model = services.require_model(body.model)
        if not 1 <= len(body.inputs) <= MAX_INPUTS:
            message = f"An extraction takes 1 to {MAX_INPUTS} inputs, but this one has {len(body.inputs)}."
            raise ApiError(message, param="inputs", code="too_many_inputs" if body.inputs else "invalid_value")
        extraction = _extraction(services, body)
        data = await extraction.run(body.inputs)
        return JSONResponse(
            {"object": "list", "model": model, "data": data, "usage": completion_usage(extraction.usage)}
        )

    return router


def _extraction(services: Services, body: ExtractionRequest) -> Extraction:
    conversation = Conversation(
        messages=[{"role": "system", "content": body.instructions}] if body.instructions else [],
        content=as_constraint("json_schema", body.json_schema, "schema"),
        options=body.chat_template_kwargs,
        schema_in_prompt=body.schema_shown(),
        thinking_budget=body.thinking_token_budget,
        cache_salt=body.cache_salt,
        model=body.model,
    )
    sampling, closes = Sampling(temperature=body.temperature, seed=body.seed), body.closes_on_limit(services.settings)
    request = GenerationRequest([], OutputFormat(conversation.content), sampling, body.max_tokens, closes)
    scoring = services.scoring if body.score_fields else None
    return Extraction(services.generator, services.renderer, scoring, conversation, request)
