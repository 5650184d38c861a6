"""`confidence` and calibrations on the real engine, against plain transformers."""

import csv
import json
import math
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from strictserve.features.calibration.bias import BLANK_INPUTS, prompt_bias
from tests.support.calls import (
    CHAT,
    LAMP,
    all_at_once,
    answer,
    chat_body,
    closed,
    events,
    named,
    refusal,
    response_format,
    tool,
)
from tests.support.models import chat_tokens, reference_logits, reference_probabilities, tokenizer

CALIBRATIONS, EXTRACTIONS = "/v1/calibrations", "/v1/extractions"
STRING = {"type": "string"}
PLACE = closed(city=STRING, floor={"type": "integer"}, open={"type": "boolean"})
TEAMS = closed(team={"enum": ["billing", "shipping"]})
TICKETS = {
    "I was charged twice.": "billing",
    "My invoice is wrong.": "billing",
    "Please refund my payment.": "billing",
    "Where is my parcel?": "shipping",
    "The courier never came.": "shipping",
    "My delivery is late.": "shipping",
}
TASK = {"schema": TEAMS, "instructions": "Which team?", "schema_in_prompt": False}


def places(**layout):
    turns = []
    for city, floor, state in (("Oslo", 2, "open"), ("Lima", 7, "shut")):
        turns.append({"role": "user", "content": f"Our shop in {city}, on floor {floor}, is {state}."})
        value = {"city": city, "floor": floor, "open": state == "open"}
        turns.append({"role": "assistant", "content": json.dumps(value, **layout)})
    return [*turns, {"role": "user", "content": "Our shop in Paris, on floor 4, is open."}]


def asking(schema, **fields):
    return chat_body(schema, **{"messages": places(), "confidence": True, "schema_in_prompt": False} | fields)


def with_city(schema):
    return closed(**PLACE["properties"] | {"city": schema})


@pytest.fixture(scope="module")
def replies(server):
    forced = asking(with_city({"const": "Paris Nord"}), return_token_ids=True)
    bodies = {
        "free": asking(PLACE, return_token_ids=True),
        "plain": asking(PLACE, confidence=False),
        "streamed": asking(PLACE, stream=True, n=2),
        "indented": asking(PLACE, messages=places(indent=2)),
        "pushed": asking(with_city({"enum": ["Bergen", "Cusco"]})),
        "scored": asking(with_city({"enum": ["Bergen", "Cusco"]}), score_fields=True, top_candidates=1),
        "forced": forced,
        "forced last": asking(closed(city={"enum": ["Paris Nord", "Lima"]}), return_token_ids=True),
        "call": asking(None, tools=[tool("light", LAMP)], tool_choice=named("light")),
        "choice": asking(None, guided_choice=["yes", "no"]),
        "cut": asking(PLACE, max_tokens=3),
    }
    responses = all_at_once(server, bodies) | all_at_once(server, {"cached": forced})
    # The SDK's stream helper would drop our fields.
    streamed = [each for chunk in events(responses.pop("streamed")) for each in chunk["choices"]]
    ends = [each for each in streamed if each["finish_reason"]]
    return {name: answer(response)["choices"] for name, response in responses.items()} | {"streamed": ends}


def expected(choice, *values):
    """From the whole vocabulary's probabilities: each of the value's tokens, and then any token that ends it."""
    tokens = choice["token_ids"]
    probabilities = softmax(reference_logits(chat_tokens(places()), tokens), axis=1)
    texts = np.array(tokenizer().batch_decode([[token] for token in range(len(tokenizer()))]))
    pieces, bare = texts[tokens].tolist(), np.char.lstrip(texts)
    for value in values:
        text = f" {json.dumps(value)}"
        first = next(place for place in range(len(tokens)) if "".join(pieces[place:]).startswith(text))
        last = next(place for place in range(first, len(tokens)) if text in "".join(pieces[first : place + 1]))
        rivals = {place: texts == pieces[place] for place in range(first, last + 1)}
        rivals[first] = bare == pieces[first].lstrip()
        if isinstance(value, str):
            rivals[last] = np.char.startswith(texts, '"')
        elif not isinstance(value, bool):
            rivals[first] |= bare == str(value)
            rivals[last + 1] = ~np.isin(texts.astype("U1"), list("0123456789.eE"))
        yield math.prod(probabilities[place, same].sum() for place, same in rivals.items())


@pytest.mark.parametrize("name", ["free", "forced", "cached", "forced last"])
def test_confidence_is_the_probability_before_the_mask_even_of_forced_tokens(replies, name):
    (choice,) = replies[name]
    value = json.loads(choice["message"]["content"])
    assert list(choice["confidence"]) == [f"/{key}" for key in value]
    assert list(choice["confidence"].values()) == pytest.approx(list(expected(choice, *value.values())), rel=0.02)


def test_confidence_changes_no_answer_and_comes_with_a_streams_end(replies):
    (free,), (plain,) = replies["free"], replies["plain"]
    assert free["message"] == plain["message"] and "confidence" not in plain and "confidence" not in replies["cut"][0]
    assert [each["confidence"] for each in replies["streamed"]] == [pytest.approx(free["confidence"], abs=1e-3)] * 2


def test_a_pushed_value_scores_low_and_a_layout_costs_nothing(replies):
    city = {name: each[0]["confidence"].get("/city") for name, each in replies.items() if "confidence" in each[0]}
    assert min(city["free"], city["indented"]) > 0.5 > 0.01 > max(city["pushed"], city["scored"], city["forced"])
    (best,) = replies["scored"][0]["field_scores"]["/city"]
    assert best["probability"] >= 0.5


def test_calls_and_other_constraints_have_confidence(replies):
    assert list(replies["call"][0]["confidence"]) == ["/tool_calls/0/room", "/tool_calls/0/on"]
    assert 0 < replies["choice"][0]["confidence"][""] < 0.1


@pytest.fixture(scope="module")
def calibrated(server):
    labels = [{"team": team} for team in TICKETS.values()]
    bodies = {
        "unlabelled": TASK,
        "labelled": TASK | {"labels": labels, "precision": 0.99},
        "open": TASK | {"labels": labels, "schema": closed(team=STRING), "max_tokens": 12, "close_on_limit": True},
    }
    responses = all_at_once(
        server, {name: body | {"inputs": [*TICKETS]} for name, body in bodies.items()}, CALIBRATIONS
    )
    return {name: answer(response) for name, response in responses.items()}


def ticket(calibration, **fields):
    messages = [{"role": "system", "content": TASK["instructions"]}, {"role": "user", "content": next(iter(TICKETS))}]
    return chat_body(TEAMS, messages=messages, schema_in_prompt=False, calibration=calibration) | fields


def test_a_calibration_removes_the_bias_in_extractions_and_chats(http, calibrated):
    calibration, teams = calibrated["unlabelled"]["calibration"], TEAMS["properties"]["team"]["enum"]
    texts = [*TICKETS, *BLANK_INPUTS]
    prompts = [chat_tokens([ticket(None)["messages"][0], {"role": "user", "content": text}]) for text in texts]
    raw = np.log([reference_probabilities(prompt, [f'{{"team": "{team}",' for team in teams]) for prompt in prompts])
    raw, of_blanks = raw[: len(TICKETS)], raw[len(TICKETS) :]
    corrected = softmax(raw - prompt_bias(raw, of_blanks), axis=1)
    body = TASK | {"inputs": [*TICKETS], "calibration": calibration, "confidence": True}
    entries = answer(http.post(EXTRACTIONS, json=body))["data"]
    assert [each["value"]["team"] for each in entries] == [teams[best] for best in corrected.argmax(axis=1)]
    assert [each["confidence"]["/team"] for each in entries] == pytest.approx(corrected.max(axis=1), abs=1e-3)
    (choice,) = answer(http.post(CHAT, json=ticket(calibration)))["choices"]
    assert choice["field_scores"]["/team"][0]["probability"] == pytest.approx(corrected[0].max(), abs=1e-3)
    assert "review" not in choice


def test_review_follows_the_threshold(http, calibrated):
    calibration, report = calibrated["labelled"]["calibration"], calibrated["labelled"]["report"]
    assert (report["labelled"], report["review"]["threshold"]) == (6, None)
    for threshold, review in ((None, ["/team"]), (0.4, [])):
        (choice,) = answer(http.post(CHAT, json=ticket(calibration | {"threshold": threshold})))["choices"]
        assert (choice["review"], list(choice["confidence"])) == (review, ["/team"])
    assert not calibrated["open"]["calibration"]["score_fields"] and calibrated["open"]["report"]["labelled"] == 6


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"response_format": response_format(LAMP)}, "another schema"),
        ({"messages": places()}, "other instructions and other examples"),
        ({"tools": [tool("light", LAMP)]}, "beside tools"),
        ({"calibration": None, "top_candidates": 2}, "needs score_fields"),
        ({"calibration": None, "response_format": None, "confidence": True}, "use logprobs"),
    ],
)
def test_a_request_that_does_not_fit_is_refused_with_its_cause(http, calibrated, fields, cause):
    body = ticket(calibrated["unlabelled"]["calibration"]) | fields
    assert cause in refusal(http.post(CHAT, json=body))["message"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"labels": [None]}, "1 labels for 6 inputs"),
        ({"labels": [{"team": "legal"}] * 6}, 'labels[0] has "legal"'),
        ({"precision": 95}, "precision"),
        ({"class_shares": {"/team": {"legal": 0.5}}}, 'class_shares has "legal"'),
    ],
)
def test_a_bad_sample_is_refused_with_its_cause(http, fields, cause):
    assert cause in refusal(http.post(CALIBRATIONS, json=TASK | {"inputs": [*TICKETS]} | fields))["message"]


def test_extract_takes_what_calibrate_writes(server, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(TEAMS))
    (tmp_path / "examples.jsonl").write_text('{"input": "A late box", "value": {"team": "shipping"}}')
    (tmp_path / "in.csv").write_text("text,kind\n" + "".join(f"{text},{team}\n" for text, team in TICKETS.items()))

    def run(command, *flags):
        shared = [tmp_path / "in.csv", "--schema", tmp_path / "schema.json", "--examples", tmp_path / "examples.jsonl"]
        program = Path(sys.executable).with_name("strictserve")
        done = subprocess.run([program, command, *shared, "--url", server.url, *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    done = run("calibrate", "--labels", "kind", "--precision", "0.99")
    assert "6/6" in done.stderr and "every value goes to review" in done.stdout
    assert "<svg" in (tmp_path / "in.calibration.html").read_text()
    run("extract", "--calibration", tmp_path / "in.calibration.json", "--output", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["review"], float(row["confidence"]) >= 0.5) for row in rows] == [("team", True)] * 6


def test_inputs_share_a_long_question(http):
    choices = [{"value": f"team {number}"} for number in range(20)]
    long = {"type": "choice", "instructions": "Which team?", "choices": choices}
    body = {"questions": [long], "cache_salt": uuid.uuid4().hex, "top_candidates": 3}
    short = {"type": "predicate", "instructions": "Is it late?"}
    first = answer(http.post("/v1/decisions", json=body | {"input": "For team 7.", "questions": [long, short]}))
    second = answer(http.post("/v1/decisions", json=body | {"input": "This one is for team 12."}))
    assert [each["type"] for each in first["answers"]] == ["choice", "predicate"]
    assert second["usage"]["input_tokens_details"]["cached_tokens"] > 0.7 * second["usage"]["input_tokens"]
    (decided,) = second["answers"]
    assert len(decided["probabilities"]) == 3 and decided["probabilities"][0]["value"] == decided["choice"]
