"""`/v1/decisions`."""

from typing import Annotated, Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from strictserve.api.fields import ApiModel, AtMost, Name
from strictserve.api.formatters import response_usage
from strictserve.api.intake import JsonRoute
from strictserve.api.items import InputItem, InputItems, read_items
from strictserve.api.questions import AnyQuestion
from strictserve.api.requests import with_pixels
from strictserve.api.services import Services
from strictserve.chat.renderer import Conversation
from strictserve.core.errors import ApiError
from strictserve.core.limits import MAX_FIELDS
from strictserve.features.decisions import decide


class DecisionRequest(ApiModel):
    model: Name | None = None
    input: str | Annotated[InputItems, Field(min_length=1)]
    questions: Annotated[list[AnyQuestion], AtMost(MAX_FIELDS)] = Field(min_length=1)
    cache_salt: Name | None = Field(None, min_length=1)
    top_candidates: int | None = Field(None, ge=1)

    # For OpenAI's own bookkeeping: clients send them, and they cannot change an answer.
    prompt_cache_key: str | None = None
    prompt_cache_options: dict[str, Any] | None = None
    safety_identifier: str | None = None


def routes(services: Services) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/v1/decisions")
    async def create_decision(body: DecisionRequest) -> Response:
        model = services.require_model(body.model)
        conversation = Conversation(read_items(body.input), param="input", cache_salt=body.cache_salt, model=model)
        _require_calls_before_outputs([] if isinstance(body.input, str) else body.input)
        asked = [question.asked(f"questions[{index}]") for index, question in enumerate(body.questions)]
        probabilities, usage = await decide(
            services.scoring, services.renderer, await with_pixels(services, conversation), asked
        )
        answers = [
            {"type": question.type, "name": question.name, **_likeliest(question.report(row), body.top_candidates)}
            for question, row in zip(body.questions, probabilities, strict=True)
        ]
        return JSONResponse({"model": model, "answers": answers, "usage": response_usage(usage)})

    return router


def _likeliest(answer: dict[str, Any], most: int | None) -> dict[str, Any]:
    if most is None or "probabilities" not in answer:
        return answer
    return answer | {"probabilities": sorted(answer["probabilities"], key=lambda row: -row["probability"])[:most]}


def _require_calls_before_outputs(items: list[InputItem]) -> None:
    call_ids = set()
    for index, item in enumerate(items):
        if (item.type or "").endswith("_output") and item.call_id not in call_ids:
            message = f"input[{index}] is the output of the call {item.call_id!r}, which does not come before it."
            raise ApiError(message, param=f"input[{index}].call_id", code="invalid_value")
        call_ids.add(item.call_id)
