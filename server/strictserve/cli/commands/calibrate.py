"""`strictserve calibrate`."""

import argparse
import json
import os
import random
import re
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from strictserve.cli import flag_values
from strictserve.cli.batch.options import INTERRUPTED, add_task_flags, read_task
from strictserve.core.errors import ApiError, StartError
from strictserve.core.limits import DEFAULT_RISK, MAX_INPUTS

if TYPE_CHECKING:
    from strictserve.cli.batch.inputs import Line
    from strictserve.core.calibration import Calibration


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "calibrate",
        allow_abbrev=False,
        help="correct a model's probabilities from a sample of rows, and find a threshold for review",
        description="Send the rows of INPUT to a running server, and write a calibration for `extract --calibration` "
        "and a report. Labels are read from columns named as the schema's fields, or from one named `label`.",
        epilog="A key is read from STRICTSERVE_API_KEY.",
    )
    parser.add_argument("input", type=Path, metavar="INPUT", help="any file that `strictserve extract` reads")
    add_task_flags(parser)
    parser.add_argument("--output", "-o", type=Path, metavar="FILE", help="(default: INPUT's name + .calibration.json)")
    parser.add_argument("--report", type=Path, metavar="FILE", help="a page with plots (default: the output's + .html)")
    parser.add_argument("--no-labels", action="store_true", help="only remove the bias of closed fields")
    shares = """how common each value is, as '{"/team": {"billing": 0.8}}', or a file that holds this"""
    parser.add_argument("--class-shares", type=_class_shares, default={}, metavar="JSON", help=shares)
    parser.add_argument("--precision", type=float, metavar="P", help="how many accepted rows must be right, as 0.95")
    risk = "the chance that the precision is missed (default: %(default)s)"
    parser.add_argument("--risk", type=float, default=DEFAULT_RISK, metavar="P", help=risk)
    scored = "score closed fields (the default), or generate them"
    parser.add_argument("--score-fields", action=argparse.BooleanOptionalAction, help=scored)
    rows = "use at most so many, drawn at random, labelled ones first (default: %(default)s)"
    parser.add_argument("--rows", type=int, default=MAX_INPUTS, metavar="N", help=rows)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from strictserve.cli.labelled import calibration_page
    from strictserve.cli.labelled.page import html_page, text_lines

    if not (0 < options.risk <= 0.5 and (options.precision is None or 0 < options.precision < 1) and options.rows > 1):
        raise StartError("--precision must lie between 0 and 1, as 0.95 does, --risk up to 0.5, and --rows above 1.")
    task = read_task(options)
    lines, labels = _sample(options, task["schema"])
    beside = options.input.resolve()
    output = options.output or beside.with_name(f"{beside.stem}.calibration.json")
    page = options.report or output.with_suffix(".html")
    read = {Path(path).resolve() for path in (options.input, options.schema, options.examples) if path}
    if len({output.resolve(), page.resolve()} - read) < 2:
        raise StartError("--output and --report must be two different files, and none that the command reads.")
    for path in (output, page):  # Now, and not after the long wait.
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise StartError(f"cannot write {path}.")
    try:
        calibration, report = _calibrate(options, task, lines, labels)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except ApiError as error:
        message = re.sub(r"(?m)^labels\[(\d+)]", lambda at: f"the label on line {lines[int(at[1])].number}", str(error))
        raise StartError(message) from None
    output.write_text(calibration.model_dump_json(indent=1) + "\n", encoding="utf-8")
    tables, title = calibration_page.tables(report), f"Calibration for {calibration.task.model}"
    page.write_text(html_page(title, report, tables, calibration_page.plots(report)), encoding="utf-8")
    print(*text_lines(report, tables), f"The calibration is in {output}, and the report in {page}.", sep="\n")


def _class_shares(stated: str) -> dict[str, dict[str, float]]:
    from pydantic import FiniteFloat, TypeAdapter, ValidationError

    text = stated if stated.lstrip().startswith("{") else flag_values.text_of(stated)
    try:
        return TypeAdapter(dict[str, dict[str, FiniteFloat]]).validate_json(text)
    except ValidationError as error:
        raise argparse.ArgumentTypeError(
            f"it must be {{pointer: {{value: share}}}}: {error.errors()[0]['msg']}"
        ) from None


def _sample(options: argparse.Namespace, schema: Any) -> tuple[list["Line"], list[Any]]:
    from strictserve.cli.labelled.labels import label_columns, read_labels, read_sheet

    sheet = read_sheet(options.input, options.field, options.sheet)
    lines, labels = sheet.lines, [None] * len(sheet.lines)
    if not options.no_labels and label_columns(sheet, schema, options.label_column):
        if not sheet.text_column:
            raise StartError("name the inputs' column with --field, or the model would be shown the labels too.")
        labels = read_labels(sheet, schema, options.label_column)
    if options.precision and all(label is None for label in labels):
        raise StartError("--precision needs labels. Name their column with --label-column.")
    if len(lines) > options.rows:
        print(f"Using {options.rows} of the {len(lines)} rows. --rows changes that.", file=sys.stderr)
    shuffled = random.Random(0).sample(range(len(lines)), len(lines))
    kept = sorted(sorted(shuffled, key=lambda index: labels[index] is None)[: options.rows])
    return [lines[index] for index in kept], [labels[index] for index in kept]


def _calibrate(
    options: argparse.Namespace, task: dict[str, Any], lines: Sequence["Line"], labels: Sequence[Any]
) -> tuple["Calibration", dict[str, Any]]:
    """In batches of extractions, which show progress and stay within the server's limit on a request's time."""
    import asyncio

    from tqdm import tqdm

    from strictserve.cli.batch.inputs import Line, batches
    from strictserve.cli.batch.sender import Refused, Sender
    from strictserve.core.calibration import Task, examples_digest
    from strictserve.core.constraints import as_constraint
    from strictserve.features.calibration.calibrator import Sample, calibrate
    from strictserve.features.examples.pool import Example, as_turns

    key, done = os.environ.get("STRICTSERVE_API_KEY"), set[int | str]()

    async def ask(inputs: Sequence[int | str], calibration: "Calibration") -> list[dict[str, Any]]:
        fields = {"confidence": True, "calibration": calibration.model_dump(), "leave_one_out": True}
        sender, entries = Sender(options.url, key, task | fields), []
        # A row is asked again where a correction changes it, and the blank inputs are no rows.
        progress.total = (progress.total or 0) + sum(each in done or isinstance(each, str) for each in inputs)
        asked = [Line(0, each) if isinstance(each, str) else lines[each] for each in inputs]
        for batch in batches(asked, options.batch_size):
            try:
                entries += await sender.send(batch)
            except Refused as refusal:
                raise ApiError(str(refusal), code=refusal.code) from None
            progress.update(len(batch))
        done.update(inputs)
        return entries

    earlier = [{"role": "system", "content": task["instructions"]}]
    examples = examples_digest(as_turns([Example(**each) for each in task["examples"] or ()]))
    schema = as_constraint("json_schema", task["schema"], "schema").schema
    model = options.model or Sender(options.url, key, task).default_model()
    made_for = Task.of(model, json.loads(schema), earlier, {}, shown=True).with_examples(
        examples, task["nearest_examples"]
    )
    texts = ["" if line.problem else line.text for line in lines if not line.picture]
    choices = options.score_fields, options.precision, options.risk, options.class_shares
    sample = Sample(made_for, schema, labels, *choices, texts)
    # A plain loop, since `asyncio.run` would hold Ctrl-C back until the last batch.
    with tqdm(total=len(lines), unit="row") as progress, closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(calibrate(sample, ask))
