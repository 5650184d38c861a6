"""The H100 model runs, and counts what its engines must compute."""

import json
import subprocess
import sys
from pathlib import Path

from loadtests.h100.script import ngram_draft
from loadtests.workloads import flat
from tests.support.models import MODEL, tokenizer


def test_a_cell_has_the_passes_that_its_answers_need(tmp_path):
    flags = f"--tokenizer {MODEL} --workloads flat --loads 1 --host-factor 0 --no-latency --json {tmp_path / 'cells'}"
    subprocess.run([sys.executable, "-m", "loadtests.h100", *flags.split()], cwd=Path(__file__).parents[2], check=True)
    (cell,) = json.loads((tmp_path / "cells").read_text())
    assert (cell["workload"], cell["history"], cell["at_once"], cell["documents"]) == ("flat", 0, 1, 8)
    # Stock needs a pass for each token and for the end token, and has launched one more by the time that it ends.
    answers = (json.dumps(flat(number).truth, separators=(",", ":")) for number in range(1016, 1024))
    assert cell["stock"]["passes"] == sum(len(tokenizer().encode(answer)) + 2 for answer in answers)
    assert cell["ours"]["passes"] < cell["ngram"]["passes"] < cell["stock"]["passes"]
    assert cell["over_stock"] > cell["over_ngram"] == cell["over_better_stock"] > 1


def test_an_ngram_draft_follows_the_latest_of_the_longest_matches():
    assert ngram_draft([1, 2, 7, 1, 2, 8, 9, 2, 5, 1, 2], 1, 4, 3) == [8, 9, 2]
    assert ngram_draft([4, 5, 4], 1, 4, 3) == [5, 4, 4]
    assert ngram_draft([1, 2, 3], 1, 4, 2) == [3, 3]
