"""The comparison runs against any base URL."""

import subprocess
import sys
from pathlib import Path


def test_a_running_server_gets_a_table_and_a_plot(server, tmp_path):
    options = f"--server mine {server.url}/v1 --workloads flat --concurrency 2 --rounds 1 --out {tmp_path}"
    subprocess.run(
        [sys.executable, "-m", "loadtests.compare", *options.split()], cwd=Path(__file__).parents[2], check=True
    )
    assert "| flat | 2 | mine | 2/2 |" in (tmp_path / "results.md").read_text()
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
