"""Anthropic's Messages API, through its own SDK and against that SDK's types."""

import json
from typing import Literal

import anthropic
import jsonschema
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from pydantic import BaseModel, TypeAdapter

from tests.support.calls import LAMP, MESSAGES, PET, STORY, all_at_once, answer, copying
from tests.support.models import MODEL

ROUTE = "/v1/messages"
TOOLS = [{"name": "set_lamp", "description": "Switches a lamp.", "input_schema": LAMP}]
ONE_CALL = {"type": "any", "disable_parallel_tool_use": True}
EVENT = TypeAdapter(RawMessageStreamEvent)


class Pet(BaseModel):
    kind: Literal["cat", "dog"]


def body(schema=None, **fields):
    constraint = {"output_config": {"format": {"type": "json_schema", "schema": schema}}} if schema else {}
    return {"model": MODEL, "max_tokens": 60, "messages": MESSAGES, "temperature": 0, **constraint, **fields}


THINKS = {"chat_template_kwargs": {"thinks": "always"}}
BODIES = {
    "schema": body(PET),
    "cut": body(STORY, max_tokens=8),
    "call": body(tools=[*TOOLS, {"type": "web_search_20250305", "name": "web_search"}], tool_choice=ONE_CALL),
    "cut call": body(tools=TOOLS, tool_choice=ONE_CALL, max_tokens=6),
    "thinking": body(PET, thinking={"type": "enabled", "budget_tokens": 4}, **THINKS),
    "unasked thinking": body(PET, **THINKS),
    "stop": body(messages=copying("one two three"), stop_sequences=["zero", " three"]),
    "prefill": body(PET, messages=[*MESSAGES, {"role": "assistant", "content": '{"kind": "fi'}]),
    "cache only": body(max_tokens=0),
}


@pytest.fixture
def client(server):
    with anthropic.Anthropic(base_url=server.url, api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def responses(server):
    bodies = {(name, stream): each | {"stream": stream} for name, each in BODIES.items() for stream in (False, True)}
    return all_at_once(server, bodies, ROUTE)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def reply(request, responses):
    def read(name):
        response = responses[name, request.param]
        return Message.model_validate(joined(response) if request.param else answer(response))

    return read


def joined(response):
    """Holds a stream to the order that Anthropic describes."""
    assert response.status_code == 200, response.text
    events = []
    for name, data in (event.split("\ndata: ") for event in response.text.strip().split("\n\n")):
        events.append(EVENT.validate_json(data).to_dict())
        assert name == f"event: {events[-1]['type']}"
    start, *middle, ending, stop = events
    assert [each["type"] for each in (start, ending, stop)] == ["message_start", "message_delta", "message_stop"]
    blocks, block, arguments = [], None, ""
    for event in middle:
        assert event["index"] == len(blocks)
        assert (block is None) == (event["type"] == "content_block_start")
        if block is None:
            block = event["content_block"]
        elif event["type"] == "content_block_stop":
            is_whole_call = block["type"] == "tool_use" and ending["delta"]["stop_reason"] == "tool_use"
            blocks.append(block | ({"input": json.loads(arguments)} if is_whole_call else {}))
            block, arguments = None, ""
        elif "partial_json" in event["delta"]:
            arguments += event["delta"]["partial_json"]
        else:
            key = event["delta"]["type"].removesuffix("_delta")
            block[key] += event["delta"][key]
    assert block is None
    return start["message"] | ending["delta"] | {"content": blocks, "usage": ending["usage"]}


def test_an_answer_follows_its_schema(reply):
    for name, start in (("schema", ""), ("unasked thinking", ""), ("prefill", '{"kind": "fi')):
        (text,) = reply(name).content
        jsonschema.validate(json.loads(start + text.text), PET)
        assert reply(name).stop_reason == "end_turn"


def test_a_cut_answer_says_so(reply):
    for name, tokens, blocks in (("cut", 8, ["text"]), ("cut call", 6, ["tool_use"]), ("cache only", 0, [])):
        message = reply(name)
        assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", tokens)
        assert [block.type for block in message.content] == blocks


def test_a_call_beside_a_hosted_tool(reply, responses):
    (call,) = reply("call").content
    jsonschema.validate(call.input, LAMP)
    assert (call.name, reply("call").stop_reason) == ("set_lamp", "tool_use")
    assert responses["call", False].headers["x-strictserve-ignored"] == "web_search"


def test_thinking_comes_first(reply):
    thought, text = reply("thinking").content
    assert thought.thinking and thought.signature
    jsonschema.validate(json.loads(text.text), PET)


def test_the_stop_sequence_is_named(reply):
    message = reply("stop")
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (
        "one two",
        "stop_sequence",
        " three",
    )


def test_the_sdk_parses_streams_and_counts(client):
    request = {"model": MODEL, "max_tokens": 60, "messages": MESSAGES}
    assert isinstance(client.messages.parse(**request, output_format=Pet).parsed_output, Pet)

    tools = {"tools": TOOLS, "tool_choice": {"type": "tool", "name": "set_lamp"}}
    with client.messages.stream(**request, **tools) as stream:
        first = stream.get_final_message()
    result = {"type": "tool_result", "tool_use_id": first.content[0].id, "content": [{"type": "text", "text": "On."}]}
    history = [*MESSAGES, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    asked = {"model": MODEL, "messages": history, "system": system, **tools}
    raw = client.beta.messages.with_raw_response.create(**asked, max_tokens=60, metadata={"user_id": "u"})
    assert "x-strictserve-ignored" not in raw.headers
    second = raw.parse()
    jsonschema.validate(second.content[0].input, LAMP)
    read = second.usage.input_tokens + second.usage.cache_read_input_tokens
    assert client.messages.count_tokens(**asked).input_tokens == read
    long = client.messages.count_tokens(model=MODEL, messages=[{"role": "user", "content": "word " * 3000}])
    assert long.input_tokens > 3000


@pytest.mark.parametrize(
    ("fields", "status", "kind", "cause"),
    [
        ({"model": "claude"}, 404, "not_found_error", "claude"),
        ({"messages": []}, 400, "invalid_request_error", "messages"),
        ({"system": "word " * 700}, 400, "invalid_request_error", "prompt is too long"),
        (body({"type": "text"}, stream=True), 400, "invalid_request_error", "output_config.format.schema"),
        ({"tools": [{"name": "f", "parameters": LAMP}]}, 400, "invalid_request_error", "unenforced"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "g"}}, 400, "invalid_request_error", "names 'g'"),
    ],
)
def test_errors_have_anthropics_shape(http, fields, status, kind, cause):
    response = http.post(ROUTE, json=body() | fields)
    error = ErrorResponse.model_validate(response.json())
    assert (response.status_code, error.error.type, error.request_id) == (status, kind, response.headers["request-id"])
    assert cause in error.error.message
