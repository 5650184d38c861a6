"""The examples run as they are, against the real server."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
PRINTS = {
    "transaction_risk": r"risk='\w+' .*\n/risk: \w+ \(\d+%\), .*\n/card_should_be_blocked: (True|False) .*\n",
    "document_triage": r"(\d: kind='\w+' is_urgent=(True|False) \(\d+% sure of the kind\)\n){3}",
    "resume_screening": r"has led a team: \d+%\nfield: \w+ \(\d+%\)\nseniority: [012]\.\d .*\n",
    "tool_choice": r"(weather|calculator): \d+%\n\w+: \d+%\n\w+\(tool='\1', .*\)\n",
}


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_the_example_prints_its_results(server, example, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    runpy.run_path(str(example))
    assert re.fullmatch(PRINTS[example.stem], capsys.readouterr().out)
