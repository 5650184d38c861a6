"""A mask never changes a value silently: the value is what the model meant, or the reply says otherwise."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.support.calls import (
    CHAT,
    all_at_once,
    answer,
    calls,
    chat_body,
    choices,
    closed,
    document,
    events,
    refusal,
)

LINES = Path(__file__).with_name("meaning_reports.jsonl").read_text(encoding="utf-8").splitlines()
REPORTS = {case["id"]: case for case in map(json.loads, LINES)}


class Flight(BaseModel):
    fare: Decimal
    takes: timedelta
    leaves: datetime


def copied(schema, *texts, **fields):
    """The earlier turns teach the model to copy the last text as it stands."""
    pairs = (
        ({"role": "user", "content": f"Copy exactly: {each}"}, {"role": "assistant", "content": each}) for each in texts
    )
    return chat_body(schema, messages=[turn for pair in pairs for turn in pair][:-1], schema_in_prompt=False, **fields)


def report(name, **fields):
    return REPORTS[name]["request"] | {"temperature": 0, **fields}


FLIGHT = '{{"fare": {}, "takes": "{} minutes", "leaves": "{} July 2024 7:30 pm"}}'
FLIGHTS = [FLIGHT.format(*each) for each in (('"3,20"', 20, 1), ('"8,75"', 35, 2), ('"12,50"', 90, 9))]
DUE = closed(due={"type": ["string", "null"], "format": "date"}, sum={"type": "number"})
DUES = [
    f'{{"due": "next {day}", "sum": "{sum}"}}'
    for day, sum in (("Monday", "9,110"), ("week", "3,500"), ("Friday", "12,120"))
]
BODIES = {
    **{name: report(name) for name in REPORTS},
    "streamed": report("amounts-in-array-commas", stream=True, logprobs=True),
    "sampled": report("five-k", temperature=0.3, seed=1, n=2),
    "pydantic": copied(Flight.model_json_schema(), *FLIGHTS, timezone="Europe/Berlin"),
    "english": copied(DUE, *DUES, locale="en-GB", confidence=True),
    "german": copied(DUE, *DUES, locale="de-DE"),
}


@pytest.fixture(scope="module")
def responses(server):
    return all_at_once(server, BODIES)


@pytest.mark.parametrize("name", REPORTS)
def test_the_report_gives_its_value(responses, name):
    case, request = REPORTS[name], REPORTS[name]["request"]
    (choice,) = choices(responses[name])
    if "response_format" in request:
        value = document(choice, request["response_format"].get("json_schema", {}).get("schema", {}))
    else:
        ((_, value),) = calls(
            choice, **{each["function"]["name"]: each["function"]["parameters"] for each in request["tools"]}
        )
    assert value == case["value"] if "value" in case else case["reply_has"] in responses[name].text


@pytest.mark.parametrize("name", ["cents-as-number", "compact-list-in-prompt", "millions-multiplied"])
def test_a_right_value_is_not_listed(responses, name):
    assert "overruled" not in choices(responses[name])[0]


def test_a_stream_lists_them_with_its_finish_reason(responses):
    (choice,) = choices(responses["streamed"])
    assert "".join(entry["token"] for entry in choice["logprobs"]["content"]) == '{"prices": [12.5, 4.6]}'
    last = events(responses["streamed"])[-1]["choices"][0]
    assert last["finish_reason"] == "stop" and last["overruled"] == {
        "/prices/0": {"text": "12,50", "outcome": "converted"},
        "/prices/1": {"text": "4,60", "outcome": "converted"},
    }


def test_each_sampled_choice_is_read(responses):
    assert [choice["message"]["content"] for choice in choices(responses["sampled"])] == ['{"budget": 5000}'] * 2


def test_pydantic_parses_the_readings(responses):
    flight = Flight.model_validate_json(choices(responses["pydantic"])[0]["message"]["content"])
    assert (flight.takes, flight.leaves) == (timedelta(minutes=90), datetime(2024, 7, 9, 17, 30, tzinfo=UTC))
    assert flight.fare == Decimal("12.5")


def test_the_locale_decides_and_what_cannot_be_read_is_null(responses):
    english, german = (choices(responses[name])[0] for name in ("english", "german"))
    assert (document(english, DUE), document(german, DUE)) == ({"due": None, "sum": 12120}, {"due": None, "sum": 12.12})
    assert english["overruled"] == {
        "/due": {"text": "next Friday", "outcome": "dropped"},
        "/sum": {"text": "12,120", "outcome": "chosen"},
    }
    assert english["confidence"]["/sum"] > 0.8 > english["confidence"]["/due"]


def test_an_extraction_takes_the_same_fields(http):
    examples = "".join(f'\nDue {day}. {{"day": "{day}"}}' for day in ("11/12/2020", "05/06/2021"))
    body = {"schema": closed(day={"type": "string", "format": "date"}), "schema_in_prompt": False, "locale": "en-GB"}
    body |= {"instructions": f"Examples:{examples}", "inputs": ["Due 03/04/2024."]}
    (entry,) = answer(http.post("/v1/extractions", json=body))["data"]
    assert entry["value"] == {"day": "2024-04-03"}
    assert entry["overruled"] == {"/day": {"text": "03/04/2024", "outcome": "chosen"}}


@pytest.mark.parametrize(("field", "stated"), [("locale", "German"), ("timezone", "CEST+2")])
def test_an_unknown_locale_or_zone_is_refused(http, field, stated):
    error = refusal(http.post(CHAT, json=chat_body(DUE, **{field: stated})))
    assert error["param"] == field and stated in error["message"]
