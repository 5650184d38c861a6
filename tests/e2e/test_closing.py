"""`close_on_limit` through the real server."""

import json
import re

import pytest
from pydantic import BaseModel

from tests.support.calls import (
    CHAT,
    COMPLETIONS,
    CONTEXT_TOKENS,
    PET,
    answer,
    chat_body,
    closed,
    document,
    events,
    refusal,
)
from tests.support.models import MODEL

TALE = closed(story={"type": "string", "minLength": 40}, words={"type": "integer"})
ASK = [{"role": "user", "content": "Tell a very long story about a lighthouse keeper."}]


class Tale(BaseModel):
    story: str
    words: int


def tale_body(**fields):
    """The limit leaves room for the indents that this model likes, or it would steer the very first tokens."""
    return chat_body(TALE, messages=ASK, max_tokens=36, schema_in_prompt=False, **fields)


def test_a_long_answer_is_closed_late_and_says_so(http, server):
    cut = answer(http.post(CHAT, json=tale_body()))["choices"][0]
    assert cut["finish_reason"] == "length"
    assert "closed_early" not in cut

    before = server.metric("strictserve_closed_early_total")
    reply = answer(http.post(CHAT, json=tale_body(close_on_limit=True)))
    (choice,) = reply["choices"]
    story = document(choice, TALE)["story"]
    assert choice["closed_early"] is True and "/story" not in choice.get("overruled", {})
    assert 34 <= reply["usage"]["completion_tokens"] <= 36
    assert story[:40] in cut["message"]["content"]
    assert server.metric("strictserve_closed_early_total") == before + 1

    last = events(http.post(CHAT, json=tale_body(close_on_limit=True, stream=True)))[-1]["choices"][0]
    assert (last["finish_reason"], last["closed_early"]) == ("stop", True)


def test_the_sdk_parses_a_closed_answer(sdk):
    reply = sdk.chat.completions.parse(
        model=MODEL, messages=ASK, response_format=Tale, max_completion_tokens=12, extra_body={"close_on_limit": True}
    )
    assert isinstance(reply.choices[0].message.parsed, Tale)


def test_an_answer_that_fits_is_untouched(http):
    plain, closing = (answer(http.post(CHAT, json=chat_body(PET, close_on_limit=flag))) for flag in (False, True))
    assert closing["choices"] == plain["choices"]


def test_a_limit_too_small_is_refused_with_the_number_that_works(http):
    def send(limit):
        return http.post(CHAT, json=chat_body(PET, max_tokens=limit, close_on_limit=True))

    needed = int(re.search(r"needs (\d+) tokens", refusal(send(2))["message"])[1])
    assert refusal(send(needed - 1))["code"] == "limit_too_small"
    reply = answer(send(needed))
    document(reply["choices"][0], PET)
    assert reply["usage"]["completion_tokens"] <= needed


def test_the_contexts_end_is_a_limit_too(http):
    def send(room):
        prompt = [100] * (CONTEXT_TOKENS - room)
        body = {"prompt": prompt, "guided_json": TALE, "schema_in_prompt": False, "close_on_limit": True}
        return http.post(COMPLETIONS, json=body)

    assert refusal(send(3))["code"] == "context_length_exceeded"
    reply = answer(send(24))
    document(reply["choices"][0], TALE)
    assert reply["usage"]["total_tokens"] <= CONTEXT_TOKENS


LOOPS = {"repetition_detection": {"max_pattern_size": 8, "min_count": 4}}
# The schema leaves a number only one value, and the bias keeps the list going.
ZEROS = closed(zeros={"type": "array", "items": {"const": 0}, "minItems": 1}, done={"type": "boolean"})


def looping(http, **fields):
    (comma,) = answer(http.post("/tokenize", json={"prompt": ","}))["tokens"]
    return chat_body(ZEROS, logit_bias={comma: 100}, max_tokens=200, **LOOPS, **fields)


def test_a_loop_is_cut_as_vllm_cuts_it(http):
    (choice,) = answer(http.post(CHAT, json=looping(http)))["choices"]
    assert choice["finish_reason"] == "repetition"
    assert re.fullmatch(r'\{"zeros": \[0(, 0){3,4}(, ?)?', choice["message"]["content"])
    free = {"prompt": "one, one, one, one, one, one,", "temperature": 0, "max_tokens": 60, **LOOPS}
    (choice,) = answer(http.post(COMPLETIONS, json=free))["choices"]
    assert (choice["finish_reason"], choice["text"]) == ("repetition", " one," * 4)


def test_with_close_on_limit_a_loop_ends_validly_and_soon(http):
    chunks = events(http.post(CHAT, json=looping(http, close_on_limit=True, stream=True)))
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    value = json.loads("".join(choice["delta"].get("content") or "" for choice in choices))
    assert value["zeros"] in ([0] * 4, [0] * 5, [0] * 6)
    assert isinstance(value["done"], bool)
    assert (choices[-1]["finish_reason"], choices[-1]["closed_early"]) == ("stop", True)


@pytest.mark.parametrize("fields", [{"close_on_limit": True}, {"close_on_limit": True, **LOOPS}])
def test_a_list_that_must_repeat_is_never_cut(http, fields):
    schema = {"type": "array", "items": {"const": 0}, "minItems": 20, "maxItems": 20}
    (choice,) = answer(http.post(CHAT, json=chat_body(schema, max_tokens=200, **fields)))["choices"]
    assert document(choice, schema) == [0] * 20


def test_settings_that_could_find_no_loop_are_refused(http):
    body = chat_body(PET, repetition_detection={"max_pattern_size": 8})
    assert "min_count must be at least 2" in refusal(http.post(CHAT, json=body))["message"]
