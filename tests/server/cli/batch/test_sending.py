"""How `strictserve extract` loads its servers, and what it makes of their faults."""

import asyncio
import itertools
import json
import random
import threading
import time
from pathlib import Path

import pytest

from strictserve.cli.batch import sender
from strictserve.cli.batch.inputs import Line
from strictserve.cli.batch.pacing import Pace
from strictserve.cli.batch.pipeline import send_all
from tests.support.mock_replicas import failure
from tests.support.mock_upstream import Reply
from tests.support.servers import free_port

TEXTS = [f"Pet {number:03}" for number in range(96)]
GATEWAY_TIMEOUT, HANG_UP = Reply(b"<h1>Gateway Time-out</h1>", 504), Reply(status=0)
SERVER_ERROR = {"error": {"message": "The engine ended the request.", "type": "server_error"}}


@pytest.fixture(autouse=True)
def pets(extract):
    Path("in.jsonl").write_text("".join(f"{json.dumps(text)}\n" for text in TEXTS))


def results():
    rows = map(json.loads, Path("in.results.jsonl").read_text().splitlines())
    return [row["value"]["name"] if "value" in row else row["error"].get("code") for row in rows]


def test_many_requests_are_in_flight_and_the_results_keep_their_order(extract, replicas):
    arrivals, together = itertools.count(), threading.Barrier(20, timeout=60)

    def hold_twenty(request):
        if 30 <= next(arrivals) < 50:
            together.wait()

    replicas.intercept = hold_twenty
    assert extract("in.jsonl", "--batch-size=1")[:2] == (0, TEXTS)
    assert results() == TEXTS and not together.broken


@pytest.mark.parametrize(
    "fault", [GATEWAY_TIMEOUT, HANG_UP, failure(429), failure(500), failure(504, "request_timeout")]
)
def test_an_outage_fails_no_row(extract, replicas, fault):
    arrivals = itertools.count()
    replicas.intercept = lambda request: fault if 2 <= next(arrivals) < 60 else None
    assert extract("in.jsonl", "--batch-size=4").status == 0
    assert results() == TEXTS


def test_scattered_faults_fail_no_row(extract, replicas):
    faults, chance = [GATEWAY_TIMEOUT, HANG_UP, failure(503), *[None] * 7], random.Random(0)
    arrivals, tried = itertools.count(), set()

    def entry(text, request):
        is_first = text not in tried
        tried.add(text)
        return SERVER_ERROR if is_first and text.endswith("7") else {"value": {"name": text}}

    replicas.intercept = lambda request: chance.choice(faults) if next(arrivals) > 8 else None
    replicas.entry = entry
    assert extract("in.jsonl", "--batch-size=4").status == 0
    assert results() == TEXTS


def test_nothing_is_sent_until_retry_after_has_passed(extract, replicas):
    times = []

    def refuse_the_first(request):
        times.append(time.monotonic())
        return failure(429, Retry_After="0.3") if len(times) == 1 else None

    replicas.intercept = refuse_the_first
    assert extract("in.jsonl", "--concurrency=1").status == 0
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize(
    ("fault", "code"),
    [(failure(413), "too_large"), (failure(504, "request_timeout"), "request_timeout"), (failure(500, "bug"), "bug")],
)
def test_a_row_that_always_breaks_its_request_fails_alone(extract, replicas, fault, code):
    replicas.intercept = lambda request: fault if TEXTS[40] in request["inputs"] else None
    assert extract("in.jsonl").status == 1
    assert results() == [*TEXTS[:40], code, *TEXTS[41:]]


def test_a_gateways_timeout_is_a_rows_own_only_if_it_took_long(extract, replicas, monkeypatch):
    replicas.intercept = lambda request: GATEWAY_TIMEOUT if TEXTS[40] in request["inputs"] else None
    run = extract("in.jsonl", "--max-wait=0.5")
    assert (run.status, "answered 504" in run.said, results()) == (3, True, TEXTS[:32])
    monkeypatch.setattr(sender, "_SHORTEST_TIMEOUT_SECONDS", 0)
    assert extract("in.jsonl").status == 1
    assert results() == [*TEXTS[:40], "request_timeout", *TEXTS[41:]]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (failure(400), "answered 400"),
        (Reply({"data": []}), "did not answer as a strictserve server does"),
        (failure(429, Retry_After="86400"), "answered 429"),
    ],
)
def test_what_no_wait_can_mend_stops_the_job(extract, replicas, reply, cause):
    replicas.intercept = lambda request: reply
    run = extract("in.jsonl")
    assert (run.status, cause in run.said, results()) == (3, True, [])


def test_a_wrong_address_stops_the_job_at_once(extract):
    run = extract("in.jsonl", "--url", f"http://127.0.0.1:{free_port()}")
    assert run.status == 3 and "cannot reach" in run.said


def test_a_replica_with_another_model_stops_the_job(extract, replicas):
    other = Reply({"model": "second-model", "data": [{"value": {}}] * 32})
    replicas.intercept = lambda request: other if TEXTS[40] in request["inputs"] else None
    run = extract("in.jsonl", "--concurrency=1")
    assert (run.status, "now answers with 'second-model'" in run.said, results()) == (3, True, TEXTS[:32])


def test_the_input_is_read_only_a_bounded_way_ahead_of_a_stuck_batch():
    read = 0

    def endless():
        nonlocal read
        for read in itertools.count(1):
            yield [Line(read, "A cat")]

    async def check():
        stuck = sender.Sender("", None, {}, post=lambda body: asyncio.Future())
        job = asyncio.create_task(send_all(endless(), stuck, print))
        for _ in range(1000):
            await asyncio.sleep(0)
        job.cancel()

    asyncio.run(check())
    assert read == 128


@pytest.mark.parametrize(("places", "seconds"), [(1, 1), (8, 10), (64, 10), (1, 40)])
def test_the_pace_settles_near_what_the_servers_run_at_once(places, seconds):
    """Beyond the servers' places, each request adds to the wait of all."""

    async def limits():
        pace, seen = Pace(), []

        async def request(order):
            async with pace.turn(order):
                await asyncio.sleep(0)
                pace.answered(seconds * max(1, pace.limit / places))
                seen.append(pace.limit)

        await asyncio.gather(*map(request, range(1000)))
        return seen[500:700]

    settled = asyncio.run(limits())
    assert places <= min(settled) <= max(settled) <= max(3 * places, 24)
