"""A pool of processes that are killed when a call overruns its caps or nobody waits for it."""

import asyncio
import contextvars
import logging
import os
import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psutil

from strictserve.core import metrics
from strictserve.core.admission import current_request
from strictserve.workers.handle import WorkerCrashed, WorkerHandle, WorkerLost
from strictserve.workers.turns import Turn, Turns

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
# Most calls take milliseconds, so a short wait is cheaper than another process.
_GROW_AFTER_SECONDS = 0.2
# And when their caller hangs up, it is cheaper to let them finish than to start a worker again.
_ABANDONED_SECONDS = 1
_CLOCK_FACTOR = 3
_MAX_WORKERS = max(4, (os.cpu_count() or 1) // 8)


class Overrun(Exception):
    """A call went past a cap. The message completes "it ..."."""


class _GaveWay(Exception):
    """A slow call lost its worker to calls that were waiting, and starts again later."""


@dataclass(frozen=True)
class Caps:
    seconds: float
    memory_bytes: int


class WorkerPool:
    """Each process calls `make_handler(*arguments)` once, and then that handler for every `call`."""

    def __init__(
        self, make_handler: Callable[..., Any], arguments: tuple[Any, ...], caps: Caps, most: int = _MAX_WORKERS
    ) -> None:
        self.peak_memory_bytes = 0
        self._setup = pickle.dumps((make_handler, arguments))
        self._name = make_handler.__name__
        self._caps = caps
        self._most = most
        self._turns = Turns(most)
        self._workers: set[WorkerHandle] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._idle: asyncio.Queue[WorkerHandle | WorkerLost] = asyncio.Queue()
        self._starting: asyncio.Task[None] | None = None

    async def call(self, *arguments: Any) -> Any:
        message = pickle.dumps(arguments)
        context = current_request.get()
        is_slow = has_lost_a_worker = False
        while True:
            try:
                return await self._attempt(Turn(context.caller if context else None, len(message), is_slow), message)
            except _GaveWay:
                is_slow = True
            except WorkerLost as lost:
                # Something else may have killed it, so the call gets one more.
                if has_lost_a_worker and isinstance(lost, WorkerCrashed):
                    raise Overrun("crashes its worker, most likely by nesting deeper than the stack allows") from None
                if has_lost_a_worker:
                    raise
                has_lost_a_worker = True

    async def close(self) -> None:
        self._most = 0
        if self._starting:
            self._starting.cancel()
        for worker in list(self._workers):
            self._retire(worker)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _attempt(self, turn: Turn, message: bytes) -> Any:
        async with self._turns.take(turn):
            worker = await self._acquire()
            turn.began = time.monotonic()
            work = asyncio.create_task(self._work(worker, turn, message))
            self._keep(work)
            try:
                result, error = await asyncio.shield(work)
            except asyncio.CancelledError:
                asyncio.get_running_loop().call_later(_ABANDONED_SECONDS, work.cancel)
                raise
        if error is not None:
            raise error
        return result

    async def _work(self, worker: WorkerHandle, turn: Turn, message: bytes) -> tuple[Any, Exception | None]:
        reply = asyncio.create_task(worker.exchange(message))
        try:
            await self._watch(worker, reply, turn)
            outcome: tuple[Any, Exception | None] = reply.result()
        except BaseException as failure:
            reply.cancel()
            self._retire(worker, has_died=isinstance(failure, WorkerLost))
            if isinstance(failure, Exception):
                return None, failure
            raise
        # Memory that one schema leaves behind must not count against the next.
        if self._measure(worker) > self._caps.memory_bytes // 2:
            self._retire(worker)
        else:
            self._idle.put_nowait(worker)
        return outcome

    def _keep(self, task: asyncio.Task[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _acquire(self) -> WorkerHandle:
        while True:
            if not self._workers:
                self._grow()
            timer = asyncio.create_task(self._grow_while_waiting())
            try:
                worker = await self._idle.get()
            finally:
                timer.cancel()
            if isinstance(worker, WorkerLost):
                raise worker
            if worker.process.returncode is None:
                return worker
            self._retire(worker, has_died=True)

    async def _watch(self, worker: WorkerHandle, reply: asyncio.Task[Any], turn: Turn) -> None:
        # Processor time, so that a busy machine does not get a cheap schema refused.
        most_seconds = worker.processor_seconds() + self._caps.seconds
        deadline = turn.began + _CLOCK_FACTOR * self._caps.seconds
        while not (await asyncio.wait([reply], timeout=_POLL_SECONDS))[0]:
            if self._measure(worker) > self._caps.memory_bytes:
                raise Overrun(f"needs more than {self._caps.memory_bytes >> 20} MiB of memory")
            if worker.processor_seconds() > most_seconds or time.monotonic() > deadline:
                raise Overrun(f"takes more than {self._caps.seconds:g} s")
            if self._turns.must_give_way(turn):
                raise _GaveWay

    def _measure(self, worker: WorkerHandle) -> int:
        resident = worker.resident_bytes()
        self.peak_memory_bytes = max(self.peak_memory_bytes, resident)
        return resident

    def _retire(self, worker: WorkerHandle, has_died: bool = False) -> None:
        if worker not in self._workers:
            return
        if has_died:
            metrics.worker_deaths.inc()
            logger.warning("A %s process died", self._name, extra={"fields": {"pid": worker.process.pid}})
        worker.kill()
        self._workers.remove(worker)
        if not self._workers:
            self._grow()

    async def _grow_while_waiting(self) -> None:
        while True:
            await asyncio.sleep(_GROW_AFTER_SECONDS)
            self._grow()

    def _grow(self) -> None:
        if len(self._workers) < self._most and (self._starting is None or self._starting.done()):
            self._starting = asyncio.create_task(self._start_worker(), context=contextvars.Context())

    async def _start_worker(self) -> None:
        worker = None
        try:
            pipe = asyncio.subprocess.PIPE
            # The name is there for `ps`.
            command = (sys.executable, "-P", "-m", "strictserve.workers.worker", self._name)
            worker = WorkerHandle(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe))
            self._workers.add(worker)
            exited = asyncio.create_task(worker.process.wait())
            self._keep(exited)
            await worker.exchange(self._setup)
            self._idle.put_nowait(worker)
            # One that dies while idle is replaced at once, and not at a caller's expense.
            exited.add_done_callback(lambda _: self._retire(worker, has_died=True))
        except (OSError, psutil.Error, WorkerLost):
            logger.exception("A worker process did not start")
            if worker:
                self._retire(worker)
            if not self._workers:
                self._idle.put_nowait(WorkerLost("no worker process could be started"))
