"""A pool's processes. They start when calls have to wait, and leave when they have been idle for a while."""

import asyncio
import contextvars
import logging
import pickle
from collections import deque
from typing import Any

from strictserve.core import metrics
from strictserve.workers.handle import WorkerHandle, WorkerLost
from strictserve.workers.worker import Handler

logger = logging.getLogger(__name__)

# Most calls take milliseconds, so a short wait is cheaper than another process.
_GROW_AFTER_SECONDS = 0.2


class Processes:
    def __init__(
        self, name: str, arguments: tuple[Any, ...], standby: Handler | None, most: int, idle_seconds: float
    ) -> None:
        self._name = name
        self._setup = pickle.dumps(arguments)
        self._standby = standby
        self._most = most
        self._idle_seconds = idle_seconds
        self._workers: set[WorkerHandle] = set()
        self._idle: dict[WorkerHandle, asyncio.TimerHandle] = {}
        self._waiters: deque[asyncio.Future[WorkerHandle]] = deque()
        # One task follows each process from before its start until after its exit, and is never cancelled.
        self._lives: set[asyncio.Task[None]] = set()
        self._cleanups: set[asyncio.Task[None]] = set()
        self._is_starting = False
        self._is_closed = False

    async def acquire(self) -> WorkerHandle:
        if self._is_closed:
            raise WorkerLost("the server is stopping")
        if self._idle:
            # The worker that was used last is taken first, so that the others stay idle and leave.
            worker, timer = self._idle.popitem()
            timer.cancel()
            return worker
        waiter: asyncio.Future[WorkerHandle] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        try:
            if not self._workers:
                self._grow()
            while not (await asyncio.wait([waiter], timeout=_GROW_AFTER_SECONDS))[0]:
                self._grow()
        except asyncio.CancelledError:
            if not waiter.done():
                self._waiters.remove(waiter)
            elif not waiter.exception():
                self.release(waiter.result())
            raise
        return waiter.result()

    def release(self, worker: WorkerHandle) -> None:
        if worker not in self._workers:
            return
        if self._waiters:
            self._waiters.popleft().set_result(worker)
        else:
            self._idle[worker] = asyncio.get_running_loop().call_later(self._idle_seconds, self._retire_idle, worker)

    def retire(self, worker: WorkerHandle, has_died: bool = False) -> None:
        if worker not in self._workers:
            return
        if has_died:
            metrics.worker_deaths.inc()
            logger.warning("A %s worker died", self._name, extra={"fields": {"pid": worker.process.pid}})
        self._workers.remove(worker)
        if timer := self._idle.pop(worker, None):
            timer.cancel()
        worker.kill()
        cleanup = asyncio.create_task(worker.discard_reply())
        self._cleanups.add(cleanup)
        cleanup.add_done_callback(self._cleanups.discard)
        # The last worker is replaced at once, and not at the next caller's expense.
        if not self._workers and (self._standby or self._waiters):
            self._grow()

    async def close(self) -> None:
        """Returns when every process has exited, even one that was just being started."""
        self._is_closed = True
        self._fail_waiters("the server is stopping")
        for worker in list(self._workers):
            self.retire(worker)
        while tasks := self._lives | self._cleanups:
            await asyncio.wait(tasks)

    def _retire_idle(self, worker: WorkerHandle) -> None:
        if len(self._workers) > 1 or not self._standby:
            self.retire(worker)

    def _grow(self) -> None:
        if len(self._workers) < self._most and not (self._is_starting or self._is_closed):
            self._is_starting = True
            # The process outlives the request that needed it, whose id must not be in its log lines.
            life = asyncio.create_task(self._live(), context=contextvars.Context())
            self._lives.add(life)
            life.add_done_callback(self._lives.discard)

    async def _live(self) -> None:
        worker = None
        try:
            worker = await WorkerHandle.start(self._name)
            self._workers.add(worker)
            if self._is_closed:
                self.retire(worker)
            else:
                await worker.exchange(self._setup)
                if self._standby:
                    await worker.prepare(self._standby)
                self.release(worker)
        except (OSError, WorkerLost):
            if not self._is_closed:
                logger.exception("A %s worker did not start", self._name)
            if worker:
                self.retire(worker)
            if not self._workers:
                self._fail_waiters("no worker process could be started")
        finally:
            self._is_starting = False
        if worker:
            await worker.process.wait()
            self.retire(worker, has_died=True)

    def _fail_waiters(self, cause: str) -> None:
        while self._waiters:
            self._waiters.popleft().set_exception(WorkerLost(cause))
