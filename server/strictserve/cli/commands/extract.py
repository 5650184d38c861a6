"""`strictserve extract`."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from strictserve.cli.batch.options import INTERRUPTED, add_task_flags, read_task


def add_parser(commands: Any) -> None:
    extract = commands.add_parser(
        "extract",
        allow_abbrev=False,
        help="extract one schema from every row of a table or a JSON file",
        description="Send each row of INPUT to a running server's /v1/extractions, and write one result a row. "
        "Run it again to pick up where it stopped.",
        epilog="A key is read from STRICTSERVE_API_KEY. The exit status is 1 if any row has an error.",
    )
    extract.add_argument(
        "input",
        type=Path,
        metavar="INPUT",
        help="JSON Lines, a JSON array, .csv, .tsv, .xlsx, .parquet, or images and PDFs: one or a folder",
    )
    add_task_flags(extract)
    extract.add_argument(
        "--output",
        "-o",
        type=Path,
        metavar="FILE",
        help=".csv, .tsv or JSON Lines (default: INPUT's name + .results.jsonl)",
    )
    extract.add_argument("--score-fields", action="store_true", help="score closed fields, and give probabilities")
    extract.add_argument("--top-candidates", type=int, metavar="N", help="list only so many for a scored field")
    extract.add_argument("--confidence", action="store_true", help="give each value's probability")
    extract.add_argument("--calibration", type=Path, metavar="FILE", help="as `strictserve calibrate` wrote it")
    extract.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    from strictserve.cli.batch.columns import confidence_columns, result_columns
    from strictserve.cli.batch.inputs import batches, read_inputs
    from strictserve.cli.batch.results import open_results
    from strictserve.cli.batch.sender import Sender
    from strictserve.cli.calibration.stored import load_calibration

    task = read_task(options) | {"score_fields": options.score_fields, "top_candidates": options.top_candidates}
    calibration = options.calibration and load_calibration(options.calibration)
    task |= {"calibration": calibration, "confidence": options.confidence or bool(calibration) or None}
    *columns, error = result_columns(task["schema"])
    if task["confidence"]:
        columns += confidence_columns(task["schema"], with_review=bool(calibration and calibration["precision"]))
    lines = read_inputs(options.input, options.field, options.sheet)
    beside = options.input.resolve() if options.input.is_dir() else options.input  # "." has no name.
    output = options.output or beside.with_name(f"{beside.stem}.results.jsonl")
    sender = Sender(options.url, os.environ.get("STRICTSERVE_API_KEY"), task)

    with open_results(output, lines, task, [*columns, error]) as results:
        try:
            with tqdm(total=len(lines), initial=results.done, unit="line") as progress:
                for batch in batches(lines[results.done :], options.batch_size):
                    results.append(batch, sender.send(batch))
                    progress.update(len(batch))
        except KeyboardInterrupt:
            print(f"Interrupted. {results.done} results are in {output}; the same command goes on.", file=sys.stderr)
            sys.exit(INTERRUPTED)
    print(f"{len(lines) - results.failed} values and {results.failed} errors are in {output}.", file=sys.stderr)
    sys.exit(1 if results.failed else 0)
