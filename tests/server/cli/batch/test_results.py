"""The output files of `strictserve extract`, and picking up after an interruption."""

import csv
import datetime
import json
import os
import shutil
import signal
from pathlib import Path

import pyarrow.parquet
import pytest

from strictserve.cli.batch.columns import result_columns
from strictserve.cli.batch.results import Results, read_results
from tests.support.mock_replicas import failure

# What earlier releases wrote for `pet.json`:
#   pets.results.jsonl, at f4528bc:   extract pets.jsonl --instructions "Describe the pet."
#   kinds.csv(.progress), at 82660ca: extract notes.csv -o kinds.csv --max-tokens 9
#   notes.results.jsonl, at 82660ca:  extract notes.xlsx --model first-model
RELEASED = Path(__file__).with_name("released")
TABLE = 'id,Name,text\n007,=1+1,"@Zoë, ""the"" cat"\n8,-,\n9,,+1 555\n'
TEXTS = ["+1 555", '@Zoë, "the" cat']
OUTPUTS = ["out.csv", "out.tsv", "out.jsonl", "out.parquet"]
NO_REMARKS = {"error": None, "overruled": None}
CUT = {"error": {"message": "The answer was cut.", "type": "invalid_request_error", "code": "length"}}


@pytest.fixture(autouse=True)
def pets(extract, replicas):
    Path("in.csv").write_text(TABLE)
    replicas.entry = lambda text, _: {"value": {"name": text, "tags": ["a"], "age": -1.5}}


def cells(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def cuts_below(tokens, *texts):
    return lambda text, request: CUT if text in texts and request["max_tokens"] < tokens else {"value": {"name": text}}


def test_a_table_keeps_its_columns_and_no_cell_is_a_formula(extract):
    assert extract("in.csv", "-o", "out.csv").status == 1
    assert cells("out.csv") == [
        ["id", "Name", "text", "name (extracted)", "tags", "age", "error"],
        ["007", "'=1+1", '\'@Zoë, "the" cat', '\'@Zoë, "the" cat', '["a"]', "-1.5", ""],
        ["8", "'-", "", "", "", "", "Row 3 has no text under 'text'."],
        ["9", "", "'+1 555", "'+1 555", '["a"]', "-1.5", ""],
    ]


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_run_picks_up_where_it_stopped(extract, replicas, name):
    extract("in.csv", "-o", f"whole.{name}")
    replicas.intercept = lambda request: failure(401) if request["inputs"] == ["+1 555"] else None
    assert extract("in.csv", "-o", name, "--batch-size=1").status == 3
    assert [row["line"] for row in read_results(Path(name))] == [2, 3]
    if name != "out.parquet":  # As a kill in the middle of a row leaves it.
        Path(name).write_bytes(Path(name).read_bytes()[:-5])
    replicas.intercept = lambda request: None
    assert extract("in.csv", "-o", name)[:2] == (1, ["+1 555"])
    for other in ("--split", "--instructions=Other"):
        run = extract("in.csv", "-o", name, other)
        assert run.status == 3 and "not a result of this input" in run.said
    assert Path(name).read_bytes() == Path(f"whole.{name}").read_bytes()
    first = next(read_results(Path(name)))
    assert (first["id"], first["model"]) == ("007", "first-model")


def test_a_table_gets_a_column_for_overruled_values_once_it_has_one(extract, replicas):
    extract("in.csv", "-o", "out.csv")
    overruled = {"/age": {"text": "1,859", "outcome": "chosen"}}
    replicas.entry = lambda text, _: {"value": {"age": 1859}, "overruled": overruled}
    for added in (1, 2):
        Path("in.csv").write_text(TABLE + "10,,Old\n" * added)
        extract("in.csv", "-o", "out.csv")
        assert [row[-1] for row in cells("out.csv")] == ["overruled", "", "", "", *["age: 1,859 (chosen)"] * added]
    assert [*read_results(Path("out.csv"))][-1]["overruled"] == overruled
    assert not Path("out.edited.csv").exists()


def test_ctrl_c_keeps_the_results(extract, replicas, request):
    # A shell's background job starts with Ctrl-C ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def interrupt(request):
        if request["inputs"] == ["+1 555"] and Path("out.parquet.progress").read_text().count("\n") == 2:
            replicas.intercept = lambda request: failure(503)
            os.kill(os.getpid(), signal.SIGINT)
        return failure(503) if request["inputs"] == ["+1 555"] else None

    replicas.intercept = interrupt
    assert extract("in.csv", "-o", "out.parquet", "--batch-size=1").status == 130
    assert pyarrow.parquet.read_table("out.parquet")["id"].to_pylist() == ["007", "8"]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_table_that_was_deleted_or_saved_again_is_rebuilt(extract, name):
    extract("in.csv", "-o", name)
    path, whole = Path(name), Path(name).read_bytes()
    path.unlink()
    run = extract("in.csv", "-o", name)
    assert (run.sent, path.read_bytes(), "Rebuilding" in run.said) == ([], whole, True)

    if name == "out.csv":
        path.write_bytes(whole.replace(b"007", b"7"))
    else:
        pyarrow.parquet.write_table(pyarrow.parquet.read_table(path).slice(1), path)
    edited, kept = path.read_bytes(), path.with_stem("out.edited")
    run = extract("in.csv", "-o", name)
    assert (run.sent, path.read_bytes(), kept.read_bytes(), str(kept) in run.said) == ([], whole, edited, True)


def test_a_table_that_is_saved_during_a_run_is_kept(extract, replicas):
    extract("in.csv", "-o", "whole.csv")
    replicas.intercept = lambda request: Path("out.csv").write_text("Mine") and None
    extract("in.csv", "-o", "out.csv")
    assert (cells("out.csv"), cells("out.edited.csv")) == (cells("whole.csv"), [["Mine"]])


@pytest.mark.parametrize("name", ["in.csv", "other.csv", "other.jsonl", "other.parquet", "other.xlsx"])
def test_a_file_that_is_not_ours_is_left_alone(extract, name):
    Path(name).write_text(TABLE)
    before = sorted(Path().iterdir())
    assert extract("in.csv", "-o", name)[:2] == (3, [])
    assert (Path(name).read_text(), sorted(Path().iterdir())) == (TABLE, before)


def test_two_runs_do_not_write_one_file(extract):
    first = Results(Path("out.csv.progress"), {}, retry_errors=False)
    assert "another run is writing" in extract("in.csv", "-o", "out.csv").said
    first.close()


def test_a_job_never_goes_on_under_another_model(extract, replicas):
    extract("in.csv")
    before = Path("in.results.jsonl").read_text()
    Path("in.csv").write_text(TABLE + "10,,A fish\n")
    replicas.model = "second-model"
    for flags in ([], ["--model", "second-model"], ["--retry-errors"]):
        run = extract("in.csv", *flags)
        assert run[:2] == (3, []) and "from the model 'first-model'" in run.said
    assert Path("in.results.jsonl").read_text() == before
    replicas.model = "first-model"
    assert extract("in.csv", "--model", "first-model").sent == ["A fish"]


@pytest.mark.parametrize("name", OUTPUTS)
def test_only_failed_rows_are_sent_again_under_other_limits(extract, replicas, name):
    replicas.entry = cuts_below(50, TEXTS[1])
    assert extract("in.csv", "-o", name, "--max-tokens=9").status == 1
    kept = list(read_results(Path(name)))[2]
    assert extract("in.csv", "-o", name, "--retry-errors", "--instructions=Other")[:2] == (3, [])

    Path("in.csv").write_text(TABLE.replace("8,-,", "8,-,Mended") + "10,,New\n")
    assert extract("in.csv", "-o", name, "--retry-errors", "--max-tokens=50")[:2] == (0, [TEXTS[1], "Mended", "New"])
    rows = list(read_results(Path(name)))
    assert [row["value"]["name"] for row in rows] == [TEXTS[1], "Mended", TEXTS[0], "New"]
    assert (rows[0]["limits"], rows[2]) == ({"max_tokens": 50}, kept)
    assert name != "out.csv" or [row[-1] for row in cells(name)[1:]] == [""] * 4
    for limit in ("--max-tokens=9", "--max-tokens=50"):
        assert extract("in.csv", "-o", name, limit)[:2] == (0, [])


def test_a_retry_that_is_killed_keeps_what_it_has_done(extract, replicas, monkeypatch):
    replicas.entry = cuts_below(50, *TEXTS)
    extract("in.csv", "--max-tokens=9")
    replicas.intercept = lambda request: failure(401) if request["inputs"] == [TEXTS[0]] else None
    with monkeypatch.context() as killed:
        killed.setattr(Results, "finish", lambda _: False)
        extract("in.csv", "--max-tokens=50", "--retry-errors", "--batch-size=1")
    with Path(".in.results.jsonl.redone").open("a") as file:
        file.write('[2, {"line": 4, "val')
    replicas.intercept = lambda request: None
    assert extract("in.csv", "--max-tokens=50", "--retry-errors").sent == [TEXTS[0]]
    assert ["value" in row for row in read_results(Path("in.results.jsonl"))] == [True, False, True]
    assert not list(Path().glob(".*"))


def test_parquet_has_typed_columns(extract, replicas):
    day = datetime.date(2020, 1, 2)
    pyarrow.parquet.write_table(
        pyarrow.table({"text": ["a", "b"], "day": [day, None], "raw": [b"\xff"] * 2}), "in.parquet"
    )
    fields = {
        "age": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "kind": {"$ref": "#/$defs/Kind"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "owner": {"type": "object"},
    }
    Path("pet.json").write_text(json.dumps({"properties": fields, "$defs": {"Kind": {"enum": ["=cat"]}}}))
    values = {"a": {"age": 3, "kind": "=cat", "tags": ["x"], "owner": {"n": 1}}, "b": {"age": 10**30}}
    replicas.entry = lambda text, _: {"value": values[text]}
    assert extract("in.parquet", "-o", "out.parquet").status == 0
    first, second = pyarrow.parquet.read_table("out.parquet").to_pylist()
    assert json.loads(first.pop("result"))["value"] == values["a"]
    assert first == {"text": "a", "day": day, "raw": b"\xff", **values["a"], "owner": '{"n": 1}'} | NO_REMARKS
    assert (second["age"], json.loads(second["result"])["value"]["age"]) == (None, 10**30)

    Path("in.jsonl").write_text('{"id": 1, "text": "a", "mixed": 1}\n{"text": "b", "mixed": "x", "late": 0.5}')
    extract("in.jsonl", "-o", "lines.parquet")
    table = pyarrow.parquet.read_table("lines.parquet", columns=["id", "mixed", "late"])
    assert table.to_pydict() == {"id": [1, None], "mixed": ["1", "x"], "late": [None, 0.5]}


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_released_results_file_goes_on(extract, name):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    before = Path("pets.results.jsonl").replace(name).read_text()
    with Path("pets.jsonl").open("a") as file:
        file.write('"A new fish"\n')
    assert extract("pets.jsonl", "-o", name, "--instructions", "Describe the pet.")[:2] == (1, ["A new fish"])
    assert json.loads(Path(name).read_text().removeprefix(before))["value"]["name"] == "A new fish"


def test_a_released_table_goes_on_and_its_failed_rows_can_be_sent_again(extract):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    table, progress = Path("kinds.csv").read_bytes(), Path("kinds.csv.progress").read_text().splitlines()
    flags = ["notes.csv", "-o", "kinds.csv"]
    Path("kinds.csv").unlink()
    assert extract(*flags, "--max-tokens=9")[:2] == (1, [])
    assert Path("kinds.csv").read_bytes() == table
    assert extract(*flags, "--max-tokens=50")[:2] == (3, [])

    assert extract(*flags, "--retry-errors", "--max-tokens=50")[:2] == (1, ["A long story of a dog"])
    assert Path("kinds.csv.progress").read_text().splitlines()[::3] == progress[::3]
    assert extract(*flags, "--retry-errors", "--split")[:2] == (1, [])
    assert not Path("kinds.edited.csv").exists()


def test_a_row_that_a_release_misread_is_done_again(extract):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    before = Path("notes.results.jsonl").read_text().splitlines()
    assert extract("notes.xlsx", "--model=first-model", "--instructions=Other")[:2] == (3, [])
    assert extract("notes.xlsx", "--model=first-model")[:2] == (0, ["A dog\nof 3"])
    assert Path("notes.results.jsonl").read_text().splitlines()[::2] == before[::2]


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        ({"type": "array"}, [1], {"value": [1]}),
        ({"anyOf": [{"required": ["a"]}, {"properties": {"b": {}}}]}, {"b": 1}, {"a": None, "b": 1}),
        ({"properties": {"a": {}}, "additionalProperties": True}, {"a": 1, "z": 2}, {"a": 1, "value": {"z": 2}}),
    ],
)
def test_every_part_of_a_value_has_a_column(schema, value, expected):
    assert {each.name: each.read({"value": value}) for each in result_columns(schema)} == expected | {"error": None}
