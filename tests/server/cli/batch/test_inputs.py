"""The input files of `strictserve extract`."""

import datetime
import decimal
import json
import os
import threading
import tracemalloc
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest

from strictserve.cli.batch import json_inputs
from strictserve.cli.batch.inputs import open_inputs, read_inputs
from strictserve.cli.batch.number_formats import format_number
from strictserve.core.errors import StartError

FILES = Path(__file__).with_name("files")
RECORDS = [{"id": "007", "Note": 'A cat, "Tom"; he\npurrs'}, {"id": "1e3", "Note": "NA"}]
CSV = 'id,Note\n007,"A cat, ""Tom""; he\npurrs"\n1e3,NA\n'


def read(tmp_path, name, data, field="note", **options):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_inputs(tmp_path / name, field, **options)


def test_records_are_sent_whole_unless_some_have_a_text(tmp_path):
    assert [line.text for line in read(tmp_path, "in", '{"pet": "cat"}\n', None)] == ['{"pet": "cat"}']
    assert [line.text for line in read(tmp_path, "in", '{"pet": "cat"}\n', "pet")] == ["cat"]
    for table in ("a;b\n01;x\n", "sep=;\na;b\n01;x\n"):
        assert [line.text for line in read(tmp_path, "in.csv", table, None)] == ['{"a": "01", "b": "x"}']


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
        ("in.csv", "name,kind\nAnn,Text\nBob,Mail\n", None, "row 2 has a cell 'Text', and could be the header"),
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


def test_a_cell_named_as_the_column_is_not_taken_for_the_header(tmp_path):
    records = [json.loads(line.text) for line in read_inputs(FILES / "cell-named-text.csv", None)]
    assert [record["channel"] for record in records] == ["email", "phone", "Text", "email", "phone"]
    for table in (
        "name,kind,note\nAnn,Text,Hi\nBob,Mail,Bye\n",
        "name,kind\nAnn,text\nBob,text\n",
        "a,b\n\n1,text\n2,x",
    ):
        assert len(read(tmp_path, "in.csv", table, None)) == 2
    with pytest.raises(StartError, match="has no column 'text'"):
        read_inputs(FILES / "cell-named-text.csv", "text")
    for title in ("Made by,Ann\n\n", "Pets\nMay\n"):
        assert [line.text for line in read(tmp_path, "in.csv", f"{title}id,text\n1,a\n", None)] == ["a"]
    assert [line.text for line in read(tmp_path, "in.csv", "Made by,Ann\nid,text\n1,a\n", "text")] == ["a"]


def test_a_workbooks_merged_cells_and_formats_are_kept(capsys):
    first, second = read_inputs(FILES / "merged-and-formatted.xlsx", None)
    assert list(first.cells.values()) == ["Acme", "a\nb", "02134", "€1,234.50", "5551234567", "30:00:00", ""]
    assert (first.problem, second.cells["cust"], second.cells["zip"]) == (None, "Acme", "12345678901234570")
    assert "The formula in G2 has no saved result" in capsys.readouterr().err
    with pytest.raises(StartError, match=r"The formula in C2 has no saved result\. Open the workbook"):
        read_inputs(FILES / "unsaved-formula.xlsx", None)


def test_merged_titles_headers_and_whole_records_make_no_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Pets"], ["id", "text"], [], [1, "A cat"], [], [2, "A dog", "Aside"]):
        book.active.append(row)
    for area in ("A1:B1", "A2:A3", "B2:B3", "A4:A5", "B4:B5"):
        book.active.merge_cells(area)
    book.save(tmp_path / "in.xlsx")
    lines = read_inputs(tmp_path / "in.xlsx", None)
    assert [(line.id, line.text, line.problem) for line in lines] == [("1", "A cat", None), ("2", "A dog", None)]


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (1234567890123456, "General", "1234567890123456"),
        (0.1 + 0.2, "General", "0.3"),
        (3.14159, "0.00", "3.14159"),
        (-7, "000", "-007"),
        (0.125, "0.0%", "12.5%"),
        (1234.5, r"#,##0.00\ [$€-407]", "1,234.50 €"),
        (-1234, r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_)', "$(1,234.00)"),
        (0, r'#,##0.00;-#,##0.00;"-"??', "0.00"),
        (-5, "0;[Red]0", "-5"),
        (21341234, "00000-0000", "02134-1234"),
        (5551234567, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(555) 123-4567"),
        (12, '"INV-"0000', "INV-0012"),
        (2.5, 'General" kg"', "2.5 kg"),
        (1500000, '0.0,,"M"', "1500000"),
        (1.5, "# ?/?", "1.5"),
        (42, "@", "42"),
    ],
)
def test_a_number_is_written_as_shown_but_never_rounded(value, code, shown):
    assert format_number(value, code) == shown


@pytest.mark.parametrize("name", ["binary-column.parquet", "nanoseconds.parquet", "parts.parquet"])
def test_any_parquet_can_be_read(name):
    assert [(line.text, line.problem) for line in read_inputs(FILES / name, None)] == [("a", None)]


def test_bytes_are_never_sent_as_text():
    with pytest.raises(StartError, match="bytes that are not UTF-8"):
        read_inputs(FILES / "binary-column.parquet", "u")


def test_a_folder_of_parquet_is_one_table_with_all_its_columns(tmp_path):
    moment = pyarrow.array([[1_000_000_001]], pyarrow.list_(pyarrow.timestamp("ns")))
    for country, columns in (("DE", {"text": ["a"]}), ("FR", {"seen": moment, "text": ["b"]})):
        (tmp_path / f"country={country}").mkdir()
        pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / f"country={country}/part.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert [line.cells for line in read_inputs(tmp_path, None)] == [
        {"text": "a", "country": "DE", "seen": None},
        {"text": "b", "country": "FR", "seen": ["1970-01-01 00:00:01.000000001"]},
    ]


def test_a_row_group_is_never_held_in_memory(tmp_path):
    texts = [f"{number} {'a' * 500}" for number in range(40_000)]
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), tmp_path / "in.parquet")
    before = pyarrow.total_allocated_bytes()
    held = [pyarrow.total_allocated_bytes() - before for _ in open_inputs(tmp_path / "in.parquet", None)]
    assert len(held) == 40_000 and max(held) < 8_000_000


def test_an_array_is_the_same_wherever_its_chunks_end(tmp_path, monkeypatch):
    items = ["a ]", {"text": "b", "n": [1e30, float("inf")]}, 12345.5e-7, None]
    for size in range(1, 12):
        monkeypatch.setattr(json_inputs, "_CHUNK_CHARACTERS", size)
        lines = read(tmp_path, "in.json", json.dumps(items, indent=1), None)
        assert [line.text for line in lines] == ["a ]", "b", "0.00123455", "null"]


def test_a_pipe_can_be_read_more_than_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=['"a"\n"b"\n'], daemon=True).start()
    inputs = open_inputs(pipe, None)
    assert [line.text for line in inputs] == [line.text for line in inputs] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "start", "row", "end"),
    [("in.csv", "text\n", "{}\n", ""), ("in.jsonl", "", '"{}"\n', ""), ("in.json", "[", '"{}",', '"a"]')],
)
def test_a_large_file_is_never_held_in_memory(tmp_path, name, start, row, end):
    (tmp_path / name).write_text(start + row.format("a" * 2000) * 4000 + end)
    tracemalloc.start()
    count = sum(1 for _ in open_inputs(tmp_path / name, None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count >= 4000 and peak < 2_000_000
