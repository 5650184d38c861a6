"""Drafts as a client sees them. tests/e2e/engine shows that they change no logit."""

import json

import pytest

from tests.support.calls import CHAT, answer, closed, response_format
from tests.support.models import MODEL

COUNTERS = ("drafted_tokens", "accepted_tokens", "forced_tokens", "forward_passes")
LETTER = "My name is Wilhelmina Okonkwo and I live at 17 Larkspur Crescent. Give my name and my street."


def ask(http, **fields):
    body = {"model": MODEL, "messages": [{"role": "user", "content": LETTER}], "temperature": 0, "max_tokens": 40}
    return answer(http.post(CHAT, json=body | fields))


def predicted(reply):
    details = reply["usage"]["completion_tokens_details"]
    return details["accepted_prediction_tokens"], details["rejected_prediction_tokens"]


def test_copied_values_take_fewer_passes_than_tokens(server, http):
    before = [server.metric(f"strictserve_{name}_total") for name in COUNTERS]
    reply = ask(http, response_format=response_format(closed(name={"type": "string"}, street={"type": "string"})))
    after = [server.metric(f"strictserve_{name}_total") for name in COUNTERS]
    drafted, accepted, forced, passes = (late - early for early, late in zip(before, after, strict=True))
    assert "Okonkwo" in json.loads(reply["choices"][0]["message"]["content"])["name"]
    assert drafted >= accepted >= 6
    assert passes == reply["usage"]["completion_tokens"] - forced - accepted
    assert predicted(reply) == (0, 0)


def test_the_warm_up_has_measured_what_a_pass_costs(server):
    server.metric("strictserve_forward_passes_total")  # A scrape may go on before the engine has answered it.
    assert server.metric("strictserve_pass_seconds") > 0


def test_a_prediction_is_counted_and_changes_no_answer(http):
    plain = ask(http, max_tokens=12)
    text = plain["choices"][0]["message"]["content"]
    parts = [{"type": "text", "text": part} for part in (text[:5], text[5:])]
    right = ask(http, max_tokens=12, n=2, prediction={"type": "content", "content": parts})
    wrong = ask(http, max_tokens=12, prediction={"type": "content", "content": "Quite another text"})
    assert {choice["message"]["content"] for reply in (right, wrong) for choice in reply["choices"]} == {text}
    assert predicted(right)[0] >= 16
    assert predicted(right)[1] == predicted(wrong)[0] == 0 < predicted(wrong)[1]

    stop = text.split()[3]
    stopped = ask(http, stop=stop, prediction={"type": "content", "content": text})
    assert stopped["choices"][0]["message"]["content"] == text.partition(stop)[0]
    assert 0 < predicted(stopped)[0] < stopped["usage"]["completion_tokens"]
    assert stopped["usage"]["completion_tokens"] == ask(http, stop=stop)["usage"]["completion_tokens"]


@pytest.mark.parametrize("content", [None, 5, [{"type": "text"}], ["text"]])
def test_a_prediction_without_text_is_refused(http, content):
    body = {"messages": [{"role": "user", "content": "Hi"}], "prediction": {"type": "content", "content": content}}
    response = http.post(CHAT, json=body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, "prediction.content")
