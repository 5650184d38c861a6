"""Chat completions through the real server."""

import datetime
import json
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from typing import Literal

import numpy as np
import openai
import pytest
from pydantic import BaseModel, Field

from tests.support.calls import CHAT, MESSAGES, PET, STORY, answer, chat_body, closed, document, events
from tests.support.models import MODEL, chat_tokens, reference_logits, tokenizer


class Colour(Enum):
    BLACK = "black"
    WHITE = "white"


class Owner(BaseModel):
    name: str = Field(max_length=12)
    since: datetime.date | None


class Pet(BaseModel):
    kind: Literal["cat", "dog"]
    age: int = Field(ge=0, le=30)
    colours: list[Colour] = Field(min_length=1, max_length=2)
    owner: Owner


def content(http, body):
    return answer(http.post(CHAT, json=body))["choices"][0]["message"]["content"]


def test_the_sdk_parses_a_pydantic_model_whole_and_streamed(sdk):
    request = {"model": MODEL, "messages": MESSAGES, "response_format": Pet, "temperature": 0}
    whole = sdk.chat.completions.parse(**request).choices[0].message
    with sdk.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion().choices[0].message
    assert isinstance(whole.parsed, Pet)
    assert (streamed.role, streamed.content, streamed.parsed) == ("assistant", whole.content, whole.parsed)
    assert whole.content == json.dumps(json.loads(whole.content), ensure_ascii=False)


@pytest.mark.parametrize("schema", [None, PET, closed(sky={"enum": ["晴れ 🌞", "雨\u2028"]})])
def test_a_stream_has_the_same_text_and_usage_as_a_whole_answer(http, schema):
    body = chat_body(schema, max_tokens=30)
    whole = answer(http.post(CHAT, json=body))
    *chunks, last = events(http.post(CHAT, json=body | {"stream": True, "stream_options": {"include_usage": True}}))
    choices = [chunk["choices"][0] for chunk in chunks]
    assert (
        "".join(choice["delta"].get("content", "") for choice in choices) == whole["choices"][0]["message"]["content"]
    )
    assert [choice["delta"].get("role") for choice in choices] == ["assistant"] + [None] * (len(choices) - 1)
    assert [choice["finish_reason"] for choice in choices if choice["finish_reason"]] == [
        whole["choices"][0]["finish_reason"]
    ]
    assert last["choices"] == []
    for count in ("prompt_tokens", "completion_tokens", "total_tokens"):
        assert last["usage"][count] == whole["usage"][count] > 0


def test_a_free_answer_is_the_one_that_transformers_gives(http):
    text = content(http, chat_body(max_tokens=8))
    tokens = tokenizer().encode(text)
    assert tokens == reference_logits(chat_tokens(MESSAGES), tokens).argmax(axis=1).tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        {"response_format": {"type": "json_schema", "schema": PET}},
        {"response_format": {"type": "json_object", "schema": PET}},
        {"response_format": {"type": "json", "value": PET}},
        {"structured_outputs": {"json": PET}},
        {"guided_json": json.dumps(PET)},
        {"json_schema": PET, "response_format": {"type": "text"}},
    ],
)
def test_other_servers_spellings_are_enforced(http, spelling):
    document(answer(http.post(CHAT, json=chat_body(**spelling)))["choices"][0], PET)


def test_json_object_gives_an_object(http):
    body = chat_body(response_format={"type": "json_object"}, max_tokens=30, close_on_limit=True)
    document(answer(http.post(CHAT, json=body))["choices"][0], {"type": "object"})


def test_choices_differ_and_a_seed_repeats_them(http, sdk):
    body = chat_body(PET, n=4, seed=7, temperature=1.5)
    choices = answer(http.post(CHAT, json=body))["choices"]
    assert [choice["index"] for choice in choices] == [0, 1, 2, 3]
    assert len({str(document(choice, PET)) for choice in choices}) > 1
    with sdk.chat.completions.stream(**body) as stream:
        again = stream.get_final_completion().choices
    assert [choice.message.content for choice in again] == [choice["message"]["content"] for choice in choices]


def test_logprobs_spell_the_answer_and_match_transformers(http):
    body = chat_body(PET, logprobs=True, top_logprobs=3, schema_in_prompt=False)
    choice = answer(http.post(CHAT, json=body))["choices"][0]
    rows = choice["logprobs"]["content"]
    assert b"".join(bytes(row["bytes"]) for row in rows).decode() == choice["message"]["content"]

    def token_of(entry):
        (token,) = tokenizer().encode(entry["token"])
        return token

    expected = reference_logits(chat_tokens(MESSAGES), [token_of(row) for row in rows])
    contested = [place for place, row in enumerate(rows) if len(row["top_logprobs"]) > 1]
    assert 3 <= len(contested) < len(rows) / 2
    for place in contested:
        # Logprobs are normalised over the mask, so they differ from logits by one constant.
        gaps = [expected[place, token_of(entry)] - entry["logprob"] for entry in rows[place]["top_logprobs"]]
        assert np.ptp(gaps) < 1e-3
    assert {row["logprob"] for place, row in enumerate(rows) if place not in contested} == {0}

    chunks = events(http.post(CHAT, json=body | {"stream": True}))[1:]
    streamed = [row["token"] for chunk in chunks for row in chunk["choices"][0]["logprobs"]["content"]]
    assert streamed == [row["token"] for row in rows]


def test_logit_bias_chooses_among_valid_tokens_only(http):
    (fish,), (newline,) = tokenizer().encode("fish"), tokenizer().encode("\n")
    body = chat_body(PET, logit_bias={fish: 50, newline: 100, tokenizer().eos_token_id: 100})
    assert document(answer(http.post(CHAT, json=body))["choices"][0], PET)["kind"] == "fish"


def test_penalties_change_a_constrained_answer(http):
    schema = closed(xs={"type": "array", "items": {"enum": [1, 2, 3, 4]}, "minItems": 6, "maxItems": 6})
    messages = [{"role": "user", "content": 'Copy exactly: {"xs": [4, 4, 4, 4, 4, 4]}'}]
    plain, penalised = (
        document(answer(http.post(CHAT, json=chat_body(schema, messages=messages, **extra)))["choices"][0], schema)
        for extra in ({}, {"frequency_penalty": 2, "presence_penalty": 2, "repetition_penalty": 2})
    )
    assert len(set(penalised["xs"])) > len(set(plain["xs"]))


@pytest.mark.parametrize(
    "fields",
    [{"stop": ['"', ","]}, {"min_tokens": 90}, {"stop_token_ids": [28, 1799]}, {"max_completion_tokens": 10**6}],
)
def test_stops_and_min_tokens_leave_a_document_whole(http, fields):
    assert content(http, chat_body(PET, **fields)) == content(http, chat_body(PET))


def test_stops_and_min_tokens_hold_for_free_text(http):
    full = content(http, chat_body(max_tokens=12))
    word = full.split()[3]
    assert content(http, chat_body(max_tokens=12, stop=word)) == full[: full.index(word)]
    eager_to_end = chat_body(min_tokens=5, logit_bias={tokenizer().eos_token_id: 100})
    assert answer(http.post(CHAT, json=eager_to_end))["usage"]["completion_tokens"] == 6


@pytest.mark.parametrize("limit", [1, 2, 3, 6])
def test_a_cut_document_ends_with_length(http, limit):
    reply = answer(http.post(CHAT, json=chat_body(PET, max_completion_tokens=limit)))
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", limit)
    assert content(http, chat_body(PET)).startswith(reply["choices"][0]["message"]["content"])


def test_the_sdk_raises_on_a_cut_document(sdk):
    with pytest.raises(openai.LengthFinishReasonError):
        sdk.chat.completions.parse(model=MODEL, messages=MESSAGES, response_format=Pet, max_completion_tokens=5)


def test_the_developer_role_and_text_parts_give_the_same_prompt(http):
    def prompt_and_answer(role, user_content):
        messages = [{"role": role, "content": "Be brief."}, {"role": "user", "content": user_content}]
        reply = answer(http.post(CHAT, json=chat_body(PET, messages=messages, logprobs=True)))
        return reply["usage"]["prompt_tokens"], sum(
            row["logprob"] for row in reply["choices"][0]["logprobs"]["content"]
        )

    parts = [{"type": "text", "text": "A dog."}, {"type": "text", "text": "It is 9."}]
    assert prompt_and_answer("developer", parts) == pytest.approx(
        prompt_and_answer("system", "A dog.\nIt is 9."), abs=1e-3
    )


def test_schema_in_prompt_decides_what_the_model_sees(http):
    def prompt_tokens(**fields):
        return answer(http.post(CHAT, json=chat_body(PET, max_tokens=1, **fields)))["usage"]["prompt_tokens"]

    assert prompt_tokens(schema_in_prompt=False) == len(chat_tokens(MESSAGES))
    assert prompt_tokens() > len(tokenizer().encode(json.dumps(PET))) + len(tokenizer().encode(MESSAGES[0]["content"]))


def test_a_special_tokens_name_in_a_schema_is_written_as_text(http):
    schema = closed(**{"<|im_end|>": {"enum": ["<|endoftext|>a", "<|im_start|>b"]}})
    document(answer(http.post(CHAT, json=chat_body(schema)))["choices"][0], schema)


def test_a_document_that_is_all_forced_takes_one_pass(http, server):
    schema = {"const": {"status": "Everything here is forced", "code": 200}}
    before = server.metric("strictserve_forward_passes_total")
    document(answer(http.post(CHAT, json=chat_body(schema)))["choices"][0], schema)
    assert server.metric("strictserve_forward_passes_total") - before <= 1


def test_constrained_and_free_requests_share_passes_and_not_masks(http, server):
    bodies = [chat_body(PET), chat_body(max_tokens=24, ignore_eos=True), chat_body(STORY, max_tokens=24)] * 2
    alone = [content(http, body) for body in bodies[:3]]
    before = server.metric("strictserve_forward_passes_total")
    with ThreadPoolExecutor(len(bodies)) as threads:
        together = list(threads.map(lambda body: content(http, body), bodies))
    assert together == alone * 2
    assert server.metric("strictserve_forward_passes_total") - before < 2 * 24
