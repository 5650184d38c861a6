"""Compares strictserve with stock vLLM, and any other server, in interleaved rounds.

Unknown flags go to every engine, as in: python -m loadtests.compare --workloads flat --max-model-len 4096
"""

import argparse
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

from loadtests import real_text, report
from loadtests.contenders import (
    LLAMA,
    NGRAM,
    NO_DRAFTS,
    OURS,
    SETTLE_SECONDS,
    STOCK,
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
from loadtests.workloads import WORKLOADS, Workload
from tests.support.adapters import save_random_adapter
from tests.support.servers import unwind_on_sigterm

_COPYING, _PROSE, _ADAPTER = ("letter", "call", *real_text.FILES), ("prose", "free"), "adapter"
# Any other server runs every workload.
_ONLY = {LLAMA: ("flat",), NGRAM: _COPYING, NO_DRAFTS: (*_PROSE, _ADAPTER)}
# The product titles have five sets of instructions, which should all be cached. One case does for the others.
_WARM_UP_CASES = {"products": 16}
# This leaves the model able to copy, as a useful adapter would.
_ADAPTER_STRENGTH = 0.01


def main() -> None:
    parser = argument_parser()
    options, engine_flags = parser.parse_known_args()
    if bool(options.llama_server) != bool(options.gguf):
        sys.exit("--llama-server and --gguf go together.")
    if options.server and engine_flags:
        sys.exit(f"With --server no engine is started, so {' '.join(engine_flags)} would have no effect.")
    cases = {**WORKLOADS, _ADAPTER: WORKLOADS["letter"], **real_text.from_options(parser, options)}
    unwind_on_sigterm()
    options.out.mkdir(parents=True, exist_ok=True)
    tallies: dict[Key, Tally] = defaultdict(Tally)
    prompt_rate = None
    with ExitStack() as stack:
        for contenders, workloads in stages(stack, options, engine_flags):
            _measure(contenders, {name: cases[name] for name in workloads}, options, tallies)
            targets = {each.target.name: each.target for each in contenders}
            if prompt_rate is None and {OURS, STOCK} <= targets.keys() and max(options.concurrency) > 1:
                prompt_rate = _prompt_tokens_a_second(targets[OURS], max(options.concurrency))
    tallies = dict(sorted(tallies.items(), key=lambda item: (options.workloads.index(item[0][0]), item[0][1])))
    text = report.markdown(tallies, options.hourly_price, prompt_rate)
    (options.out / "results.md").write_text(text)
    report.plot(tallies, options.out / "results.png")
    print(text)


def stages(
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

    def start(*starts: tuple[Callable[..., Contender], ExitStack, list[str]]) -> list[Contender]:
        """Each is a starter, the stack that will stop its server, and its own flags."""
        # On a GPU, each engine has to see how much memory the last one left.
        with ThreadPoolExecutor(1 if "--gpu-memory-utilization" in flags else len(starts)) as threads:
            return list(threads.map(lambda each: each[0](each[1], options.model, flags + each[2], options.out), starts))

    if _ADAPTER in options.workloads:
        folder = save_random_adapter(options.model, options.out / _ADAPTER, _ADAPTER_STRENGTH)
        lora = ["--lora-modules", f"{_ADAPTER}={folder}"]
        with ExitStack() as both:
            adapted = start((start_ours, both, lora), (start_no_drafts, both, lora))
            yield [replace(each, target=replace(each.target, model=_ADAPTER)) for each in adapted], [_ADAPTER]
    prose = [workload for workload in options.workloads if workload in _PROSE]
    rest = [workload for workload in options.workloads if workload not in (*_PROSE, _ADAPTER)]
    if not (prose or rest):
        return
    tools = ["--enable-auto-tool-choice", "--tool-call-parser", options.tool_parser] if "bfcl" in rest else []
    with ExitStack() as third:
        drafting = [(start_ngram, third, tools)] if options.ngram and set(rest) & set(_COPYING) else []
        ours, stock, *ngram = start((start_ours, stack, []), (start_stock, stack, tools), *drafting)
        yield [ours, stock, *ngram, *llama], rest
    if prose:
        yield [ours, *start((start_no_drafts, stack, [])), stock], prose


def _prompt_tokens_a_second(target: Target, concurrency: int) -> float:
    """With prompts that no cache holds, and answers of one token."""
    letters = map(WORKLOADS["letter"], range(max(4, concurrency // 4)))
    cases = [replace(case, schema=None, max_tokens=1, cache_salt=uuid.uuid4().hex) for case in letters]
    time.sleep(SETTLE_SECONDS)
    outcomes, seconds = drive(target, cases, len(cases))
    return sum(outcome.computed_prompt_tokens for outcome in outcomes) / seconds


def _measure(
    contenders: list[Contender], workloads: dict[str, Workload], options: argparse.Namespace, tallies: dict[Key, Tally]
) -> None:
    numbers = count(1000)  # No case comes twice, so a prefix cache can share only the instructions.

    def entrants(workload: str) -> list[Contender]:
        return [each for each in contenders if workload in _ONLY.get(each.target.name, workloads)]

    for workload, make in workloads.items():
        warm_up = list(map(make, islice(numbers, min(_WARM_UP_CASES.get(workload, 1), max(options.concurrency)))))
        for contender in entrants(workload):
            drive(contender.target, warm_up, len(warm_up))

    for round_number in range(options.rounds):
        for concurrency in options.concurrency:
            for workload, make in workloads.items():
                size = max(options.requests, concurrency * options.waves)
                cases = list(map(make, islice(numbers, size)))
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


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "--workloads", nargs="+", choices=[*WORKLOADS, _ADAPTER, *real_text.FILES], default=list(WORKLOADS)
    )
    real_text.add_option(parser)
    parser.add_argument("--tool-parser", default="hermes", help="stock vLLM's, for bfcl (default: hermes)")
    parser.add_argument("--no-ngram", dest="ngram", action="store_false", help="leave out stock with n-gram drafts")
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
