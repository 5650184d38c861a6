"""Prints how well real schemas are enforced as the server compiles them, in four layouts.

The server keeps one layout for a schema whose values are all closed. Here those take any too, with the same values.
"""

import argparse
import gc
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from loadtests.conformance import contenders, report
from loadtests.conformance.cases import bench_cases, spread
from loadtests.conformance.replay import Outcome, Replayer
from strictserve_grammar import Vocabulary
from strictserve_grammar.analysis import mask_words
from tests.support.walks import Walker

LAYOUTS: dict[str, dict[str, Any]] = {
    "Default": {},
    "No spaces": {"separators": (",", ":")},
    "Indent of 2": {"indent": 2},
    "Tabs, ASCII only": {"indent": "\t", "ensure_ascii": True},
}


def main() -> None:
    options = _parse_options()
    vocabulary = Vocabulary.from_pretrained(options.model)
    row = np.zeros(mask_words(vocabulary.size), np.int32)
    compile_schema = contenders.strictserve(vocabulary, row, served=True)
    gc.freeze()
    replayer = Replayer(compile_schema, row, Walker(vocabulary, row), options.timeout)
    files = spread(list(bench_cases(options.bench)), options.sample)
    walked = {case.name for case in spread(files, options.walks)}
    outcomes: report.Outcomes = {name: [] for name in LAYOUTS}
    walks = Counter[str]()
    for number, case in enumerate(files):
        print(f"\r{number + 1} of {len(files)} ", end="", file=sys.stderr)
        outcome: Outcome | None = None
        names = [list(LAYOUTS)[number % len(LAYOUTS)]] if options.in_turn else list(LAYOUTS)
        for name in names:
            instances = case.tokenize(vocabulary, LAYOUTS[name])
            if outcome is None or outcome.failure:
                outcome = replayer.replay(case.schema, instances)
            else:
                outcome = replayer.replay_more(instances)
            outcomes[name].append(outcome)
        ending = replayer.walk(case.name) if case.name in walked and outcome and not outcome.failure else "skipped"
        walks[ending] += 1
        failed = {name: outcomes[name][-1].summary for name in names if not outcomes[name][-1].passed}
        if options.verbose and (failed or ending not in ("valid", "skipped")):
            print(f"\r{case.name}: {failed}; walk {ending}", file=sys.stderr)
    replayer.close()
    print(file=sys.stderr)
    outcomes["All"] = [outcome for own in outcomes.values() for outcome in own]
    print(report.table(list(outcomes), [*report.file_rows(outcomes), *report.layout_rows(outcomes)]), end="\n\n")
    print(report.table(["Any layout"], list(report.walk_rows({"strictserve": walks}))))


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m loadtests.conformance.served", description=__doc__)
    parser.add_argument("bench", type=Path, help="MaskBench files as gzipped JSON lines of {name, schema, tests}")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="whose tokenizer to use")
    parser.add_argument("--sample", type=int, help="take only this many files, evenly spread")
    parser.add_argument("--in-turn", action="store_true", help="give each file only one layout: a quarter of the time")
    parser.add_argument("--walks", type=int, default=300, help="how many of the files get a random walk")
    parser.add_argument("--timeout", type=float, default=10, help="seconds that one compilation may take")
    parser.add_argument("--verbose", action="store_true", help="name each file that does not pass")
    return parser.parse_args()


if __name__ == "__main__":
    main()
