"""`/v1/calibrations`."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from strictserve.api.fields import AtMost
from strictserve.api.formatters import completion_usage
from strictserve.api.intake import JsonRoute
from strictserve.api.routes.extractions import (
    ExtractionRequest,
    calibration_task,
    extract,
    prepare_examples,
    require_inputs,
)
from strictserve.api.services import Services
from strictserve.core.calibration import Calibration
from strictserve.core.errors import ApiError
from strictserve.core.generation import Usage
from strictserve.core.limits import DEFAULT_RISK, MAX_CANDIDATES, MAX_FIELDS, MAX_INPUTS
from strictserve.features.calibration.calibrator import Sample, calibrate
from strictserve.workers.pool import Caps, Overrun, any_function

_FITTING_CAPS = Caps(seconds=120, memory_bytes=2 << 30)

_Shares = Annotated[dict[str, float], AtMost(MAX_CANDIDATES)]


class CalibrationRequest(ExtractionRequest):
    labels: Annotated[list[Any], AtMost(MAX_INPUTS)] | None = None
    precision: float | None = Field(None, gt=0, lt=1)
    risk: float = Field(DEFAULT_RISK, gt=0, le=0.5)
    class_shares: Annotated[dict[str, _Shares], AtMost(MAX_FIELDS)] = Field(default_factory=dict)


def routes(services: Services) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/v1/calibrations")
    async def create_calibration(body: CalibrationRequest) -> Response:
        model, usages = services.require_model(body.model), []

        async def ask(asked: Sequence[int | str], calibration: Calibration) -> list[dict[str, Any]]:
            fields: dict[str, Any] = {"confidence": True, "score_fields": False, "top_candidates": None}
            fields |= {"leave_one_out": True}  # A row that saw its own label would make the figures too good.
            inputs = [each if isinstance(each, str) else body.inputs[each] for each in asked]
            fields |= {"inputs": inputs, "calibration": calibration.model_dump()}
            entries, usage = await extract(services, body.model_copy(update=fields))
            usages.append(usage)
            return entries

        compute = partial(services.workers.bulk.call, any_function, caps=_FITTING_CAPS)
        try:
            calibration, report = await calibrate(await _sample(services, body), ask, compute)
        except Overrun as overrun:
            message = f"Fitting the calibration {overrun}. Send fewer inputs, or use `strictserve calibrate`."
            raise ApiError(message, param="inputs", code="too_many_inputs") from None
        usage = completion_usage(sum(usages, Usage()))
        return JSONResponse({"model": model, "calibration": calibration.model_dump(), "report": report, "usage": usage})

    return router


async def _sample(services: Services, body: CalibrationRequest) -> Sample:
    require_inputs(body)
    if body.calibration is not None:
        message = "A calibration is made from the model's own probabilities. Leave calibration out."
        raise ApiError(message, param="calibration", code="invalid_value")
    labels = body.labels or [None] * len(body.inputs)
    if len(labels) != len(body.inputs):
        message = f"There are {len(labels)} labels for {len(body.inputs)} inputs. Write null where an input has none."
        raise ApiError(message, param="labels", code="invalid_value")
    conversation = body.as_conversation()
    assert conversation.content
    score_fields = body.score_fields if "score_fields" in body.model_fields_set else None
    task = calibration_task(services, body, conversation, await prepare_examples(services, body, conversation))
    schema, texts = conversation.content.schema, [each for each in body.inputs if isinstance(each, str)]
    return Sample(task, schema, labels, score_fields, body.precision, body.risk, body.class_shares, texts)
