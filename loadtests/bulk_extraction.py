"""Measures `strictserve extract`: over many replicas, at ten times the rows, and on Ray beside a server."""

import argparse
import asyncio
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow.parquet

from strictserve.cli.batch.inputs import Line, batches
from strictserve.cli.batch.pacing import Pace
from strictserve.cli.batch.sender import Sender
from strictserve.cli.ray import jobs
from strictserve.cli.ray.actors import ParquetExtractor
from strictserve.cli.ray.cluster import connect
from strictserve.core.tasks import all_or_none
from tests.support.mock_replicas import mock_replicas
from tests.support.servers import SMALL_MEMORY, launch, strictserve_command, unwind_on_sigterm

_BATCH_SIZE = 32
_NAMES = ("Ann", "Tom", "Maria", "Chen", "Olga", "Pedro", "Aisha")
_CITIES = ("Oslo", "Rome", "Lima", "Accra", "Seoul")
_SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 20}, "city": {"type": "string", "maxLength": 20}},
    "required": ["name", "city"],
}
_WARM_UP = [Line(number, f"Warm-up {number}: Bob lives in Bern.") for number in range(1, 5)]


def _texts(count: int) -> Iterator[str]:
    for number in range(count):
        yield f"Booking {number}: {_NAMES[number % 7]} would like a quiet room in {_CITIES[number % 5]} for two nights."


def _write_input(path: Path, rows: int) -> None:
    records = [{"id": number, "text": text} for number, text in enumerate(_texts(rows))]
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([["id", "text"], *(record.values() for record in records)])
    else:
        path.write_text("".join(f"{json.dumps(record)}\n" for record in records))


# A child's peak memory starts from that of the process that forked it, so a small one stands in between.
_WITH_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _extract(suffix: str, rows: int, replicas: int, latency: float) -> tuple[float, float]:
    """The command's rows a second from its first request to its exit, and its peak memory in MiB."""
    with tempfile.TemporaryDirectory() as name, mock_replicas(replicas, latency) as server:
        folder, arrivals = Path(name), list[float]()
        _write_input(folder / f"in{suffix}", rows)
        (folder / "schema.json").write_text(json.dumps(_SCHEMA))
        server.intercept = lambda _: arrivals.append(time.monotonic())
        program = str(Path(sys.executable).with_name("strictserve"))
        command = [program, "extract", f"in{suffix}", "--schema=schema.json", f"-oout{suffix}", "--url", server.url]
        kibibytes = subprocess.check_output([sys.executable, "-c", _WITH_PEAK_MEMORY, *command], cwd=folder)
        assert len(server.answered) == rows
        return rows / (time.monotonic() - arrivals[0]), int(kibibytes) / 1024


def compare_replicas(options: argparse.Namespace) -> None:
    one, eight = (_extract(".csv", options.rows, replicas, options.latency)[0] for replicas in (1, 8))
    print(f"{options.rows:,} rows: {one:.1f} rows/s on one mock replica, {eight:.1f} on eight, {eight / one:.2f}x.")


def compare_memory(options: argparse.Namespace) -> None:
    print(f"| Format | Peak MiB, {options.rows:,} rows | {10 * options.rows:,} rows | Ratio |\n|---|---|---|---|")
    for suffix in options.formats:
        few, many = (_extract(f".{suffix}", rows, 8, 0)[1] for rows in (options.rows, 10 * options.rows))
        print(f"| {suffix} | {few:.0f} | {many:.0f} | {many / few:.2f}x |", flush=True)


class TimedExtractor(ParquetExtractor):
    """Notes when its engine is warm, so that neither side's start is timed."""

    def __init__(self, ready_file: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._engine.extract(_WARM_UP)
        Path(ready_file).touch()


def compare_ray(options: argparse.Namespace) -> None:
    flags = ["--dtype", "float32", "--max-model-len", "512", *SMALL_MEMORY]
    os.environ.pop("RAY_ADDRESS", None)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with launch(strictserve_command(options.model, *flags), folder / "server.log") as server:
            server.wait_until_up()
            online = asyncio.run(_saturate(server.url, options.rows))
        _write_input(folder / "in.parquet", options.rows)
        task = {"model": options.model, "schema": _SCHEMA}
        cluster = partial(connect, task | {"engine_flags": flags, "ready_file": f"{folder}/ready"}, 1, None)
        with mock.patch.object(jobs, "ParquetExtractor", TimedExtractor):
            tally = jobs.run_parquet_job(cluster, folder / "in.parquet", folder / "out", task, None, False)
        assert not tally.failed
        end = max(part.stat().st_mtime for part in (folder / "out").glob("*.parquet"))
        on_ray = options.rows / (end - (folder / "ready").stat().st_mtime)
    print(
        f"{options.rows} rows: {online:.2f} rows/s online, {on_ray:.2f} on Ray with one actor, {on_ray / online:.2f}x."
    )


async def _saturate(url: str, rows: int) -> float:
    """Rows a second, with every row in flight at once."""
    sender = Sender(url, None, {"schema": _SCHEMA}, Pace(rows, rows))
    await sender.send(_WARM_UP)
    lines = [Line(number, text) for number, text in enumerate(_texts(rows), 1)]
    began = time.monotonic()
    answers = await all_or_none(map(sender.send, batches(lines, _BATCH_SIZE)))
    assert all("value" in entry for entries in answers for entry in entries)
    return rows / (time.monotonic() - began)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtests.bulk_extraction", description=__doc__)
    commands = parser.add_subparsers(required=True)
    replicas = commands.add_parser("replicas", help="eight mock replicas of fixed latency, over one")
    replicas.add_argument("--latency", type=float, default=0.25, help="seconds a request (default: %(default)s)")
    memory = commands.add_parser("memory", help="peak memory at ten times --rows, against mock replicas")
    memory.add_argument("--formats", nargs="+", default=["csv", "jsonl", "parquet"])
    ray = commands.add_parser("ray", help="Ray with one actor, over a client that saturates a server")
    ray.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    for command, run, rows in (
        (replicas, compare_replicas, 7680),
        (memory, compare_memory, 100_000),
        (ray, compare_ray, 256),
    ):
        command.add_argument("--rows", type=int, default=rows, help="(default: %(default)s)")
        command.set_defaults(run=run)
    options = parser.parse_args()
    unwind_on_sigterm()
    options.run(options)


if __name__ == "__main__":
    main()
