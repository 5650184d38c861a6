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
from strictserve.workers.handle import WorkerLost
from strictserve.workers.pool import Caps, Overrun, WorkerPool, any_function
from strictserve.workers.turns import Turn, Turns


def handler():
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


def slow_to_make():
    time.sleep(0.7)
    return os.getpid


def fail_to_start():
    raise RuntimeError("cannot start")


@pytest.fixture(autouse=True)
def workers_can_import_this_module(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]), prepend=os.pathsep)


def with_pool(scenario, seconds=30, most=1, standby=handler, **options):
    async def run():
        pool = WorkerPool("test", Caps(seconds, memory_bytes=200 << 20), standby=standby, most=most, **options)
        try:
            await scenario(pool)
        finally:
            await pool.close()
        assert children() <= before

    before = children()
    asyncio.run(run())


def children():
    return set(psutil.Process().children())


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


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
        first = await pool.call(handler, "pid")
        with pytest.raises(error, match=cause):
            await pool.call(handler, *call)
        assert await pool.call(handler, "pid") != first
        assert not psutil.pid_exists(first)
        assert (pool.peak_memory_bytes > 200 << 20) == (call[0] == "allocate")

    with_pool(scenario, seconds)


def test_time_without_a_processor_counts_for_less():
    async def scenario(pool):
        assert await pool.call(handler, "sleep", 1.2)
        with pytest.raises(Overrun, match="more than 1 s"):
            await pool.call(handler, "spin", 1.3)

    with_pool(scenario, seconds=1)


def test_an_exception_reaches_the_caller_and_the_worker_stays():
    async def scenario(pool):
        first = await pool.call(handler, "pid")
        with pytest.raises(KeyError, match="7"):
            await pool.call(handler, "raise", 7)
        assert await pool.call(handler, "pid") == first

    with_pool(scenario)


def test_a_worker_is_killed_when_nobody_waits():
    async def scenario(pool):
        first = await pool.call(handler, "pid")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pool.call(handler, "sleep", 60), 0.1)
        assert await pool.call(handler, "pid") != first
        assert not psutil.pid_exists(first)

    with_pool(scenario)


def test_a_hang_up_during_a_quick_call_costs_no_worker():
    async def scenario(pool):
        first = await pool.call(handler, "pid")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pool.call(handler, "sleep", 0.1), 0.02)
        with pytest.raises(KeyError):
            await pool.call(handler, "raise")
        assert await pool.call(handler, "pid") == first

    with_pool(scenario)


def test_a_worker_that_died_while_idle_is_replaced_before_the_next_call():
    async def scenario(pool):
        first = await pool.call(handler, "pid")
        others = set(psutil.Process().children())
        psutil.Process(first).kill()
        while not (replacements := set(psutil.Process().children()) - others):
            await asyncio.sleep(0.05)
        assert {await pool.call(handler, "pid")} == {process.pid for process in replacements}

    with_pool(scenario)


def test_a_call_whose_worker_is_killed_gets_another(tmp_path):
    async def scenario(pool):
        first = await pool.call(handler, "pid")
        assert await pool.call(handler, "crash once", tmp_path / "crashed") != first

    with_pool(scenario)


def call_as(caller, pool, *arguments):
    current_request.set(RequestContext(caller=caller))
    return asyncio.create_task(pool.call(handler, *arguments))


@pytest.mark.parametrize(("quick_caller", "short_turn"), [("another", 600), ("greedy", 0.1)])
def test_one_callers_slow_calls_cannot_hold_every_worker(quick_caller, short_turn):
    async def scenario(pool):
        slow = [call_as("greedy", pool, "sleep", 25) for _ in range(5)]
        await asyncio.sleep(0)
        await call_as(quick_caller, pool, "pid")
        assert not any(call.done() for call in slow)
        for call in slow:
            call.cancel()

    with_pool(scenario, most=3, short_turn_seconds=short_turn)


def test_many_callers_slow_calls_cannot_hold_every_worker():
    async def scenario(pool):
        slow = [call_as(caller, pool, "sleep", 25) for caller in "abc"]
        await asyncio.sleep(0)
        await call_as("another", pool, "pid")
        assert not any(call.done() for call in slow)
        for call in slow:
            call.cancel()

    with_pool(scenario, most=2, short_turn_seconds=0.1)


def order_of_turns(calls):
    """Each call is a request's name and a size. All have one caller, and wait while the only worker is busy."""
    order, turns, requests = [], Turns(1), {name: RequestContext() for name, _ in calls}

    async def take(name, size):
        async with turns.take(Turn(requests[name], size)):
            order.append(name)
            await asyncio.sleep(0)

    async def run():
        await asyncio.gather(*(take(*call) for call in calls))

    asyncio.run(run())
    return "".join(order)


def test_requests_take_turns_by_size():
    assert order_of_turns([("a", 100)] * 4 + [("b", 100)] * 3) == "aababab"
    assert order_of_turns([("a", 10**6), ("b", 10**6), ("c", 10**6), ("d", 100)]) == "adbc"
    assert order_of_turns([("a", 100)] * 50 + [("b", 5000)]).index("b") < 10


def test_a_call_that_gave_way_still_finishes():
    async def scenario(pool):
        assert all(await asyncio.gather(*(call_as("one", pool, "sleep", 0.8) for _ in range(3))))

    with_pool(scenario, most=3, short_turn_seconds=0.05)


def test_a_small_call_passes_a_slow_one():
    async def scenario(pool):
        slow = asyncio.create_task(pool.call(handler, "sleep", 25))
        await asyncio.sleep(0)
        await pool.call(handler, "pid")
        assert not slow.done()
        slow.cancel()

    with_pool(scenario, most=2)


def test_workers_that_cannot_start_fail_every_caller():
    async def scenario(pool):
        results = await asyncio.gather(pool.call(handler, "pid"), pool.call(handler, "pid"), return_exceptions=True)
        assert [type(result) for result in results] == [WorkerLost] * 2

    with_pool(scenario, standby=fail_to_start)


def test_handlers_share_a_process_and_their_set_up_is_not_the_callers_time():
    async def scenario(pool):
        first = await pool.call(handler, "pid")
        assert await pool.call(slow_to_make, caps=Caps(0.2, 200 << 20)) == first
        assert await pool.call(any_function, os.getpid) == first

    with_pool(scenario)


@pytest.mark.parametrize(("standby", "staying"), [(handler, 1), (None, 0)])
def test_idle_workers_leave(standby, staying):
    async def scenario(pool):
        slow = asyncio.create_task(pool.call(handler, "sleep", 25))
        await asyncio.sleep(0)
        second = await pool.call(handler, "pid")
        await until(lambda: not psutil.pid_exists(second))
        slow.cancel()
        await pool.call(handler, "pid")
        await asyncio.sleep(1.5)
        await until(lambda: len(children() - before) == staying)
        assert await pool.call(handler, "pid")

    before = children()
    with_pool(scenario, most=2, standby=standby, idle_seconds=0.1)


@pytest.mark.parametrize("steps", range(8))
def test_a_pool_that_is_closed_while_a_worker_starts_leaves_no_process(steps):
    async def scenario(pool):
        call = asyncio.create_task(pool.call(handler, "pid"))
        for _ in range(steps):
            await asyncio.sleep(0)
        await pool.close()
        assert children() <= before
        with pytest.raises(WorkerLost, match="stopping"):
            await call

    before = children()
    with_pool(scenario)
