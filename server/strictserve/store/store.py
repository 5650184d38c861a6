"""Puts the parts of the store together, and removes what has expired."""

import asyncio
import logging
from contextlib import suppress

from strictserve.core.store_settings import StoreSettings
from strictserve.store.batch_queue import BatchQueue
from strictserve.store.batch_steps import Step
from strictserve.store.batches import Batches
from strictserve.store.bodies import choose_bodies
from strictserve.store.database import Database, StoreDown
from strictserve.store.files import Files
from strictserve.store.locations import read_url
from strictserve.store.quota import Quota
from strictserve.store.responses import Responses

logger = logging.getLogger(__name__)

_SWEEP_SECONDS = 60


class Store:
    """The parts' methods block. Call them through `run`, as in `await store.run(store.files.get, owner, file_id)`."""

    def __init__(self, settings: StoreSettings) -> None:
        self.database = database = Database(read_url(settings.url))
        self.run, self.run_long = database.run, database.run_long
        quota, seconds = Quota(settings.max_bytes), settings.retention_seconds
        self.files = Files(database, choose_bodies(database, settings.files), quota, seconds)
        self.batches = Batches(database, quota, seconds)
        self.queue = BatchQueue(database)
        self.responses = Responses(database, quota, seconds)

    def take_step(self) -> Step | None:
        return Step.take(self.database, self.files)

    async def sweep(self) -> None:
        """An object is hidden from the moment that it expires. This frees its space."""
        for part in (self.responses, self.batches, self.files):
            while await self.run_long(part.sweep):
                await self.run_long(self.database.erase_deleted)

    async def keep_sweeping(self) -> None:
        while True:
            try:
                with suppress(StoreDown):
                    await self.sweep()
            except Exception:
                logger.exception("Expired objects could not be removed")
            await asyncio.sleep(_SWEEP_SECONDS)
