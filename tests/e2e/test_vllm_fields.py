"""vLLM's own fields and routes, and what else clients send beyond today's OpenAI API."""

import json

import jsonschema
import pytest
from openai.types.chat import ChatCompletion

from tests.support.calls import (
    CHAT,
    COMPLETIONS,
    CONTEXT_TOKENS,
    LAMP,
    MESSAGES,
    PET,
    STORY,
    all_at_once,
    answer,
    calls,
    chat_body,
    choices,
    closed,
    document,
    events,
    named,
    refusal,
    tool,
)
from tests.support.models import MODEL, chat_tokens, reference_logprobs, tokenizer

# Longer than a block of the prefix cache.
TEXT = "Café Tom sells tea, cake and bread on every day of the week but one. " * 3


def begun(text, schema=PET, **fields):
    messages = [*MESSAGES, {"role": "assistant", "content": text}]
    return chat_body(schema, messages=messages, continue_final_message=True, add_generation_prompt=False) | fields


def test_echo_scores_a_prompt_as_transformers_does(server, http):
    tokens = tokenizer().encode(TEXT)
    echo = {"prompt": TEXT, "echo": True, "logprobs": 2, "max_tokens": 0, "temperature": 0}
    answer(http.post(COMPLETIONS, json={"prompt": TEXT, "max_tokens": 1}))
    again = answer(http.post(COMPLETIONS, json={"prompt": TEXT, "max_tokens": 1}))
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] > 0

    # Narrow masks in the same passes have a CPU compute only a few rows of the output layer.
    narrow = {"prompt": "Digits:", "guided_regex": "[01]{200}", "max_tokens": 40, "stream": True}
    with http.stream("POST", COMPLETIONS, json=narrow):
        bodies = {0: echo, 1: echo | {"prompt": tokens, "max_tokens": 1}, 2: echo | {"max_tokens": 2, "stream": True}}
        replies = all_at_once(server, bodies, COMPLETIONS)
    assert answer(replies[0])["usage"]["completion_tokens"] == 0
    assert (answer(replies[0])["choices"][0]["text"], replies[0].json()["choices"][0]["finish_reason"]) == (
        TEXT,
        "length",
    )
    expected = reference_logprobs(tokens[:1], tokens[1:])
    for written, reply in replies.items():
        parts = [chunk["choices"][0] for chunk in (events(reply) if written == 2 else [answer(reply)])]
        column = {name: [each for part in parts for each in part["logprobs"][name]] for name in parts[0]["logprobs"]}
        assert {len(values) for values in column.values()} == {len(tokens) + written}
        assert column["token_logprobs"][0] is column["top_logprobs"][0] is None
        assert column["token_logprobs"][1 : len(tokens)] == pytest.approx(expected, abs=0.005)
        text = "".join(part["text"] for part in parts)
        assert all(map(text.startswith, column["tokens"], column["text_offset"]))


def test_a_begun_answer_is_continued_under_its_schema(server):
    starts = ['{"kind": "dog", "age": 1', '{"kind": "fi', '{"kind": ', "", '{"kind": "cat", "age": 3, "indoors": true}']
    bodies = {(start, stream): begun(start, stream=stream) for start in starts for stream in (False, True)}
    for (start, _), reply in all_at_once(server, bodies).items():
        (choice,) = choices(reply)
        assert choice["finish_reason"] == "stop"
        jsonschema.validate(json.loads(start + (choice["message"]["content"] or "")), PET)


def test_a_prefill_counts_as_prompt(http):
    start, schema = '{"story": "Once upon a time', closed(story={"type": "string", "minLength": 40})
    fields = {"max_tokens": 20, "close_on_limit": True, "return_token_ids": True, "logprobs": True, "confidence": True}
    reply = answer(http.post(CHAT, json=begun(start, schema, **fields)))
    (choice,), usage = reply["choices"], reply["usage"]
    jsonschema.validate(json.loads(start + choice["message"]["content"]), schema)
    assert tokenizer().decode(reply["prompt_token_ids"]).endswith(f"assistant\n{start}")
    assert usage["prompt_tokens"] == len(reply["prompt_token_ids"])
    assert usage["completion_tokens"] == len(choice["token_ids"]) <= 20
    assert "".join(row["token"] for row in choice["logprobs"]["content"]) == choice["message"]["content"]
    assert choice["confidence"].keys() == {"/story"}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (begun('{"kind": "cow'), "No answer that follows response_format"),
        (begun("Sure! ", stream=True), "No answer that follows response_format"),
        (begun('{"story": "a\\', STORY), "escape"),
        (begun('{"story": "a', STORY, close_on_limit=True, max_tokens=2), "tokens"),
        (begun("{", score_fields=True), "score_fields"),
        (begun("{", add_generation_prompt=True), "both"),
    ],
)
def test_a_prefill_that_cannot_be_finished_is_refused(http, body, cause):
    assert cause in refusal(http.post(CHAT, json=body))["message"]


def test_token_ids_and_running_usage(http):
    body = chat_body(max_tokens=5, return_token_ids=True, stream=True, stream_options={"continuous_usage_stats": True})
    first, *chunks, last = events(http.post(CHAT, json=body))
    assert first["prompt_token_ids"] == chat_tokens(MESSAGES)
    tokens = []
    for chunk in chunks:
        tokens += chunk["choices"][0]["token_ids"]
        assert (chunk["usage"]["completion_tokens"], "prompt_token_ids" in chunk) == (len(tokens), False)
    assert tokenizer().decode(tokens) == "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks)
    assert last["usage"]["total_tokens"] == len(first["prompt_token_ids"]) + 5


def test_a_prompt_is_truncated_when_asked(http):
    def kept(route, **fields):
        reply = answer(http.post(route, json={"max_tokens": 1, "return_token_ids": True, **fields}))
        return reply.get("prompt_token_ids") or reply["choices"][0]["prompt_token_ids"]

    text = TEXT * 40
    tokens = tokenizer().encode(text)
    assert len(tokens) > 2 * CONTEXT_TOKENS
    assert kept(COMPLETIONS, prompt=text, truncate_prompt_tokens=7) == tokens[-7:]
    assert kept(COMPLETIONS, prompt=tokens, truncate_prompt_tokens=7, truncation_side="right") == tokens[:7]
    assert kept(CHAT, messages=MESSAGES, truncate_prompt_tokens=7) == chat_tokens(MESSAGES)[-7:]


def test_special_tokens_are_shown_when_asked(http):
    start = tokenizer().convert_tokens_to_ids("<|im_start|>")
    body = {"prompt": "a", "max_tokens": 1, "logit_bias": {start: 100}, "priority": 3}
    hidden, shown = (http.post(COMPLETIONS, json=body | {"skip_special_tokens": skip}) for skip in (True, False))
    assert [answer(reply)["choices"][0]["text"] for reply in (hidden, shown)] == ["", "<|im_start|>"]
    assert shown.headers["x-strictserve-ignored"] == "priority"


def test_tokenize_and_detokenize(http):
    text = f"<|im_start|>{TEXT * 40}"
    reply = answer(http.post("/tokenize", json={"model": MODEL, "prompt": text, "return_token_strs": True}))
    assert (reply["tokens"], reply["token_strs"][0]) == (tokenizer().encode(text), "<|im_start|>")
    assert (reply["count"], reply["max_model_len"]) == (len(reply["tokens"]), CONTEXT_TOKENS)
    assert answer(http.post("/detokenize", json={"tokens": reply["tokens"]})) == {"prompt": text}
    assert answer(http.post("/tokenize", json={"messages": MESSAGES}))["tokens"] == chat_tokens(MESSAGES)
    assert "token id -1" in refusal(http.post("/detokenize", json={"tokens": [-1]}))["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_the_deprecated_functions(http, stream):
    history = [
        *MESSAGES,
        {"role": "assistant", "content": None, "function_call": {"name": "lamp", "arguments": '{"room": "hall"}'}},
        {"role": "function", "name": "lamp", "content": "Done."},
    ]
    fields = {"functions": [{"name": "lamp", "parameters": LAMP}], "function_call": {"name": "lamp"}, "stream": stream}
    response = http.post(CHAT, json=chat_body(messages=history, **fields))
    (choice,) = choices(response) if stream else ChatCompletion.model_validate(answer(response)).to_dict()["choices"]
    call = choice["message"]["function_call"]
    assert (choice["finish_reason"], call["name"], choice["message"].get("tool_calls")) == (
        "function_call",
        "lamp",
        None,
    )
    jsonschema.validate(json.loads(call["arguments"]), LAMP)


def test_a_constraint_in_another_place_is_enforced(server):
    bodies = {"ollama": chat_body(format=PET), "nested": chat_body(extra_body={"guided_json": PET, "zest": 1})}
    replies = all_at_once(server, bodies)
    for reply in replies.values():
        document(*choices(reply), PET)
    assert replies["nested"].headers["x-strictserve-ignored"] == "zest"


def test_tools_that_overflow_the_context(http):
    tools = [tool(f"lamp_{number}", LAMP, description="Switches a lamp.") for number in range(40)]
    error = refusal(http.post(CHAT, json=chat_body(tools=tools)))
    share = answer(http.post("/tokenize", json=chat_body(tools=tools)))["count"] - len(chat_tokens(MESSAGES))
    assert error["code"] == "context_length_exceeded"
    assert f"tools take {share} tokens" in error["message"]

    allowed = {"mode": "required", "tools": [named("lamp_7"), named("lamp_9")]}
    choice = {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}, "parallel_tool_calls": False}
    reply = http.post(CHAT, json=chat_body(tools=tools, return_token_ids=True, **choice))
    calls(*choices(reply), lamp_7=LAMP, lamp_9=LAMP)
    assert tokenizer().decode(reply.json()["prompt_token_ids"]).count("lamp_") == 2


def test_a_long_prompt_is_found_before_its_schema_is_compiled(server, http):
    before = server.metric("strictserve_grammar_cache_misses_total")
    body = {"prompt": [1] * CONTEXT_TOKENS, "guided_regex": "never compiled", "schema_in_prompt": False}
    assert refusal(http.post(COMPLETIONS, json=body))["code"] == "context_length_exceeded"
    assert server.metric("strictserve_grammar_cache_misses_total") == before
