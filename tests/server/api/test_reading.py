"""From a body's bytes to a conversation: unknown fields, histories, tools and limits."""

import json
import tracemalloc

import pytest

from strictserve.api.anthropic.protocol import MessagesRequest
from strictserve.api.intake import interpret
from strictserve.api.protocol import ChatCompletionRequest, CompletionRequest
from strictserve.api.responses.protocol import ResponsesRequest
from strictserve.core.admission import RequestContext, current_request
from strictserve.core.errors import ApiError
from tests.support.calls import LAMP, MESSAGES, PET, named, tool

HI = {"role": "user", "content": "Hi"}


def read(model=ChatCompletionRequest, strict=False, **fields):
    """The conversation, and the names of what was ignored."""
    context = RequestContext(strict_fields=strict)
    token = current_request.set(context)
    try:
        stated = {"input": "Hi"} if model is ResponsesRequest else {"messages": MESSAGES}
        body = interpret(json.dumps(stated | fields).encode(), model)
        body.refuse_unsupported()
        return body.as_conversation(), list(context.ignored.values())
    finally:
        current_request.reset(token)


def refusal(*arguments, **fields):
    with pytest.raises(ApiError) as caught:
        read(*arguments, **fields)
    assert caught.value.status == 400
    return caught.value


@pytest.mark.parametrize(
    ("fields", "ignored"),
    [
        (
            {"chat_id": "c", "tool_ids": ["t"], "function_calling": "native"},
            ["chat_id", "tool_ids", "function_calling"],
        ),
        ({"options": {"num_ctx": 4096, "format": "markdown"}, "keep_alive": "5m"}, ["options", "keep_alive"]),
        (
            {"thinking": {"type": "disabled"}, "files": [{"type": "file"}], "maxTokens": 5},
            ["thinking", "files", "maxTokens"],
        ),
        (
            {"guided_decoding_backend": "outlines", "grammar_triggers": []},
            ["guided_decoding_backend", "grammar_triggers"],
        ),
        ({"stream_options": {"zest": 1}}, ["stream_options.zest"]),
        ({"messages": [HI | {"timestamp": 1}, HI | {"timestamp": 2}]}, ["messages[0].timestamp"]),
        ({"tools": [tool("f", LAMP, title="F") | {"origin": "mcp"}]}, ["tools[0].origin", "tools[0].function.title"]),
        ({"tools": [tool("f"), {"type": "tool_search", "parameters": PET}]}, ["tool_search"]),
        ({"a, b\r\nx: é": 1}, ["a%2C%20b%0D%0Ax%3A%20%C3%A9"]),
    ],
)
def test_an_unknown_field_is_ignored_and_named(fields, ignored):
    assert read(**fields)[1] == ignored
    assert refusal(strict=True, **fields).code in ("unknown_parameter", "unsupported_parameter")


@pytest.mark.parametrize(
    "fields",
    [
        *({name: "a+"} for name in ("Regex", "guidedRegex", "guided-regex", "guided_regx", "regxe", "output_regex")),
        *({name: {"type": "json_object"}} for name in ("RESPONSE_FORMAT", "response_fromat", "zest", "Format")),
        *({name: [tool("f")]} for name in ("Tools", "tool")),
        {"toolChoice": "required"},
        {"guided_choices": ["a"]},
        {"allowed_token_ids": [1]},
        {"responseMimeType": "application/json"},
        {"schema": {}},
        {"shape": PET},
        {"shape": json.dumps(PET)},
        {"shape": {"name": {"type": "string"}}},
        {"rules": 'root ::= "a"'},
        {"nvext": {"guided_regex": "a+"}},
        {"text": {"format": {"type": "json_object"}}},
        {"extra_body": {"guidedChoice": ["a"]}},
        {"stream_options": {"guided_json": PET}},
        {"messages": [HI | {"response_format": {"type": "json_object"}}]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi", "regex": "a"}]}]},
        {"tools": [tool("f", inputSchema=LAMP)]},
        {"tools": [tool("f", arguments=LAMP)]},
        {"tools": [tool("f") | {"parameters": LAMP}]},
    ],
    ids=str,
)
def test_what_might_be_a_constraint_is_refused(fields):
    assert "unenforced" in str(refusal(**fields))


def test_a_constraint_in_extra_body_or_format_is_read():
    assert read(extra_body={"guided_regex": "a+"})[0].content.kind == "regex"
    assert json.loads(read(format="json")[0].content.schema) == {"type": "object"}
    assert refusal(guided_regex="a", extra_body={"guided_regex": "b"}).code == "conflicting_constraints"


def test_empty_values_as_go_and_php_write_them():
    empty = {name: [] for name in ("metadata", "logit_bias", "stream_options", "extra_body", "response_format", "stop")}
    conversation, _ = read(**empty, tool_choice="", tools=[tool("f", [])], max_completion_tokens=-1)
    assert (conversation.content, conversation.tool_config.required) == (None, False)


def test_a_history_as_clients_resend_it():
    thought = [{"type": "thinking", "thinking": "Hm."}, {"type": "redacted_thinking", "data": "x"}, "Yes."]
    history = [
        {"role": "system"},
        {"role": "user", "content": [{"type": "text"}, {"type": "text", "text": "a\ud83d \ud83d\ude00"}]},
        {"role": "assistant", "content": thought, "refusal": None, "annotations": [], "parsed": PET},
        {"role": "assistant", "function_call": {"name": "f", "arguments": '{"a": 1}'}},
        {"role": "function", "name": "f"},
    ]
    conversation, ignored = read(messages=history, strict=True)
    _, user, answer, call, result = conversation.messages
    assert (user["content"], answer["content"], answer["reasoning"], ignored) == ("\na\ufffd 😀", "Yes.", "Hm.", [])
    assert (result["role"], result["content"], result["tool_call_id"]) == ("tool", "", call["tool_calls"][0]["id"])


def test_half_a_character_is_refused_where_it_would_be_enforced():
    assert read(tools=[tool("f", LAMP | {"description": "\ud83d"}, description="\ud83d")])[0].tool_config
    assert "guided_json holds half" in str(refusal(guided_json={"const": "\ud83d"}))


def test_namespaces_and_hosted_tools():
    def namespace(name, *functions):
        return {"type": "namespace", "name": name, "tools": [{"type": "function", "name": each} for each in functions]}

    tools = [namespace("hall", "light", "heat"), namespace("attic", "light"), {"type": "web_search"}]
    call = {"type": "function_call", "call_id": "c", "namespace": "attic", "name": "light", "arguments": "{}"}
    items = [{"type": "web_search_call", "id": "w"}, call, {"type": "function_call_output", "call_id": "c"}]
    conversation, ignored = read(ResponsesRequest, tools=tools, input=items)
    names = [(each.name, each.namespace, each.own_name) for each in conversation.tool_config.tools]
    assert names == [("hall.light", "hall", "light"), ("heat", "hall", "heat"), ("attic.light", "attic", "light")]
    assert conversation.messages[0]["tool_calls"][0]["function"]["name"] == "attic.light"
    assert ignored == ["web_search", "web_search_call"]

    assert "hosts no tools" in str(refusal(ResponsesRequest, tools=tools, tool_choice={"type": "web_search"}))
    assert refusal(ResponsesRequest, tools=tools[2:], tool_choice="required").param == "tool_choice"
    assert refusal(tools=[{"type": "funtion", "name": "f"}], tool_choice=named("f")).param == "tools[0].type"


def test_anthropics_blocks_become_a_chats_messages():
    system = [{"type": "text", "text": "x-anthropic-billing-header: 1"}, {"type": "text", "text": "Be kind."}]
    use = {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "No.", "is_error": True}
    document = {"type": "document", "title": "Note", "source": {"type": "text", "data": "Text."}}
    history = [
        HI,
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, use]},
        {"role": "user", "content": [result, document]},
    ]
    conversation, ignored = read(MessagesRequest, system=system, messages=history, context_management={"edits": []})
    turns = [(message["role"], message["content"]) for message in conversation.messages]
    assert turns == [
        ("system", "Be kind."),
        ("user", "Hi"),
        ("assistant", ""),
        ("tool", "Error: No."),
        ("user", "Note\nText."),
    ]
    turn = conversation.messages[2]
    assert (turn["reasoning"], turn["tool_calls"][0]["function"]["arguments"]) == ("Hm.", {"a": 1})
    assert ignored == ["context_management"]
    body = MessagesRequest(system="Be kind.", messages=history, sources="all")
    assert [source.message for source in body.read_sources(body.as_conversation().messages)] == [0, 2, 2]


PART = {"type": "text", "text": "a"}
CALL = {"function": {"name": "f", "arguments": "[" + "[]," * 150_000 + "0]"}}
COSTLY = {
    "stops": (lambda: {"stop": ["a"] * 30_000}, "stop: it takes at most 256"),
    "a long stop": (lambda: {"stop": "a" * 10**6}, "at most 256"),
    "messages": (lambda: {"messages": [HI] * 200_000}, "200,000 objects"),
    "bad messages": (lambda: {"messages": [1000] * 200_000}, "messages: it takes at most 10,000"),
    "parts": (lambda: {"messages": [{"role": "user", "content": [PART] * 50_000}]}, "content: it takes at most 2,000"),
    "biases": (lambda: {"logit_bias": dict.fromkeys(range(100_000), "a")}, "logit_bias: it takes at most 1,024"),
    "fields": (lambda: dict.fromkeys(map(str, range(100_000)), 1), "more than 256 fields"),
    "empty lists": (lambda: {"metadata": {"a": [[]] * 500_000}}, "200,000 objects"),
    "arguments": (lambda: {"messages": [{"role": "assistant", "tool_calls": [CALL] * 4}]}, "brackets"),
    "a schema as text": (lambda: {"guided_json": '{"enum": [' + "[]," * 500_000 + "0]}"}, "200,000 objects"),
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_body_is_refused_within_a_multiple_of_its_size(name):
    fields, cause = COSTLY[name]
    body = json.dumps({"messages": MESSAGES} | fields()).encode()
    tracemalloc.start()
    try:
        with pytest.raises(ApiError, match=cause):
            interpret(body, ChatCompletionRequest).as_conversation()
        assert tracemalloc.get_traced_memory()[1] < 20 * len(body)
    finally:
        tracemalloc.stop()


def test_nested_lists_share_one_limit():
    assert "40,000 messages, parts" in str(refusal(messages=[{"role": "user", "content": [PART] * 2000}] * 21))


def test_brackets_inside_text_are_not_counted():
    text = '\\"[{,:' * 500_000
    assert read(messages=[{"role": "user", "content": text}])[0].messages[0]["content"] == text


@pytest.mark.parametrize("model", [ChatCompletionRequest, CompletionRequest, ResponsesRequest, MessagesRequest])
def test_every_list_states_its_limit(model):
    def lists(schema):
        if isinstance(schema, dict):
            yield from [schema] if schema.get("type") == "array" else []
            schema = list(schema.values())
        for each in schema if isinstance(schema, list) else ():
            yield from lists(each)

    found = list(lists(model.model_json_schema()))
    assert found
    assert [schema for schema in found if "maxItems" not in schema] == []
