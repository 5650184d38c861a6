"""Compares strictserve with stock vLLM, and any other server, in interleaved rounds.

Unknown flags go to every engine, as in: python -m loadtests.compare --workloads flat --max-model-len 4096
"""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path

from loadtests import report
from loadtests.contenders import (
    LLAMA,
    NGRAM,
    NO_DRAFTS,
    SETTLE_SECONDS,
    Contender,
    shared_engine_flags,
    start_llama,
    start_ngram,
    start_no_drafts,
    start_ours,
    start_stock,
)
from loadtests.driver import Target, drive
from loadtests.report import Key, Tally
from loadtests.workloads import WORKLOADS
from tests.support.servers import unwind_on_sigterm

_COPYING, _PROSE = ("letter", "call"), ("prose", "free")
# Any other server runs every workload.
_ONLY = {LLAMA: ("flat",), NGRAM: _COPYING, NO_DRAFTS: _PROSE}


def main() -> None:
    options, engine_flags = _parser().parse_known_args()
    if bool(options.llama_server) != bool(options.gguf):
        sys.exit("--llama-server and --gguf go together.")
    if options.server and engine_flags:
        sys.exit(f"With --server no engine is started, so {' '.join(engine_flags)} would have no effect.")
    unwind_on_sigterm()
    options.out.mkdir(parents=True, exist_ok=True)
    tallies: dict[Key, Tally] = defaultdict(Tally)
    with ExitStack() as stack:
        for contenders, workloads in _stages(stack, options, engine_flags):
            _measure(contenders, workloads, options, tallies)
    tallies = dict(sorted(tallies.items(), key=lambda item: (options.workloads.index(item[0][0]), item[0][1])))
    text = report.markdown(tallies, options.hourly_price)
    (options.out / "results.md").write_text(text)
    report.plot(tallies, options.out / "results.png")
    print(text)


def _stages(
    stack: ExitStack, options: argparse.Namespace, engine_flags: list[str]
) -> Iterator[tuple[list[Contender], list[str]]]:
    """The servers that run together, and their workloads. At most three engines are up at a time."""
    named = [Contender(Target(name, url.rstrip("/"), options.model)) for name, url in options.server or ()]
    # Before the engines' settings enter the environment: llama-server runs on its own defaults.
    llama = [start_llama(stack, options.llama_server, options.gguf, options.out)] if options.gguf else []
    if named:
        yield named + llama, options.workloads
        return
    flags = shared_engine_flags(engine_flags)
    print("Starting the engines with", *flags, file=sys.stderr)

    def start(starter: Callable[..., Contender], owner: ExitStack = stack) -> Contender:
        return starter(owner, options.model, flags, options.out)

    prose = [workload for workload in options.workloads if workload in _PROSE]
    rest = [workload for workload in options.workloads if workload not in _PROSE]
    starters = [start_ours, start_stock, *([start_ngram] if set(rest) & set(_COPYING) else [])]
    with ExitStack() as third:
        # On a GPU, each engine has to see how much memory the last one left.
        with ThreadPoolExecutor(1 if "--gpu-memory-utilization" in flags else len(starters)) as threads:
            ours, stock, *ngram = threads.map(start, starters, (stack, stack, third))
        yield [ours, stock, *ngram, *llama], rest
    if prose:
        yield [ours, start(start_no_drafts), stock], prose


def _measure(
    contenders: list[Contender], workloads: list[str], options: argparse.Namespace, tallies: dict[Key, Tally]
) -> None:
    numbers = count(1000)  # No case comes twice, so a prefix cache can share only the instructions.

    def entrants(workload: str) -> list[Contender]:
        return [each for each in contenders if workload in _ONLY.get(each.target.name, WORKLOADS)]

    for workload in workloads:
        warm_up = [WORKLOADS[workload](next(numbers))]
        for contender in entrants(workload):
            drive(contender.target, warm_up, 1)

    for round_number in range(options.rounds):
        for concurrency in options.concurrency:
            for workload in workloads:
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
