"""Checks that the H100 model counts the passes and tokens that a real engine runs for the same answers.

A real model answers first, under each asynchronous scheduler. The scripted model then writes those answers again.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter, deque
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

from loadtests.report import table
from loadtests.workloads import WORKLOADS
from strictserve.core.settings import Settings
from tests.e2e.engine.scenarios import choose_runner, in_forks
from tests.support.models import MODEL
from tests.support.servers import SMALL_MEMORY

if TYPE_CHECKING:
    from loadtests.h100.engines import Job

# Each is a workload, how many documents it has, and how many of them run at once.
_RUNS = (("flat", 2, 1), ("flat", 12, 6), ("letter", 6, 3))
_ENGINES = ("strictserve", "stock vLLM")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    options = parser.parse_args()
    choose_runner("v1")
    with tempfile.TemporaryDirectory() as folder:
        in_forks((_compare, name, options.model, Path(folder, name)) for name in _ENGINES)
        if failed := [name for name in _ENGINES if not Path(folder, name).exists()]:
            sys.exit(f"The run of {failed[0]} failed.")
        rows = [row for name in _ENGINES for row in json.loads(Path(folder, name).read_text())]
    header = ["Engine", "Workload", "Documents", "At once", "Passes, real", "Modelled", "Tokens, real", "Modelled"]
    print(table(header, [list(map(str, row)) for row in rows]))
    if any(row[-4] != row[-3] or row[-2] != row[-1] for row in rows):
        sys.exit("The counts differ.")


def _compare(name: str, model: str, output: Path) -> None:
    from vllm.v1.engine.llm_engine import LLMEngine

    from loadtests.h100 import costs, engines, loop
    from strictserve.engine.config import configure
    from strictserve.engine.scheduler.costs import PassCost

    flags = f"{model} {engines.FLAGS} --block-size 32 --dtype float32 --max-model-len 1024 --async-scheduling"
    setup, is_ours = configure([*flags.split(), *SMALL_MEMORY], Settings()), name == _ENGINES[0]
    modelled = engines.Ours(setup) if is_ours else engines.Stock(setup)
    if not is_ours:
        setup.config.scheduler_config.scheduler_cls = None
        setup.config.structured_outputs_config.disable_any_whitespace = True
    engine = LLMEngine.from_vllm_config(setup.config)  # It shuts its core down once nothing refers to it.
    core = engine.engine_core.engine_core
    if is_ours:
        # Both schedulers must believe the same about time, or they would choose different drafts.
        free_tokens = round(costs.WEIGHTS / costs.TOKEN)
        for scheduler in (core.scheduler, modelled.scheduler):
            scheduler.costs.pin(PassCost(0, costs.TOKEN / 1e3, 0, costs.CONTEXT_TOKEN / 1e3, free_tokens))
            scheduler.clock = lambda: 0

    rows, first = [], 1
    for workload, documents, at_once in _RUNS:
        cases = [WORKLOADS[workload](number) for number in range(first, first + documents)]
        first += documents
        answers, real = _run_for_real(core, [modelled.job(case) for case in cases], at_once)
        jobs = [replace(modelled.job(case), answer=answer) for case, answer in zip(cases, answers, strict=True)]
        with mock.patch.object(loop.Device, "clock", lambda _: 0):
            counts = loop.run(modelled, jobs, at_once, host_factor=0).counts
        pairs = (each[key] for key in ("passes", "tokens") for each in (real, counts))
        rows.append([name, workload, documents, at_once, *pairs])
    output.write_text(json.dumps(rows))


def _run_for_real(core: Any, jobs: "list[Job]", at_once: int) -> tuple[list[list[int]], Counter[str]]:
    """Each job's answer without its end token, and the counts."""
    counts: Counter[str] = Counter()
    execute, waiting = core.model_executor.execute_model, deque(jobs)
    requests: list[Any] = []

    def counted(step: Any, **keywords: Any) -> Any:
        counts.update(passes=step.total_num_scheduled_tokens > 0, tokens=step.total_num_scheduled_tokens)
        return execute(step, **keywords)

    with mock.patch.object(core.model_executor, "execute_model", counted):
        while waiting or core.scheduler.has_requests() or core.batch_queue:
            while waiting and sum(not request.is_finished() for request in requests) < at_once:
                requests.append(request := waiting.popleft().as_request(core.scheduler, core.request_block_hasher))
                core.scheduler.add_request(request)
                while not request.structured_output_request.is_grammar_ready:
                    time.sleep(0.001)
            core.post_step(core.step_fn()[1])
    return [request.all_token_ids[len(job.prompt) : -1] for job, request in zip(jobs, requests, strict=True)], counts


if __name__ == "__main__":
    main()
