"""Labels as people save them, and what `calibrate` and `extract` write."""

import json
import sys
from pathlib import Path

import pytest

from strictserve.cli import main
from strictserve.cli.batch.columns import confidence_columns
from strictserve.cli.labelled import calibration_page
from strictserve.cli.labelled.labels import read_labels, read_sheet
from strictserve.cli.labelled.page import html_page
from tests.support.mock_replicas import mock_replicas

ONE = {"properties": {"team": {"enum": ["a", "1"]}}}
MANY = {"properties": {"code": {"type": "string"}, "paid": {"type": "boolean"}, "count": {"type": "integer"}}}


@pytest.fixture
def labels(tmp_path):
    def read(name, text, schema, column=None):
        (tmp_path / name).write_text(text)
        return read_labels(read_sheet(tmp_path / name, None), schema, column)

    return read


def test_cells_get_their_fields_types_and_an_empty_row_has_no_label(labels):
    rows = "text,Code,paid,count\nx,7,TRUE, 7\ny,007,,\nz,,,\n"
    assert labels("a.csv", rows, MANY) == [{"code": "7", "paid": True, "count": 7}, {"code": "007"}, None]


def test_a_whole_number_loses_its_point_and_nan_is_no_number(labels):
    assert json.dumps(labels("a.csv", "text,count\nx,16.0\ny,NaN\n", MANY)) == '[{"count": 16}, {"count": "NaN"}]'


def test_one_column_holds_a_whole_answer_or_its_one_field(labels):
    assert labels("a.csv", "text,kind\nx,a \ny,1\n", ONE, "kind") == [{"team": "a"}, {"team": "1"}]
    assert labels("a.jsonl", '{"text": "x", "label": {"team": "a"}}\n{"text": "y"}', ONE) == [{"team": "a"}, None]
    assert labels("b.csv", "text,label\nx,true\n", {"type": "boolean"}) == [True]
    assert labels("c.csv", "text,kind\nx,a\n", ONE) == [None]


def test_rows_in_the_form_of_a_request_need_no_flags(labels):
    assert labels("a.jsonl", '{"input": "x", "value": {"code": " 7 "}}', MANY) == [{"code": "7"}]


@pytest.mark.parametrize(
    ("rows", "cause"), [("message,team\nx,a\ny,a\n", "would be shown the labels"), ("text,team\nx,a\n", "at least 2")]
)
def test_calibrate_refuses_a_sample_that_cannot_work_before_it_sends_a_row(tmp_path, monkeypatch, rows, cause):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text(rows)
    Path("one.json").write_text(json.dumps(ONE))
    with mock_replicas() as server, pytest.raises(SystemExit, match=cause):
        flags = ["--schema=one.json", "--url", server.url, "--model", server.model]
        monkeypatch.setattr(sys, "argv", ["strictserve", "calibrate", "a.csv", *flags])
        main()
    assert not server.answered


def test_only_an_accepted_row_has_an_empty_review_cell():
    columns = confidence_columns(MANY, with_review=True)
    results = [{"confidence": {"/code": 0.25, "/paid": 0.5}, "review": ["/code"]}, {"review": []}, {"error": {}}]
    assert [each.name for each in columns][-3:] == ["count confidence", "confidence", "review"]
    assert [each.read(results[0]) for each in columns] == [0.25, 0.5, None, 0.25, "code"]
    assert [columns[-1].read(each) for each in (*results[1:], {"review": [""]})] == ["", "error", "value"]


def test_a_users_text_stays_text_in_the_page():
    report = {"summary": [], "warnings": ["<b>"], "labelled": 0, "fields": {"/<i>": {"method": "bias"}}}
    page = html_page("<u>", report, calibration_page.tables(report), None)
    assert "&lt;i&gt;" in page and not any(tag in page for tag in ("<b>", "<i>", "<u>"))
