"""The events of a Responses stream, judged by the SDK's own types."""

from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from strictserve.api.responses.formatter import ResponseInProgress
from strictserve.api.responses.protocol import ResponsesRequest
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta
from tests.support.models import MODEL

EVENT = TypeAdapter(ResponseStreamEvent)


def test_a_failure_midway_completes_nothing():
    response = ResponseInProgress(ResponsesRequest(input="Hi"), MODEL, 1, bytes)
    found = [*response.add(Delta("{")), *response.fail(ApiError("It broke.", code="last_check_failed", status=500))]
    *earlier, error, last = (EVENT.validate_python({**event, "sequence_number": 0}) for event in found)
    assert not any(event.type.endswith(".done") for event in earlier)
    assert (error.type, error.code, error.message) == ("error", "last_check_failed", "It broke.")
    assert (last.type, last.response.output[0].status) == ("response.failed", "incomplete")
