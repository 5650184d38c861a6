"""Compares strictserve with stock vLLM, and any other server, in interleaved rounds.

Unknown flags go to both engines, as in: python -m loadtests.compare --workloads flat --max-model-len 4096
"""

import argparse
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path

from loadtests import report
from loadtests.contenders import (
    LLAMA,
    SETTLE_SECONDS,
    Contender,
    shared_engine_flags,
    start_llama,
    start_ours,
    start_stock,
)
from loadtests.driver import Target, drive
from loadtests.report import Key, Tally
from loadtests.workloads import WORKLOADS
from tests.support.servers import unwind_on_sigterm


def main() -> None:
    options, engine_flags = _parser().parse_known_args()
    if bool(options.llama_server) != bool(options.gguf):
        sys.exit("--llama-server and --gguf go together.")
    if options.server and engine_flags:
        sys.exit(f"With --server no engine is started, so {' '.join(engine_flags)} would have no effect.")
    unwind_on_sigterm()
    options.out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        tallies = _measure(_contenders(stack, options, engine_flags), options)
    text = report.markdown(tallies, options.hourly_price)
    (options.out / "results.md").write_text(text)
    report.plot(tallies, options.out / "results.png")
    print(text)


def _contenders(stack: ExitStack, options: argparse.Namespace, engine_flags: list[str]) -> list[Contender]:
    contenders = [Contender(Target(name, url.rstrip("/"), options.model)) for name, url in options.server or ()]
    # Before the engines' settings enter the environment: llama-server runs on its own defaults.
    rivals = [start_llama(stack, options.llama_server, options.gguf, options.out)] if options.gguf else []
    if not contenders:
        flags = shared_engine_flags(engine_flags)
        print("Starting both engines with", *flags, file=sys.stderr)
        contenders = [start(stack, options.model, flags, options.out) for start in (start_ours, start_stock)]
    return contenders + rivals


def _measure(contenders: list[Contender], options: argparse.Namespace) -> dict[Key, Tally]:
    tallies: dict[Key, Tally] = defaultdict(Tally)
    numbers = count(1000)  # No case comes twice, so a prefix cache can share only the instructions.

    def entrants(workload: str) -> list[Contender]:
        return [each for each in contenders if each.target.name != LLAMA or workload == "flat"]

    for workload in options.workloads:
        warm_up = [WORKLOADS[workload](next(numbers))]
        for contender in entrants(workload):
            drive(contender.target, warm_up, 1)

    for round_number in range(options.rounds):
        for concurrency in options.concurrency:
            for workload in options.workloads:
                size = max(options.requests, concurrency * options.waves)
                cases = [WORKLOADS[workload](number) for number in islice(numbers, size)]
                for contender in entrants(workload)[:: -1 if round_number % 2 else 1]:
                    tally = tallies[workload, concurrency, contender.target.name]
                    before = contender.read_counters()
                    time.sleep(SETTLE_SECONDS)
                    outcomes, seconds = drive(contender.target, cases, concurrency)
                    step = f"{workload}, {concurrency} at a time, {contender.target.name}"
                    print(f"Round {round_number + 1}: {step}: {size} in {seconds:.1f} s", file=sys.stderr)
                    tally.outcomes += outcomes
                    tally.seconds += seconds
                    tally.counters.update({name: n - before[name] for name, n in contender.read_counters().items()})
                    tally.memory_bytes = max(tally.memory_bytes, contender.memory_bytes())
    return dict(sorted(tallies.items(), key=lambda item: (options.workloads.index(item[0][0]), item[0][1])))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--concurrency", nargs="+", type=int, default=[1, 16], metavar="N")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--requests", type=int, default=2, help="the fewest requests in a round (default: 2)")
    parser.add_argument("--waves", type=int, default=1, help="requests from each user in a round (default: 1)")
    parser.add_argument("--hourly-price", type=float, default=0.10, help="of the machine (default: 0.10)")
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the table, plot and logs")
    parser.add_argument(
        "--server",
        nargs=2,
        action="append",
        metavar=("NAME", "BASE_URL"),
        help="measure running servers instead; the names 'strictserve' and 'stock vLLM' give ratios; "
        "a key is read from LOADTEST_API_KEY",
    )
    parser.add_argument("--llama-server", type=Path, metavar="PROGRAM", help="also run llama.cpp on the flat workload")
    parser.add_argument("--gguf", type=Path, metavar="FILE", help="the same model, for llama-server")
    return parser


if __name__ == "__main__":
    main()
