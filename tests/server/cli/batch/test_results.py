"""The output files of `strictserve extract`, and picking up after an interruption."""

import csv
import json
import shutil
import sys
from pathlib import Path

import pytest

from strictserve import cli
from strictserve.cli.batch.columns import result_columns
from strictserve.cli.batch.sender import Sender

# Written by version 0.1.0 for `pets.jsonl` and `pet.json`, with --instructions "Describe the pet."
RELEASED = Path(__file__).with_name("released")
SCHEMA = {"$ref": "#/$defs/Pet", "$defs": {"Pet": {"properties": {"name": {}, "tags": {}, "age": {}}}}}
TABLE = 'id,Name,text\n007,=1+1,"@Zoë, ""the"" cat"\n8,-,\n9,,+1 555\n'


@pytest.fixture
def extract(tmp_path, monkeypatch):
    """Runs the command, and gives its exit status or message and the texts that it sent."""

    def run(*flags, stop_after=None):
        sent = []

        def answer(_, texts):
            if len(sent) == stop_after:
                raise KeyboardInterrupt
            sent.extend(texts)
            return [{"value": {"name": text, "tags": ["a"], "age": -1.5}} for text in texts]

        monkeypatch.setattr(Sender, "_extract", answer)
        monkeypatch.setattr(sys, "argv", ["strictserve", "extract", "--schema", "pet.json", "--batch-size=1", *flags])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, sent

    monkeypatch.chdir(tmp_path)
    Path("pet.json").write_text(json.dumps(SCHEMA))
    Path("in.csv").write_text(TABLE)
    return run


def test_a_table_keeps_its_columns_and_no_cell_is_a_formula(extract):
    assert extract("in.csv", "-o", "out.csv")[0] == 1
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["id", "Name", "text", "name (extracted)", "tags", "age", "error"],
            ["007", "'=1+1", '\'@Zoë, "the" cat', '\'@Zoë, "the" cat', '["a"]', "-1.5", ""],
            ["8", "'-", "", "", "", "", "Row 3 has no text under 'text'."],
            ["9", "", "'+1 555", "'+1 555", '["a"]', "-1.5", ""],
        ]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.jsonl"])
def test_a_run_picks_up_where_it_stopped(extract, name):
    extract("in.csv", "-o", name)
    whole = Path(name).read_bytes()
    Path(name).unlink()
    assert extract("in.csv", "-o", name, stop_after=1) == (130, ['@Zoë, "the" cat'])
    Path(name).write_bytes(Path(name).read_bytes()[:-5])
    assert extract("in.csv", "-o", name) == (1, ["+1 555"])
    assert "not a result of this input" in extract("in.csv", "-o", name, "--split")[0]
    assert Path(name).read_bytes() == whole


def test_a_table_that_is_not_ours_is_left_alone(extract):
    assert "not a result of this input" in extract("in.csv", "-o", "in.csv")[0]
    assert Path("in.csv").read_text() == TABLE
    assert "cannot be written" in extract("in.csv", "-o", "out.xlsx")[0]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_released_results_file_goes_on(extract, name):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    before = Path("pets.results.jsonl").replace(name).read_text()
    with Path("pets.jsonl").open("a") as file:
        file.write('"A new fish"\n')
    assert extract("pets.jsonl", "-o", name, "--instructions", "Describe the pet.") == (1, ["A new fish"])
    assert json.loads(Path(name).read_text().removeprefix(before))["value"]["name"] == "A new fish"


@pytest.mark.parametrize(
    ("schema", "value", "cells"),
    [
        ({"type": "array"}, [1], {"value": [1]}),
        ({"anyOf": [{"required": ["a"]}, {"properties": {"b": {}}}]}, {"b": 1}, {"a": None, "b": 1}),
        ({"properties": {"a": {}}, "additionalProperties": True}, {"a": 1, "z": 2}, {"a": 1, "value": {"z": 2}}),
    ],
)
def test_every_part_of_a_value_has_a_column(schema, value, cells):
    assert {name: read({"value": value}) for name, read in result_columns(schema)} == cells | {"error": None}
