"""The flags that `extract` and `calibrate` share, and the request fields that they stand for."""

import argparse
from pathlib import Path
from typing import Any

from strictserve.core.errors import StartError
from strictserve.core.limits import MAX_INPUTS

INTERRUPTED = 130


def add_task_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--schema", required=True, metavar="FILE", help="as `strictserve check` takes it")
    parser.add_argument("--instructions", default="", metavar="TEXT", help="what the model is told of the task")
    parser.add_argument("--field", metavar="NAME", help="the text's column or key (default: text, or else all)")
    parser.add_argument("--sheet", metavar="NAME", help="of a workbook (default: the one that has the column)")
    parser.add_argument("--examples", type=Path, metavar="FILE", help="JSON Lines or an array of {input, value}")
    parser.add_argument("--split", action="store_true", default=None, help="read a long input in overlapping parts")
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1", help="the server (default: %(default)s)")
    parser.add_argument("--model", help="(default: the server's)")
    parser.add_argument("--close-on-limit", action="store_true", default=None, help="finish within --max-tokens")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="for each answer")
    parser.add_argument("--batch-size", type=int, default=32, metavar="N", help="rows a request (default: 32)")


def read_task(options: argparse.Namespace) -> dict[str, Any]:
    from strictserve.cli.batch.inputs import read_examples
    from strictserve.cli.schema_files import load_schema

    if not 1 <= options.batch_size <= MAX_INPUTS:
        raise StartError(f"--batch-size must be 1 to {MAX_INPUTS}.")
    task = {name: getattr(options, name) for name in ("model", "instructions", "close_on_limit", "max_tokens", "split")}
    return task | {
        "schema": load_schema(options.schema),
        "examples": options.examples and read_examples(options.examples),
    }
