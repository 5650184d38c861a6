"""The peak memory of a process that takes a batch from its upload to its download."""

import re
from pathlib import Path

from loadtests.batches.replicas import light
from tests.support.batches import line, saying, submit, wait


def peak_bytes(url: str, rows: int, row_bytes: int, folder: Path) -> int:
    """The replica is a light one, so that the engine's gigabytes do not hide what the batch takes."""
    path = folder / "requests.jsonl"
    with path.open("wb") as file:
        file.writelines(line(str(row), saying(f"{row} ".ljust(row_bytes, "x"))) for row in range(rows))
    with light(url, slots=128, answer_seconds=0) as replica, replica.sdk() as sdk, path.open("rb") as file:
        batch = wait(sdk, submit(sdk, file), seconds=3600, pause=1)
        with sdk.files.with_streaming_response.content(batch.output_file_id or "") as download:
            assert sum(1 for _ in download.iter_lines()) == rows
        (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{replica.pid}/status").read_text())
    return int(kibibytes) << 10
