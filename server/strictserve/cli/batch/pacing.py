"""Finds how many requests the servers behind one address can work on at once, from how they answer."""

import asyncio
import heapq
import itertools
import math
import statistics
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

MOST_IN_FLIGHT = 256
MAX_WAIT_SECONDS = 3600

# Eight batches of the default size fill one small engine, or give each of eight replicas a start.
_FIRST_IN_FLIGHT = 8
# Replies may always take the first of these times. The second keeps them well within a server's limit on a request.
_QUICK_SECONDS, _SLOW_SECONDS = 5, 120
_FAILURES_OF_AN_OUTAGE = 8
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 10


class Pace:
    """Adds requests while replies stay quick, and takes some away when they slow down or are refused.

    A server queues far more than it runs, so to go on until it refuses would only make its other callers wait.
    """

    def __init__(self, most: int = MOST_IN_FLIGHT, first: int = _FIRST_IN_FLIGHT) -> None:
        self._most, self._first = most, min(first, most)
        self.limit = float(self._first)
        self._in_flight = 0
        self._refused_above = math.inf
        self._recent_seconds = deque[float](maxlen=_FIRST_IN_FLIGHT)
        self._unloaded_seconds = math.inf
        self._failures_in_a_row = 0
        self._next_pause = _FIRST_PAUSE_SECONDS
        self._is_paused = False
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    @asynccontextmanager
    async def turn(self, order: int) -> AsyncIterator[None]:
        """Holds one place in flight. The lowest `order` goes first, since results are saved in order."""
        ready = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (order, next(self._arrivals), ready))
        self._admit()
        try:
            await ready
            yield
        finally:
            self._in_flight -= ready.done() and not ready.cancelled()
            self._admit()

    def answered(self, seconds: float) -> None:
        """Like `failed` and `timed_out`, this is called during the request's turn."""
        self._failures_in_a_row, self._next_pause = 0, _FIRST_PAUSE_SECONDS
        self._recent_seconds.append(seconds)
        usual = statistics.median(self._recent_seconds)
        # With as few requests as at the start, the time is taken to be the work's own, which may change along a file.
        self._unloaded_seconds = usual if self.limit <= self._first else min(usual, self._unloaded_seconds)
        acceptable = min(max(2 * self._unloaded_seconds, _QUICK_SECONDS), _SLOW_SECONDS)
        if seconds < acceptable and self._waiting:
            # One more for each reply doubles the number in a round. Near a refusal, a round adds only one.
            self.limit = min(self._most, self.limit + (1 if self.limit < self._refused_above else 1 / self.limit))
        elif seconds > 1.5 * acceptable and self.limit > self._first:
            self.limit = max(self._first, self.limit - 0.5)

    def failed(self, is_busy: bool, retry_after: float | None) -> None:
        """One lost request says nothing of the load, but a refusal or a run of failures does."""
        self._failures_in_a_row += 1
        if not is_busy and self._failures_in_a_row < _FAILURES_OF_AN_OUTAGE:
            return
        # The requests that are still in flight are what the servers have taken.
        others = self._in_flight - 1
        self.limit = max(1, min(self.limit, others))
        self._refused_above = self.limit if others else math.inf
        if not others:
            self._is_paused = True
            asyncio.get_running_loop().call_later(retry_after or self._next_pause, self._end_pause)
            self._next_pause = min(2 * self._next_pause, _LONGEST_PAUSE_SECONDS)

    def timed_out(self) -> None:
        """The request may have spent its time in a queue behind our own."""
        self.limit = max(1, self.limit - 0.5)

    def _end_pause(self) -> None:
        self._is_paused = False
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._in_flight < int(self.limit) and not self._is_paused:
            if not (ready := heapq.heappop(self._waiting)[2]).cancelled():
                self._in_flight += 1
                ready.set_result(None)
