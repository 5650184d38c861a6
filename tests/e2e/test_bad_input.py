"""Bad input gets a 4xx in OpenAI's shape that names the cause, before any streaming."""

import json

import openai
import pytest

from tests.support.calls import (
    CHAT,
    COMPLETIONS,
    CONTEXT_TOKENS,
    PET,
    answer,
    chat_body,
    closed,
    document,
    named,
    refusal,
    tool,
)

TOOL = {"type": "function", "function": {"name": "f", "parameters": PET}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"messages": [{"role": "user", "content": "word " * CONTEXT_TOKENS}]}, "messages", "too long"),
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": None}, "messages", "Missing"),
        ({"messages": [{"role": "wizard", "content": "Hi"}]}, "messages[0].role", "developer"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content", "string"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0]", "text only"),
        ({"temperature": 3}, "temperature", "2"),
        ({"max_tokens": 0}, "max_tokens", "1"),
        ({"min_tokens": 101}, None, "min_tokens"),
        ({"logit_bias": {"999999": 1}}, "logit_bias", "999999"),
        ({"top_logprobs": 2}, "top_logprobs", "logprobs: true"),
        ({"response_fromat": {"type": "json_object"}}, "response_fromat", "Unknown"),
        ({"stop": ["a"] * 30_000, "n": 128}, "stop", "at most 256"),
        ({"chat_template_kwargs": {"chat_template": "x"}}, "chat_template_kwargs", "may not"),
        ({"functions": [TOOL["function"]], "tools": [TOOL]}, "functions", "Use tools"),
        ({"tools": [TOOL, TOOL]}, "tools[1]", "repeats the name 'f'"),
        ({"tools": [TOOL], "tool_choice": named("g")}, "tool_choice", "names 'g'"),
        ({"tools": [TOOL], "tool_choice": "f"}, "tool_choice", "'required'"),
        ({"tools": [TOOL], "tool_choice": {"type": "allowed_tools", "mode": "required"}}, "tool_choice.tools", "list"),
        ({"tools": ["f"]}, "tools[0]", "object"),
        ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice.type", "web_search"),
        ({"tools": [tool("")]}, "tools[0].function.name", "1 to 128"),
        ({"tools": [tool("f", input_schema=PET)]}, "tools[0].function.input_schema", "unenforced"),
        ({"tools": [tool("f", {"type": "array"})]}, "tools[0].function.parameters", "'object'"),
        ({"tools": [TOOL, tool("g", closed(a={"type": "text"}))]}, "tools[1].function.parameters", "at /properties/a"),
        ({"tools": [TOOL], "ignore_eos": True}, "ignore_eos", "under a constraint"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [{"id": "1"}]}]},
            "messages[0].tool_calls[0].function",
            "req",
        ),
        ({"thinking_token_budget": -2}, "thinking_token_budget", "-1"),
        ({"guided_regex": "ab(c"}, "guided_regex", "line 1, column"),
        ({"guided_choice": []}, "guided_choice", "choice"),
        ({"ebnf": 'root ::= "a" rest\nrest ::= ("b"'}, "ebnf", "line 2, column"),
        ({"grammar": 'start: "a" rest\nrest: "b" | missing'}, "grammar", "line 2, column"),
        ({"guided_grammar": 'root ::= "a" root'}, "guided_grammar", "matches nothing"),
        ({"structured_outputs": {"template": {"text": "Age: {age}."}}}, "structured_outputs.template", "age"),
        ({"structured_outputs": {"shell": {"commands": {"ls": {"flag": []}}}}}, "structured_outputs.shell", "flag"),
        ({"response_format": {"type": "structural_tag"}}, "response_format", "format"),
        ({"regex": "a", "guided_choice": ["a"]}, "guided_choice", "one constraint"),
        ({"tool_choice": "required"}, "tool_choice", "empty"),
        ({"score_fields": True}, "score_fields", "nothing to score"),
        ({"guided_json": PET, "ignore_eos": True}, "ignore_eos", "under a constraint"),
        ({"guided_json": PET, "json_schema": PET}, "json_schema", "one constraint"),
        ({"guided_json": closed(tree={"type": "text"})}, "guided_json", "/properties/tree"),
        ({"guided_json": closed(a={"type": "string", "pattern": r"(a)\1"})}, "guided_json", "/properties/a"),
        ({"guided_json": closed(a={"$ref": "other.json"})}, "guided_json", "/properties/a"),
        ({"guided_json": False}, "guided_json", "guided_json"),
    ],
)
def test_a_bad_field_is_named(http, fields, param, cause, stream):
    error = refusal(http.post(CHAT, json=chat_body(stream=stream, **fields)))
    assert error["param"] == param
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": ""}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [10**6]}, "prompt"),
        ({"prompt": [-1] * 200_000}, "prompt"),
        ({"prompt": "a", "max_tokens": 0}, "max_tokens"),
        ({"prompt": ["a"] * 65, "n": 2}, "prompt"),
        ({"prompt": "a", "suffix": "b"}, "suffix"),
        ({"prompt": "a", "echo": True, "guided_json": PET}, "echo"),
    ],
)
def test_a_bad_completion_field_is_named(http, fields, param):
    assert refusal(http.post(COMPLETIONS, json=fields))["param"] == param


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"model": "x",\n "messages": [}', "line 2"),
        (b"", "not valid JSON"),
        (b"[]", "object"),
        (b'{"temperature": NaN}', "not valid JSON"),
        (b'{"user": "\\ud800"}', "not valid JSON"),
        (b'{"user": "caf\xe9"}', "UTF-8"),
        (b"[" * 5000, "recursion"),
    ],
    ids=range(7),
)
def test_broken_json_is_explained(http, body, cause):
    assert cause in refusal(http.post(CHAT, content=body))["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_from_curl_or_windows_is_read(http, encoding):
    schema = {"const": "café"}
    body = json.dumps(chat_body(schema), ensure_ascii=False).encode(encoding)
    response = http.post(CHAT, content=body, headers={"Content-Type": "application/x-www-form-urlencoded"})
    document(answer(response)["choices"][0], schema)


def test_a_huge_body_is_refused(http):
    assert refusal(http.post(CHAT, content=b" " * (9 << 20)), 413)["code"] == "body_too_large"


def test_an_unknown_model_is_a_404(sdk):
    with pytest.raises(openai.NotFoundError, match="gpt-4o") as caught:
        sdk.chat.completions.create(**chat_body(model="gpt-4o"))
    assert caught.value.code == "model_not_found"


def test_only_our_routes_exist(http):
    assert "/reset_prefix_cache" in refusal(http.post("/reset_prefix_cache", json={}), 404)["message"]
    assert "GET" in refusal(http.get(CHAT), 405)["message"]
