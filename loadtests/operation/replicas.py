"""Two replicas behind HAProxy and vllm-router, as the Compose file has them: what routing saves, and a restart."""

import asyncio
import os
import random
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import httpx

from loadtests.operation.probes import CHAT, Json, Probe
from loadtests.operation.scenarios import SLOTS, Result, mixed
from loadtests.operation.traffic import traffic_to
from tests.support.servers import KV_EVENTS, ON_LOOPBACK, Server, balance, free_port, launch, route

_TENANTS = 8
_ROUNDS = 8
_USERS = 4
# A tenant's instructions take about 12 blocks, so a cache of 72 holds five tenants' beside the running requests.
_RULES = 30
_FLAGS = ["--behind-router", "--num-gpu-blocks-override=72", "--drain-delay=4", "--grace-period=120"]
_MOST_OF_ROUND_ROBIN = 0.6


class Deployment(ExitStack):
    """Leaving it ends every process that it started."""

    def __init__(self, command: Sequence[str], logs: Path, kv_events: bool) -> None:
        """With `kv_events`, the router goes by what the replicas report, and not by what it has sent them."""
        super().__init__()
        self.command, self.logs = [*command, *_FLAGS, *KV_EVENTS * kv_events], logs
        self._policy = ["--policy", "kv_aware"] * kv_events
        self.ports = [free_port(), free_port()]

    def start(self) -> None:
        self.replicas = [self.start_replica(number, "old") for number in range(2)]
        for replica in self.replicas:
            replica.wait_until_up()
        router = self.enter_context(route(self.ports, self.logs / "router.log", *self._policy))
        router.wait_until_up()
        self.front = self.enter_context(balance(self.ports, self.logs / "haproxy.log", router))
        self.front.wait_until_up()

    def start_replica(self, number: int, generation: str) -> Server:
        # Each replica would otherwise bind its threads to the same cores.
        threads = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // 2))}
        log = self.logs / f"replica-{number}-{generation}.log"
        return self.enter_context(launch(self.command, log, threads | ON_LOOPBACK, self.ports[number]))


async def routing(deployment: Deployment, options: Namespace) -> Result:
    """Each way of balancing gets tenants of its own, in the same order, so that it starts with cold caches."""
    with route(deployment.ports, options.out / "round-robin.log", "--policy", "round_robin") as round_robin:
        await asyncio.to_thread(round_robin.wait_until_up)
        scattered = await _computed_prompt_tokens(round_robin.url, first_tenant=100)
    routed = await _computed_prompt_tokens(deployment.front.url, first_tenant=200)
    return (
        routed <= _MOST_OF_ROUND_ROBIN * scattered,
        f"{_TENANTS * _ROUNDS} requests computed {routed} prompt tokens, and {scattered} under round robin: "
        f"{routed / scattered:.2f}x",
    )


async def _computed_prompt_tokens(url: str, first_tenant: int) -> int:
    chance = random.Random(0)
    order = [tenant for _ in range(_ROUNDS) for tenant in chance.sample(range(_TENANTS), _TENANTS)]
    bodies = (_tenant_request(first_tenant + tenant, number) for number, tenant in enumerate(order))

    async def user(client: httpx.AsyncClient) -> int:
        computed = 0
        for body in bodies:
            usage = (await client.post(CHAT, json=body)).raise_for_status().json()["usage"]
            computed += usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
        return computed

    async with httpx.AsyncClient(base_url=url, timeout=600) as client:
        return sum(await asyncio.gather(*(user(client) for _ in range(_USERS))))


def _tenant_request(tenant: int, number: int) -> Json:
    rules = " ".join(f"Shop {tenant} refunds item {item:02}." for item in range(_RULES))
    messages = [{"role": "system", "content": rules}, {"role": "user", "content": f"Is item {number:02} refunded?"}]
    return {"messages": messages, "guided_choice": ["yes", "no"], "temperature": 0}


async def rolling(deployment: Deployment, options: Namespace) -> Result:
    """Restarts the replicas in turn, under streaming load."""
    draw = mixed(options.kinds, new_share=0.2)

    def streamed() -> tuple[Probe, None]:
        probe, _ = draw()
        return replace(probe, body=probe.body | {"stream": True}) if probe.path == CHAT else probe, None

    statuses, in_flight, served = [], [], []
    async with traffic_to(deployment.front.url) as load, load.users(SLOTS, streamed):
        await asyncio.sleep(options.seconds / 4)
        for number, old in enumerate(deployment.replicas):
            in_flight.append(await _requests_once_busy(old))
            old.process.terminate()
            statuses.append(await asyncio.to_thread(old.process.wait, 150))
            new = deployment.start_replica(number, "new")
            await asyncio.to_thread(new.wait_until_up)
            await asyncio.sleep(options.seconds / 4)
            served.append(round(await asyncio.to_thread(new.metric, "strictserve_requests_total")))
    return (
        load.only() and statuses == [0, 0] and all(in_flight),
        f"{load}. In flight at each SIGTERM: {in_flight}. Exit statuses: {statuses}. The new replicas served {served}",
    )


async def _requests_once_busy(replica: Server) -> int:
    """Stopping an idle replica would prove nothing. This waits up to half a minute for several requests."""
    for _ in range(300):
        if (count := round(await asyncio.to_thread(replica.metric, "strictserve_requests_in_flight"))) > 1:
            break
        await asyncio.sleep(0.1)
    return count
