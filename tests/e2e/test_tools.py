"""Tool calls through the real server."""

import json
import re

import openai
import pytest
from pydantic import BaseModel

from tests.support.calls import (
    CHAT,
    LAMP,
    PET,
    STORY,
    all_at_once,
    answer,
    calls,
    chat_body,
    choices,
    closed,
    copying,
    document,
    events,
    named,
    tool,
)
from tests.support.families import STYLES
from tests.support.models import MODEL, tokenizer

TOOLS = [tool("set_lamp", LAMP), tool("get_time")]
SCHEMAS = {"set_lamp": LAMP, "get_time": {"const": {}}}
ASK = [{"role": "user", "content": "Turn on the hall lamp."}]
CALL = '<tool_call>\n{"name": "set_lamp", "arguments": {"room": "hall", "on": true}}\n</tool_call>'
END = tokenizer().eos_token_id


def body(**fields):
    return chat_body(**{"messages": ASK, "tools": TOOLS, "max_tokens": 60, "close_on_limit": True, **fields})


def allowed(mode, name):
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [named(name)]}}


def in_style(style, **fields):
    choice = {"tool_choice": named("set_lamp"), "tools": TOOLS[:1], "max_tokens": 120}
    return body(**choice, chat_template_kwargs={"calls": style}, stream=True, **fields)


NEVER_ENDING = {"tool_choice": "required", "logit_bias": {END: -100}, "max_tokens": 90}
UNAIDED = {"schema_in_prompt": False}
BODIES = {
    "named": body(tool_choice=named("set_lamp"), n=2),
    "no arguments": body(tool_choice=named("get_time")),
    "no properties": body(tools=[tool("get_time", {"type": "object", "properties": {}})], tool_choice="required"),
    "untyped": body(tools=[tool("set_lamp", {"properties": LAMP["properties"]})], tool_choice=named("set_lamp")),
    "allowed": body(tool_choice=allowed("required", "get_time")),
    "not allowed": body(tool_choice=allowed("auto", "get_time"), messages=copying(CALL), **UNAIDED),
    "parallel": body(**NEVER_ENDING),
    "parallel streamed": body(**NEVER_ENDING, stream=True),
    "not parallel": body(**NEVER_ENDING, parallel_tool_calls=False),
    "auto call": body(messages=copying(CALL.replace("hall", "cellar")), **UNAIDED),
    "auto text": body(messages=copying("One two three four"), stop=" three", **UNAIDED),
    "none": body(messages=copying(CALL), tool_choice="none", max_tokens=10),
    "schema or call: call": body(schema=PET, messages=copying(CALL), **UNAIDED),
    "schema or call: schema": body(schema=PET, messages=copying('{"kind": "cat"}'), **UNAIDED),
    "cut": body(tools=[tool("save", STORY)], tool_choice="required", max_tokens=30, close_on_limit=False),
    "cut streamed": body(
        tools=[tool("save", STORY)], tool_choice=named("save"), max_tokens=8, close_on_limit=False, stream=True
    ),
    "custom": body(
        tools=[
            {
                "type": "custom",
                "custom": {
                    "name": "dial",
                    "format": {"type": "grammar", "grammar": {"syntax": "regex", "definition": "[0-9]{3}"}},
                },
            }
        ],
        tool_choice={"type": "custom", "custom": {"name": "dial"}},
    ),
    **{style: in_style(style) for style in STYLES},
    "thinks in channels": in_style(
        "harmony", messages=copying("<|channel|>analysis<|message|>One two three"), thinking_token_budget=3
    ),
    "answers in a channel": body(tools=[], schema=PET, chat_template_kwargs={"calls": "harmony"}, max_tokens=90),
}


@pytest.fixture(scope="module")
def responses(server):
    return all_at_once(server, BODIES)


def made(response):
    return calls(choices(response)[0], **SCHEMAS)


def test_a_named_tool_is_called_once_in_each_choice(responses):
    answered = choices(responses["named"])
    assert [[name for name, _ in calls(choice, **SCHEMAS)] for choice in answered] == [["set_lamp"]] * 2
    assert answered[0]["message"]["content"] is None
    assert answered[0]["message"]["tool_calls"][0]["id"] != answered[1]["message"]["tool_calls"][0]["id"]


@pytest.mark.parametrize("case", ["no arguments", "no properties", "allowed"])
def test_a_tool_with_no_arguments_gets_an_empty_object(responses, case):
    assert made(responses[case])[0] == ("get_time", {})


def test_arguments_are_an_object_even_if_the_schema_does_not_say_so(responses):
    assert calls(choices(responses["untyped"])[0], set_lamp={"type": "object"})


def test_a_tool_that_is_not_allowed_is_not_called(responses):
    assert {name for name, _ in made(responses["not allowed"])} == {"get_time"}


def test_parallel_tool_calls_decides_whether_a_second_call_may_follow(responses):
    assert len(made(responses["parallel"])) > 1
    assert len(made(responses["not parallel"])) == 1


def test_a_stream_has_the_same_calls_and_names_each_once(responses):
    whole = made(responses["parallel"])
    assert made(responses["parallel streamed"]) == whole
    deltas = [chunk["choices"][0]["delta"] for chunk in events(responses["parallel streamed"])]
    pieces = [piece for delta in deltas for piece in delta.get("tool_calls", ())]
    assert [piece["index"] for piece in pieces if "id" in piece] == list(range(len(whole)))
    assert all(("id" in piece) == ("name" in piece["function"]) for piece in pieces)


def test_with_auto_the_model_chooses_and_its_call_is_held_to_the_schema(responses):
    assert made(responses["auto call"])[0][0] == "set_lamp"
    (choice,) = choices(responses["auto text"])
    assert choice["finish_reason"] == "stop"
    assert choice["message"] == {"role": "assistant", "content": "One two", "refusal": None}


def test_with_none_what_looks_like_a_call_is_text(responses):
    (choice,) = choices(responses["none"])
    assert choice["message"]["content"].startswith("<tool_call>")
    assert "tool_calls" not in choice["message"]


def test_beside_a_response_format_both_a_call_and_a_document_can_come(responses):
    assert made(responses["schema or call: call"]) == [("set_lamp", {"room": "hall", "on": True})]
    assert document(choices(responses["schema or call: schema"])[0], PET)["kind"] == "cat"


@pytest.mark.parametrize("case", ["cut", "cut streamed"])
def test_a_cut_call_ends_with_length(responses, case):
    (choice,) = choices(responses[case])
    assert choice["finish_reason"] == "length"
    assert choice["message"]["tool_calls"][0]["function"]["arguments"].startswith('{"story": "')


def test_a_custom_tool_gets_text(responses):
    (call,) = choices(responses["custom"])[0]["message"]["tool_calls"]
    assert (call["type"], call["custom"]["name"]) == ("custom", "dial")
    assert re.fullmatch("[0-9]{3}", call["custom"]["input"])


@pytest.mark.parametrize("family", [*STYLES, "thinks in channels"])
def test_a_call_in_the_templates_own_format(responses, family):
    assert made(responses[family])
    assert not choices(responses[family])[0]["message"]["content"]


def test_an_answer_in_a_channel_is_its_text_alone(responses):
    assert document(choices(responses["answers in a channel"])[0], PET)


def test_the_sdk_parses_a_call_and_its_result_reaches_the_next_turn(sdk, http):
    class Lookup(BaseModel):
        urgent: bool

    request = {"model": MODEL, "tools": [openai.pydantic_function_tool(Lookup)], "temperature": 0}
    ask = [{"role": "user", "content": "What is the door code?"}]
    with sdk.chat.completions.stream(messages=ask, tool_choice=named("Lookup"), **request) as stream:
        message = stream.get_final_completion().choices[0].message
    (call,) = message.tool_calls
    assert isinstance(call.function.parsed_arguments, Lookup)

    result = {"role": "tool", "tool_call_id": call.id, "content": "The door code is 4729."}
    code = closed(code={"enum": [1234, 4729, 9000]})
    later = chat_body(code, messages=[*ask, json.loads(message.to_json()), result], schema_in_prompt=False)
    assert document(answer(http.post(CHAT, json=later))["choices"][0], code) == {"code": 4729}
