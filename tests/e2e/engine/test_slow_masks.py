"""A request whose masks are slow waits alone, and still gets the logits of plain transformers.

python -m tests.e2e.engine.test_slow_masks OUTPUT_FOLDER v1|v2 PATH...
"""

import json
import sys
import time
from pathlib import Path
from weakref import WeakSet

import pytest

from strictserve.core.generation import EngineRequest, FreeEnding, GrammarEnding, Prompt, Sampling
from strictserve_grammar import Matcher
from strictserve_grammar.base import deadline
from tests.e2e.engine.scenarios import BLOCKS, PATHS, Bench, choose_runner, in_forks, prompt_of, run_by_runner
from tests.e2e.engine.test_jumps import TOLERANCE, largest_error

TESTED_PATHS = ("v1-sync", "v2-async")
PATTERN = "[a-z]{3,12}, and [a-z ]{10,30}"
SLOW_SECONDS = 0.25


def slow_down_a_mask(number):
    """That mask takes so long each time that it is tried, in work that can be stopped."""
    fill, done = Matcher.fill, WeakSet()

    def slowly(matcher, out):
        if matcher.length >= number and matcher not in done:
            until = time.thread_time() + SLOW_SECONDS
            deadline.start()
            try:
                while time.thread_time() < until:
                    deadline.check()
            finally:
                deadline.stop()
            done.add(matcher)
        fill(matcher, out)

    Matcher.fill = slowly


def run_path(output_file, flags):
    bench = Bench(flags)
    greedy = Sampling(temperature=0, logprobs=20)

    def regex(pattern, prompt):
        ending = GrammarEnding(bench.compile(json.dumps(pattern), False, "regex").grammar)
        return EngineRequest(Prompt(prompt), 7, greedy, ending)

    river = prompt_of("Name a river.", 24)
    job, free = regex(PATTERN, river), EngineRequest(Prompt(river[:9]), 6, greedy, FreeEnding(ignore_eos=True))
    report = {"quick": bench.run(job, drafts=False)}
    slow_down_a_mask(2)
    report["slow"] = bench.run(free, job, drafts=False)
    report["drafted"] = bench.run(free, job)
    report["free_blocks"] = bench.scheduler.kv_cache_manager.block_pool.get_num_free_blocks()
    output_file.write_text(json.dumps(report))


@pytest.fixture(scope="module")
def reports(request, tmp_path_factory):
    paths = {test.callspec.params["path"] for test in request.session.items if test.path == request.path}
    return run_by_runner("tests.e2e.engine.test_slow_masks", paths, tmp_path_factory.mktemp("slow_masks"))


@pytest.mark.parametrize("path", TESTED_PATHS)
def test_a_sample_without_its_mask_is_dropped_and_the_logits_stay_right(reports, path):
    report = json.loads((reports / path).read_text())
    (quick,) = report["quick"]["requests"]
    # One pass was dropped, and in the others the free request went on alone.
    assert report["slow"]["forward_passes"] > report["quick"]["forward_passes"] + 1
    for run in (report["slow"], report["drafted"]):
        free, slow = run["requests"]
        assert run["preemptions"] == 1 and run["dropped_a_pass"]
        assert slow["tokens"] == quick["tokens"] and len(free["tokens"]) == 6
        assert max(largest_error(slow), largest_error(free)) < TOLERANCE
    assert report["free_blocks"] == BLOCKS - 1


if __name__ == "__main__":
    folder, runner, *paths = sys.argv[1:]
    choose_runner(runner)
    in_forks((run_path, Path(folder, path), PATHS[path]) for path in paths)
