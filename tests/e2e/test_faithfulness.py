"""What the model would have written validly, it still gets to write."""

import json
from pathlib import Path

import pytest

from tests.support.calls import (
    all_at_once,
    calls,
    chat_body,
    choices,
    closed,
    document,
    events,
    named,
    tool,
)
from tests.support.models import MODEL
from tests.support.servers import SMALL_MEMORY, launch, strictserve_command

LINES = Path(__file__).with_name("value_reports.jsonl").read_text(encoding="utf-8").splitlines()
REPORTS = {case["id"]: case for case in map(json.loads, LINES)}
(LARGER_MODEL,) = {case["model"] for case in REPORTS.values() if "model" in case}

PEOPLE = closed(people={"type": "array", "items": {"type": "string"}})
VALUES = [{"people": ["Zoé", "Al"]}, {"people": ["Bo", "René"]}, {"people": ["Zoé", "Bo"]}]
LAID_OUT = json.dumps(VALUES[-1], ensure_ascii=False)
SPELLINGS = {
    "indented": lambda value: json.dumps(value, indent=2),
    "compact": lambda value: json.dumps(value, separators=(",", ":")),
    "fenced": lambda value: f"```json\n{json.dumps(value, indent=4)}\n```",
}
DATED = closed(date={"type": "string", "format": "date"}, paid={"type": "boolean"})
PRICED = closed(total={"type": "number"})


def turns(*pairs):
    """The last has no answer."""
    roles = ("user", "assistant")
    return [{"role": role, "content": text} for pair in pairs for role, text in zip(roles, pair, strict=True)][:-1]


def habit(spell, frame="%s"):
    return turns(*((f"Copy exactly: {frame % spell(value)}", frame % spell(value)) for value in VALUES))


def dated(**fields):
    """The earlier turns teach the model to copy a date as it stands."""
    pairs = [
        (f"Due {day}.", f'{{"date": "{day}", "paid": false}}') for day in ("2 May 2001", "9 June 1990", "14 July 2019")
    ]
    return chat_body(**{"schema": DATED, "messages": turns(*pairs), "schema_in_prompt": False, **fields})


def listing(spell=SPELLINGS["indented"], frame="%s", **fields):
    return chat_body(**{"schema": PEOPLE, "messages": habit(spell, frame), "schema_in_prompt": False, **fields})


BODIES = {
    **{name: case["request"] | {"temperature": 0} for name, case in REPORTS.items() if "model" not in case},
    **{name: listing(spell, stream=True, logprobs=True) for name, spell in SPELLINGS.items()},
    "call": listing(schema=None, tools=[tool("invite", PEOPLE)], tool_choice=named("invite"), stream=True),
    "template": listing(
        frame="Guests: %s.",
        schema=None,
        structured_outputs={"template": {"text": "Guests: {who}.", "slots": {"who": {"json": PEOPLE}}}},
    ),
    "cut": listing(max_tokens=10),
    "closed": listing(max_tokens=12, close_on_limit=True),
    "date": dated(stream=True, logprobs=True),
    "date with confidence": dated(confidence=True, close_on_limit=True),
    "date in a call": dated(schema=None, tools=[tool("bill", DATED)], tool_choice=named("bill")),
    "amount": chat_body(
        PRICED,
        messages=turns(*((f"Total: {sum}", f'{{"total": "{sum}"}}') for sum in ("3,20 EUR", "8,75 EUR", "12,50 EUR"))),
        schema_in_prompt=False,
    ),
}


@pytest.fixture(scope="module")
def responses(server):
    return all_at_once(server, BODIES)


@pytest.fixture(scope="module")
def larger_server(tmp_path_factory):
    """These faults show only with a model that can do the task from a one-line instruction."""
    command = strictserve_command(LARGER_MODEL, "--dtype", "float32", "--max-model-len", "1024", *SMALL_MEMORY)
    with launch(command, tmp_path_factory.mktemp("larger") / "log") as server:
        server.wait_until_up()
        yield server


@pytest.fixture(scope="module")
def larger_responses(larger_server):
    return all_at_once(larger_server, {name: case["request"] for name, case in REPORTS.items() if "model" in case})


def only(response):
    (choice,) = choices(response)
    return choice


@pytest.mark.parametrize("name", REPORTS)
def test_the_report_gives_its_value(request, name):
    case = REPORTS[name]
    choice = only(
        request.getfixturevalue("responses" if case.get("model", MODEL) == MODEL else "larger_responses")[name]
    )
    if tools := case["request"].get("tools"):
        ((_, value),) = calls(choice, **{tools[0]["function"]["name"]: tools[0]["function"]["parameters"]})
    else:
        value = document(choice, case["request"]["response_format"].get("json_schema", {}).get("schema", {}))
    assert value == case["value"]


@pytest.mark.parametrize("name", SPELLINGS)
def test_any_spelling_streams_in_the_one_layout(responses, name):
    choice = only(responses[name])
    entries = choice["logprobs"]["content"]
    assert choice["message"]["content"] == b"".join(bytes(entry["bytes"]) for entry in entries).decode() == LAID_OUT
    assert sum(bool(chunk["choices"][0]["delta"].get("content")) for chunk in events(responses[name])) > 1


def test_so_do_arguments_and_a_templates_json(responses):
    assert only(responses["call"])["message"]["tool_calls"][0]["function"]["arguments"] == LAID_OUT
    choice = only(responses["template"])
    assert (choice["message"]["content"], choice["slots"]) == (f"Guests: {LAID_OUT}.", {"who": LAID_OUT})


def test_a_limit_cuts_or_closes_an_indented_answer(responses):
    cut, steered = only(responses["cut"]), only(responses["closed"])
    assert cut["finish_reason"] == "length" and cut["message"]["content"].startswith('{"people": [')
    assert LAID_OUT.startswith(cut["message"]["content"])
    assert steered["message"]["content"] == json.dumps(document(steered, PEOPLE), ensure_ascii=False)
    assert responses["closed"].json()["usage"]["completion_tokens"] <= 12


def test_a_date_is_not_garbled_by_its_type(responses):
    wanted = {"date": "2019-07-14", "paid": False}
    streamed, judged = only(responses["date"]), only(responses["date with confidence"])
    assert document(streamed, DATED) == document(judged, DATED) == wanted
    assert "".join(entry["token"] for entry in streamed["logprobs"]["content"]) == json.dumps(wanted)
    assert judged["confidence"].keys() == {"/date", "/paid"}
    assert calls(only(responses["date in a call"]), bill=DATED) == [("bill", wanted)]


def test_nor_is_an_amount(responses):
    assert document(only(responses["amount"]), PRICED) == {"total": 12.5}


def test_nor_is_one_whose_separators_the_model_would_change(larger_server):
    def asking(text):
        messages = [{"role": "system", "content": "Extract the total."}, {"role": "user", "content": text}]
        return chat_body(PRICED, model=LARGER_MODEL, messages=messages)

    totals = {"You owe 48,90 € in all.": 48.9, "Total: 2.399,90 €": 2399.9}
    replies = all_at_once(larger_server, {text: asking(text) for text in totals})
    assert {text: document(only(reply), PRICED)["total"] for text, reply in replies.items()} == totals
