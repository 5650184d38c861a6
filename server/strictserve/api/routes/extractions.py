"""`/v1/extractions`."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import Field, TypeAdapter, ValidationError

from strictserve.api.confidence import with_confidence_fields
from strictserve.api.fields import ApiModel, AtMost
from strictserve.api.formatters import completion_usage
from strictserve.api.intake import JsonRoute
from strictserve.api.messages import Content, read_content
from strictserve.api.protocol import ConstrainedRequest
from strictserve.api.services import Services
from strictserve.chat.output_format import OutputFormat
from strictserve.chat.renderer import Conversation
from strictserve.core.constraints import as_constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Message, Sampling, Usage
from strictserve.core.limits import MAX_EXAMPLES, MAX_IMAGES, MAX_INPUTS, MAX_PARTS
from strictserve.core.tasks import all_or_none
from strictserve.features.extraction import Example, Extraction
from strictserve.serving.generator import GenerationRequest

_CONTENT = TypeAdapter[Content](Content)


class ExtractionExample(ApiModel):
    input: str
    value: Any = None


class ExtractionRequest(ConstrainedRequest):
    instructions: str = ""
    examples: Annotated[list[ExtractionExample], AtMost(MAX_EXAMPLES)] = Field(default_factory=list)
    split: bool = False
    json_schema: Any = Field(alias="schema")
    inputs: list[Any]
    """Each is text or a list of content parts. Anything else fails alone."""
    temperature: float = Field(0, ge=0, le=2)
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    thinking_token_budget: int | None = Field(None, ge=0, lt=2**31)

    def read_examples(self) -> list[Example]:
        return [Example(each.input, json.dumps(each.value, ensure_ascii=False)) for each in self.examples]

    def as_conversation(self) -> Conversation:
        """All that comes before an input."""
        messages = [{"role": "system", "content": self.instructions}] if self.instructions else []
        for text, answer in self.read_examples():
            messages += [{"role": "user", "content": text}, {"role": "assistant", "content": answer}]
        return Conversation(
            messages=messages,
            content=as_constraint("json_schema", self.json_schema, "schema"),
            options=self.chat_template_kwargs,
            schema_in_prompt=self.schema_shown(),
            thinking_budget=self.thinking_token_budget,
            cache_salt=self.cache_salt,
            model=self.model,
        )


def routes(services: Services) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/v1/extractions")
    async def create_extraction(body: ExtractionRequest) -> Response:
        model = services.require_model(body.model)
        require_inputs(body)
        data, usage = await extract(services, body)
        return JSONResponse({"object": "list", "model": model, "data": data, "usage": completion_usage(usage)})

    return router


def require_inputs(body: ExtractionRequest) -> None:
    if not 1 <= len(body.inputs) <= MAX_INPUTS:
        message = f"An extraction takes 1 to {MAX_INPUTS} inputs, but this one has {len(body.inputs)}."
        raise ApiError(message, param="inputs", code="too_many_inputs" if body.inputs else "invalid_value")


async def extract(services: Services, body: ExtractionRequest) -> tuple[list[dict[str, Any]], Usage]:
    """Each input's entry. A calibration gets its answers here too."""
    extraction = _extraction(services, body)
    return await extraction.run(await _read_inputs(services, body.inputs)), extraction.usage


async def _read_inputs(services: Services, inputs: list[Any]) -> list[Message | ApiError]:
    """Each as a user's turn, with its images' pixels."""
    if (parts := sum(len(each) for each in inputs if isinstance(each, list))) > MAX_PARTS:
        message = f"The inputs have {parts:,} content parts, and the limit is {MAX_PARTS:,}."
        raise ApiError(message, param="inputs", code="invalid_value")
    turns = [_read_input(each, f"inputs[{index}]") for index, each in enumerate(inputs)]
    images = sum(len(turn.get("images", ())) for turn in turns if not isinstance(turn, ApiError))
    if images > MAX_IMAGES:
        message = f"A request takes at most {MAX_IMAGES} images, but this one has {images}."
        raise ApiError(message, param="inputs", code="too_many_images")

    async def loaded(turn: Message | ApiError) -> Message | ApiError:
        try:
            return turn if isinstance(turn, ApiError) else (await services.images.load([turn], images))[0]
        except ApiError as error:
            if error.status >= 500:  # The fault is the server's, and must not be recorded as this input's.
                raise
            return error

    return await all_or_none(map(loaded, turns)) if images else turns


def _read_input(stated: Any, param: str) -> Message | ApiError:
    try:
        return read_content(_CONTENT.validate_python(stated), param)
    except ValidationError:
        return ApiError(f"{param} must be a string, or a list of content parts.", param=param, code="invalid_value")
    except ApiError as error:
        return error


def _extraction(services: Services, body: ExtractionRequest) -> Extraction:
    conversation = body.as_conversation()
    sampling, closes = Sampling(temperature=body.temperature, seed=body.seed), body.closes_on_limit(services.settings)
    request = GenerationRequest([], OutputFormat(conversation.content), sampling, body.max_tokens, closes)
    request = with_confidence_fields(services, body, request, conversation)
    is_scored = request.calibration.score_fields if request.calibration else body.score_fields
    scoring = services.scoring if is_scored else None
    return Extraction(
        services.generator, services.renderer, scoring, conversation, request, body.read_examples(), body.split
    )
