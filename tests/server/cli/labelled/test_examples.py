"""`--examples` reads a sheet as people keep it."""

import argparse
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from strictserve.cli.batch.options import add_task_flags, read_task
from strictserve.core.errors import StartError

VERBATIM = {"anyOf": [{"type": "string", "x-verbatim": True}, {"type": "null"}]}
PROPERTIES = {"brand": VERBATIM, "count": {"type": "integer"}, "kind": {"enum": ["green", "black"]}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["brand", "kind"]}
ROWS = [["Title", "Kind", "Brand", "count"], ["Yogi tea, 16 bags", " green", "Yogi ", 16], ["Tea", "black", None, None]]
EXAMPLES = [
    {"input": "Yogi tea, 16 bags", "value": {"brand": "Yogi", "count": 16, "kind": "green"}},
    {"input": "Tea", "value": {"brand": None, "kind": "black"}},
]


def task_for(path, schema, *flags, inputs="new.csv"):
    (schema_file := path.with_name("schema.json")).write_text(json.dumps(schema))
    add_task_flags(parser := argparse.ArgumentParser())
    arguments = ["--schema", str(schema_file), "--examples", str(path), *flags]
    return read_task(parser.parse_args(arguments, argparse.Namespace(input=inputs)))


def read_examples(path, schema, field=None, column=None):
    return task_for(path, schema, *[f"--field={field}"] * bool(field), *[f"--labels={column}"] * bool(column))[
        "examples"
    ]


def save(path):
    records = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in ROWS:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == ".csv":
        path.write_text("\r\n".join(";".join(str(cell or "") for cell in row) for row in ROWS), encoding="utf-16")
    else:
        path.write_text("\n".join(map(json.dumps, records)))
    return path


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.jsonl"])
def test_every_format_gives_the_same_examples(tmp_path, name):
    assert json.dumps(read_examples(save(tmp_path / name), SCHEMA, "title")) == json.dumps(EXAMPLES)


def test_the_form_of_a_request_is_read_as_it_is_written(tmp_path):
    examples, path = [{"input": "A cat", "value": None}, {"input": "A dog", "value": " Rex "}], tmp_path / "a.json"
    for text in (json.dumps(examples), "\n".join(map(json.dumps, examples))):
        path.write_text(text)
        assert read_examples(path, {"type": ["string", "null"]}, "note") == examples
    assert read_examples(path, {"enum": [None, "Rex"]})[1]["value"] == "Rex"
    path.write_text('{"input": "A cat"}\n{"input": "A dog", "value": 1}')
    with pytest.raises(StartError, match="line 1: it has no 'value'"):
        read_examples(path, {})


def test_one_column_may_hold_the_labels_and_a_row_without_one_is_skipped(tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text("text,sort\nSencha,green\nAssam,\n")
    schema = {"properties": {"kind": PROPERTIES["kind"]}}
    assert read_examples(path, schema, column="sort") == [{"input": "Sencha", "value": {"kind": "green"}}]
    assert "have no label, and are no examples: 1" in capsys.readouterr().err
    with pytest.raises(StartError, match=r"has no labels.*--label-column"):
        read_examples(path, schema)


def test_rows_are_hidden_from_themselves_when_the_sheet_is_also_the_input(tmp_path):
    path, flags = save(tmp_path / "a.csv"), ["--field", "Title"]
    assert task_for(path, SCHEMA, *flags, inputs=path)["leave_one_out"]
    assert not task_for(path, SCHEMA, *flags, "--no-leave-one-out", inputs=path)["leave_one_out"]
    assert not task_for(path, SCHEMA, *flags)["leave_one_out"]


def test_more_examples_than_a_prompt_takes_need_nearest_examples(tmp_path):
    (path := tmp_path / "a.csv").write_text("text,kind\n" + "Sencha,green\n" * 257)
    assert len(task_for(path, SCHEMA, "--nearest-examples", "4")["examples"]) == 257
    with pytest.raises(StartError, match=r"has 257 examples.*--nearest-examples"):
        task_for(path, SCHEMA)


def test_all_bad_rows_are_named_by_line_with_the_value_and_the_reason(tmp_path):
    rows = ["Yogi tea,Tazo,,green", "Yogi tea,Yogi,,green", "Yogi tea,yogi,many,gren", "Yogi tea,Yog,,", ",Yogi,,green"]
    (path := tmp_path / "a.csv").write_text("\n".join(["text,brand,count,kind", *rows]))
    with pytest.raises(StartError) as refusal:
        read_examples(path, SCHEMA)
    assert str(refusal.value).splitlines() == [
        f"4 rows of {path} cannot be used:",
        '  line 2: /brand is "Tazo", which is not in the text (x-verbatim).',
        '  line 4: /brand is "yogi", which the text has in another letter case (x-verbatim); /count is "many", which '
        'breaks `type`: "integer"; /kind is "gren", which the enum does not list (did you mean "green"?).',
        "  line 5: /brand is \"Yog\", which the text has only inside a longer word (x-verbatim); 'kind' is a required "
        "property.",
        "  line 6: Row 6 has no text under 'text'.",
    ]
