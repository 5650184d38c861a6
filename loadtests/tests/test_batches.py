"""A short run of the Batch API's kill test."""

import subprocess
import sys
from pathlib import Path

from tests.support.postgres import find_pg_ctl


def test_killed_replicas_lose_and_double_no_row():
    # The run forks, which is not safe in this process with its threads.
    flags = f"kills --kills 3 --rows 60 --stores {'postgresql' if find_pg_ctl() else 'sqlite'}"
    command = [sys.executable, "-m", "loadtests.batches", *flags.split()]
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stderr[-4000:]
    assert "3 kills" in ran.stdout
