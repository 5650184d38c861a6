"""`/v1/extractions`, and `strictserve extract` on top of it."""

import json
import subprocess
import sys
import uuid
from pathlib import Path

import jsonschema
import pytest

from tests.support.calls import CHAT, PET, answer, chat_body, closed, document, refusal

EXTRACTIONS = "/v1/extractions"
INSTRUCTIONS = "Describe the pet."
NOTES = ["A cat of 3 years.", "My dog lives outside, and is 12.", "The fish is 1."]
STORY = closed(mood={"enum": ["glad", "sad"]}, story={"type": "string", "minLength": 8})


def extraction(inputs, schema=PET, **fields):
    return {"instructions": INSTRUCTIONS, "schema": schema, "inputs": inputs, **fields}


def test_results_keep_their_order_and_a_bad_input_fails_alone(http):
    inputs = [NOTES[0], "word " * 5000, NOTES[1], 7, " ", NOTES[2]]
    reply = answer(http.post(EXTRACTIONS, json=extraction(inputs, cache_salt=uuid.uuid4().hex)))
    assert [result["index"] for result in reply["data"]] == list(range(6))
    codes = {result["index"]: result["error"]["code"] for result in reply["data"] if "error" in result}
    assert codes == {1: "context_length_exceeded", 3: "invalid_value", 4: "invalid_value"}

    for note, result in zip(NOTES, (result for result in reply["data"] if "value" in result), strict=True):
        messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": note}]
        assert result["value"] == document(
            answer(http.post(CHAT, json=chat_body(PET, messages=messages)))["choices"][0], PET
        )
    # Each input computed little more than its own words: the prefix was shared to its last token.
    usage = reply["usage"]
    assert usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"] < 18 * len(NOTES)


def test_scoring_and_closing_apply_to_each_input(http):
    body = extraction(NOTES[:2], STORY, max_tokens=30, score_fields=True)
    for result in answer(http.post(EXTRACTIONS, json=body | {"close_on_limit": True}))["data"]:
        jsonschema.validate(result["value"], STORY)
        assert result["value"]["mood"] == result["field_scores"]["/mood"][0]["value"]
    cut = answer(http.post(EXTRACTIONS, json=body | {"max_tokens": 10}))["data"]
    assert [result["error"]["code"] for result in cut] == ["length", "length"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (extraction([]), "invalid_value"),
        (extraction(["a"] * 1001), "too_many_inputs"),
        (extraction(NOTES, {"type": "cat"}), "invalid_schema"),
        (extraction(NOTES, {"type": "string"}, score_fields=True), "nothing_to_score"),
        (extraction(NOTES, instructions="word " * 5000), "context_length_exceeded"),
        ({"inputs": NOTES}, "missing_required_parameter"),
    ],
)
def test_a_fault_of_the_whole_request_is_a_400(http, body, code):
    assert refusal(http.post(EXTRACTIONS, json=body))["code"] == code


@pytest.fixture
def extract(server, tmp_path):
    (tmp_path / "pet.json").write_text(json.dumps(PET))

    def run(*flags):
        command = [Path(sys.executable).with_name("strictserve"), "extract", "in.jsonl", "--schema", "pet.json"]
        done = subprocess.run([*command, "--url", server.url, *flags], cwd=tmp_path, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done

    return run


def test_the_command_picks_up_where_it_stopped_and_keeps_other_results_safe(extract, tmp_path):
    rows = [json.dumps(NOTES[0]), "", "{broken", json.dumps({"id": "b", "text": NOTES[1]}), '{"kind": "fish"}']
    (tmp_path / "in.jsonl").write_text("\r\n".join(rows), encoding="utf-16")
    output = tmp_path / "in.results.jsonl"
    done = extract("--batch-size", "2")
    assert (done.returncode, "4/4" in done.stderr, "2 values and 2 errors" in done.stderr) == (1, True, True)
    whole = output.read_text()
    results = [json.loads(row) for row in whole.splitlines()]
    shapes = [(result["line"], result.get("id"), "value" in result) for result in results]
    assert shapes == [(1, None, True), (3, None, False), (4, "b", True), (5, None, False)]

    # A finished row is kept as it is, and a torn one is done again.
    marked = whole.replace('"value"', '"seen": true, "value"', 1)
    output.write_text(marked[: marked.index('"id": "b"')])
    extract()
    assert output.read_text() == marked

    assert "is not a result of this input" in extract("--instructions", "Another task").stderr
    assert "in.jsonl is the input" in extract("--output", "in.jsonl").stderr
    assert output.read_text() == marked
    assert (tmp_path / "in.jsonl").read_text(encoding="utf-16").splitlines() == rows


def test_the_command_names_what_stops_it(extract, tmp_path):
    assert "cannot read in.jsonl" in extract().stderr
    (tmp_path / "in.jsonl").write_text("name,text\n")
    assert "must be JSON Lines" in extract().stderr
    (tmp_path / "in.jsonl").write_text('"A cat"\n')
    assert "does not exist" in extract("--model", "other").stderr
