"""`strictserve evaluate`, on results files and sheets as users have them."""

import json
import sys
from pathlib import Path

import pytest

from strictserve.cli import main

SHEET = "id,text,brand,count,checked by\na,Yogi chai 16,Yogi ,16,Al\nb,Yogi mint,Yogi,,Al\nc,Tazo chai 20,Tazo,20,Al\n"
ANSWERS = [{"brand": "Yogi", "count": 16}, {"brand": "mint", "count": None}, {"brand": "Tazo", "count": 20}]


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    def run(results, *flags, sheet=SHEET, as_json=True):
        Path("in.csv").write_text(sheet)
        Path("in.results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in results))
        command = ["strictserve", "evaluate", "in.results.jsonl", *flags, "--labels", "in.csv", *["--json"] * as_json]
        monkeypatch.setattr(sys, "argv", command)
        main()
        return json.loads(capsys.readouterr().out) if as_json else capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("strictserve.cli.labelled.evaluation_page.plots", lambda report: None)


def results(answers=ANSWERS, first_line=2, **fields):
    return [{"line": line, "value": value, **fields} for line, value in enumerate(answers, first_line)]


def test_two_files_are_compared_on_a_page_in_which_a_users_text_stays_text(evaluate):
    name = "<b>$x_$"
    answers = [{name: each["brand"]} for each in ANSWERS]
    Path("other.jsonl").write_text("\n".join(map(json.dumps, results([{name: None}] * 3))))
    printed = evaluate(results(answers), "other.jsonl", sheet=SHEET.replace("brand", name), as_json=False)
    assert "in.results.jsonl is better" in printed and "could be chance" in printed and "A dictionary" in printed
    page = Path("in.evaluation.html").read_text()
    assert "<svg" in page and "&lt;b&gt;$x_$" in page and "<b>" not in page


@pytest.mark.usefixtures("no_plots")
class TestFigures:
    @pytest.mark.parametrize(
        "rows",
        [
            results(),
            results(first_line=1),
            [row | {"id": name} for row, name in zip(results(ANSWERS[::-1]), "cba", strict=True)],
        ],
        ids=["same file", "another format", "another order"],
    )
    def test_rows_are_matched_and_cells_take_the_answers_types(self, evaluate, rows):
        report = evaluate(rows)
        assert (report["rows"], report["f1"], report["row_accuracy"]) == (3, 0.8, 2 / 3)
        assert any("not scored: 'checked by'" in each for each in report["warnings"])

    def test_a_field_that_the_model_never_writes_still_counts(self, evaluate):
        assert evaluate(results([{"count": each["count"]} for each in ANSWERS]))["recall"] == 2 / 5

    def test_a_field_that_the_sheet_lacks_does_not(self, evaluate):
        assert evaluate(results([ANSWERS[0] | {"note": "x"}, *ANSWERS[1:]]))["f1"] == 0.8

    def test_a_label_that_no_answer_could_match_is_named(self, evaluate):
        warnings = evaluate(results(), sheet=SHEET.replace("Tazo,20", 'Tazo,"1,200"'))["warnings"]
        assert any("such as '1,200' on line 4" in each for each in warnings)

    def test_an_error_counts_as_wrong_and_an_unfinished_run_is_scored_as_far_as_it_came(self, evaluate):
        report = evaluate([{"line": 2, "error": {"message": "Cut."}}, {"line": 3, "value": {"brand": "Yogi"}}])
        assert (report["rows"], report["errors"], report["row_accuracy"]) == (2, 1, 0.5)
        assert "that have no result are left out: 1, the first on line 4" in report["warnings"][0]

    def test_a_row_that_saw_its_own_label_is_not_scored(self, evaluate):
        first, *rest = results()
        assert evaluate([first | {"own_example": "shown"}, *rest])["rows"] == 2
        assert evaluate(results(own_example="hidden"), "--examples", "in.csv")["rows"] == 3
        with pytest.raises(SystemExit, match=r"no row can be scored.*--leave-one-out"):
            evaluate(results(), "--examples", "in.csv")

    @pytest.mark.parametrize(
        ("rows", "cause"),
        [
            (results(ANSWERS[:2], first_line=1), "cannot be matched"),
            (results(ANSWERS[::-1], spans={"/brand": {"start": 0, "end": 4}}), "sorted or edited"),
            (results([{"maker": 1}] * 3, id="z")[:1], "no result has the id"),
            ([{"text": "Yogi"}], "not a result"),
        ],
    )
    def test_results_of_other_rows_are_refused(self, evaluate, rows, cause):
        with pytest.raises(SystemExit, match=cause):
            evaluate(rows)

    def test_the_page_never_replaces_a_file_that_is_read(self, evaluate):
        with pytest.raises(SystemExit, match="would overwrite"):
            evaluate(results(), "--report", "in.csv")


def test_the_results_of_the_first_release_are_scored(evaluate, no_plots):
    released = Path(__file__).parents[1] / "batch/released/pets.results.jsonl"
    rows = [json.loads(line) for line in released.read_text().splitlines()]
    cells = [json.dumps(row.get("value", {"kind": "cat"})).replace('"', '""') for row in rows]
    report = evaluate(rows, sheet="text,label\n" + "".join(f'pet {n},"{cell}"\n' for n, cell in enumerate(cells)))
    assert report["row_accuracy"] == sum("value" in row for row in rows) / len(rows) > 0
