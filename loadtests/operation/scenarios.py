"""What one running server is put through. Each scenario returns whether it passed, and what it saw."""

import asyncio
import itertools
import os
import random
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil

from loadtests.operation.probes import Probe, probe
from loadtests.operation.traffic import HUNG, HUNG_UP, INVALID, REFUSED, VALID, traffic_to
from tests.support.servers import Server

Result = tuple[bool, str]

SLOTS = 8
MAX_QUEUE = 16

_MAX_GROWTH = 0.05
_WARM_UP_SHARE = 0.2
_HEALTH_SECONDS = 45
_new_numbers = itertools.count(1000)


def mixed(kinds: list[str], new_share: float, hang_up_share: float = 0) -> Callable[[], tuple[Probe, float | None]]:
    chance = random.Random(0)

    def draw() -> tuple[Probe, float | None]:
        number = next(_new_numbers) if chance.random() < new_share else chance.randrange(4)
        # From before the schema is compiled to well into the answer.
        patience = 10 ** chance.uniform(-2.5, 0.3) if chance.random() < hang_up_share else None
        return probe(chance.choice(kinds), number, stream=chance.random() < 0.7), patience

    return draw


async def overload(server: Server, options: Namespace) -> Result:
    draw = mixed(["schema"], new_share=0)
    async with traffic_to(server.url) as calm:
        began = time.monotonic()
        async with calm.users(2 * SLOTS, draw):
            await asyncio.sleep(options.seconds / 3)
    capacity = calm.verdicts[VALID] / (time.monotonic() - began)
    if not calm.only():
        return False, f"before the overload: {calm}"
    before = peak = server.memory_bytes()
    async with traffic_to(server.url) as flood:

        async def arrive() -> None:
            began = time.monotonic()
            async with asyncio.TaskGroup() as group:
                for number in range(round(10 * capacity * options.seconds)):
                    await asyncio.sleep(began + number / (10 * capacity) - time.monotonic())
                    group.create_task(flood.ask(*draw()))

        arrivals = asyncio.create_task(arrive())
        while not (await asyncio.wait([arrivals], timeout=3))[0]:
            peak = max(peak, await asyncio.to_thread(server.memory_bytes))
        arrivals.result()
    refusal = statistics.median(flood.refusal_seconds or [0])
    return (
        flood.only(REFUSED) and flood.verdicts[REFUSED] > 0 and peak < before * (1 + _MAX_GROWTH),
        f"{10 * capacity:.1f} requests a second for {options.seconds:g} s: {flood}. "
        f"The median 429 took {refusal * 1000:.0f} ms. Memory {_change(before, peak)} at its peak",
    )


async def schemathesis(server: Server, options: Namespace) -> Result:
    flags = f"--checks not_a_server_error --max-examples {options.examples} --seed 0 --request-timeout 240 --no-color"
    command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{server.url}/openapi.json", *flags.split()]
    before = server.metric("strictserve_failures_total")
    variables = {**os.environ, "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("fuzz_hooks.py"))}
    with (options.out / "schemathesis.log").open("w") as log:
        ran = await asyncio.to_thread(subprocess.run, command, stdout=log, stderr=log, cwd=options.out, env=variables)
    # This also sees an error inside a stream, whose status is 200.
    failures = server.metric("strictserve_failures_total") - before
    lines = (options.out / "schemathesis.log").read_text().splitlines()
    summary = "; ".join(line.strip() for line in lines if " generated, " in line or line.strip().startswith("Tested:"))
    return ran.returncode == 0 and not failures, f"{summary}. The server counted {failures:.0f} failures"


async def soak(server: Server, options: Namespace) -> Result:
    samples = []
    async with traffic_to(server.url) as load, load.users(SLOTS + 4, mixed(options.kinds, 0.5, hang_up_share=0.3)):
        for _ in range(40):
            await asyncio.sleep(options.soak_minutes * 60 / 40)
            shares = await asyncio.to_thread(server.memory_shares)
            samples.append(sum(shares))
            print(
                f"  {samples[-1] >> 20} MiB = {[share >> 20 for share in shares]}; {load}", file=sys.stderr, flush=True
            )
    await asyncio.sleep(3)
    left = server.metric("strictserve_requests_in_flight") + server.metric("strictserve_queue_length")
    warm, *later = samples[round(len(samples) * _WARM_UP_SHARE) - 1 :]
    return (
        load.only(HUNG_UP, REFUSED)
        and load.valid_kinds == set(options.kinds)
        and max(later) < warm * (1 + _MAX_GROWTH)
        and not left,
        f"{options.soak_minutes:g} minutes, {len(load.valid_kinds)} kinds: {load}. After the first fifth, memory "
        f"{_change(warm, max(later))} at its peak and {_change(warm, later[-1])} at the end. {left:.0f} left in flight",
    )


async def kill_compilers(server: Server, options: Namespace) -> Result:
    before = server.metric("strictserve_worker_deaths_total")
    async with traffic_to(server.url) as load, load.users(SLOTS, mixed(options.kinds, new_share=1)):
        for _ in range(3):
            await asyncio.sleep(options.seconds / 4)
            await asyncio.to_thread(_kill_when_busy, _named(server, "workers.worker grammar"))
        await asyncio.sleep(options.seconds / 4)
    deaths = server.metric("strictserve_worker_deaths_total") - before
    return load.only(REFUSED) and deaths > 0, f"{deaths:.0f} killed: {load}"


async def stall_engine(server: Server, options: Namespace) -> Result:
    """Stops the worker in the middle of its requests, and lets it go on."""
    (worker,) = _named(server, "VLLM::Worker")
    async with traffic_to(server.url) as load, load.users(2, mixed(["schema"], new_share=0)):
        await asyncio.sleep(1)
        worker.suspend()
        try:
            failed_after = await _until_health(server, 503)
        finally:
            worker.resume()
        recovered_after = await _until_health(server, 200)
    return (
        load.only() and max(failed_after, recovered_after) < _HEALTH_SECONDS,
        f"/health failed after {failed_after:.0f} s, and passed {recovered_after:.0f} s after the stall: {load}",
    )


async def _until_health(server: Server, status: int) -> float:
    began = time.monotonic()
    async with aiohttp.ClientSession(server.url) as session:
        while (waited := time.monotonic() - began) < _HEALTH_SECONDS:
            async with session.get("/health") as response:
                if response.status == status:
                    break
            await asyncio.sleep(0.5)
    return waited


async def kill_engine(server: Server, options: Namespace) -> Result:
    async with traffic_to(server.url) as load, load.users(SLOTS + 4, mixed(options.kinds, new_share=0.5)):
        await asyncio.sleep(options.seconds / 4)
        processes = server.processes()
        (core,) = _named(server, "EngineCore")
        core.kill()
        killed = time.monotonic()
    answered = time.monotonic() - killed
    status = await asyncio.to_thread(server.process.wait, 60)
    exited = time.monotonic() - killed
    _, alive = psutil.wait_procs(processes[1:], timeout=10)
    left = sum(process.status() != psutil.STATUS_ZOMBIE for process in alive)
    verdicts, is_named = load.verdicts, "EngineCore was ended by SIGKILL" in server.log.read_text()
    return (
        verdicts["error engine_dead"] > 0
        and not (verdicts[HUNG] or verdicts[INVALID] or left)
        and status == 1
        and is_named,
        f"{load}. All ended within {answered:.1f} s. Exit {status} after {exited:.1f} s, {left} processes left",
    )


def _named(server: Server, name: str) -> list[psutil.Process]:
    found = []
    for process in server.processes():
        with suppress(psutil.NoSuchProcess):
            found += [process] if name in " ".join(process.cmdline()) else []
    return found


def _kill_when_busy(workers: list[psutil.Process]) -> None:
    deadline = time.monotonic() + 20
    for worker in itertools.cycle(workers):
        with suppress(psutil.NoSuchProcess):
            if worker.status() == psutil.STATUS_RUNNING:
                return worker.kill()
        if time.monotonic() > deadline:
            break
        time.sleep(0.001)
    return None


def _change(before: int, after: int) -> str:
    return f"{before >> 20} to {after >> 20} MiB ({after / before - 1:+.1%})"
