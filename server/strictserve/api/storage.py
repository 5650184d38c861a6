"""The store as the routes use it, and the work that goes on beside them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any

from starlette.types import ASGIApp

from strictserve.api.in_process import post
from strictserve.core.admission import Admission, RequestContext, current_request
from strictserve.core.errors import ApiError
from strictserve.core.settings import Settings
from strictserve.features.batches.runner import BatchRunner
from strictserve.store.database import StoreDown
from strictserve.store.owned import owner_of
from strictserve.store.store import Store

logger = logging.getLogger(__name__)

STORES_NOTHING = "this server stores nothing, because it runs with --no-store"

_LAST_WRITES_SECONDS = 5


class Storage:
    def __init__(self, settings: Settings) -> None:
        self.store = Store(settings.store) if settings.store else None
        self._strict_fields = settings.strict_fields
        self._owners = [owner_of(key) for key in settings.api_keys if self.store] or [""]
        self._runner: BatchRunner | None = None
        self._writers: set[asyncio.Task[None]] = set()

    def require(self) -> Store:
        if self.store is None:
            raise ApiError(f"This route needs the store, and {STORES_NOTHING}.", code="store_disabled", status=404)
        return self.store

    def owner(self) -> str:
        """Whose objects the current request may see. A server with no API key has one owner."""
        context = current_request.get()
        return self._owners[(context.api_key_number or 0) if context else 0]

    def batches_changed(self) -> None:
        if self._runner:
            self._runner.wake()

    def keep_running(self, writer: Coroutine[Any, Any, None]) -> None:
        """Runs work that outlives its request. At a stop it gets a moment to finish writing."""
        self._writers.add(task := asyncio.create_task(writer, context=Context()))
        task.add_done_callback(self._writers.discard)

    @asynccontextmanager
    async def serving(self, app: ASGIApp, admission: Admission, models: Sequence[str]) -> AsyncIterator[None]:
        """Runs batches through `app`, and removes what has expired, until the block ends."""
        if (store := self.store) is None:
            yield
            return

        async def send(path: str, body: bytes, context: RequestContext) -> tuple[int, bytes]:
            context.strict_fields = self._strict_fields
            reply = await post(app, path, body, context)
            return reply.status, reply.body

        with suppress(StoreDown):  # The cause is in the log, and all other routes work without the store.
            await store.run(store.database.migrate)
            logger.info("Files, batches and responses are stored in %s.", store.database.name)
        self._runner = BatchRunner(store, send, lambda: admission.idle_slots, models, self._owners)
        tasks = [asyncio.create_task(self._runner.run()), asyncio.create_task(store.keep_sweeping())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait([*tasks, *self._writers], timeout=_LAST_WRITES_SECONDS)
            store.database.close()
