"""`score_fields` on the real engine, against plain transformers."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from tests.support.calls import CHAT, MESSAGES, PET, answer, chat_body, closed, document, events, refusal, wait_for
from tests.support.models import MODEL, chat_tokens, reference_probabilities

KINDS = ["cat", "cat food", "caterpillar", "a dog of no known breed", "猫"]
MIXED = [1, 10, None, {"a": [True]}]
SCHEMA = closed(kind={"enum": KINDS}, home=closed(indoors={"type": "boolean"}, mixed={"enum": MIXED}))
FIELDS = {
    "/kind": ('{"kind": ', KINDS),
    "/home/indoors": ('{"home": {"indoors": ', [True, False]),
    "/home/mixed": ('{"home": {"mixed": ', MIXED),
}
TOLERANCE = 1e-3


def scoring(schema, **fields):
    return chat_body(schema, score_fields=True, schema_in_prompt=False, **fields)


def as_text(value):
    return json.dumps(value, ensure_ascii=False)


@contextmanager
def hanging_request(server, path, body):
    connection = HTTPConnection(server.url.removeprefix("http://"))
    connection.request("POST", path, body)
    with closing(connection):
        yield


def many_names(count):
    return closed(code={"enum": [f"{number:04}" for number in range(count)]})


def test_probabilities_match_transformers_with_a_cold_cache_and_a_warm_one(http):
    body = scoring(SCHEMA, cache_salt=uuid.uuid4().hex)
    cold, warm = (answer(http.post(CHAT, json=body)) for _ in range(2))
    assert cold["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert warm["usage"]["prompt_tokens_details"]["cached_tokens"] >= 32
    for pointer, (opening, values) in FIELDS.items():
        expected = reference_probabilities(chat_tokens(MESSAGES), [f"{opening}{as_text(each)}," for each in values])
        for reply in (cold, warm):
            scores = reply["choices"][0]["field_scores"][pointer]
            got = {as_text(score["value"]): score["probability"] for score in scores}
            assert got == pytest.approx(dict(zip(map(as_text, values), expected, strict=True)), abs=TOLERANCE)
            assert list(got.values()) == sorted(got.values(), reverse=True)
    (choice,) = cold["choices"]
    kind, indoors, mixed = (choice["field_scores"][pointer][0]["value"] for pointer in FIELDS)
    assert document(choice, SCHEMA) == {"kind": kind, "home": {"indoors": indoors, "mixed": mixed}}


def test_the_sdk_parses_scored_and_generated_fields_together(sdk):
    class Pet(BaseModel):
        name: str = Field(max_length=8)
        kind: Literal["cat", "dog"] | None
        age: int = Field(ge=0, le=12)

    extra = {"score_fields": True}
    (choice,) = sdk.chat.completions.parse(
        model=MODEL, messages=MESSAGES, response_format=Pet, extra_body=extra
    ).choices
    assert choice.field_scores.keys() == {"/kind", "/age"}
    assert choice.message.parsed.kind == choice.field_scores["/kind"][0]["value"]
    assert choice.message.parsed.age == choice.field_scores["/age"][0]["value"]
    assert sum(score["probability"] for score in choice.field_scores["/age"]) == pytest.approx(1)


def test_a_stream_has_the_scores_on_each_choices_last_chunk(http):
    chunks = [chunk["choices"][0] for chunk in events(http.post(CHAT, json=scoring(PET, stream=True, n=2)))]
    (whole,) = answer(http.post(CHAT, json=scoring(PET)))["choices"]
    for index in range(2):
        own = [chunk for chunk in chunks if chunk["index"] == index]
        assert "".join(chunk["delta"].get("content", "") for chunk in own) == whole["message"]["content"]
        assert own[-1]["finish_reason"] == "stop"
        assert own[-1]["field_scores"].keys() == {"/kind", "/age", "/indoors"}


def test_a_tie_overrules_a_fields_favourite(http):
    free = document(answer(http.post(CHAT, json=scoring(PET)))["choices"][0], PET)
    tied = PET | {"not": {"properties": {name: {"const": free[name]} for name in ("kind", "indoors")}}}
    value = document(answer(http.post(CHAT, json=scoring(tied)))["choices"][0], tied)
    assert sum(value[name] != free[name] for name in free) == 1


def test_the_token_limit_holds(http):
    (cut,) = answer(http.post(CHAT, json=scoring(PET, max_tokens=5)))["choices"]
    assert (cut["finish_reason"], len(cut["field_scores"])) == ("length", 3)
    assert refusal(http.post(CHAT, json=scoring(PET, max_tokens=5, close_on_limit=True)))["code"] == "limit_too_small"


def test_a_thousand_candidates_leave_others_logprobs_alone(server, http):
    plain = chat_body(max_tokens=4, logprobs=True, top_logprobs=3)

    def rivals():
        rows = answer(http.post(CHAT, json=plain))["choices"][0]["logprobs"]["content"]
        return [[rival["token"] for rival in row["top_logprobs"]] for row in rows]

    alone, before = rivals(), server.metric("strictserve_masks_total")
    with ThreadPoolExecutor(1) as thread:
        large = thread.submit(http.post, CHAT, json=scoring(many_names(1000)))
        wait_for(lambda: server.metric("strictserve_masks_total") > before)
        assert rivals() == alone
    scores = answer(large.result())["choices"][0]["field_scores"]["/code"]
    assert len(scores) == 1000
    assert sum(score["probability"] for score in scores) == pytest.approx(1)


def test_a_large_request_lets_a_small_one_by_and_ends_when_its_caller_hangs_up(server, http):
    names = [f"{number:04}" for number in range(2000)]
    large = json.dumps(scoring(closed(**{f"field_{n}": {"enum": names} for n in range(8)})))  # Some 1,800 branches.
    before = server.metric("strictserve_masks_total")
    with hanging_request(server, CHAT, large):
        wait_for(lambda: server.metric("strictserve_masks_total") > before + 1)
        document(answer(http.post(CHAT, json=scoring(PET)))["choices"][0], PET)
    wait_for(lambda: server.metric("vllm:num_requests_running") + server.metric("vllm:num_requests_waiting") == 0)
    answer(http.post(CHAT, json=chat_body(max_tokens=2)))
    settled = server.metric("strictserve_masks_total")
    answer(http.post(CHAT, json=chat_body(max_tokens=4)))
    assert server.metric("strictserve_masks_total") == settled < before + 1000


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (scoring(None), "nothing_to_score"),
        (scoring(None, regex="a|b"), "nothing_to_score"),
        (scoring(closed(name={"type": "string"}), stream=True), "nothing_to_score"),
        (scoring(many_names(2001)), "too_many_candidates"),
        (scoring(closed(a={"enum": []})), "invalid_schema"),
        (scoring(closed(a={"enum": ["a " * 9000 + end for end in "xy"]})), "context_length_exceeded"),
        (scoring(PET, tools=[{"type": "function", "function": {"name": "f"}}]), "conflicting_constraints"),
    ],
)
def test_what_cannot_be_scored_is_refused(http, body, code):
    assert refusal(http.post(CHAT, json=body))["code"] == code
