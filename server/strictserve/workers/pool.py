"""Runs calls in processes, and kills a process whose call overruns its caps or has nobody waiting for it."""

import asyncio
import operator
import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from strictserve.core.admission import current_request
from strictserve.workers.handle import WorkerHandle, WorkerLost
from strictserve.workers.processes import Processes
from strictserve.workers.turns import SHORT_TURN_SECONDS, Turn, Turns
from strictserve.workers.worker import Handler

IDLE_SECONDS = 60

_POLL_SECONDS = 0.02
# When a caller hangs up, it is cheaper to let a quick call finish than to start a worker again.
_ABANDONED_SECONDS = 1
# A call that sleeps or starves uses no processor time, so it is also stopped after this many times its cap.
_CLOCK_FACTOR = 3
_MAX_WORKERS = max(4, (os.cpu_count() or 1) // 8)
_MAX_KEPT_BYTES = 512 << 20


class Overrun(Exception):
    """A call went past a cap. The message completes "it ..."."""


class Crash(Overrun):
    """A call crashed two workers in a row, so the cause is in its arguments."""


class _GaveWay(Exception):
    """A slow call lost its worker to calls that were waiting, and starts again later."""


@dataclass(frozen=True)
class Caps:
    seconds: float
    memory_bytes: int


def any_function() -> Callable[..., Any]:
    """The handler for work that keeps no state. Its calls take a function, and then that function's arguments."""
    return operator.call


class WorkerPool:
    """Each process makes a handler once, as `handler(*arguments)`, when it first gets a call for it.

    With a `standby` handler, every process makes that one as it starts, and the last process stays however long it is
    idle. Without one, an idle pool has no process.
    """

    def __init__(
        self,
        name: str,
        caps: Caps,
        arguments: tuple[Any, ...] = (),
        standby: Handler | None = None,
        *,
        most: int = _MAX_WORKERS,
        idle_seconds: float = IDLE_SECONDS,
        short_turn_seconds: float = SHORT_TURN_SECONDS,
    ) -> None:
        self.peak_memory_bytes = 0
        self._caps = caps
        self._turns = Turns(most, short_turn_seconds)
        self._processes = Processes(name, arguments, standby, most, idle_seconds)
        self._calls: set[asyncio.Task[Any]] = set()

    async def call(self, handler: Handler, *arguments: Any, caps: Caps | None = None) -> Any:
        """Returns or raises what the handler does. Also raises Overrun, and WorkerLost."""
        message = pickle.dumps((handler, arguments))
        is_slow = has_lost_a_worker = False
        while True:
            try:
                turn = Turn(current_request.get(), len(message), is_slow)
                return await self._attempt(turn, handler, message, caps or self._caps)
            except _GaveWay:
                is_slow = True
            except WorkerLost as lost:
                # Something other than the call may have killed the worker, so the call gets a second one.
                if has_lost_a_worker and lost.has_crashed:
                    raise Crash("crashes its worker, most likely by nesting deeper than the stack allows") from None
                if has_lost_a_worker:
                    raise
                has_lost_a_worker = True

    async def close(self) -> None:
        await self._processes.close()
        await asyncio.gather(*self._calls, return_exceptions=True)

    async def _attempt(self, turn: Turn, handler: Handler, message: bytes, caps: Caps) -> Any:
        async with self._turns.take(turn):
            worker = await self._processes.acquire()
            work = asyncio.create_task(self._work(worker, turn, handler, message, caps))
            self._calls.add(work)
            work.add_done_callback(self._calls.discard)
            try:
                result, error = await asyncio.shield(work)
            except asyncio.CancelledError:
                asyncio.get_running_loop().call_later(_ABANDONED_SECONDS, work.cancel)
                raise
        if error is not None:
            raise error
        return result

    async def _work(
        self, worker: WorkerHandle, turn: Turn, handler: Handler, message: bytes, caps: Caps
    ) -> tuple[Any, Exception | None]:
        """Returns an error and does not raise it, since the caller may have gone."""
        try:
            await worker.prepare(handler)  # Imports and set-up do not count against the caller's time.
            outcome: tuple[Any, Exception | None] = await self._watched(worker, turn, message, caps)
        except BaseException as failure:
            self._processes.retire(worker, has_died=isinstance(failure, WorkerLost))
            if isinstance(failure, Exception):
                return None, failure
            raise
        # Memory that one call leaves behind must not count against the next.
        if self._measure(worker) > min(_MAX_KEPT_BYTES, self._caps.memory_bytes // 2):
            self._processes.retire(worker)
        else:
            self._processes.release(worker)
        return outcome

    async def _watched(self, worker: WorkerHandle, turn: Turn, message: bytes, caps: Caps) -> Any:
        turn.began = time.monotonic()
        # The cap is on processor time, so that a busy machine does not get a cheap schema refused.
        most_seconds = worker.processor_seconds() + caps.seconds
        deadline = turn.began + _CLOCK_FACTOR * caps.seconds
        reply = asyncio.create_task(worker.exchange(message))
        try:
            while not (await asyncio.wait([reply], timeout=_POLL_SECONDS))[0]:
                if self._measure(worker) > caps.memory_bytes:
                    raise Overrun(f"needs more than {caps.memory_bytes >> 20} MiB of memory")
                if worker.processor_seconds() > most_seconds or time.monotonic() > deadline:
                    raise Overrun(f"takes more than {caps.seconds:g} s")
                if self._turns.must_give_way(turn):
                    raise _GaveWay
            return reply.result()
        finally:
            reply.cancel()

    def _measure(self, worker: WorkerHandle) -> int:
        resident = worker.resident_bytes()
        self.peak_memory_bytes = max(self.peak_memory_bytes, resident)
        return resident
