"""Compares strictserve with stock vLLM on a modelled H100, with no GPU and no model.

The schedulers, the grammars, vLLM's step loop and its choice of CUDA graph are real, so passes and tokens are counted.
The times are modelled for Llama-3.1-8B in bfloat16, and none was measured on a GPU.

One cell, quickly: python -m loadtests.h100 --workloads letter --loads 256+1500 --waves 2 --no-ngram --no-latency
"""

import argparse
import json
from pathlib import Path
from typing import Any

from loadtests import real_text
from loadtests.h100 import costs, prose
from loadtests.workloads import WORKLOADS
from strictserve.engine.environment import prepare_environment

_DEFAULT_WORKLOADS = ("flat", "letter", "prose", "free")
_LATENCY_WORKLOADS = ("flat", "letter")
_HEADER = (
    *("Workload", "History", "At once", "Modelled, over stock", "Over n-gram drafts", "Passes, ours and stock's"),
    *("Tokens a document", "Scheduler's ms a document", "Full graphs", "Our rows dropped", "Our idle sleeps"),
)
_LATENCY = (
    "{workload}: stock's modelled median latency with 16 at once is {stock_latency:.0f} ms. "
    "Ours is {latency:.0f} ms with {at_once} at once, at {over_stock:.2f}x its documents a second."
)


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    workloads = WORKLOADS | prose.workloads() | real_text.from_options(parser, options)
    names = options.workloads or [*_DEFAULT_WORKLOADS, *(real_text.FILES if options.data else ())]
    prepare_environment()
    from loadtests.h100.benchmark import Benchmark
    from loadtests.h100.engines import Ours

    Ours.watches = options.watch
    benchmark = Benchmark(options.tokenizer, workloads, options.ngram, options.host_factor, options.waves)
    print(f"| {' | '.join(_HEADER)} |\n|{'---|' * len(_HEADER)}")
    cells = []
    for name in names:
        benchmark.warm_up(name)
        for at_once, history in options.loads:
            cells.append(benchmark.cell(name, history, at_once))
            print(_row(cells[-1]), flush=True)
    if options.json:
        options.json.write_text(json.dumps(cells, indent=1) + "\n")
    for name in names:
        if options.latency and name in _LATENCY_WORKLOADS:
            print("\n" + _LATENCY.format(**benchmark.at_stocks_latency(name)))


def _row(cell: dict[str, Any]) -> str:
    ours, both, documents = cell["ours"], (cell["ours"], cell["stock"]), cell["documents"]
    columns = [
        *(str(cell[key]) for key in ("workload", "history", "at_once")),
        *(f"{cell[key]:.2f}x" if key in cell else "-" for key in ("over_stock", "over_ngram")),
        ", ".join(str(each["passes"]) for each in both),
        ", ".join(f"{each['tokens'] / documents:.1f}" for each in both),
        ", ".join(f"{each['modelled_scheduler_ms'] / documents:.2f}" for each in both),
        ", ".join(f"{each['full_graphs'] / each['passes']:.0%}" for each in both),
        f"{ours['dropped_rows'] / ours['rows']:.0%}",
        str(ours["idle_sleeps"]),
    ]
    return f"| {' | '.join(columns)} |"


def _load(text: str) -> tuple[int, int]:
    at_once, _, history = text.partition("+")
    if not (at_once.isdecimal() and 1 <= int(at_once) <= 256 and (history or "0").isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not 1 to 256 requests, as in 64 or 256+1500")
    return int(at_once), int(history or 0)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--json", type=Path, metavar="FILE", help="write each row of the table to this file")
    real_text.add_option(parser)
    add(
        "--workloads",
        nargs="+",
        choices=[*_DEFAULT_WORKLOADS, "nested", "call", *real_text.FILES],
        help=f"(default: {' '.join(_DEFAULT_WORKLOADS)}, and those of --data)",
    )
    add(
        "--loads",
        nargs="+",
        type=_load,
        default=[(1, 0), (16, 0), (64, 0), (256, 0), (256, 1500)],
        metavar="N[+HISTORY]",
        help="requests at once, and the cached tokens of history that each has (default: 1 16 64 256 256+1500)",
    )
    add("--waves", type=int, metavar="N", help="documents for each request at once (default: 4, and 3 above 128)")
    add("--no-ngram", dest="ngram", action="store_false", help="leave out stock vLLM with n-gram drafts")
    add(
        "--no-watch",
        dest="watch",
        action="store_false",
        help="do not look for overruled values",
    )
    add("--no-latency", dest="latency", action="store_false", help="leave out the search for stock's median latency")
    add(
        "--host-factor",
        type=float,
        default=costs.HOST,
        help="a server core's time over this one's. With 0, a run gives the same figures on any machine "
        f"(default: {costs.HOST})",
    )
    add("--tokenizer", default="ibm-granite/granite-4.0-350m", metavar="MODEL", help="whose tokens and chat template")
    return parser


if __name__ == "__main__":
    main()
