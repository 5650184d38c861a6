"""The key, the queue's limit, the time limits, and what the log and the metrics say of them."""

import asyncio
import json
import logging
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from prometheus_client import REGISTRY

from strictserve.core import metrics
from strictserve.core.logs import Formatter
from tests.server.api.gated import WORK, gated, until
from tests.support.calls import events, refusal

pytestmark = pytest.mark.anyio


def refusals(cause):
    return REGISTRY.get_sample_value("strictserve_refusals_total", {"cause": cause}) or 0


async def test_the_key_guards_all_of_v1_and_nothing_else():
    async with gated(api_keys=("first", "second")) as server:
        server.finish.set()
        for path in ("/", "/health", "/ready", "/openapi.json"):
            assert (await server.client.get(path)).status_code == 200
        for wrong in (b"", b"Bearer", b"Bearer firs", b"Bearer first2", b"Basic first", b"first", b"Bearer \xe9"):
            for method, path in (("POST", WORK), ("GET", "/v1/models"), ("GET", "/%761/models"), ("PUT", "/v1/x")):
                response = await server.client.request(method, path, headers={b"Authorization": wrong})
                assert refusal(response, 401)["code"] == "invalid_api_key"
        for right in ("Bearer first", "bearer  second"):
            assert (await server.client.post(WORK, json={}, headers={"Authorization": right})).status_code == 200


async def test_anthropics_clients_have_their_own_header_and_error_shape():
    async with gated(api_keys=("first",)) as server:
        server.finish.set()
        assert (await server.client.post(WORK, json={}, headers={"x-api-key": "first"})).status_code == 200
        refused = await server.client.post("/v1/messages", json={}, headers={"x-api-key": "second"})
        assert (refused.status_code, refused.json()["error"]["type"]) == (401, "authentication_error")
        for path in ("/tokenize", "/detokenize"):
            refusal(await server.client.post(path, json={}), 401)


@pytest.mark.parametrize("max_queue", [0, 3])
async def test_a_burst_fills_the_slots_and_the_queue_and_the_rest_get_429(max_queue):
    before = refusals("queue_full")
    async with gated(slots=2, max_queue=max_queue) as server:
        calls = [server.post() for _ in range(12)]
        await until(lambda: sum(call.done() for call in calls) == 10 - max_queue)
        for call in filter(asyncio.Task.done, calls):
            assert refusal(call.result(), 429)["code"] == "queue_full"
            assert call.result().headers["retry-after"] == "1"
        assert REGISTRY.get_sample_value("strictserve_queue_length") == max_queue
        assert (await server.client.get("/v1/models")).status_code == 200
        server.finish.set()
        assert [response.status_code for response in await asyncio.gather(*calls)].count(200) == 2 + max_queue
        assert (await server.post()).status_code == 200
    assert refusals("queue_full") - before == 10 - max_queue


async def test_sequences_count_even_where_their_requests_came_together():
    async with gated(slots=2, max_queue=4) as server:
        server.prepared.clear()
        calls = [server.post(n=20) for _ in range(3)]
        await until(lambda: len(server.admission.in_flight) == 3)
        server.prepared.set()
        await until(lambda: sum(call.done() for call in calls) == 2)
        assert server.admission.waiting == 18
        refusal(await server.post(), 429)
        server.finish.set()
        assert sorted(response.status_code for response in await asyncio.gather(*calls)) == [200, 429, 429]


async def test_a_hang_up_frees_its_place():
    async with gated(slots=1, max_queue=1) as server:
        calls = [server.post(), server.post()]
        await until(lambda: server.open_sequences == 2)
        calls[1].cancel()
        await until(lambda: server.admission.waiting == 0)
        calls[1] = server.post()
        await until(lambda: server.admission.waiting == 1)
        server.finish.set()
        assert [response.status_code for response in await asyncio.gather(*calls)] == [200, 200]


async def test_a_request_that_takes_too_long_is_told_the_limit():
    async with gated(request_seconds=0.5) as server:
        whole, stream = await asyncio.gather(server.post(), server.post(stream=True))
        assert "0.5 s" in refusal(whole, 504)["message"]
        assert whole.headers["x-should-retry"] == "false"
        assert events(stream)[-1]["error"]["code"] == "request_timeout"


async def test_a_body_that_never_arrives_is_refused(monkeypatch):
    monkeypatch.setattr("strictserve.api.intake.BODY_SECONDS", 0.1)
    async with gated() as server:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.client.base_url.port)
        writer.write(f"POST {WORK} HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{{".encode())
        reply = await reader.read()
        writer.close()
    assert reply.startswith(b"HTTP/1.1 408")
    assert b"body_timeout" in reply


async def test_logs_are_json_with_the_request_id_and_none_of_the_callers_text(caplog, monkeypatch):
    monkeypatch.setenv("STRICTSERVE_LOG_FORMAT", "json")
    caplog.set_level(logging.INFO, "strictserve")
    caplog.handler.setFormatter(Formatter())
    async with gated() as server:
        crash = await server.client.post(WORK, json={"crash": "private"}, headers={"x-request-id": "mine-1"})
        named = await server.client.get("/v1/models/private?private", headers={"x-request-id": "a private id"})
        await server.client.get("/private")
        await server.client.get("/health")
    refusal(crash, 500)
    assert crash.headers["x-request-id"] == "mine-1"
    assert "private" not in caplog.text
    failure, first, second, third = (line for line in map(json.loads, caplog.text.splitlines()) if "request_id" in line)
    assert (failure["request_id"], failure["traceback"].splitlines()[-1]) == ("mine-1", "KeyError")
    assert (first["request_id"], first["status"], first["cause"]) == ("mine-1", 500, "http_500")
    assert (second["request_id"], second["route"]) == (named.headers["x-request-id"], "/v1/models/{name}")
    assert (third["route"], third["status"]) == ("other", 404)


def test_there_is_a_limit_to_the_causes():
    # This uses up a process's labels, so it needs a process of its own.
    with ProcessPoolExecutor(1, get_context("spawn")) as other:
        labels = set(other.map(metrics.count_error, [f"code_{number}" for number in range(200)], [400] * 200))
    assert (len(labels), "other" in labels) == (64, True)


async def test_a_second_body_in_a_header_is_refused_unless_the_server_is_behind_the_router():
    async with gated() as server:
        response = await server.client.post(WORK, json={}, headers={"x-strictserve-original-body": "e30="})
    assert response.status_code == 400
    assert "--behind-router" in response.json()["error"]["message"]
