"""`strictserve extract`."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from strictserve.core.errors import StartError
from strictserve.core.limits import MAX_INPUTS

_INTERRUPTED = 130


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
    extract.add_argument("--schema", required=True, metavar="FILE", help="as `strictserve check` takes it")
    extract.add_argument(
        "--output",
        "-o",
        type=Path,
        metavar="FILE",
        help=".csv, .tsv or JSON Lines (default: INPUT's name + .results.jsonl)",
    )
    extract.add_argument("--instructions", default="", metavar="TEXT", help="what the model is told of the task")
    extract.add_argument("--field", metavar="NAME", help="the text's column or key (default: text, or else all)")
    extract.add_argument("--sheet", metavar="NAME", help="of a workbook (default: the one that has the column)")
    extract.add_argument("--examples", type=Path, metavar="FILE", help="JSON Lines or an array of {input, value}")
    extract.add_argument("--split", action="store_true", default=None, help="read a long input in overlapping parts")
    extract.add_argument("--url", default="http://127.0.0.1:8000/v1", help="the server (default: %(default)s)")
    extract.add_argument("--model", help="(default: the server's)")
    extract.add_argument("--score-fields", action="store_true", help="score closed fields, and give probabilities")
    extract.add_argument("--close-on-limit", action="store_true", default=None, help="finish within --max-tokens")
    extract.add_argument("--max-tokens", type=int, metavar="N", help="for each answer")
    extract.add_argument("--batch-size", type=int, default=32, metavar="N", help="rows a request (default: 32)")
    extract.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    from strictserve.cli.batch.columns import result_columns
    from strictserve.cli.batch.inputs import batches, read_examples, read_inputs
    from strictserve.cli.batch.results import open_results
    from strictserve.cli.batch.sender import Sender
    from strictserve.cli.schema_files import load_schema

    if not 1 <= options.batch_size <= MAX_INPUTS:
        raise StartError(f"--batch-size must be 1 to {MAX_INPUTS}.")
    task = {name: getattr(options, name) for name in ("model", "instructions", "score_fields", "close_on_limit")}
    task |= {"max_tokens": options.max_tokens, "schema": load_schema(options.schema)}
    task |= {"split": options.split, "examples": options.examples and read_examples(options.examples)}
    lines = read_inputs(options.input, options.field, options.sheet)
    beside = options.input.resolve() if options.input.is_dir() else options.input  # "." has no name.
    output = options.output or beside.with_name(f"{beside.stem}.results.jsonl")
    sender = Sender(options.url, os.environ.get("STRICTSERVE_API_KEY"), task)

    with open_results(output, lines, task, result_columns(task["schema"])) as results:
        try:
            with tqdm(total=len(lines), initial=results.done, unit="line") as progress:
                for batch in batches(lines[results.done :], options.batch_size):
                    results.append(batch, sender.send(batch))
                    progress.update(len(batch))
        except KeyboardInterrupt:
            print(f"Interrupted. {results.done} results are in {output}; the same command goes on.", file=sys.stderr)
            sys.exit(_INTERRUPTED)
    print(f"{len(lines) - results.failed} values and {results.failed} errors are in {output}.", file=sys.stderr)
    sys.exit(1 if results.failed else 0)
