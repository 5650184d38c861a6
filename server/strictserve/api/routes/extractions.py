"""`/v1/extractions`."""

from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from strictserve.api.intake import JsonRoute
from strictserve.api.protocol import ApiModel, Count
from strictserve.api.requests import require_model
from strictserve.chat.conversations import Conversation
from strictserve.core.constraints import as_constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import FreeEnding, Sampling
from strictserve.core.limits import MAX_INPUTS
from strictserve.features.extraction import Extraction
from strictserve.serving.generator import GenerationRequest, Service


class ExtractionRequest(ApiModel):
    model: str | None = None
    instructions: str = ""
    json_schema: Any = Field(alias="schema")
    inputs: list[Any]
    """Anything but text fails alone."""

    score_fields: bool = False
    close_on_limit: bool | None = None
    schema_in_prompt: bool = True
    max_tokens: Count | None = None
    temperature: float = Field(0, ge=0, le=2)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    cache_salt: str | None = Field(None, min_length=1)
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    thinking_token_budget: int | None = Field(None, ge=0, lt=2**31)


def routes(service: Service) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/v1/extractions")
    async def create_extraction(body: ExtractionRequest) -> Response:
        require_model(service, body.model)
        if not 1 <= len(body.inputs) <= MAX_INPUTS:
            message = f"An extraction takes 1 to {MAX_INPUTS} inputs, but this one has {len(body.inputs)}."
            raise ApiError(message, param="inputs", code="too_many_inputs" if body.inputs else "invalid_value")
        extraction = _extraction(service, body)
        data = await extraction.run(body.inputs)
        used = extraction.usage
        usage = {
            "prompt_tokens": used.prompt_tokens,
            "completion_tokens": used.completion_tokens,
            "total_tokens": used.prompt_tokens + used.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": used.cached_tokens},
        }
        model = body.model or service.engine.model_names[0]
        return JSONResponse({"object": "list", "model": model, "data": data, "usage": usage})

    return router


def _extraction(service: Service, body: ExtractionRequest) -> Extraction:
    talk = Conversation(
        messages=[{"role": "system", "content": body.instructions}] if body.instructions else [],
        content=as_constraint("json_schema", body.json_schema, "schema"),
        options=body.chat_template_kwargs,
        instructs=body.schema_in_prompt,
        shows_whole="schema_in_prompt" in body.model_fields_set,
        thinking_budget=body.thinking_token_budget,
    )
    order = GenerationRequest(
        prompts=[],
        prompt_param="inputs",
        constraint=talk.content,
        sampling=Sampling(temperature=body.temperature, seed=body.seed),
        free_ending=FreeEnding(),
        max_tokens=body.max_tokens,
        close_on_limit=service.settings.close_on_limit if body.close_on_limit is None else body.close_on_limit,
        cache_salt=body.cache_salt,
        score_fields=body.score_fields,
    )
    return Extraction(service, talk, order)
