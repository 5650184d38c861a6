"""The events of a Responses stream, judged by the SDK's own types."""

import asyncio
import json

import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from strictserve.api.responses.formatter import ResponsesFormatter
from strictserve.api.responses.protocol import ResponsesRequest
from strictserve.chat.output_format import OutputFormat
from strictserve.chat.reasoning.tags import THINK
from strictserve.chat.reasoning.thinking import Thinking
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, FreeEnding, TokenLogprob
from strictserve.serving.output_parser import OutputParser
from tests.support.models import MODEL

EVENT = TypeAdapter(ResponseStreamEvent)


def decoded(events):
    return [EVENT.validate_python(json.loads(event.partition(b"data: ")[2])) for event in events]


def test_a_failure_midway_completes_nothing():
    formatter = ResponsesFormatter(ResponsesRequest(input="Hi"), MODEL, bytes)
    failure = ApiError("It broke.", code="last_check_failed", status=500)
    *earlier, error, last = decoded([*formatter.events(0, Delta("{")), *formatter.end(failure)])
    assert not any(event.type.endswith(".done") for event in earlier)
    assert (error.type, error.code, error.message) == ("error", "last_check_failed", "It broke.")
    assert (last.type, last.response.output[0].status) == ("response.failed", "incomplete")


@pytest.mark.parametrize("cut", range(1, 5))
def test_the_texts_logprobs_are_its_own_wherever_a_delta_ends(cut):
    words = ["Hm", "</think>", "\n\n", "Yes", "!"]
    spelling = [word.encode() for word in words].__getitem__
    parser = OutputParser(OutputFormat(None, thinking=Thinking(THINK, is_open=True)), FreeEnding(), None, spelling)
    formatter, events = ResponsesFormatter(ResponsesRequest(input="Hi"), MODEL, spelling), []
    for tokens, finish in ((range(cut), None), (range(cut, 5), "stop")):
        rows = [TokenLogprob.certain(token, 0) for token in tokens]
        written = Delta("".join(words[token] for token in tokens), list(tokens), rows, finish)
        events += decoded(formatter.events(0, asyncio.run(parser.parse(written))))
    events += decoded(formatter.end(None))
    streamed = [row.token for event in events if event.type == "response.output_text.delta" for row in event.logprobs]
    assert streamed == [row.token for row in events[-1].response.output[-1].content[0].logprobs] == ["Yes", "!"]
