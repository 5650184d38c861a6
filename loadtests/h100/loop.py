"""Keeps a fixed number of requests in an engine, under vLLM's own step loop."""

import queue
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from types import SimpleNamespace
from typing import Any
from unittest import mock

from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.engine import core
from vllm.v1.request import Request

from loadtests.h100 import costs
from loadtests.h100.device import Device
from loadtests.h100.engines import Job, Stock
from loadtests.h100.script import Script

_TIMED_CALLS = (
    *("schedule", "get_grammar_bitmask", "update_from_output"),
    *("update_draft_token_ids_in_output", "wants_to_wait"),
)


@dataclass(frozen=True)
class Run:
    """Its times are modelled milliseconds."""

    documents: int
    milliseconds: float
    median_latency: float
    scheduler_milliseconds: float
    counts: Counter[str]

    @property
    def documents_a_second(self) -> float:
        return self.documents / self.milliseconds * 1e3


class _Timed:
    """A scheduler, with some of its methods replaced."""

    def __init__(self, scheduler: Any, **methods: Any) -> None:
        vars(self).update(methods, _scheduler=scheduler)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scheduler, name)


class _Core(core.EngineCoreProc):
    """vLLM's engine core, with no sockets and no model."""

    is_mm_encoder_only = is_pooling_model = log_stats = False
    batch_queue_size = 2
    _weight_version = None

    def __init__(self, engine: Stock, device: Device) -> None:
        self.vllm_config, self.model_executor = engine.config, device
        scheduler = engine.scheduler
        scheduler.clock = device.clock
        timed = {name: device.timed(getattr(scheduler, name)) for name in _TIMED_CALLS if hasattr(scheduler, name)}
        self.scheduler = _Timed(scheduler, make_stats=lambda: None, **timed)
        self.async_scheduling = engine.config.scheduler_config.async_scheduling
        self.step_fn = self.step_with_batch_queue if self.async_scheduling else self.step
        self.check_for_draft_tokens = engine.config.speculative_config is not None
        self.batch_queue: deque[Any] = deque()
        self.aborts_queue: queue.Queue[Any] = queue.Queue()
        self.output_queue: queue.Queue[Any] = queue.Queue()


def run(engine: Stock, jobs: Sequence[Job], at_once: int, host_factor: float = costs.HOST) -> Run:
    scheduler = engine.scheduler
    device = Device(scheduler, engine.graphs, host_factor)
    engine_core = _Core(engine, device)
    hash_function = get_hash_fn_by_name(engine.config.cache_config.prefix_caching_hash_algo)
    init_none_hash(hash_function)
    hasher = get_request_block_hasher(engine.config.cache_config.block_size, hash_function)
    waiting, latencies = deque(jobs), []
    started: dict[str, tuple[Request, float]] = {}

    def add(job: Job) -> None:
        request = job.as_request(scheduler, hasher)
        name = request.request_id
        device.scripts[name] = len(job.prompt), Script(engine.vocabulary, job.answer)
        started[name] = request, device.now
        device.timed(scheduler.add_request)(request)
        # Grammars are loaded by other threads, whose time is not modelled.
        while request.use_structured_output and not request.structured_output_request.is_grammar_ready:
            time.sleep(0.0002)

    def finish(name: str) -> None:
        (request, added_at), (start, script) = started.pop(name), device.scripts.pop(name)
        written = b"".join(map(engine.vocabulary.text_bytes, request.all_token_ids[start:]))
        if written != script.text or str(request.get_finished_reason()) != "stop":
            raise RuntimeError(f"{written!r} ended with {request.get_finished_reason()}, in place of {script.text!r}.")
        latencies.append(device.now - added_at)

    def sleep(seconds: float) -> None:
        device.now += costs.IDLE_SLEEP
        device.counts["idle_sleeps"] += 1
        time.sleep(seconds)  # The loop may be waiting for a thread that works on a slow mask.

    with mock.patch.object(core, "time", SimpleNamespace(sleep=sleep, monotonic=time.monotonic)):
        while waiting or scheduler.has_requests() or engine_core.batch_queue:
            while waiting and len(started) < at_once:
                add(waiting.popleft())
            engine_core._process_engine_step()
            while not engine_core.output_queue.empty():
                _, outputs = engine_core.output_queue.get()
                for output in outputs.outputs:
                    if output.finished:
                        finish(output.request_id)
    end = max(device.now, device.busy_until)
    return Run(len(jobs), end, median(latencies), device.scheduler_milliseconds, device.counts)
