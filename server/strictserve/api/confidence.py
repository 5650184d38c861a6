"""Reads a request's `confidence`, `calibration` and `top_candidates`."""

import json
from dataclasses import replace

from strictserve.api.messages import refuse_images
from strictserve.api.protocol import ConstrainedRequest, unsupported
from strictserve.api.services import Services
from strictserve.chat.renderer import Conversation
from strictserve.core.calibration import Calibration, Task, mismatch
from strictserve.core.errors import ApiError
from strictserve.serving.generator import GenerationRequest


def with_confidence_fields(
    services: Services,
    body: ConstrainedRequest,
    request: GenerationRequest,
    before_input: Conversation | None,
    task: Task | None = None,
) -> GenerationRequest:
    """`before_input` is the conversation without its last message. A plain completion has none.

    A calibration must have been made for `task`, which is by default that of the conversation.
    """
    if body.confidence and not (request.output_format.content or request.output_format.calling):
        message = "confidence is for the values of a constrained answer or a tool call. For free text, use logprobs."
        raise ApiError(message, param="confidence", code="invalid_value")
    calibration = None if body.calibration is None else _calibration(services, body, before_input, task)
    if body.top_candidates and not (calibration.score_fields if calibration else body.score_fields):
        raise ApiError("top_candidates needs score_fields: true.", param="top_candidates", code="invalid_value")
    if calibration and request.sampling.temperature is None:
        request = replace(request, sampling=replace(request.sampling, temperature=0))  # As it was made.
    confidence = body.confidence or bool(calibration and calibration.precision is not None)
    return replace(request, confidence=confidence, calibration=calibration, top_candidates=body.top_candidates)


def task_of(services: Services, before_input: Conversation) -> Task:
    refuse_images(before_input.messages, "under a calibration only the last message can hold one")
    content = before_input.content
    schema = json.loads(content.schema) if content and content.kind == "json_schema" else None
    model, is_shown = services.require_model(before_input.model), before_input.schema_in_prompt != "none"
    return Task.of(model, schema, before_input.messages, before_input.options, is_shown)


def _calibration(
    services: Services, body: ConstrainedRequest, before_input: Conversation | None, task: Task | None
) -> Calibration:
    if before_input is None:
        raise unsupported("calibration", "a calibration in a plain completion. Use a chat or an extraction")
    if before_input.tool_config:
        raise ApiError("A calibration cannot stand beside tools.", param="calibration", code="conflicting_constraints")
    calibration, task = Calibration.read(body.calibration), task or task_of(services, before_input)
    aliases = set(services.engine.model_names) - set(services.engine.adapters)
    if {task.model, calibration.task.model} <= aliases:
        task = task.model_copy(update={"model": calibration.task.model})
    calibration.require_made_for(task)
    if body.score_fields and not calibration.score_fields:
        raise mismatch("generated values, and not for score_fields")
    return calibration
