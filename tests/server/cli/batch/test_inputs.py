"""The input files of `strictserve extract`."""

import datetime
import decimal
import json

import openpyxl
import pyarrow.parquet
import pytest

from strictserve.cli.batch.inputs import read_examples, read_inputs
from strictserve.core.errors import StartError

RECORDS = [{"id": "007", "Note": 'A cat, "Tom"; he\npurrs'}, {"id": "1e3", "Note": "NA"}]
CSV = 'id,Note\n007,"A cat, ""Tom""; he\npurrs"\n1e3,NA\n'


def read(tmp_path, name, data, field="note", **options):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_inputs(tmp_path / name, field, **options)


def test_records_are_sent_whole_unless_some_have_a_text(tmp_path):
    assert [line.text for line in read(tmp_path, "in", '{"pet": "cat"}\n', None)] == ['{"pet": "cat"}']
    assert [line.text for line in read(tmp_path, "in", '{"pet": "cat"}\n', "pet")] == ["cat"]
    assert [line.text for line in read(tmp_path, "in.csv", "a;b\n01;x\n", None)] == ['{"a": "01", "b": "x"}']


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("in.csv", CSV),
        ("IN.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("in.csv", "sep=;\n" + CSV.replace("id,", "id;").replace("7,", "7;").replace("3,", "3;")),
        ("in.tsv", CSV.replace("id,", "id\t").replace("7,", "7\t").replace("3,", "3\t").encode("utf-16")),
        ("in.csv", "Note\nPets, by name,\n\n" + CSV.replace("1e3", ",\n\n1e3").replace("Note", " Note ,,")),
        ("in.csv", CSV.replace("id,", "id, ").replace("7,", "7, ").replace("3,", "3, ")),
        ("in.json", json.dumps(RECORDS, indent=2)),
        ("in.json", "\n".join(map(json.dumps, RECORDS))),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, data):
    lines = read(tmp_path, name, data)
    assert [line.cells for line in lines] == RECORDS
    assert [(line.id, line.text, line.problem) for line in lines] == [(*record.values(), None) for record in RECORDS]


def test_separators_and_quotes_that_are_plain_text_stay_text(tmp_path):
    assert [line.text for line in read(tmp_path, "in.csv", "note\nOne, two\nthree; four\n")] == [
        "One, two",
        "three; four",
    ]
    assert read(tmp_path, "in.tsv", 'id\tnote\n1\t"Hi," he said\n')[0].text == '"Hi," he said'


def test_a_bad_row_fails_alone(tmp_path):
    good, long, empty = read(tmp_path, "in.csv", "id,note\n1,a\n2,b, c\n3,\n")
    assert good.problem is None
    assert ("Row 3 has more cells" in long.problem, long.cells["column 3"]) == (True, " c")
    assert empty.problem == "Row 4 has no text under 'note'."


@pytest.mark.parametrize(
    ("name", "data", "field", "cause"),
    [
        ("in.csv", CSV, "notes", "no column 'notes'. Its first row has 'id', 'Note'"),
        ("in.csv", "Pets\n" + CSV, None, "no column 'text'"),
        ("in.csv", "Pets,\n" + CSV, None, "no column 'text'"),
        ("in.csv", "note\ncafé\n".encode("cp1252"), "note", "line 2 is not UTF-8"),
        ("in.csv", 'id,note\n1,"a\n2,b\n', "note", "row 2 has a quote that is not closed"),
        ("in.csv", "note,note\na,b\n", "note", "two columns named 'note'"),
        ("in.csv", "", "note", "no rows"),
        ("in.xlsx", CSV, "note", "as a .xlsx file"),
        ("in.parquet", CSV, "note", "as a .parquet file"),
        ("in.json", '[\n"a",\n"b"\n', None, "not a JSON array"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, name, data, field, cause):
    with pytest.raises(StartError, match=cause):
        read(tmp_path, name, data, field)


def test_a_workbook_gives_its_cells_as_they_are_shown(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "in.xlsx"
    book.active.append(["About this file"])
    sheet = book.create_sheet("May")
    for row in (["Pets"], [], ["id", "code", "price", "born", "note"], [7, "007", 1.5, datetime.date(2020, 1, 2), 42]):
        sheet.append(row)
    sheet["A4"].number_format, sheet["C4"].number_format = "000", "0.00"
    book.save(path)
    (line,) = read_inputs(path, "NOTE")
    assert (line.number, line.text, list(line.cells.values())) == (4, "42", ["007", "007", "1.50", "2020-01-02", "42"])

    book.copy_worksheet(sheet).title = "June"
    book.save(path)
    with pytest.raises(StartError, match="'May', 'June' could each be meant"):
        read_inputs(path, "note")
    assert read_inputs(path, "note", "june") == [line]


def test_parquet_keeps_its_types(tmp_path):
    columns = {"id": [2**60, None], "text": ["007", None], "price": [decimal.Decimal("1.50"), None]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "in.parquet")
    first, second = read_inputs(tmp_path / "in.parquet", None)
    assert first.cells == {"id": 2**60, "text": "007", "price": "1.50"}
    assert "no text" in second.problem


def test_examples_are_lines_or_an_array(tmp_path):
    examples, path = [{"input": "A cat", "value": None}], tmp_path / "examples.json"
    for text in (json.dumps(examples), json.dumps(examples[0])):
        path.write_text(text)
        assert read_examples(path) == examples
    path.write_text('{"input": "A cat"}')
    with pytest.raises(StartError, match="Line 1 has no 'value'"):
        read_examples(path)
