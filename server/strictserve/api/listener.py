"""Serves HTTP until a signal comes or the engine dies, and then winds down without losing a request."""

import asyncio
import contextlib
import logging
import signal
import socket
from collections.abc import Callable, Iterator

import uvicorn
from fastapi import FastAPI

from strictserve.api.middleware import RequestMiddleware
from strictserve.core import metrics
from strictserve.core.admission import Admission, engine_dead, shutting_down
from strictserve.core.errors import StartError
from strictserve.core.settings import Settings

logger = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

# Longer than a balancer keeps an idle connection, or it would send a request on one that we are closing.
_KEEP_ALIVE_SECONDS = 620
_LAST_BYTES_SECONDS = 3
_POLL_SECONDS = 0.1


def bind(host: str, port: int) -> socket.socket:
    claimed = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    claimed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        claimed.bind((host, port))
    except OSError as error:
        claimed.close()
        raise StartError(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    return claimed


class Listener(uvicorn.Server):
    """uvicorn would close the port at a signal. Here it stays open, so that a balancer sees `/ready` fail."""

    def __init__(self, app: FastAPI, settings: Settings, slots: int, is_engine_dead: Callable[[], bool]) -> None:
        self.admission = Admission(settings.max_queue, slots, settings.request_seconds)
        self.stop_requests = 0
        self._settings = settings
        self._is_engine_dead = is_engine_dead
        metrics.queue_length.set_function(lambda: self.admission.waiting)
        metrics.queue_limit.set(settings.max_queue)
        metrics.requests_in_flight.set_function(lambda: len(self.admission.in_flight))
        config = uvicorn.Config(
            RequestMiddleware(app, self.admission, settings.api_keys, settings.strict_fields),
            log_config=None,
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_LAST_BYTES_SECONDS,
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They stay ours afterwards, so that one more cannot cut short the ending of the engine."""
        for stop_signal in STOP_SIGNALS:
            signal.signal(stop_signal, lambda number, _: self.request_stop(number))
        yield

    def request_stop(self, number: int) -> None:
        # A second Ctrl-C means now. SIGTERM is often sent twice, by a supervisor and by a wrapper.
        self.stop_requests = self.stop_requests + 1 if number == signal.SIGINT else max(1, self.stop_requests)
        self.admission.is_ready = False

    async def main_loop(self) -> None:
        ticking = asyncio.create_task(super().main_loop())
        try:
            await self._until(lambda: self.stop_requests > 0)
            await self._wind_down()
        finally:
            ticking.cancel()

    async def _wind_down(self) -> None:
        settings = self._settings
        if not self._is_engine_dead():
            logger.info("stopping", extra={"fields": {"in_flight": len(self.admission.in_flight)}})
            draining = asyncio.create_task(self._drain(settings.drain_delay_seconds, settings.grace_seconds))
            await self._until(lambda: draining.done() or self.stop_requests > 1)
            draining.cancel()
        await self.admission.drain(engine_dead() if self._is_engine_dead() else shutting_down(), 0)

    async def _drain(self, delay_seconds: float, grace_seconds: float) -> None:
        await asyncio.sleep(delay_seconds)
        await self.admission.drain(shutting_down(), grace_seconds)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not (condition() or self._is_engine_dead()):
            await asyncio.sleep(_POLL_SECONDS)
