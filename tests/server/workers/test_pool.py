"""Worker processes are killed when they overrun or nobody waits, and the pool goes on."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

import psutil
import pytest

from strictserve.core.admission import RequestContext, current_request
from strictserve.workers.pool import Caps, Overrun, WorkerLost, WorkerPool


def make_handler():
    def handle(action, amount=0):
        if action == "sleep":
            time.sleep(amount)
        if action == "spin":
            until = time.process_time() + amount
            while time.process_time() < until:
                pass
        if action == "allocate":
            held = b"x" * amount
            time.sleep(len(held))
        if action == "crash":
            os._exit(1)
        if action == "crash once" and not Path(amount).exists():
            Path(amount).touch()
            os._exit(1)
        if action == "overflow":
            sys.setrecursionlimit(10**8)
            json.loads("[" * 10**7)
        if action == "raise":
            raise KeyError(amount)
        print("stray output")
        return os.getpid()

    return handle


def fail_to_start():
    raise RuntimeError("cannot start")


@pytest.fixture(autouse=True)
def workers_can_import_this_module(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]), prepend=os.pathsep)


def with_pool(scenario, seconds=30, most=1, make=make_handler):
    async def run():
        pool = WorkerPool(make, (), Caps(seconds, memory_bytes=200 << 20), most)
        try:
            await scenario(pool)
        finally:
            await pool.close()

    before = set(psutil.Process().children())
    asyncio.run(run())
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("call", "seconds", "error", "cause"),
    [
        (("sleep", 60), 0.5, Overrun, r"more than 0\.5 s"),
        (("allocate", 300 << 20), 30, Overrun, "more than 200 MiB"),
        (("crash",), 30, WorkerLost, "died"),
        (("overflow",), 30, Overrun, "deeper than the stack"),
    ],
)
def test_a_worker_that_fails_is_replaced(call, seconds, error, cause):
    async def scenario(pool):
        first = await pool.call("pid")
        with pytest.raises(error, match=cause):
            await pool.call(*call)
        assert await pool.call("pid") != first
        assert not psutil.pid_exists(first)
        assert (pool.peak_memory_bytes > 200 << 20) == (call[0] == "allocate")

    with_pool(scenario, seconds)


def test_time_without_a_processor_counts_for_less():
    async def scenario(pool):
        assert await pool.call("sleep", 1.2)
        with pytest.raises(Overrun, match="more than 1 s"):
            await pool.call("spin", 1.3)

    with_pool(scenario, seconds=1)


def test_an_exception_reaches_the_caller_and_the_worker_stays():
    async def scenario(pool):
        first = await pool.call("pid")
        with pytest.raises(KeyError, match="7"):
            await pool.call("raise", 7)
        assert await pool.call("pid") == first

    with_pool(scenario)


def test_a_worker_is_killed_when_nobody_waits():
    async def scenario(pool):
        first = await pool.call("pid")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pool.call("sleep", 60), 0.1)
        assert await pool.call("pid") != first
        assert not psutil.pid_exists(first)

    with_pool(scenario)


def test_a_hang_up_during_a_quick_call_costs_no_worker():
    async def scenario(pool):
        first = await pool.call("pid")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pool.call("sleep", 0.1), 0.02)
        with pytest.raises(KeyError):
            await pool.call("raise")
        assert await pool.call("pid") == first

    with_pool(scenario)


def test_a_worker_that_died_while_idle_is_replaced_before_the_next_call():
    async def scenario(pool):
        first = await pool.call("pid")
        others = set(psutil.Process().children())
        psutil.Process(first).kill()
        while not (replacements := set(psutil.Process().children()) - others):
            await asyncio.sleep(0.05)
        assert {await pool.call("pid")} == {process.pid for process in replacements}

    with_pool(scenario)


def test_a_call_whose_worker_is_killed_gets_another(tmp_path):
    async def scenario(pool):
        first = await pool.call("pid")
        assert await pool.call("crash once", tmp_path / "crashed") != first

    with_pool(scenario)


def call_as(caller, pool, *arguments):
    current_request.set(RequestContext(caller=caller))
    return asyncio.create_task(pool.call(*arguments))


@pytest.mark.parametrize(("quick_caller", "short_turn"), [("another", 600), ("greedy", 0.1)])
def test_one_callers_slow_calls_cannot_hold_every_worker(quick_caller, short_turn, monkeypatch):
    monkeypatch.setattr("strictserve.workers.turns.SHORT_TURN_SECONDS", short_turn)

    async def scenario(pool):
        slow = [call_as("greedy", pool, "sleep", 25) for _ in range(5)]
        await asyncio.sleep(0)
        await call_as(quick_caller, pool, "pid")
        assert not any(call.done() for call in slow)
        for call in slow:
            call.cancel()

    with_pool(scenario, most=3)


def test_a_call_that_gave_way_still_finishes(monkeypatch):
    monkeypatch.setattr("strictserve.workers.turns.SHORT_TURN_SECONDS", 0.05)

    async def scenario(pool):
        assert all(await asyncio.gather(*(call_as("one", pool, "sleep", 0.8) for _ in range(3))))

    with_pool(scenario, most=3)


def test_a_small_call_passes_a_slow_one():
    async def scenario(pool):
        slow = asyncio.create_task(pool.call("sleep", 25))
        await asyncio.sleep(0)
        await pool.call("pid")
        assert not slow.done()
        slow.cancel()

    with_pool(scenario, most=2)


def test_workers_that_cannot_start_fail_every_caller():
    async def scenario(pool):
        results = await asyncio.gather(pool.call("pid"), pool.call("pid"), return_exceptions=True)
        assert [type(result) for result in results] == [WorkerLost] * 2

    with_pool(scenario, make=fail_to_start)
