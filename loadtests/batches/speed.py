"""A batch's rate beside a saturating online client's, and what a batch does to an online request's latency."""

import random
import statistics
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace

import openai
from openai.types import Batch

from loadtests.batches.replicas import Replica
from loadtests.driver import Target, drive, whole_request_body
from loadtests.workloads import Case, Workload
from tests.support.batches import line, read_results, submit, wait

# For this long after an online request, a CPU keeps a batch's passes short.
_QUIET_SECONDS = 3


def measure(replica: Replica, model: str, workload: Workload, rows: int, probes: int) -> Iterator[str]:
    target, sdk = Target("online", f"{replica.url}/v1", model), replica.sdk()

    def cases(count: int) -> list[Case]:
        """The same rows each time, under a salt of their own, so that no run finds another's prefixes or answers."""
        salt = uuid.uuid4().hex
        return [replace(workload(number), cache_salt=salt) for number in range(count)]

    def online() -> float:
        outcomes, seconds = drive(target, cases(rows), rows)
        assert all(outcome.value() for outcome in outcomes)
        return seconds

    def batch() -> float:
        time.sleep(_QUIET_SECONDS)
        began = time.perf_counter()
        answers, _ = read_results(sdk, wait(sdk, _submit(sdk, model, cases(rows))))
        assert len(answers) == rows
        return time.perf_counter() - began

    def latency() -> float:
        dice, seconds = random.Random(0), []
        for case in cases(probes + 1):
            time.sleep(dice.uniform(0.3, 0.9))
            seconds.append(drive(target, [case], 1)[1])
        return statistics.median(seconds[1:])

    drive(target, cases(16), 16)
    first, second, third, fourth = online(), batch(), batch(), online()
    online_rate, batch_rate = 2 * rows / (first + fourth), 2 * rows / (second + third)
    ratio = batch_rate / online_rate
    yield f"rows/s, 2 runs of {rows} each: batch {batch_rate:.2f}, online {online_rate:.2f}: {ratio:.2f}x"

    idle = latency()
    running = wait(sdk, _submit(sdk, model, cases(5000)), lambda batch: batch.request_counts.completed > 0)
    beside = latency()
    assert sdk.batches.cancel(running.id).status == "cancelling", "the batch ended before the last online request"
    yield f"median seconds of {probes} requests: beside a batch {beside:.2f}, idle {idle:.2f}: {beside / idle:.2f}x"


def _submit(sdk: openai.OpenAI, model: str, cases: list[Case]) -> Batch:
    return submit(sdk, b"".join(line(str(row), whole_request_body(model, case)) for row, case in enumerate(cases)))
