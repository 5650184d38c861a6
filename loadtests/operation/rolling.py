"""Restarts two replicas in turn behind HAProxy, under streaming load."""

import asyncio
import os
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from loadtests.operation.probes import CHAT, Probe
from loadtests.operation.scenarios import SLOTS, Result, mixed
from loadtests.operation.traffic import traffic_to
from tests.support.servers import Server, balance, free_port, launch

# As in the Compose file.
_STOPPING = ["--drain-delay=4", "--grace-period=120"]


async def rolling(command: Sequence[str], options: Namespace) -> Result:
    ports = [free_port(), free_port()]
    # Each would otherwise bind its threads to the same cores.
    threads = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // 2))}
    draw = mixed(options.kinds, new_share=0.2)

    def streamed() -> tuple[Probe, None]:
        probe, _ = draw()
        return replace(probe, body=probe.body | {"stream": True}) if probe.path == CHAT else probe, None

    with ExitStack() as stack:

        def start(port: int, generation: str) -> Server:
            log = options.out / f"replica-{ports.index(port)}-{generation}.log"
            return stack.enter_context(launch([*command, *_STOPPING], log, threads, port))

        replicas = [start(port, "old") for port in ports]
        balancer = stack.enter_context(balance(ports, options.out / "haproxy.log"))
        for server in (*replicas, balancer):
            server.wait_until_up()
        statuses, in_flight, served = [], [], []
        async with traffic_to(balancer.url) as load, load.users(SLOTS, streamed):
            await asyncio.sleep(options.seconds / 4)
            for port, old in zip(ports, replicas, strict=True):
                in_flight.append(round(await asyncio.to_thread(old.metric, "strictserve_requests_in_flight")))
                old.process.terminate()
                statuses.append(await asyncio.to_thread(old.process.wait, 150))
                new = start(port, "new")
                await asyncio.to_thread(new.wait_until_up)
                await asyncio.sleep(options.seconds / 4)
                served.append(round(await asyncio.to_thread(new.metric, "strictserve_requests_total")))
    return (
        load.only() and statuses == [0, 0] and all(in_flight),
        f"{load}. In flight at each SIGTERM: {in_flight}. Exit statuses: {statuses}. The new replicas served {served}",
    )
