"""`/v1/extractions`."""

from typing import Annotated, Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import Field, TypeAdapter, ValidationError

from strictserve.api.confidence import task_of, with_confidence_fields
from strictserve.api.fields import ApiModel, AtMost
from strictserve.api.formatters import completion_usage
from strictserve.api.intake import JsonRoute
from strictserve.api.messages import Content, read_content
from strictserve.api.protocol import ConstrainedRequest
from strictserve.api.services import Services
from strictserve.chat.output_format import OutputFormat
from strictserve.chat.renderer import Conversation
from strictserve.core.calibration import Task
from strictserve.core.constraints import as_constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Message, Sampling, Usage
from strictserve.core.limits import MAX_EXAMPLES, MAX_EXAMPLES_TO_CHOOSE_FROM, MAX_IMAGES, MAX_INPUTS, MAX_PARTS
from strictserve.core.tasks import all_or_none
from strictserve.features.examples.pool import Example
from strictserve.features.examples.store import Prepared
from strictserve.features.extraction import Extraction
from strictserve.serving.generator import GenerationRequest

_CONTENT = TypeAdapter[Content](Content)


class ExtractionExample(ApiModel):
    input: str
    value: Any = None


class ExtractionRequest(ConstrainedRequest):
    instructions: str = ""
    examples: Annotated[list[ExtractionExample], AtMost(MAX_EXAMPLES_TO_CHOOSE_FROM)] = Field(default_factory=list)
    nearest_examples: int | None = Field(None, ge=1, le=MAX_EXAMPLES)
    leave_one_out: bool = False
    split: bool = False
    json_schema: Any = Field(alias="schema")
    inputs: list[Any]
    """Each is text or a list of content parts. Anything else fails alone."""
    temperature: float = Field(0, ge=0, le=2)
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    thinking_token_budget: int | None = Field(None, ge=0, lt=2**31)

    def as_conversation(self) -> Conversation:
        """All that comes before the examples and the input."""
        return Conversation(
            messages=[{"role": "system", "content": self.instructions}] if self.instructions else [],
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
    extraction = await _extraction(services, body)
    return await extraction.run(await _read_inputs(services, body.inputs)), extraction.usage


async def prepare_examples(services: Services, body: ExtractionRequest, conversation: Conversation) -> Prepared:
    if body.nearest_examples and not body.examples:
        message = "nearest_examples chooses among the examples, and this request has none."
        raise ApiError(message, param="nearest_examples", code="invalid_value")
    if len(body.examples) > MAX_EXAMPLES and not body.nearest_examples:
        message = (
            f"An input can be shown at most {MAX_EXAMPLES} examples, and there are {len(body.examples):,}. Set "
            "nearest_examples to show each input those that are most like it."
        )
        raise ApiError(message, param="examples", code="invalid_value")
    assert conversation.content
    # A fault in the schema is reported first, since it would make every example look wrong.
    await services.generator.grammars.compile(conversation.content, body.closes_on_limit(services.settings))
    examples = [Example(each.input, each.value) for each in body.examples]
    return await services.examples.prepare(conversation.content, examples, body.nearest_examples, body.cache_salt)


def calibration_task(
    services: Services, body: ExtractionRequest, conversation: Conversation, examples: Prepared
) -> Task:
    return task_of(services, conversation).with_examples(examples.digest, body.nearest_examples)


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


async def _extraction(services: Services, body: ExtractionRequest) -> Extraction:
    conversation = body.as_conversation()
    examples = await prepare_examples(services, body, conversation)
    task = None if body.calibration is None else calibration_task(services, body, conversation, examples)
    loops, closes = body.repetition_detection.settings(), body.closes_on_limit(services.settings)
    sampling = Sampling(temperature=body.temperature, seed=body.seed, repetition_detection=loops)
    output_format = OutputFormat(conversation.content)
    request = GenerationRequest([], output_format, sampling, body.max_tokens, closes, conventions=body.conventions())
    request = with_confidence_fields(services, body, request, conversation, task)
    is_scored = request.calibration.score_fields if request.calibration else body.score_fields
    scoring = services.scoring if is_scored else None
    return Extraction(
        services.generator,
        services.renderer,
        scoring,
        conversation,
        request,
        examples.pool,
        body.split,
        body.leave_one_out,
    )
