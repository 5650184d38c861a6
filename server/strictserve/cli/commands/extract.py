"""`strictserve extract`."""

import argparse
import asyncio
import os
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from strictserve.cli import flag_values
from strictserve.cli.batch.options import INTERRUPTED, add_task_flags, read_task
from strictserve.cli.batch.pacing import MAX_WAIT_SECONDS, MOST_IN_FLIGHT, Pace
from strictserve.core.errors import StartError

if TYPE_CHECKING:
    from strictserve.cli.batch.job import Summary

_SOME_ROWS_FAILED = 1
# argparse exits with 2 for a wrong command line.
_STOPPED = 3


def add_parser(commands: Any) -> None:
    extract = commands.add_parser(
        "extract",
        allow_abbrev=False,
        help="extract one schema from every row of a table or a JSON file",
        description="Send each row of INPUT to a running server's /v1/extractions, and write one result a row. "
        "Run it again to pick up where it stopped.",
        epilog="A key is read from STRICTSERVE_API_KEY. The exit status is 0 if every row has a value, "
        f"{_SOME_ROWS_FAILED} if the job is done and some rows have an error, and {_STOPPED} if it stopped early.",
    )
    # These two stay text, since a Path would lose a URL's slashes and a folder's last one.
    extract.add_argument(
        "input",
        metavar="INPUT",
        help="JSON Lines, a JSON array, .csv, .tsv, .xlsx, or Parquet, images and PDFs: one file or a folder",
    )
    add_task_flags(extract)
    extract.add_argument(
        "--output",
        "-o",
        metavar="FILE",
        help=".csv, .tsv, .parquet or JSON Lines (default: INPUT's name + .results.jsonl)",
    )
    extract.add_argument("--score-fields", action="store_true", help="score closed fields, and give probabilities")
    extract.add_argument("--top-candidates", type=int, metavar="N", help="list only so many for a scored field")
    extract.add_argument("--confidence", action="store_true", help="give each value's probability")
    extract.add_argument("--calibration", type=Path, metavar="FILE", help="as `strictserve calibrate` wrote it")
    extract.add_argument(
        "--retry-errors",
        action="store_true",
        help="send the failed rows again; --max-tokens, --close-on-limit and --split may then differ",
    )
    extract.add_argument(
        "--concurrency",
        type=_positive,
        default=MOST_IN_FLIGHT,
        metavar="N",
        help="the most requests in flight; fewer are sent when the servers slow down (default: %(default)s)",
    )
    extract.add_argument(
        "--max-wait",
        type=flag_values.seconds,
        default=MAX_WAIT_SECONDS,
        metavar="SECONDS",
        help="stop once a request has failed for this long (default: %(default)s)",
    )
    _add_ray_flags(extract.add_argument_group("on Ray Data", "Other flags go to vLLM's engine. Put them last."))
    extract.set_defaults(run=partial(run, extract), engine_flags=[])


def _add_ray_flags(group: Any) -> None:
    group.add_argument(
        "--ray",
        action="store_true",
        help="run engines of --model on the cluster at RAY_ADDRESS, or on this machine, in place of a server",
    )
    group.add_argument(
        "--actors", type=_positive, metavar="N", help="how many engines (default: one for each GPU, or else each node)"
    )
    group.add_argument(
        "--gpus-per-actor", type=flag_values.natural, metavar="N", help="(default: 1 if the cluster has GPUs)"
    )
    group.add_argument("--chat-template", type=flag_values.text_of, metavar="FILE", help="as for `strictserve serve`")


def run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if not options.ray:
        if options.engine_flags:
            parser.error(f"unrecognized arguments: {' '.join(options.engine_flags)}")
        if options.actors or options.gpus_per_actor is not None or options.chat_template:
            parser.error("--actors, --gpus-per-actor and --chat-template need --ray")
    try:
        output, count, failed = _extract(options)
    except KeyboardInterrupt:
        print("Interrupted. The results so far are saved, and the same command goes on.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except StartError as error:
        print(f"strictserve: {error}", file=sys.stderr)
        sys.exit(_STOPPED)
    except Exception:  # Python's own status would say that the job is done.
        traceback.print_exc()
        sys.exit(_STOPPED)
    advice = " --retry-errors sends those again." * bool(failed and not options.retry_errors)
    print(f"{count - failed} values and {failed} errors are in {output}.{advice}", file=sys.stderr)
    sys.exit(_SOME_ROWS_FAILED if failed else 0)


def _extract(options: argparse.Namespace) -> "Summary":
    from strictserve.cli.batch.inputs import batches
    from strictserve.cli.batch.job import Work, run_job
    from strictserve.cli.batch.pipeline import send_all
    from strictserve.cli.batch.sender import Sender

    task = _read_task(options)
    if options.ray:
        from strictserve.cli.ray.command import extract_on_ray

        return extract_on_ray(options, task)

    def send_to_server(work: Work) -> None:
        key = os.environ.get("STRICTSERVE_API_KEY")
        sender = Sender(options.url, key, task, Pace(options.concurrency), options.max_wait)
        sender.model = work.model
        asyncio.run(send_all(batches(work.lines, options.batch_size), sender, work.save))

    return run_job(options, task, send_to_server)


def _read_task(options: argparse.Namespace) -> dict[str, Any]:
    from strictserve.cli.calibration.stored import load_calibration

    task = read_task(options) | {"score_fields": options.score_fields, "top_candidates": options.top_candidates}
    calibration = options.calibration and load_calibration(options.calibration)
    return task | {"calibration": calibration, "confidence": options.confidence or bool(calibration) or None}


def _positive(text: str) -> int:
    if not (number := flag_values.natural(text)):
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return number
