"""A black-box model's drafts, from a mock, through the real server and its real model."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pydantic
import pytest

from tests.support.calls import (
    CHAT,
    COMPLETIONS,
    MESSAGES,
    PET,
    answer,
    chat_body,
    closed,
    document,
    events,
    refusal,
    wait_for,
)
from tests.support.mock_upstream import KEY, Reply, completion
from tests.support.mock_upstream import MODEL as BLACK_BOX
from tests.support.models import MODEL

TOM = {"kind": "cat", "age": 3, "indoors": True}
TOOLS = [
    {"type": "function", "function": {"name": "add_pet", "parameters": PET, "strict": True}},
    {"type": "function", "function": {"name": "list_pets"}},
]


@pytest.fixture
def ask(http, upstream):
    """Sends a request whose upstream gives these replies. `ask.script` then holds what the upstream got."""

    def ask(*replies, schema=None, **fields):
        ask.script = upstream.script(*(completion(each) if isinstance(each, str) else each for each in replies))
        return http.post(CHAT, json=chat_body(schema, model=BLACK_BOX, user=ask.script.name, **fields))

    return ask


def only_choice(response):
    (choice,) = answer(response)["choices"]
    return choice


def actions(choice):
    assert choice["repaired"] is bool(choice["changes"])
    return [(change["action"], change["pointer"]) for change in choice["changes"]]


def calling(*calls):
    listed = [{"id": "call_1", "function": {"name": name, "arguments": text}} for name, text in calls]
    return completion({"content": None, "tool_calls": listed}, finish_reason="tool_calls")


def calls_of(choice):
    assert choice["finish_reason"] == "tool_calls"
    calls = choice["message"]["tool_calls"]
    assert len({call["id"] for call in calls}) == len(calls)
    return [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]


def streaming(*texts, ends=True):
    choices = [{"delta": {"content": text}} for text in texts] + [{"delta": {}, "finish_reason": "stop"}] * ends
    payloads = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": {"completion_tokens": 4}}]
    body = "".join(f"data: {json.dumps(payload)}\r\n\r\n" for payload in payloads)
    return Reply(body.encode(), headers={"content-type": "text/event-stream"})


def test_a_valid_draft_passes_untouched_and_costs_the_engine_nothing(server, ask):
    draft, before = json.dumps(dict(reversed(TOM.items())), indent=3), server.metric("strictserve_forced_tokens_total")
    reply = answer(ask(draft, schema=PET, top_k=5, close_on_limit=True, cache_salt="a", stop="}", store=True))
    (choice,) = reply["choices"]
    assert (choice["message"]["content"], choice["finish_reason"], actions(choice)) == (draft, "stop", [])
    assert (reply["model"], reply["usage"]["total_tokens"]) == (BLACK_BOX, 12)
    assert server.metric("strictserve_forced_tokens_total") == before

    (sent,), (headers,) = ask.script.requests, ask.script.headers
    assert sent.keys() == {"model", "messages", "temperature", "max_tokens", "user"}
    assert json.dumps(PET) in sent["messages"][0]["content"]
    assert sent["messages"][1:] == MESSAGES
    assert (headers["path"], headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")


def test_the_local_model_writes_only_what_is_wrong_with_the_draft_in_view(ask):
    schema = closed(id={"type": "string"}, pets={"type": "array", "items": PET})
    draft = "Sure!\n```\n{'id': 'Zq-7', 'pets': [{'kind': 'Dog', 'age': 'about 12', 'indoors': False},]}\n```"
    choice = only_choice(ask(draft, schema=schema))
    assert document(choice, schema) == {"id": "Zq-7", "pets": [{"kind": "dog", "age": 12, "indoors": False}]}
    assert actions(choice)[-2:] == [("converted", "/pets/0/kind"), ("rewritten", "/pets/0/age")]


def test_a_draft_and_a_conversation_beyond_the_local_context(ask):
    schema, story = closed(story={"type": "string"}, true={"type": "boolean"}), "Tom sat <|im_end|>. " * 2000
    messages = [{"role": "user", "content": story}]
    assert (
        document(only_choice(ask(json.dumps({"story": story}), schema=schema, messages=messages)), schema)["story"]
        == story
    )


def test_a_repair_that_cannot_keep_everything_is_still_valid(ask):
    schema = {"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True}
    assert document(only_choice(ask("[1, 9, 2]", schema=schema)), schema) == [1, 2]


def test_a_draft_that_the_upstream_cut_off(ask):
    cut = completion('{"kind": "fish", "age": 21, "ind', finish_reason="length")
    choice = only_choice(ask(cut, schema=PET))
    assert {**document(choice, PET), "indoors": None} == {"kind": "fish", "age": 21, "indoors": None}
    assert choice["closed_early"]
    choice = only_choice(ask(cut, schema=PET, close_on_limit=False))
    assert (choice["message"]["content"][-4:], choice["finish_reason"], actions(choice)) == ('"ind', "length", [])


def test_regexes_grammars_and_templates(ask):
    choice = only_choice(ask("It was on 2024-05-xx.", regex=r"\d{4}-\d\d-[0-2]\d"))
    assert re.fullmatch(r"2024-05-[0-2]\d", choice["message"]["content"])
    assert r"\d{4}-\d\d-[0-2]\d" in ask.script.requests[0]["messages"][0]["content"]
    choice = only_choice(ask("```\n(1+(2+x))\n```", grammar='root ::= [0-9] | "(" [0-9] "+" root ")"', max_tokens=4))
    assert re.fullmatch(r"\(1\+\(2\+.+\)\)", choice["message"]["content"])
    template = {"text": "Age: {age}.", "slots": {"age": {"regex": "[0-9]+"}}}
    assert only_choice(ask("Sure. Age: 17.", structured_outputs={"template": template}))["slots"] == {"age": "17"}


def test_tool_calls(ask):
    choice = only_choice(ask(calling(("add_pet", json.dumps(TOM))), tools=TOOLS))
    assert (calls_of(choice), actions(choice)) == ([("add_pet", TOM)], [])
    assert ask.script.requests[0]["tools"][0] == {
        "type": "function",
        "function": {"name": "add_pet", "parameters": PET},
    }

    damaged = calling(("list_pets", ""), ("rm", "{}"), ("functions.addPet", repr({**TOM, "age": "3"})))
    choice = only_choice(ask(damaged, tools=TOOLS))
    assert calls_of(choice) == [("list_pets", {}), ("add_pet", TOM)]
    assert {"call": 1, "action": "converted", "pointer": "/age", "was": '"3"'} in choice["changes"]
    assert calls_of(only_choice(ask(damaged, tools=TOOLS, parallel_tool_calls=False))) == [("list_pets", {})]
    assert only_choice(ask("No need.", tools=TOOLS))["message"]["content"] == "No need."


def test_a_required_call_that_came_as_text(ask):
    as_text = f"<tool_call>{json.dumps({'name': 'add_pet', 'arguments': TOM})}</tool_call>"
    assert calls_of(only_choice(ask(as_text, tools=TOOLS, tool_choice="required"))) == [("add_pet", TOM)]
    named = {"type": "function", "function": {"name": "add_pet"}}
    assert calls_of(only_choice(ask(json.dumps(TOM), tools=TOOLS, tool_choice=named))) == [("add_pet", TOM)]
    assert ask.script.requests[0]["tool_choice"] == named
    ((name, _),) = calls_of(only_choice(ask(calling(("new_pet", json.dumps(TOM))), tools=TOOLS)))
    assert name in ("add_pet", "list_pets")


def test_several_choices_from_an_upstream_that_gives_too_few(ask):
    valid = json.dumps(TOM)
    reply = answer(ask(completion(valid, repr(TOM)), valid, schema=PET, n=3))
    assert [(document(each, PET), each["index"], each["repaired"]) for each in reply["choices"]] == [
        (TOM, 0, False),
        (TOM, 1, True),
        (TOM, 2, False),
    ]
    assert ([sent.get("n") for sent in ask.script.requests], reply["usage"]["completion_tokens"]) == ([3, None], 10)


def test_the_sdk_streams_a_repaired_answer(sdk, upstream):
    class Pet(pydantic.BaseModel):
        kind: str
        age: int

    script = upstream.script(completion("```json\n{'kind': 'cat', 'age': '3'}\n```"))
    with sdk.chat.completions.stream(
        model=BLACK_BOX, messages=MESSAGES, response_format=Pet, user=script.name
    ) as stream:
        (choice,) = stream.get_final_completion().choices
    assert (choice.message.parsed, choice.repaired) == (Pet(kind="cat", age=3), True)
    assert "stream" not in script.requests[0]


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_gives_the_upstream_its_signature_and_its_thinking_back(sdk, upstream, stream):
    signed = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in ("not_offered", "list_pets")]
    first = {"content": None, "reasoning_content": "Look first.", "tool_calls": [calls[0] | signed, calls[1]]}
    script = upstream.script(completion(first, finish_reason="tool_calls"), completion({"content": "None.", **signed}))

    def turn(*history):
        fields = {"model": BLACK_BOX, "messages": [*MESSAGES, *history], "user": script.name}
        fields["tools"] = [{"type": "function", "function": {"name": "list_pets", "strict": True}}]
        if not stream:
            return sdk.chat.completions.create(**fields).choices[0].message
        with sdk.chat.completions.stream(**fields) as chunks:
            return chunks.get_final_completion().choices[0].message

    last = turn(turn(), {"role": "tool", "tool_call_id": "list_pets", "content": "[]"})
    assert (last.content, last.extra_content) == ("None.", signed["extra_content"])
    assert script.requests[1]["messages"][-2] == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Look first.",
        "tool_calls": [{**calls[1], "type": "function", **signed}],
    }


def test_a_list_that_ends_for_an_unknown_reason_is_not_passed_off_as_whole(ask):
    reply = completion("[1, 2, ", finish_reason="model_length")
    assert only_choice(ask(reply, schema={"type": "array"}))["closed_early"]
    assert only_choice(ask(reply))["finish_reason"] == "length"


def test_a_free_request_passes_through_without_the_key(ask):
    assert only_choice(ask(f"```{KEY}```", stop="x"))["message"]["content"] == "```[redacted]```"
    assert (ask.script.requests[0]["messages"], ask.script.requests[0]["stop"]) == (MESSAGES, "x")
    assert only_choice(ask(completion({"content": None, "refusal": "No."})))["message"]["refusal"] == "No."

    pieces = streaming("It is ", KEY[:9], KEY[9:], " yes")
    *chunks, last = events(ask(pieces, stream=True, stream_options={"include_usage": True}))
    texts = [chunk["choices"][0]["delta"].get("content", "") for chunk in chunks]
    assert ("".join(texts), texts[1]) == ("It is [redacted] yes", "It is ")
    assert (chunks[-1]["choices"][0]["finish_reason"], last["usage"]["completion_tokens"]) == ("stop", 4)
    assert events(ask(streaming("It is", ends=False), stream=True))[-1]["error"]["code"] == "upstream_bad_reply"


@pytest.mark.parametrize(
    "reply",
    [
        completion({"content": None, "refusal": "No."}),
        completion({"content": [{"type": "refusal", "refusal": "No."}]}),
        completion(json.dumps(TOM), finish_reason="content_filter"),
        completion('{"kind": "cat", "ag', finish_reason="content_filter: RECITATION"),
        completion("I'm sorry, but I can't help with that."),
    ],
)
def test_a_refusal_is_an_error_and_is_not_retried(ask, reply):
    for fields in ({"schema": PET, "stream": True}, {"regex": "[a-z]+"}, {"tools": TOOLS, "tool_choice": "required"}):
        assert refusal(ask(reply, **fields))["code"] == "upstream_refusal"
        assert len(ask.script.requests) == 1


def test_a_refusal_in_place_of_arguments(ask):
    assert refusal(ask(calling(("add_pet", "I cannot do that.")), tools=TOOLS))["code"] == "upstream_refusal"


def test_faults_reach_the_caller_and_the_key_does_not(server, ask):
    response = ask(Reply({"error": {"message": f"{KEY} is busy"}}, 429, {"retry-after": "60"}), schema=PET, stream=True)
    assert ("[redacted] is busy" in refusal(response, 429)["message"], response.headers["retry-after"]) == (True, "60")
    assert (refusal(ask(" ", schema=PET), 502)["code"], len(ask.script.requests)) == ("upstream_empty_reply", 3)
    assert "upstream_rate_limited" in (log := server.log.read_text())
    assert KEY not in log


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"schema": {"type": "nothing"}}, "invalid_schema"),
        ({"schema": PET, "score_fields": True}, "unsupported_parameter"),
        ({"continue_final_message": True}, "unsupported_parameter"),
    ],
)
def test_what_is_refused_never_reaches_the_upstream(ask, fields, code):
    assert (refusal(ask("{}", **fields))["code"], ask.script.requests) == (code, [])


def test_the_model_is_listed_and_is_for_chats(http):
    assert [model["id"] for model in answer(http.get("/v1/models"))["data"]] == [MODEL, BLACK_BOX]
    assert answer(http.get(f"/v1/models/{BLACK_BOX}"))["id"] == BLACK_BOX
    assert CHAT in refusal(http.post(COMPLETIONS, json={"model": BLACK_BOX, "prompt": "Hi"}))["message"]


def test_a_hang_up_cancels_the_upstream_call(server, upstream):
    script = upstream.script(Reply(stalls=True))
    body = json.dumps(chat_body(PET, model=BLACK_BOX, user=script.name)).encode()
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as connection:
        connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        wait_for(lambda: script.requests)
    assert script.hung_up.wait(30)


def test_the_whole_way_with_a_real_unconstrained_model(server, http, upstream):
    def forward(request):
        return Reply(answer(httpx.post(server.url + CHAT, json={**request, "model": MODEL}, timeout=300)))

    def ask(fields):
        body = chat_body(model=BLACK_BOX, user=upstream.script(forward).name, max_tokens=20, **fields)
        return only_choice(http.post(CHAT, json=body))

    with ThreadPoolExecutor() as pool:
        pet, colour = pool.map(ask, [{"schema": PET}, {"regex": "(black|white) (cat|dog)"}])
    document(pet, PET)
    assert re.fullmatch("(black|white) (cat|dog)", colour["message"]["content"])
    assert (pet["repaired"], colour["repaired"]) == (True, True)
