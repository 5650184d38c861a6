"""Knows every request in flight: how much of their work still waits, and how to end one early."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from strictserve.core.errors import ApiError

T = TypeVar("T")

# An engine with free slots reads several prompts in one pass, and those are not waiting.
_READ_AT_ONCE = 8
_RETRY_SOON = {"Retry-After": "1"}


@dataclass(eq=False)
class RequestContext:
    """One request's record, from its arrival to its last byte."""

    request_id: str = field(default_factory=lambda: f"req_{uuid.uuid4().hex}")
    api_key_number: int | None = None
    caller: str = ""
    strict_fields: bool = False
    is_batch: bool = False
    """A batch's request gives way to online requests in the engine."""
    ignored: dict[str, str] = field(default_factory=dict)
    """The names of the fields and tools that had no effect, each under its name without indexes."""
    failure: ApiError | None = None
    has_replied: bool = False
    admission: "Admission | None" = None
    deadline: asyncio.Timeout | None = None
    interruption: ApiError | None = None
    reached_engine: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when its first sequence goes to the engine. A request is refused before that, if at all."""

    def interrupt(self, reason: ApiError) -> None:
        if self.deadline and self.interruption is None and not self.deadline.expired():
            self.interruption = reason
            self.deadline.reschedule(0)


current_request: ContextVar[RequestContext | None] = ContextVar("current_ticket", default=None)


class Admission:
    """A request waits until its first token. Once in the engine it counts once for each of its sequences."""

    def __init__(self, max_queue: int, slots: int, request_seconds: float) -> None:
        self.is_ready = True
        self.in_flight: set[RequestContext] = set()
        self._max_queue = max_queue
        self._slots = slots
        self._request_seconds = request_seconds
        self.closed_because: ApiError | None = None
        self._preparing: set[RequestContext] = set()
        self._unstarted = 0
        self._running = 0

    @property
    def waiting(self) -> int:
        return max(0, self._backlog(len(self._preparing)))

    @property
    def idle_slots(self) -> int:
        """How many of the engine's slots online requests leave for batches."""
        return max(0, self._slots - self._running - self._unstarted) if self.is_ready and not self.waiting else 0

    @asynccontextmanager
    async def admit(self, context: RequestContext, needs_engine: bool = True) -> AsyncIterator[None]:
        """Raises ApiError at once if there is no room, and later if the request is interrupted or out of time.

        A request that needs no engine takes no place in the queue, so a batch can be cancelled under any load.
        """
        if self.closed_because:
            raise self.closed_because.with_traceback(None)
        if needs_engine and self._backlog(len(self._preparing)) >= self._max_queue:
            raise self._queue_full()
        self.in_flight.add(context)
        if needs_engine:
            self._preparing.add(context)
        context.admission = self
        try:
            async with asyncio.timeout(self._request_seconds or None) as context.deadline:
                yield
        except TimeoutError:
            if not (context.deadline and context.deadline.expired()):
                raise
            raise (context.interruption or self._out_of_time()).with_traceback(None) from None
        finally:
            context.deadline = None
            self.in_flight.discard(context)
            self._preparing.discard(context)

    def leave_queue(self, context: RequestContext) -> None:
        """For a request whose work goes on under another context, which takes its own place in the queue."""
        self._preparing.discard(context)

    async def drain(self, reason: ApiError, grace_seconds: float) -> None:
        """Refuses new requests, and interrupts those that outlast the grace period."""
        self.is_ready = False
        self.closed_because = reason
        end = asyncio.get_running_loop().time() + grace_seconds
        while self.in_flight and asyncio.get_running_loop().time() < end:
            await asyncio.sleep(0.05)
        for context in self.in_flight:
            context.interrupt(reason)

    async def follow(self, context: RequestContext, outputs: AsyncGenerator[T]) -> AsyncGenerator[T]:
        if context in self._preparing:
            self._preparing.remove(context)
            # Requests that were let in as one each may since have turned into many sequences.
            if self._backlog() >= self._max_queue and not context.has_replied:
                context.interrupt(self._queue_full())
        if context.interruption is None:
            context.reached_engine.set()
        has_started = False
        self._unstarted += 1
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    if not has_started:
                        has_started = True
                        self._unstarted -= 1
                        self._running += 1
                    yield output
        finally:
            self._running -= has_started
            self._unstarted -= not has_started

    def _backlog(self, preparing: int = 0) -> int:
        free_slots = max(0, self._slots - self._running)
        return preparing + self._unstarted - min(free_slots, _READ_AT_ONCE)

    def _queue_full(self) -> ApiError:
        message = f"The server is at capacity: its queue of {self._max_queue} is full. Try again shortly."
        return ApiError(message, code="queue_full", status=429, headers=_RETRY_SOON)

    def _out_of_time(self) -> ApiError:
        message = f"The request took more than the server's limit of {self._request_seconds:g} s. Ask for less at once."
        # OpenAI's SDKs would otherwise retry, and take as long again.
        return ApiError(message, code="request_timeout", status=504, headers={"x-should-retry": "false"})


def counted(outputs: AsyncGenerator[T]) -> AsyncGenerator[T]:
    """One sequence's outputs from the engine. The sequence counts as waiting until the first."""
    context = current_request.get()
    return context.admission.follow(context, outputs) if context and context.admission else outputs


def shutting_down() -> ApiError:
    message = "The server is shutting down. Try again."
    return ApiError(message, code="shutting_down", status=503, headers={**_RETRY_SOON, "Connection": "close"})


def engine_dead() -> ApiError:
    return ApiError("The engine has stopped.", code="engine_dead", status=503)
