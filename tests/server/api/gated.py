"""The real listener and gate before routes that wait on cue, so that admission and stopping need no engine start."""

import asyncio
import signal
from contextlib import aclosing, asynccontextmanager

import httpx
from fastapi import APIRouter, FastAPI
from fastapi.responses import StreamingResponse

from strictserve.api import errors as failures
from strictserve.api.intake import JsonRoute
from strictserve.api.listener import STOP_SIGNALS, Listener, bind
from strictserve.core.admission import counted
from strictserve.core.settings import Settings

WORK = "/v1/work"


class Gated:
    """A sequence starts when it gets one of `slots`, and ends when `finish` is set."""

    def __init__(self, slots, settings):
        self.prepared = asyncio.Event()
        self.prepared.set()
        self.finish = asyncio.Event()
        self.is_engine_dead = False
        self.open_sequences = 0
        self._slots = asyncio.Semaphore(slots)
        self.listener = Listener(self._app(), settings, slots, lambda: self.is_engine_dead)
        self.admission = self.listener.admission

    def post(self, **body):
        return asyncio.create_task(self.client.post(WORK, json=body))

    async def _sequence(self):
        self.open_sequences += 1
        try:
            async with self._slots:
                yield b'data: {"text": "a"}\n\n'
                await self.finish.wait()
                yield b"data: [DONE]\n\n"
        finally:
            self.open_sequences -= 1

    async def _whole(self):
        async with aclosing(counted(self._sequence())) as pieces:
            return len([piece async for piece in pieces])

    def _app(self):
        app, router = FastAPI(), APIRouter(route_class=JsonRoute)
        for kind in failures.HANDLED:
            app.add_exception_handler(kind, failures.respond_to_failure)
        for path in ("/", "/health", "/ready", "/v1/models", "/v1/models/{name}"):
            app.get(path)(lambda: {})

        @router.post(WORK)
        async def work(body: dict):
            await self.prepared.wait()
            if "crash" in body:
                raise KeyError(body["crash"])
            if body.get("stream"):
                return StreamingResponse(counted(self._sequence()), media_type="text/event-stream")
            return await asyncio.gather(*(self._whole() for _ in range(body.get("n", 1))))

        app.include_router(router)
        return app


@asynccontextmanager
async def gated(slots=2, **settings):
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    server, claimed = Gated(slots, Settings(**settings)), bind("127.0.0.1", 0)
    claimed.listen()
    url = f"http://127.0.0.1:{claimed.getsockname()[1]}"
    server.stopped = asyncio.create_task(server.listener.serve([claimed]))
    try:
        async with httpx.AsyncClient(base_url=url, timeout=30, verify=False) as server.client:
            await until(lambda: server.listener.started)
            yield server
    finally:
        server.listener.stop_requests = 2
        await server.stopped
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert (server.admission.in_flight, server.admission.waiting, server.open_sequences) == (set(), 0, 0)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)
