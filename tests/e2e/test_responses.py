"""/v1/responses through the real server. The SDK's own types judge each object and event."""

import json
import re
from itertools import groupby
from typing import Literal

import jsonschema
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from tests.support.calls import LAMP, PET, RESPONSES, STORY, all_at_once, answer, closed, copying, refusal
from tests.support.models import MODEL, tokenizer

EVENT = TypeAdapter(ResponseStreamEvent)
SET_LAMP = {"type": "function", "name": "set_lamp", "parameters": LAMP, "strict": False}
SUM = r"[0-9]\+[0-9]"
TEXT_EVENTS = "output_item.added content_part.added {0}.delta {0}.done content_part.done output_item.done"
CALL_EVENTS = "output_item.added {0}.delta {0}.done output_item.done"
MESSAGE, FUNCTION = TEXT_EVENTS.format("output_text"), CALL_EVENTS.format("function_call_arguments")
CUSTOM = CALL_EVENTS.format("custom_tool_call_input")


def body(schema=None, **fields):
    text = {"text": {"format": {"type": "json_schema", "name": "answer", "schema": schema}}} if schema else {}
    return {"model": MODEL, "input": "Describe a cat.", "temperature": 0, "max_output_tokens": 80, **text, **fields}


def custom(syntax, definition):
    return {"type": "custom", "name": "add", "format": {"type": "grammar", "syntax": syntax, "definition": definition}}


CODE = closed(code={"enum": [1234, 4729, 9000]})
EARLIER = [
    {"role": "user", "content": [{"type": "input_text", "text": "What is the door code?"}]},
    {"type": "reasoning", "id": "rs_1", "summary": []},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Let me look."}]},
    {"type": "function_call", "call_id": "call_1", "name": "look_up", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "call_1", "output": "The door code is 4729."},
]
NO_END = {"logit_bias": {tokenizer().eos_token_id: -100}, "close_on_limit": True, "max_output_tokens": 29}

# Each body, and the events between the opening two and the last.
CASES = {
    "text": (body(input=copying("Hello"), include=["message.output_text.logprobs"], store=True), MESSAGE),
    "schema": (body(PET, instructions="Be brief."), MESSAGE),
    "history": (body(CODE, input=EARLIER, schema_in_prompt=False), MESSAGE),
    "function": (body(tools=[SET_LAMP], tool_choice={"type": "function", "name": "set_lamp"}), FUNCTION),
    "two calls": (body(tools=[SET_LAMP], tool_choice="required", **NO_END), f"{FUNCTION} {FUNCTION}"),
    "regex": (body(tools=[custom("regex", SUM)], tool_choice="required"), CUSTOM),
    "lark": (
        body(
            tools=[custom("lark", 'start: DIGIT "+" DIGIT\nDIGIT: /[0-9]/'), SET_LAMP],
            tool_choice={"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "add"}]},
        ),
        CUSTOM,
    ),
    "thinking": (
        body(PET, chat_template_kwargs={"thinks": "always"}, thinking_token_budget=4, reasoning={"effort": "low"}),
        f"{TEXT_EVENTS.format('reasoning_text')} {MESSAGE}",
    ),
    "cut": (body(STORY, max_output_tokens=8), MESSAGE),
    "cut call": (
        body(tools=[SET_LAMP], tool_choice={"type": "function", "name": "set_lamp"}, max_output_tokens=4),
        "output_item.added function_call_arguments.delta output_item.done",
    ),
}


@pytest.fixture(scope="module")
def replies(server):
    bodies = {(name, stream): {**case[0], "stream": stream} for name, case in CASES.items() for stream in (False, True)}
    return all_at_once(server, bodies, RESPONSES)


def whole(replies, name):
    return Response.model_validate(answer(replies[name, False]))


def streamed(reply):
    assert reply.status_code == 200, reply.text
    found = []
    for block in reply.text.removesuffix("\n\n").split("\n\n"):
        name, data = re.fullmatch("event: (.*)\ndata: (.*)", block).groups()
        found.append(EVENT.validate_json(data))
        assert found[-1].type == name
    return found


def text_of(item):
    return getattr(item, "arguments", None) or getattr(item, "input", None) or item.content[0].text


@pytest.mark.parametrize("name", CASES)
def test_a_streams_events_are_in_order_and_add_up_to_the_whole_response(replies, name):
    response, found = whole(replies, name), streamed(replies[name, True])
    assert response.status == ("incomplete" if name.startswith("cut") else "completed")
    assert [event.sequence_number for event in found] == list(range(len(found)))
    names = " ".join(name.removeprefix("response.") for name, _ in groupby(event.type for event in found))
    assert names == f"created in_progress {CASES[name][1]} {response.status}"

    last = found[-1].response
    assert [event.item for event in found if event.type == "response.output_item.done"] == last.output
    for index, item in enumerate(response.output):
        deltas = [event.delta for event in found if event.type.endswith(".delta") and event.output_index == index]
        assert "".join(deltas) == text_of(item) == text_of(last.output[index])
    assert last.usage.total_tokens == response.usage.input_tokens + response.usage.output_tokens


def test_text_comes_with_logprobs_and_is_stored(replies, sdk):
    response = whole(replies, "text")
    assert "".join(row.token for row in response.output[0].content[0].logprobs) == response.output_text == "Hello"
    assert sdk.responses.retrieve(response.id).output == response.output


def test_text_format_and_tools_are_enforced(replies):
    for name in ("schema", "thinking"):
        jsonschema.validate(json.loads(whole(replies, name).output_text), PET)
    for call in (*whole(replies, "function").output, *whole(replies, "two calls").output):
        jsonschema.validate(json.loads(call.arguments), LAMP)
    for name in ("regex", "lark"):
        assert re.fullmatch(SUM, whole(replies, name).output[0].input)
    assert whole(replies, "thinking").usage.output_tokens_details.reasoning_tokens > 0


def test_earlier_items_reach_the_model(replies):
    assert json.loads(whole(replies, "history").output_text) == {"code": 4729}


def test_a_stored_call_and_its_result_reach_the_model_in_a_background_response(sdk):
    look_up = {"type": "function", "name": "look_up", "parameters": closed()}
    call = {"tools": [look_up], "tool_choice": {"type": "function", "name": "look_up"}}
    first = sdk.responses.create(**body(input="What is the door code?", **call))
    result = {**EARLIER[-1], "call_id": first.output[0].call_id}
    following = body(CODE, input=[result], previous_response_id=first.id, extra_body={"schema_in_prompt": False})
    *_, last = sdk.responses.create(**following, background=True, stream=True)
    assert json.loads(sdk.responses.retrieve(last.response.id).output_text) == {"code": 4729}


@pytest.mark.parametrize("name", ["cut", "cut call"])
def test_a_cut_response_and_its_last_item_are_incomplete(replies, name):
    response = whole(replies, name)
    assert (response.incomplete_details.reason, response.output[-1].status) == ("max_output_tokens", "incomplete")


def test_the_sdk_parses_a_pydantic_model_whole_and_streamed(sdk):
    class Pet(BaseModel):
        kind: Literal["cat", "dog"]

    request = {"model": MODEL, "input": "Describe a cat.", "text_format": Pet, "temperature": 0}
    with sdk.responses.stream(**request) as stream:
        assert (
            stream.get_final_response().output_parsed == sdk.responses.parse(**request).output_parsed == Pet(kind="cat")
        )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "not found"),
        ({"conversation": "conv_1"}, "conversation", "previous_response_id"),
        ({"background": True, "regex": "(a"}, "regex", "regex"),
        ({"input": None}, "input", "required"),
        ({"input": "word " * 700}, "input", "too long"),
        ({"input": [{"type": "function_call_output", "output": ""}]}, "input[0].call_id", "required"),
        ({"input": [{"type": "shell_call"}]}, "input[0].type", "shell_call"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content[0]", "text only"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format.schema", "must hold"),
        ({"text": {"format": {"type": "json_object"}}, "regex": "a"}, "text.format", "one constraint"),
        ({"tools": [custom("gbnf", "")]}, "tools[0].format.syntax", "'lark' or 'regex'"),
        ({"tools": [custom("lark", 'start: "a"\nb: (')]}, "tools[0].format.definition", "line 2"),
    ],
)
def test_a_bad_field_is_named(http, fields, param, cause, stream):
    error = refusal(http.post(RESPONSES, json=body(stream=stream, **fields)))
    assert error["param"] == param
    assert cause in error["message"]
