"""The flags that `extract` and `calibrate` share, and the request fields that they stand for."""

import argparse
import json
from pathlib import Path
from typing import Any

from strictserve.core.errors import StartError
from strictserve.core.limits import MAX_EXAMPLES, MAX_EXAMPLES_TO_CHOOSE_FROM, MAX_INPUTS

INTERRUPTED = 130

# The server takes a body of 8 MiB, and the inputs need some of it.
_MAX_EXAMPLES_BYTES = 7 << 20


def add_task_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--schema", required=True, metavar="FILE", help="as `strictserve check` takes it")
    parser.add_argument("--instructions", default="", metavar="TEXT", help="what the model is told of the task")
    parser.add_argument("--field", metavar="NAME", help="the text's column or key (default: text, or else all)")
    parser.add_argument("--sheet", metavar="NAME", help="of a workbook (default: the one that has the column)")
    _add_example_flags(parser)
    parser.add_argument("--split", action="store_true", default=None, help="read a long input in overlapping parts")
    parser.add_argument("--locale", metavar="TAG", help="such as de-DE, for amounts and dates that have two readings")
    parser.add_argument("--timezone", metavar="NAME", help="such as Europe/Berlin, for times that name no zone")
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1", help="the server (default: %(default)s)")
    parser.add_argument("--model", help="(default: the server's)")
    parser.add_argument("--close-on-limit", action="store_true", default=None, help="finish within --max-tokens")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="for each answer")
    parser.add_argument("--batch-size", type=int, default=32, metavar="N", help="rows a request (default: 32)")


def _add_example_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("labelled rows")
    group.add_argument("--examples", type=Path, metavar="FILE", help="a table or JSON file of rows with their labels")
    group.add_argument("--examples-sheet", metavar="NAME", help="of the examples' workbook")
    nearest = f"show each input only the K examples most like it, of up to {MAX_EXAMPLES_TO_CHOOSE_FROM:,}"
    group.add_argument("--nearest-examples", type=int, metavar="K", help=nearest)
    column = "the column of right answers, or of their one field (default: columns named as the fields, or `label`)"
    group.add_argument("--label-column", "--labels", "--label", metavar="NAME", help=column)
    hidden = "never show an input itself as an example (default: if the input is the examples' file; calibrate always)"
    group.add_argument("--leave-one-out", action=argparse.BooleanOptionalAction, help=hidden)


def read_task(options: argparse.Namespace) -> dict[str, Any]:
    from strictserve.cli.schema_files import load_schema

    if not 1 <= options.batch_size <= MAX_INPUTS:
        raise StartError(f"--batch-size must be 1 to {MAX_INPUTS}.")
    task = {name: getattr(options, name) for name in ("model", "instructions", "close_on_limit", "max_tokens", "split")}
    schema = load_schema(options.schema)
    return task | {"schema": schema} | _conventions(options) | _example_fields(options, schema)


def _conventions(options: argparse.Namespace) -> dict[str, str]:
    from strictserve.core.conventions import checked_locale, checked_timezone

    fields = {}
    for name, check in (("locale", checked_locale), ("timezone", checked_timezone)):
        if (stated := getattr(options, name)) is not None:
            try:
                fields[name] = check(stated)
            except ValueError as error:
                raise StartError(f"--{name}: {error}.") from None
    return fields


def _example_fields(options: argparse.Namespace, schema: Any) -> dict[str, Any]:
    nearest = options.nearest_examples
    if nearest is not None and not (options.examples and 1 <= nearest <= MAX_EXAMPLES):
        raise StartError(f"--nearest-examples must be 1 to {MAX_EXAMPLES}, and needs --examples to choose from.")
    if not options.examples:
        return {"examples": None, "nearest_examples": None}
    from strictserve.cli.labelled.examples import read_examples, read_examples_sheet

    is_same_file = Path(options.input).resolve() == options.examples.resolve()
    sheet_name = options.examples_sheet or (options.sheet if is_same_file else None)
    is_same_sheet = is_same_file and sheet_name == options.sheet
    sheet = read_examples_sheet(options.examples, options.field, sheet_name)
    if is_same_sheet and not options.field:
        options.field = sheet.text_column  # A whole record would show the model its label.
    examples = read_examples(sheet, schema, options.label_column)
    if len(examples) > (MAX_EXAMPLES_TO_CHOOSE_FROM if nearest else MAX_EXAMPLES):
        raise StartError(
            f"{options.examples} has {len(examples):,} examples. An input can be shown {MAX_EXAMPLES}, and with "
            f"--nearest-examples they can be chosen from {MAX_EXAMPLES_TO_CHOOSE_FROM:,}."
        )
    if len(json.dumps(examples, ensure_ascii=False).encode()) > _MAX_EXAMPLES_BYTES:
        raise StartError(f"the examples in {options.examples} take over {_MAX_EXAMPLES_BYTES >> 20} MiB. Give fewer.")
    leave_one_out = is_same_sheet if options.leave_one_out is None else options.leave_one_out
    return {"examples": examples, "nearest_examples": nearest, "leave_one_out": leave_one_out or None}
