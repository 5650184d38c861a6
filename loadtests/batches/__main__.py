"""Measures the Batch API's speed and memory, and kills replicas in the middle of batches."""

import argparse
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from loadtests import workloads
from loadtests.batches import kills, memory, replicas, speed
from tests.support.postgres import running_postgres
from tests.support.servers import unwind_on_sigterm

_STORES = ("sqlite", "postgresql")


@contextmanager
def _new_store(kind: str, folder: Path) -> Iterator[str]:
    if kind == "sqlite":
        yield f"sqlite:///{folder}/{uuid.uuid4().hex}.db"
    else:
        with running_postgres() as server:
            yield server.new_database()


def _speed(options: argparse.Namespace, kind: str, folder: Path) -> Iterator[str]:
    with _new_store(kind, folder) as url, replicas.whole(options.model, folder, url) as replica:
        yield from speed.measure(replica, options.model, workloads.flat, options.rows, options.probes)


def _memory(options: argparse.Namespace, kind: str, folder: Path) -> Iterator[str]:
    peaks = []
    for rows in (options.rows, 10 * options.rows):
        with _new_store(kind, folder) as url:
            peaks.append(memory.peak_bytes(url, rows, options.row_bytes, folder))
        yield f"{rows:,} rows of {options.row_bytes:,} bytes: a peak of {peaks[-1] >> 20} MiB"
    yield f"{peaks[1] / peaks[0]:.2f}x at ten times the rows"


def _kills(options: argparse.Namespace, kind: str, folder: Path) -> Iterator[str]:
    plan = kills.Plan(replicas.light, kills.light_body, options.rows, options.kills, options.seed)
    if options.whole:
        start = partial(replicas.whole, options.model, folder, flags=("--max-num-seqs", "4"))
        plan = kills.Plan(start, kills.whole_body, options.rows, options.kills, options.seed)
    with _new_store(kind, folder) as url:
        yield kills.run_kills(plan, url, 1 if kind == "sqlite" else 2)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtests.batches", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for name, run, about, rows, stores in (
        ("speed", _speed, speed.__doc__, 256, _STORES[:1]),
        ("memory", _memory, memory.__doc__, 5000, _STORES),
        ("kills", _kills, kills.__doc__, 200, _STORES),
    ):
        command = commands.add_parser(name, help=about)
        command.set_defaults(run=run)
        command.add_argument("--stores", nargs="+", choices=_STORES, default=stores)
        command.add_argument("--rows", type=int, default=rows, help="in a batch (default: %(default)s)")
    for name in ("speed", "kills"):
        commands.choices[name].add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    commands.choices["speed"].add_argument("--probes", type=int, default=30, help="online requests for each median")
    commands.choices["memory"].add_argument("--row-bytes", type=int, default=4000)
    commands.choices["kills"].add_argument("--kills", type=int, default=20)
    commands.choices["kills"].add_argument("--seed", type=int, default=0)
    commands.choices["kills"].add_argument("--whole", action="store_true", help="kill real servers with their engines")
    options = parser.parse_args()
    unwind_on_sigterm()
    with tempfile.TemporaryDirectory() as folder:
        for kind in options.stores:
            for result in options.run(options, kind, Path(folder)):
                print(f"{kind}: {result}.", flush=True)


if __name__ == "__main__":
    main()
