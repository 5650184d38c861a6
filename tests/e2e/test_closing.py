"""`close_on_limit` through the real server."""

import re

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
    assert choice["closed_early"] is True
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
