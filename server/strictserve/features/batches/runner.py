"""One replica's share of the batches: it claims requests while the engine has room, and saves their results."""

import asyncio
import logging
import math
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from strictserve.core import metrics
from strictserve.core.admission import RequestContext
from strictserve.features.batches.results import answered
from strictserve.features.batches.steps import take_a_step
from strictserve.store import batch_queue
from strictserve.store.batch_queue import Claimed, Result
from strictserve.store.database import StoreDown
from strictserve.store.owned import Record
from strictserve.store.store import Store

logger = logging.getLogger(__name__)

Send = Callable[[str, bytes, RequestContext], Awaitable[tuple[int, bytes]]]
"""Answers a request to a path as its route would, with a status and a JSON body."""

POLL_SECONDS = 1.0
RETRY_SECONDS: Sequence[float] = (1, 3, 9, 27)
"""The waits after a request's server errors. The error that follows the last wait is its result."""

# Results that arrive within one round are saved in one transaction.
_ROUND_SECONDS = 0.05
# Requests that start together are prepared together, and an online request would wait behind them.
_CLAIMS_A_ROUND = 64
# For this long after a batch starts, a replica takes only its share, so a small batch is shared too.
_SHARING_SECONDS = 3
_RATE_LIMITED_SECONDS = 5
_STOPPING_SECONDS = 5


@dataclass
class _Work:
    """What this replica holds of one batch."""

    batch: Record
    running: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    retries: list[tuple[int, float, bool]] = field(default_factory=list)
    """Each line that must run again, with the wait before that and whether this try counts as a failure."""
    rests_until: float = 0


class BatchRunner:
    def __init__(
        self, store: Store, send: Send, idle_slots: Callable[[], int], models: Sequence[str], owners: Sequence[str]
    ) -> None:
        """`owners` are those of this replica's API keys, in their order. It runs no other owner's batches."""
        self._store, self._queue = store, store.queue
        self._send = send
        self._idle_slots = idle_slots
        self._models = models
        self._owners = owners
        self._id = uuid.uuid4().hex
        self._work: dict[str, _Work] = {}
        self._replicas: Counter[str] = Counter()
        self._claimed_at: dict[str, float] = {}
        self._round_is_due, self._step_is_due = asyncio.Event(), asyncio.Event()
        self._listed_at = self._renewed_at = self._announced_at = -math.inf

    def wake(self) -> None:
        """Looks at the store now. Other replicas see a change at their next poll."""
        self._listed_at = -math.inf
        self._round_is_due.set()
        self._step_is_due.set()

    async def run(self) -> None:
        """Runs until it is cancelled. Then it saves what is finished, and gives the rest back to the other replicas."""
        try:
            await asyncio.gather(_repeat(self._round, self._round_is_due), _repeat(self._step, self._step_is_due))
        finally:
            for work in self._work.values():
                work.retries += [(line, 0, False) for line in work.running]
                _abort(work)
            with suppress(StoreDown, TimeoutError):
                async with asyncio.timeout(_STOPPING_SECONDS):
                    await self._save()
                    await self._store.run(self._queue.announce, self._id, ())

    async def _step(self) -> None:
        if await self._store.run_long(take_a_step, self._store, self._models):
            self.wake()

    async def _round(self) -> None:
        now = time.monotonic()
        if now > self._announced_at + batch_queue.ANNOUNCEMENT_SECONDS / 3:
            await self._store.run(self._queue.announce, self._id, self._models)
            self._announced_at = now
        await self._save()
        if now > self._listed_at + POLL_SECONDS / 2:
            self._listed_at = now
            await self._list_batches()
        if now > self._renewed_at + batch_queue.LEASE_SECONDS / 4:
            for batch_id, work in self._work.items():
                if work.running:
                    await self._store.run(self._queue.hide, batch_id, list(work.running), batch_queue.LEASE_SECONDS)
            self._renewed_at = now
        await self._claim()

    async def _save(self) -> None:
        """What cannot be saved now stays for the next round, so an outage of the store loses no answer."""
        for batch_id, work in self._work.items():
            if results := work.results[:]:
                if await self._store.run(self._queue.finish, batch_id, results):
                    self.wake()
                del work.results[: len(results)]
            retries, lines = work.retries[:], defaultdict(list)
            for line, seconds, has_failed in retries:
                lines[seconds, has_failed].append(line)
            for (seconds, has_failed), some in lines.items():
                await self._store.run(self._queue.hide, batch_id, some, seconds, has_failed)
            del work.retries[: len(retries)]

    async def _list_batches(self) -> None:
        running = await self._store.run(self._queue.running, self._owners, self._models)
        if any(batch.id not in self._work for batch in running):
            self._replicas = await self._store.run(self._queue.replicas_by_model)
        known, self._work = self._work, {}
        for batch in running:
            self._work[batch.id] = work = known.pop(batch.id, None) or _Work(batch)
            work.batch = batch
        for work in known.values():  # These were cancelled, have expired, or were finished by another replica.
            _abort(work)
        metrics.batch_backlog.set(sum(batch.unfinished for batch in running))

    async def _claim(self) -> None:
        # Half as many again wait in the engine, so that a slot never stands empty while a round goes by.
        room = self._idle_slots() * 3 // 2 - sum(len(work.running) for work in self._work.values())
        room = min(room, _CLAIMS_A_ROUND)
        for work in self._in_turn():
            if (wanted := min(room, self._share(work))) <= 0:
                continue
            claimed = await self._store.run(self._queue.claim, work.batch.id, wanted)
            if len(claimed) < wanted:  # The rest of it is taken.
                work.rests_until = time.monotonic() + POLL_SECONDS / 2
            for request in claimed:
                if request.line not in work.running:  # Its lease may have run out while the store was down.
                    work.running[request.line] = asyncio.create_task(self._answer(work, request))
                self._claimed_at[work.batch.owner] = time.monotonic()
                self._round_is_due.set()
            room -= len(claimed)

    def _in_turn(self) -> list[_Work]:
        """Owners take turns, and each owner's oldest batch comes first."""
        now = time.monotonic()
        ready = [work for work in self._work.values() if work.rests_until <= now]
        return sorted(ready, key=lambda work: self._claimed_at.get(work.batch.owner, -math.inf))

    def _share(self, work: _Work) -> int:
        is_new = time.time() < work.batch.in_progress_at + _SHARING_SECONDS
        replicas = max(1, self._replicas[work.batch.model]) if is_new else 1
        return math.ceil(work.batch.unfinished / replicas) - len(work.running)

    async def _answer(self, work: _Work, request: Claimed) -> None:
        key_number = self._owners.index(work.batch.owner)
        context = RequestContext(api_key_number=key_number, caller=f"{key_number} batch", is_batch=True)
        try:
            status, reply = await self._send(work.batch.endpoint, request.body, context)
            if status == 429:
                self._retry(work, request, _RATE_LIMITED_SECONDS, has_failed=False)
            elif status >= 500 and request.failures < len(RETRY_SECONDS):
                self._retry(work, request, RETRY_SECONDS[request.failures], has_failed=True)
            else:
                work.results.append(answered(request, context.request_id, status, reply))
                metrics.batch_requests.labels("failed" if status >= 400 else "completed").inc()
        except Exception:
            logger.exception("A batch's request failed, and will run again when its lease has run out")
        finally:
            del work.running[request.line]
            self._round_is_due.set()

    def _retry(self, work: _Work, request: Claimed, seconds: float, has_failed: bool) -> None:
        work.retries.append((request.line, seconds, has_failed))
        # The batch's other requests would most likely meet the same failure.
        work.rests_until = time.monotonic() + min(seconds, _RATE_LIMITED_SECONDS)
        metrics.batch_requests.labels("retried").inc()


def _abort(work: _Work) -> None:
    for task in work.running.values():
        task.cancel()


async def _repeat(function: Callable[[], Awaitable[None]], is_due: asyncio.Event) -> None:
    while True:
        is_due.clear()
        try:
            await function()
        except StoreDown:
            await asyncio.sleep(POLL_SECONDS)
        except Exception:
            logger.exception("Batch work failed, and will be tried again")
            await asyncio.sleep(POLL_SECONDS)
        await asyncio.sleep(_ROUND_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                await is_due.wait()
