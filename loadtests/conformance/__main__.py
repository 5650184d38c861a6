"""Prints how well and how fast each contender enforces real schemas."""

import argparse
import gc
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from loadtests.conformance import contenders, report, scaling
from loadtests.conformance.cases import bench_cases, spread, suite_cases
from loadtests.conformance.replay import Outcome, Replayer
from strictserve_grammar import Vocabulary
from strictserve_grammar.analysis import mask_words
from tests.support.walks import Walker


def main() -> None:
    options = _parse_options()
    vocabulary = Vocabulary.from_pretrained(options.model)
    row = np.zeros(mask_words(vocabulary.size), np.int32)
    compilers = {
        "strictserve": contenders.strictserve(vocabulary, row),
        "llguidance": contenders.llguidance(options.model, vocabulary, row),
        "xgrammar": contenders.xgrammar(vocabulary, row),
    }
    names = list(compilers)
    walker = Walker(vocabulary, row)
    gc.freeze()  # Or collections in the children would time the imports of the other contenders.
    replayers = {name: Replayer(compiler, row, walker, options.timeout) for name, compiler in compilers.items()}

    files = spread(list(bench_cases(options.bench)), options.sample)
    groups = spread(list(suite_cases(options.suite)), options.sample)
    walked = {case.name for case in spread(files, options.walks)}
    spared = {case.name for case in files} - {case.name for case in spread(files, options.xgrammar_files)}
    walks: dict[str, Counter[str]] = {name: Counter() for name in names}
    bench: report.Outcomes = {name: [] for name in names}
    suite: report.Outcomes = {name: [] for name in names}
    for cases, outcomes in ((files, bench), (groups, suite)):
        for number, case in enumerate(cases):
            print(f"\r{number + 1} of {len(cases)} ", end="", file=sys.stderr)
            instances = case.tokenize(vocabulary, {})
            for name, replayer in replayers.items():  # In turn, so that all see the same machine.
                skipped = name == "xgrammar" and case.name in spared
                outcome = Outcome("skipped") if skipped else replayer.replay(case.schema, instances)
                outcomes[name].append(outcome)
                ending = replayer.walk(case.name) if case.name in walked and not outcome.failure else "skipped"
                walks[name][ending] += 1
                if (
                    name == "strictserve"
                    and options.verbose
                    and (not outcome.passed or ending not in ("valid", "skipped"))
                ):
                    print(f"\r{case.name}: {outcome.summary}; walk {ending}", file=sys.stderr)
    for replayer in replayers.values():
        replayer.close()

    rows = [*report.conformance_rows(bench, suite), *report.walk_rows(walks), *report.timing_rows(bench)]
    for workload in scaling.WORKLOADS:
        cells = [scaling.growth(compiler, vocabulary, workload) for compiler in compilers.values()]
        rows.append((f"Time / memory at ten times the {workload}", cells))
    print(file=sys.stderr)
    print(report.table(names, rows))


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m loadtests.conformance", description=__doc__)
    parser.add_argument("bench", type=Path, help="MaskBench files as gzipped JSON lines of {name, schema, tests}")
    parser.add_argument("suite", type=Path, help="the Test Suite's directory that holds draft7 and draft2020-12")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="whose tokenizer to use")
    parser.add_argument("--sample", type=int, help="take only this many cases of each set, evenly spread")
    parser.add_argument("--walks", type=int, default=300, help="how many of the files get a random walk")
    parser.add_argument("--timeout", type=float, default=10, help="seconds that one compilation may take")
    parser.add_argument("--xgrammar-files", type=int, default=100, help="how many files xgrammar gets: it is slow")
    parser.add_argument("--verbose", action="store_true", help="name each case that strictserve does not pass")
    return parser.parse_args()


if __name__ == "__main__":
    main()
