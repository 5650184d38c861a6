"""Asks strictserve and stock vLLM about public gold data, one server at a time, and scores their answers.

    python -m loadtests.gold --bfcl bfcl.jsonl.gz --products products.jsonl.gz --out gold

Answers are saved in the folder as they arrive, and the same command goes on where it stopped. Unknown flags go to
both engines.
"""

import argparse
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from loadtests.contenders import Contender, shared_engine_flags, start_ours, start_stock_for_tools
from loadtests.gold import products, report, tools
from loadtests.gold.saved import Json, Request, SavedRun
from tests.support.servers import unwind_on_sigterm

RUNS = ("stock-tools", "stock-fixed", "ours-tools", "ours-fixed", "ours-nearest")


def main() -> None:
    options, engine_flags = _parser().parse_known_args()
    unwind_on_sigterm()
    options.out.mkdir(parents=True, exist_ok=True)
    cases = tools.read_cases(options.bfcl, options.cases)
    categories = products.read_categories(options.products, options.cases)
    deadline = time.monotonic() + 60 * options.minutes
    # No other user's request waits here, so a prompt is read in one piece.
    flags = shared_engine_flags(["--max-model-len", "4096", "--long-prefill-token-threshold", "0", *engine_flags])
    for side, start in (("stock", start_stock_for_tools), ("ours", start_ours)):
        with ExitStack() as stack:
            contender: Contender | None = None
            for name in (name for name in options.runs if name.startswith(side)):
                run = SavedRun(options.out / f"{name}.jsonl")
                requests = _open_requests(name, run, cases, categories)
                if requests and time.monotonic() < deadline:
                    contender = contender or start(stack, options.model, flags, options.out)
                    run.send(contender, requests, max(1, options.at_once // len(requests[0].case_ids)), deadline)
                    print(f"{name}: {len(run.answers)} answers", file=sys.stderr)
    runs = {name: SavedRun(options.out / f"{name}.jsonl") for name in RUNS}
    lines = [*report.tool_lines(cases, runs["ours-tools"], runs["stock-tools"])]
    lines += report.product_lines(categories, {name: runs[name] for name in RUNS if not name.endswith("tools")})
    print(*lines, report.cost_table(runs), sep="\n\n")


def _open_requests(name: str, run: SavedRun, cases: list[Json], categories: list[products.Category]) -> list[Request]:
    if name.endswith("tools"):
        return tools.requests_for(case for case in cases if case["id"] not in run.answers)
    if name == "stock-fixed":
        return products.in_turns(products.chats(category, run.answers) for category in categories)
    nearest = name == "ours-nearest"
    return products.in_turns(products.extractions(category, run.answers, nearest) for category in categories)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--bfcl", type=Path, required=True)
    parser.add_argument("--products", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="the folder of saved answers")
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--cases", type=int, default=30, help="of each kind of call and of each kind of product")
    parser.add_argument("--runs", nargs="*", choices=RUNS, default=RUNS, help="with none, saved answers are scored")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no request after so long")
    parser.add_argument("--at-once", type=int, default=10, help="cases in flight (default: %(default)s)")
    return parser


if __name__ == "__main__":
    main()
