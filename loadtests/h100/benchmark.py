"""Runs the same documents through each engine, and compares their modelled times."""

import atexit
import gc
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any

from loadtests.h100 import prose
from loadtests.h100.engines import FLAGS, Job, Ngram, Ours, Stock
from loadtests.h100.loop import Run, run
from loadtests.workloads import Case, Workload
from strictserve.core.settings import Settings
from strictserve.engine.config import configure

_MAX_AT_ONCE = 256
_LATENCY_AT_ONCE = 16
_WARM_UP_DOCUMENTS = 16
_RUN_FIELDS = ("passes", "tokens", "full_graphs", "rows", "dropped_rows", "idle_sleeps")


class Benchmark:
    def __init__(
        self, tokenizer: str, workloads: dict[str, Workload], has_ngram: bool, host_factor: float, waves: int | None
    ) -> None:
        setup = configure([tokenizer, *FLAGS.split()], Settings())
        self._engines = {"ours": Ours(setup), "stock": Stock(setup)} | ({"ngram": Ngram(setup)} if has_ngram else {})
        self._workloads, self._host_factor, self._waves = workloads, host_factor, waves
        self._history_tokens = setup.tokenizer.encode(" ".join(prose.passages()), add_special_tokens=False)
        self._numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(1000))
        gc.freeze()  # As the engine does once it has started.
        atexit.register(gc.unfreeze)  # Or Triton reports its frozen objects as leaks.

    def cell(self, workload: str, history: int, at_once: int) -> dict[str, Any]:
        cases = self._cases(workload, at_once)
        runs = {name: self._run(name, cases, history, at_once) for name in self._engines}
        ratios = {f"over_{name}": each.milliseconds / runs["ours"].milliseconds for name, each in runs.items()}
        del ratios["over_ours"]
        cell = {"workload": workload, "history": history, "at_once": at_once, **ratios}
        cell |= {"over_better_stock": min(ratios.values()), "documents": len(cases)}
        return cell | {name: _figures(each) for name, each in runs.items()}

    def at_stocks_latency(self, workload: str) -> dict[str, Any]:
        """Finds the most requests at once, to within eight, at which our median latency is no worse than stock's."""
        cases = self._cases(workload, _LATENCY_AT_ONCE)
        stock = self._run("stock", cases, 0, _LATENCY_AT_ONCE)
        best, at_once = self._run("ours", cases, 0, _LATENCY_AT_ONCE), _LATENCY_AT_ONCE
        too_many = _MAX_AT_ONCE + 1
        while too_many - at_once > 8:
            tried = min(2 * at_once, (at_once + too_many) // 2)
            ours = self._run("ours", self._cases(workload, tried), 0, tried)
            if ours.median_latency <= stock.median_latency:
                best, at_once = ours, tried
            else:
                too_many = tried
        return {
            "workload": workload,
            "at_once": at_once,
            "stock_latency": stock.median_latency,
            "latency": best.median_latency,
            "over_stock": best.documents_a_second / stock.documents_a_second,
        }

    def warm_up(self, workload: str) -> None:
        """Compiles the grammars, and leaves the instructions in the prefix cache."""
        cases = list(map(self._workloads[workload], islice(self._numbers[workload], _WARM_UP_DOCUMENTS)))
        for name in self._engines:
            self._run(name, cases, 0, 4)

    def _cases(self, workload: str, at_once: int) -> list[Case]:
        documents = max(8, at_once * (self._waves or (3 if at_once > 128 else 4)))
        return list(map(self._workloads[workload], islice(self._numbers[workload], documents)))

    def _run(self, name: str, cases: list[Case], history: int, at_once: int) -> Run:
        engine, earlier = self._engines[name], self._history_tokens[:history]
        if history:
            # One request for each salt puts the history in the prefix cache, and is not counted.
            for salt in {case.cache_salt for case in cases}:
                job = engine.job(Case("", "Hello.", None, 8, {"text": "Hello."}, cache_salt=salt))
                run(engine, [_after(earlier, job)], 1, self._host_factor)
        return run(engine, [_after(earlier, engine.job(case)) for case in cases], at_once, self._host_factor)


def _after(history: list[int], job: Job) -> Job:
    return replace(job, prompt=[*history, *job.prompt])


def _figures(result: Run) -> dict[str, float]:
    return {
        "modelled_documents_a_second": result.documents_a_second,
        "modelled_median_latency_ms": result.median_latency,
        "modelled_scheduler_ms": result.scheduler_milliseconds,
        **{name: result.counts[name] for name in _RUN_FIELDS},
    }
