"""`strictserve calibrate`."""

import argparse
import json
import os
import random
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    labels = parser.add_mutually_exclusive_group()
    labels.add_argument(
        "--labels", "--label", metavar="NAME", help="the column of right answers, or of their one field"
    )
    labels.add_argument("--no-labels", action="store_true", help="only remove the bias of closed fields")
    parser.add_argument("--precision", type=float, metavar="P", help="how many accepted rows must be right, as 0.95")
    risk = "the chance that the precision is missed (default: %(default)s)"
    parser.add_argument("--risk", type=float, default=DEFAULT_RISK, metavar="P", help=risk)
    scored = "score closed fields (the default), or generate them"
    parser.add_argument("--score-fields", action=argparse.BooleanOptionalAction, help=scored)
    rows = "use at most so many, drawn at random, labelled ones first (default: %(default)s)"
    parser.add_argument("--rows", type=int, default=MAX_INPUTS, metavar="N", help=rows)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from strictserve.cli.calibration.page import html_page, text_lines

    if not (0 < options.risk <= 0.5 and (options.precision is None or 0 < options.precision < 1) and options.rows > 1):
        raise StartError("--precision must lie between 0 and 1, as 0.95 does, --risk up to 0.5, and --rows above 1.")
    task = read_task(options)
    lines, labels = _sample(options, task["schema"])
    beside = options.input.resolve()
    output = options.output or beside.with_name(f"{beside.stem}.calibration.json")
    page = options.report or output.with_suffix(".html")
    if len({beside, output.resolve(), page.resolve(), Path(options.schema).resolve()}) < 4:
        raise StartError("the input, the schema, --output and --report must be four different files.")
    for path in (output, page):  # Now, and not after the long wait.
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise StartError(f"cannot write {path}.")
    try:
        calibration, report = _calibrate(options, task, lines, labels)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except ApiError as error:
        rows = {f"labels[{index}]": f"the label of row {line.number}" for index, line in enumerate(lines)}
        raise StartError(str(error).replace(name := error.param or "", rows.get(name, name), 1)) from None
    output.write_text(calibration.model_dump_json(indent=1) + "\n", encoding="utf-8")
    page.write_text(html_page(report, calibration.task.model), encoding="utf-8")
    print(*text_lines(report), f"The calibration is in {output}, and the report in {page}.", sep="\n")


def _sample(options: argparse.Namespace, schema: Any) -> tuple[list["Line"], list[Any]]:
    from strictserve.cli.batch.inputs import read_inputs
    from strictserve.cli.calibration.labels import read_labels

    lines = read_inputs(options.input, options.field, options.sheet)
    labels = [None] * len(lines) if options.no_labels else read_labels(lines, schema, options.labels, options.field)
    if options.precision and all(label is None for label in labels):
        raise StartError("--precision needs labels. Name their column with --labels.")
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

    from strictserve.cli.batch.inputs import batches
    from strictserve.cli.batch.sender import Refused, Sender
    from strictserve.core.calibration import Task
    from strictserve.core.constraints import as_constraint
    from strictserve.features.calibration.calibrator import Sample, calibrate

    key, done = os.environ.get("STRICTSERVE_API_KEY"), set[int]()

    async def ask(indexes: Sequence[int], calibration: "Calibration") -> list[dict[str, Any]]:
        sender = Sender(options.url, key, task | {"confidence": True, "calibration": calibration.model_dump()})
        entries = []
        # A row is asked again where a correction changes it.
        progress.total = (progress.total or 0) + len(done.intersection(indexes))
        for batch in batches([lines[index] for index in indexes], options.batch_size):
            try:
                entries += await sender.send(batch)
            except Refused as refusal:
                raise ApiError(str(refusal), code=refusal.code) from None
            progress.update(len(batch))
        done.update(indexes)
        return entries

    earlier = [{"role": "system", "content": task["instructions"]}]
    for each in task["examples"] or ():
        earlier += [
            {"role": "user", "content": each["input"]},
            {"role": "assistant", "content": json.dumps(each["value"])},
        ]
    schema = as_constraint("json_schema", task["schema"], "schema").schema
    model = options.model or Sender(options.url, key, task).default_model()
    made_for = Task.of(model, json.loads(schema), earlier, {}, shown=True)
    sample = Sample(made_for, schema, labels, options.score_fields, options.precision, options.risk)
    # A plain loop, since `asyncio.run` would hold Ctrl-C back until the last batch.
    with tqdm(total=len(lines), unit="row") as progress, closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(calibrate(sample, ask))
