"""Examples chosen for each input, and one sheet through `extract`, `evaluate` and `calibrate`, on the real engine."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.calls import CHAT, answer, chat_body, closed, document, refusal

EXTRACTIONS, CALIBRATIONS = "/v1/extractions", "/v1/calibrations"
SHELF = closed(shelf={"enum": ["A", "B", "C"]})
SHELVES = {"apples": "C", "hammers": "A", "novels": "B"}
POOL = [{"input": f"Box {number} of screws", "value": {"shelf": "A"}} for number in range(300)]
POOL += [{"input": f"Some {thing}", "value": {"shelf": shelf}} for thing, shelf in SHELVES.items()]
APPLES = [{"input": "Some apples", "value": {"shelf": "C"}}, {"input": "Red apples", "value": {"shelf": "B"}}]
TASK = {"schema": SHELF, "schema_in_prompt": False, "examples": POOL, "nearest_examples": 1}


def entries(http, inputs, **fields):
    return answer(http.post(EXTRACTIONS, json=TASK | {"inputs": inputs, "score_fields": True} | fields))["data"]


def scores(entry):
    return {each["value"]: each["probability"] for each in entry["field_scores"]["/shelf"]}


def scores_after(http, example, text):
    """With this one fixed example. The same scores show the same prompt."""
    return scores(entries(http, [text], examples=[example], nearest_examples=None)[0])


def test_each_input_is_shown_its_own_nearest_example(http):
    texts = [f"More {thing}" for thing in SHELVES]
    data = entries(http, texts)
    for entry, example, text in zip(data, POOL[-3:], texts, strict=True):
        assert scores(entry) == pytest.approx(scores_after(http, example, text), abs=1e-3)
        assert "own_example" not in entry
    assert scores(data[0]) != pytest.approx(scores_after(http, POOL[0], texts[0]), abs=1e-3)


@pytest.mark.parametrize(("leave_one_out", "shown", "mark"), [(False, APPLES[0], "shown"), (True, APPLES[1], "hidden")])
def test_an_entry_says_whether_it_saw_its_own_label(http, leave_one_out, shown, mark):
    (entry,) = entries(http, ["Some apples"], examples=APPLES, leave_one_out=leave_one_out)
    assert scores(entry) == pytest.approx(scores_after(http, shown, "Some apples"), abs=1e-3)
    assert entry["own_example"] == mark


def test_known_values_follow_the_input_and_are_no_source(http):
    schema = closed(brand={"type": "string", "x-verbatim": True})
    pool = [{"input": "Yogi mint", "value": {"brand": "Yogi "}}]
    body = TASK | {"schema": schema, "examples": pool, "inputs": ["Chai by Yogi"]}
    reply = answer(http.post(EXTRACTIONS, json=body))
    turns = ["Yogi mint\nKnown values: {}", '{"brand": "Yogi"}', 'Chai by Yogi\nKnown values: {"brand": "Yogi"}']
    messages = [
        {"role": role, "content": turn} for role, turn in zip(("user", "assistant", "user"), turns, strict=True)
    ]
    chat = answer(http.post(CHAT, json=chat_body(schema, model=None, messages=messages, schema_in_prompt=False)))
    assert reply["usage"]["prompt_tokens"] == chat["usage"]["prompt_tokens"]
    assert reply["data"][0]["value"] == document(chat["choices"][0], schema) == {"brand": "Yogi"}
    assert reply["data"][0]["spans"] == {"/brand": {"start": 8, "end": 12}}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"nearest_examples": None}, "Set nearest_examples"),
        ({"examples": None}, "this request has none"),
        ({"examples": POOL * 34}, "at most 10,000"),
        (
            {"examples": [{"input": "a", "value": {"shelf": "D"}}] * 2},
            "examples[1].value does not follow the schema: /s",
        ),
    ],
)
def test_examples_that_cannot_be_used_are_refused_with_the_cause(http, fields, cause):
    assert cause in refusal(http.post(EXTRACTIONS, json=TASK | {"inputs": ["a"]} | fields))["message"]


def test_a_calibration_shows_no_row_itself_and_holds_for_its_own_examples_alone(http):
    texts, labels = [each["input"] for each in APPLES], [each["value"] for each in APPLES]
    task = TASK | {"examples": APPLES}
    reply = answer(http.post(CALIBRATIONS, json=task | {"inputs": texts, "labels": labels}))
    unseen = [max(scores_after(http, other, text).values()) for other, text in zip(APPLES[::-1], texts, strict=True)]
    bins = reply["report"]["reliability"]["before"]
    assert sum(each["confidence"] * each["count"] for each in bins) == pytest.approx(sum(unseen), abs=2e-3)
    body = task | {"inputs": ["Apples"], "calibration": reply["calibration"]}
    assert "field_scores" in answer(http.post(EXTRACTIONS, json=body))["data"][0]
    assert "another nearest_examples" in refusal(http.post(EXTRACTIONS, json=body | {"nearest_examples": 2}))["message"]


def test_one_sheet_serves_every_command(server, tmp_path):
    rows = [f"{size} {thing},{shelf} " for size in ("Big", "Small") for thing, shelf in SHELVES.items()]
    (tmp_path / "rows.csv").write_text("\n".join(["text,Shelf", *rows]))
    (tmp_path / "new.csv").write_text("text\n" + "Une longue lettre, qui ne parle de rien de tout cela.\n" * 5)
    (tmp_path / "shelf.json").write_text(json.dumps(SHELF))
    task = ["--schema", "shelf.json", "--examples", "rows.csv", "--nearest-examples", "1", "--url", server.url]

    def run(*arguments):
        program = Path(sys.executable).with_name("strictserve")
        done = subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    run("extract", "rows.csv", *task)
    results = [json.loads(line) for line in (tmp_path / "rows.results.jsonl").read_text().splitlines()]
    assert [each["own_example"] for each in results] == ["hidden"] * 6
    right = sum(each["value"]["shelf"] == row[-2] for each, row in zip(results, rows, strict=True))
    report = json.loads(run("evaluate", "rows.results.jsonl", "--labels", "rows.csv", "--json").stdout)
    assert report["row_accuracy"] == right / 6

    assert "always answers the commonest label, gets 33.3%" in run("calibrate", "rows.csv", *task).stdout
    assert "look unlike" in run("extract", "new.csv", *task, "--calibration", "rows.calibration.json").stderr
