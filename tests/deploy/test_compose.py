"""The Compose file parses, and HAProxy with its configuration hides a replica that stops."""

import asyncio
import json
import os
import signal

import httpx
import pytest

from strictserve.store.locations import read_url
from tests.deploy.programs import output_of, require
from tests.server.api.gated import WORK, gated, until
from tests.support.calls import events
from tests.support.servers import DEPLOY, balance


def test_both_replicas_get_the_key_and_none_starts_without():
    require("docker-compose")
    command = ["docker-compose", "--file", DEPLOY / "compose/compose.yaml", "config", "--format", "json"]
    services = json.loads(output_of(*command, env={**os.environ, "STRICTSERVE_API_KEY": "sesame"}))["services"]
    assert {services[name]["environment"]["STRICTSERVE_API_KEY"] for name in ("replica-a", "replica-b")} == {"sesame"}
    with pytest.raises(AssertionError, match="Set STRICTSERVE_API_KEY"):
        output_of(*command, env={**os.environ, "STRICTSERVE_API_KEY": ""})


def test_both_replicas_reach_one_database_that_nothing_else_can():
    require("docker-compose")
    command = ["docker-compose", "--file", DEPLOY / "compose/compose.yaml", "config", "--format", "json"]
    services = json.loads(output_of(*command, env={**os.environ, "STRICTSERVE_API_KEY": "sesame"}))["services"]
    database = services["database"]
    assert database["network_mode"] == "none"
    (sockets,) = (volume["source"] for volume in database["volumes"] if volume["target"] == "/var/run/postgresql")
    for replica in (services["replica-a"], services["replica-b"]):
        url = read_url(replica["environment"]["STRICTSERVE_STORE"])
        assert url.username == url.database == database["environment"]["POSTGRES_USER"]
        assert {volume["target"]: volume["source"] for volume in replica["volumes"]}[url.query["host"]] == sockets


@pytest.mark.anyio
async def test_the_balancer_streams_passes_hang_ups_on_and_hides_a_replica_that_stops(tmp_path):
    require("haproxy")
    async with gated(slots=8) as stopping, gated(slots=8) as staying:
        with balance([each.client.base_url.port for each in (stopping, staying)], tmp_path / "log") as balancer:
            await asyncio.to_thread(balancer.wait_until_up)
            async with httpx.AsyncClient(base_url=balancer.url, timeout=30) as client:

                def post(**body):
                    return asyncio.create_task(client.post(WORK, json=body))

                def open_sequences():
                    return stopping.open_sequences + staying.open_sequences

                assert (await client.get("/metrics")).headers.get("x-request-id") is None
                async with client.stream("POST", WORK, json={"stream": True}) as response:
                    lines = response.aiter_lines()
                    assert await anext(lines) == 'data: {"text": "a"}'
                    whole = post()
                    await until(lambda: open_sequences() == 2)
                    whole.cancel()
                await until(lambda: open_sequences() == 0)

                streams = [post(stream=True) for _ in range(4)]
                await until(lambda: open_sequences() == 4)
                assert stopping.open_sequences
                stopping.listener.request_stop(signal.SIGTERM)
                await asyncio.sleep(0.2)
                streams += [post(stream=True, padding="x" * 100_000) for _ in range(4)]
                await until(lambda: open_sequences() == 8)
                stopping.finish.set()
                staying.finish.set()
                await stopping.stopped
                streams += [post(stream=True) for _ in range(4)]
                assert [events(response) for response in await asyncio.gather(*streams)] == [[{"text": "a"}]] * 12
