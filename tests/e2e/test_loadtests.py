"""The comparison runs against any base URL, and judges answers by itself."""

import json
import subprocess
import sys
from pathlib import Path

from loadtests.driver import Outcome
from loadtests.workloads import nested


def test_a_running_server_gets_a_table_and_a_plot(server, tmp_path):
    options = f"--server mine {server.url}/v1 --workloads flat --concurrency 2 --rounds 1 --out {tmp_path}"
    subprocess.run(
        [sys.executable, "-m", "loadtests.compare", *options.split()], cwd=Path(__file__).parents[2], check=True
    )
    assert "| flat | 2 | mine | 2/2 |" in (tmp_path / "results.md").read_text()
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


def test_only_finished_valid_answers_count():
    case = nested(1)

    def fields_right(value, finish_reason="stop"):
        return sum(Outcome(case, json.dumps(value), finish_reason, 1, 0, 1).fields_right())

    other = next(method for method in ("card", "cash") if method != case.truth["payment_method"])
    assert fields_right(case.truth) == 8
    assert fields_right(case.truth | {"payment_method": other}) == 7
    assert fields_right(case.truth | {"payment_method": "gold bars"}) == 0
    assert fields_right(case.truth, "length") == 0
