"""`strictserve extract --locale --timezone`."""

from pathlib import Path

import pytest

from strictserve.cli.batch.results import read_results


@pytest.fixture(autouse=True)
def notes(extract, replicas):
    Path("in.jsonl").write_text('"Tom"\n')
    replicas.entry = lambda _, request: {"value": {"tags": [request.get("locale"), request.get("timezone")]}}


def test_they_reach_the_server_and_rows_made_under_others_are_not_resumed(extract):
    assert extract("in.jsonl", "-o", "out.jsonl", "--locale=de-DE", "--timezone=europe/berlin").status == 0
    assert [row["value"]["tags"] for row in read_results(Path("out.jsonl"))] == [["de-DE", "Europe/Berlin"]]
    other = extract("in.jsonl", "-o", "out.jsonl", "--locale=en-US", "--timezone=Europe/Berlin")
    assert other.status != 0 and "not a result of this input" in other.said


@pytest.mark.parametrize(("flag", "hint"), [("--locale=German", "de-DE"), ("--timezone=Berlin", "Europe/Berlin")])
def test_a_wrong_one_stops_the_command_before_a_row_is_sent(extract, flag, hint):
    run = extract("in.jsonl", flag)
    assert (run.status != 0, run.sent, hint in run.said) == (True, [], True)
