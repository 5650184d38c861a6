"""After SIGTERM a balancer sees `/ready` fail, and no request is lost without a word."""

import asyncio
import signal

import pytest

from tests.server.api.gated import gated, until
from tests.support.calls import events, refusal

pytestmark = pytest.mark.anyio


async def test_ready_fails_while_streams_finish_and_new_requests_are_turned_away():
    async with gated() as server:
        stream = server.post(stream=True)
        await until(lambda: server.open_sequences)
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        assert refusal(await server.client.get("/ready"), 503)["code"] == "shutting_down"
        await until(lambda: server.admission.closed_because)
        late = await server.post()
        assert (refusal(late, 503)["code"], late.headers["retry-after"]) == ("shutting_down", "1")
        assert (await server.client.get("/health")).status_code == 200
        server.finish.set()
        assert events(await stream) == [{"text": "a"}]
        await server.stopped


async def test_requests_are_still_served_during_the_drain_delay():
    async with gated(drain_delay_seconds=60) as server:
        server.finish.set()
        signal.raise_signal(signal.SIGTERM)
        await asyncio.sleep(0.3)
        refusal(await server.client.get("/ready"), 503)
        assert (await server.post()).status_code == 200


@pytest.mark.parametrize(
    ("grace_seconds", "signals", "code"),
    [(0.2, [signal.SIGTERM], "shutting_down"), (600, [signal.SIGINT] * 2, "shutting_down"), (600, [], "engine_dead")],
)
async def test_requests_that_cannot_finish_get_an_error(grace_seconds, signals, code):
    async with gated(grace_seconds=grace_seconds) as server:
        stream, whole = server.post(stream=True), server.post()
        await until(lambda: server.open_sequences == 2)
        server.is_engine_dead = not signals
        for number in signals:
            signal.raise_signal(number)
        assert events(await stream)[-1]["error"]["code"] == code
        assert refusal(await whole, 503)["code"] == code
        await server.stopped
